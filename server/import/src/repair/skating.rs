//! Shifting the root along the floor, so that stance is still.

use std::ops::Range;

use glam::Vec2;
use itertools::Itertools;
use motiondeck_shared::motion::Motion;

use super::shift;
use crate::floor::filter::{frames_in, runs, smooth};
use crate::floor::{SKATING_SECONDS, Stance};

/// A stance skates if even its stillest point keeps up this many m/s. It is half of what the check
/// flags, and more than clean motion capture has.
const SKATING_SPEED: f32 = 0.25;
/// The repair of such a stretch reaches out to where the stance slides less than this.
const STILL_SPEED: f32 = 0.1;
/// The root's change of velocity is averaged over this long on each side.
const SMOOTHING_SECONDS: f64 = 0.07;

pub fn mend(stance: &Stance, motion: &mut Motion) -> Option<String> {
    let slides = through_flight(&skating_slides(stance)?, &stance.standing_frames(), motion);
    let slides = smooth(&slides, frames_in(SMOOTHING_SECONDS, stance.fps));
    let mut offsets = vec![Vec2::ZERO];
    for (frame, slide) in slides.iter().enumerate().skip(1) {
        offsets.push(offsets[frame - 1] - *slide / stance.fps as f32);
    }
    shift(motion, &offsets.iter().map(|offset| offset.extend(0.0)).collect_vec());
    let [speed, distance] =
        [slides, offsets].map(|all| all.iter().map(|it| it.length()).fold(0.0, f32::max));
    Some(format!("moved the root by up to {distance:.3} m, against slides of up to {speed:.2} m/s"))
}

/// [`Stance::slides`] in the stretches that skate, and zero elsewhere. Flight does not end a
/// stretch, so the short stances of a run add up.
fn skating_slides(stance: &Stance) -> Option<Vec<Vec2>> {
    let slip = |frame: usize| stance.undersides[frame].stillest().vel.length();
    let slips = stance.standing_frames().into_iter().map(slip).collect_vec();
    let skates = |stretch: &Range<usize>| {
        let fast = runs(stretch.clone(), |at| slips[at] > SKATING_SPEED);
        fast.iter().any(|run| run.len() as f64 / stance.fps >= SKATING_SECONDS)
    };
    let all = 0..slips.len();
    if !skates(&all) {
        return None;
    }
    let slides = stance.slides();
    let mut kept = vec![Vec2::ZERO; slides.len()];
    let moving = runs(all, |at| slips[at].max(slides[at].length()) > STILL_SPEED);
    moving.into_iter().filter(skates).flatten().for_each(|at| kept[at] = slides[at]);
    Some(kept)
}

/// A value for every frame, from those of the `standing` frames. A flight blends its two ends.
fn through_flight(values: &[Vec2], standing: &[usize], motion: &Motion) -> Vec<Vec2> {
    let mut all = vec![values[0]; standing[0]];
    for ((from, first), (to, last)) in standing.iter().zip(values).tuple_windows() {
        let frames = to - from;
        all.extend((0..frames).map(|frame| first.lerp(*last, frame as f32 / frames as f32)));
    }
    all.resize(motion.frames(), values[values.len() - 1]);
    all
}
