//! Keeping what has no flag: whole clips, and the stretches between a clip's flags.

use std::ops::Range;

use itertools::Itertools;
use motiondeck_shared::error::{Error, Result};
use motiondeck_shared::quality::{Flag, Thresholds};

use super::Selected;
use super::manifest::Origins;
use crate::check;
use crate::edit::short;
use crate::mirror::{mirror_name, original_name};
use crate::similar::Part;

const MIN_SECONDS: f64 = 1.0;
/// How much an end of a part may give up to reach a frame of its file.
const TRIM_SECONDS: f64 = 0.1;
/// Times that are on a frame stay on it, though they have been divided and multiplied by rates.
const SLACK: f64 = 1e-6;

/// The whole `clips` that have no flag, and with `keeps_parts` the clean parts of the others.
pub fn clean(
    origins: &Origins,
    clips: &[Selected],
    thresholds: &Thresholds,
    keeps_parts: bool,
) -> Result<Vec<Selected>> {
    let import = origins.import;
    let ids = clips.iter().map(|clip| clip.part.id).collect_vec();
    let flags = check::flags(&import.dataset, &ids, thresholds, import.store_folder().as_deref())?;
    let mut clean = Vec::new();
    for (clip, flags) in clips.iter().zip(flags) {
        if flags.is_empty() {
            clean.push(clip.clone());
        } else if keeps_parts {
            let stretches = between(&flags, clip.part.frames.end).into_iter();
            clean.extend(stretches.filter_map(|frames| cut(origins, clip, frames)));
        }
    }
    if let Some(name) = clean.iter().map(|clip| &clip.name).duplicates().next() {
        let why = format!("a clean part would be named `{name}`, as another clip is");
        return Err(Error::format(format!("{why}; rename that clip, or leave it out")));
    }
    Ok(clean)
}

/// The runs of frames that no flag covers. Flags come in the order of their first frames.
fn between(flags: &[Flag], frames: u32) -> Vec<Range<u32>> {
    let mut runs = Vec::new();
    let mut start = 0;
    for Flag { frames: [first, last], .. } in flags {
        runs.push(start..*first);
        start = start.max(last + 1);
    }
    runs.push(start..frames);
    runs.retain(|run| !run.is_empty());
    runs
}

/// Some of a clip's frames, unless they are too few.
fn cut(origins: &Origins, clip: &Selected, frames: Range<u32>) -> Option<Selected> {
    let id = clip.part.id;
    let fps = origins.import.dataset[id].fps;
    // A manifest cuts a clip before it is resampled, so the ends move inwards to its file's frames.
    // Ends that are frames at both rates are best, as the part then has the frames that were checked.
    let file_fps = origins.fps(id);
    let in_file = |frame: u32| f64::from(frame) / fps * file_fps;
    let is_in_file = |&frame: &u32| (in_file(frame) - in_file(frame).round()).abs() < SLACK;
    let reach = (TRIM_SECONDS * fps).ceil() as usize;
    let first = frames.clone().take(reach).find(is_in_file).unwrap_or(frames.start);
    let last = frames.clone().rev().take(reach).find(is_in_file).unwrap_or(frames.end - 1);
    let start = (in_file(first) - SLACK).max(0.0).ceil() / file_fps;
    let end = (in_file(last) + SLACK).floor() / file_fps;
    let name = |whole: &str| format!("{whole}@{}-{}", short(start), short(end));
    (end - start + SLACK >= MIN_SECONDS).then(|| Selected {
        name: original_name(&clip.name).map_or(name(&clip.name), |it| mirror_name(&name(it))),
        weight: clip.weight,
        part: Part { id, frames: first..last + 1 },
        range: Some([start, end]),
    })
}
