//! Windows of a clip's frames, and curves through all of them.

use std::ops::Range;

use glam::{Quat, Vec3};
use motiondeck_deck::{Deck, ServedDeck};
use motiondeck_shared::error::{Error, Result};
use motiondeck_shared::field::{Field, Subject, form};
use motiondeck_shared::query::SampleOptions;
use motiondeck_shared::sample::Sample;
use motiondeck_shared::wire::{self, Curve, Frame, Pose, Series, Window};

use crate::http::sample::Inputs;

/// A curve has at most this many points, which is more than a plot has pixels.
const MOST_BINS: u32 = 2048;
/// A curve reads this many frames at a time, however long the clip is.
const FRAMES_PER_READ: u32 = 4096;

pub fn window(deck: &ServedDeck, clip: u32, start: u32, count: u32) -> Result<Window> {
    let dataset = deck.dataset();
    let count = count.min(wire::MAX_WINDOW_FRAMES);
    let end = dataset.clip(clip)?.frames.min(start.saturating_add(count));
    if start >= end {
        return Err(Error::query(format!("`{}` has no frame {start}", dataset[clip].name)));
    }
    let options = SampleOptions::default();
    let sample = read(deck, clip, start..end, &options)?;
    let frame = |at| Frame {
        pose: pose(&sample, at),
        body_vel: vectors(row(&sample, Field::BodyVel, at)),
        body_ang_vel: vectors(row(&sample, Field::BodyAngVel, at)),
        dof_pos: row(&sample, Field::DofPos, at).into(),
        dof_vel: row(&sample, Field::DofVel, at).into(),
        ghost: None,
    };
    let mut frames: Vec<Frame> = (0..(end - start) as usize).map(frame).collect();
    if let Some(ghost) = deck.journal().ghost(clip) {
        let covered = ghost.frames(&dataset);
        let both = covered.start.max(start)..covered.end.min(end);
        let sample = ghost.sample(&dataset, both.clone(), &options)?;
        for (at, number) in both.enumerate() {
            frames[(number - start) as usize].ghost = Some(pose(&sample, at));
        }
    }
    Ok(Window { clip, start, frames })
}

pub fn series(deck: &ServedDeck, clip: u32, curve: &Curve) -> Result<Series> {
    let dataset = deck.dataset();
    let mut options = SampleOptions::default();
    let whole = 0..dataset.clip(clip)?.frames;
    let Curve::Of(field, name) = curve else {
        let Some(ghost) = deck.journal().ghost(clip) else { return Ok(Series::default()) };
        options.fields = Some(vec![Field::BodyPos]);
        return in_bins(ghost.frames(&dataset), |frames| {
            let reference = read(deck, clip, frames.clone(), &options)?;
            let actual = ghost.sample(&dataset, frames.clone(), &options)?;
            let errors = |at| pose(&reference, at).distances(&pose(&actual, at)).into();
            Ok((0..frames.len()).map(errors).collect())
        });
    };
    options.fields = Some(vec![*field]);
    match form(*field).0 {
        Subject::Dofs => options.dofs = Some(vec![name.clone()]),
        _ => options.bodies = Some(vec![name.clone()]),
    }
    in_bins(whole, |frames| {
        let sample = read(deck, clip, frames.clone(), &options)?;
        Ok((0..frames.len()).map(|at| row(&sample, *field, at).into()).collect())
    })
}

/// Each component's lowest and highest value in each bin of frames. `values` reads some frames.
fn in_bins(
    frames: Range<u32>,
    values: impl Fn(Range<u32>) -> Result<Vec<Vec<f32>>>,
) -> Result<Series> {
    let frames_per_bin = (frames.len() as u32).div_ceil(MOST_BINS).max(1);
    let step = FRAMES_PER_READ.next_multiple_of(frames_per_bin);
    let mut lines = Vec::new();
    for first in frames.clone().step_by(step as usize) {
        for bin in values(first..frames.end.min(first + step))?.chunks(frames_per_bin as usize) {
            lines.resize_with(bin[0].len(), Vec::new);
            for (component, line) in lines.iter_mut().enumerate() {
                let values = bin.iter().map(|frame| frame[component]);
                let lowest = values.clone().fold(f32::MAX, f32::min);
                line.push([lowest, values.fold(f32::MIN, f32::max)]);
            }
        }
    }
    Ok(Series { start: frames.start, frames_per_bin, lines })
}

fn read(deck: &Deck, clip: u32, frames: Range<u32>, options: &SampleOptions) -> Result<Sample> {
    deck.read(&Inputs::frames_of(clip, frames).query()?, options)
}

fn row(sample: &Sample, field: Field, at: usize) -> &[f32] {
    let width = sample.shape(field).map_or(0, |shape| shape[1..].iter().product());
    &sample.get(field).unwrap_or_default()[at * width..][..width]
}

fn vectors(floats: &[f32]) -> Vec<Vec3> {
    floats.chunks_exact(3).map(Vec3::from_slice).collect()
}

fn pose(sample: &Sample, at: usize) -> Pose {
    let body_rot = row(sample, Field::BodyRot, at).chunks_exact(4).map(Quat::from_slice).collect();
    Pose { body_pos: vectors(row(sample, Field::BodyPos, at)), body_rot }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_spike_of_one_frame_survives_in_a_long_clip() {
        let value = |frame| vec![if frame == 77_777 { 9.0 } else { 1.0 }];
        let series = in_bins(0..100_000, |frames| Ok(frames.map(value).collect())).unwrap();
        assert_eq!((series.frames_per_bin, series.lines[0].len()), (49, 2041));
        let spikes = series.lines[0].iter().enumerate().filter(|(_, bin)| **bin != [1.0; 2]);
        assert_eq!(Vec::from_iter(spikes), [(77_777 / 49, &[1.0, 9.0])]);
    }
}
