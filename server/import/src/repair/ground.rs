//! Shifting the root up or down, so that stance touches the floor.

use glam::Vec3;
use itertools::{Itertools, izip};
use motiondeck_shared::motion::Motion;
use motiondeck_shared::quality::{Fault, Thresholds};

use super::shift;
use crate::floor::Stance;
use crate::floor::filter::{around, frames_in, max, min, smooth};

/// A stance that stays within this of the floor, in metres, is left alone. After the repair, no
/// point is deeper than this.
const TOLERANCE: f32 = 0.04;
/// The floor is averaged over this long on each side, so that the root does not bob with each step.
const SMOOTHING_SECONDS: f64 = 0.25;
/// The root rises over this long to clear a point that would still be too deep.
const CLEARING_SECONDS: f64 = 0.15;
/// A point that drops farther below the floor in a frame or two is a spike. Clearing it would throw
/// the good frames around it into the air.
const MAX_DIP: f32 = 0.1;
/// A cycle whose ends are this close in height has to stay closed.
const CLOSED_GAP: f32 = 0.01;

pub fn mend(stance: &Stance, motion: &mut Motion) -> Option<String> {
    let mut floor = smooth(&stance.floor, frames_in(SMOOTHING_SECONDS, stance.fps));
    let max_depth = Thresholds::default()[Fault::Penetration];
    let sinks = stance.undersides.iter().any(|it| it.depth.0 > max_depth);
    if !sinks && floor.iter().all(|height| height.abs() <= TOLERANCE) {
        return None;
    }
    clear_dips(&mut floor, stance);
    let gap = motion.root_pos[0].z - motion.root_pos[motion.frames() - 1].z;
    if motion.looping && gap.abs() < CLOSED_GAP {
        level_ends(&mut floor);
    }
    shift(motion, &floor.iter().map(|height| -height * Vec3::Z).collect_vec());
    Some(format!("changed the root's height by {:+.3} to {:+.3} m", -max(&floor), -min(&floor)))
}

/// Lowers the floor, smoothly, wherever a point is too far below it.
fn clear_dips(floor: &mut [f32], stance: &Stance) {
    let excesses = izip!(&*floor, &stance.floor, &stance.undersides)
        .map(|(floor, raw, it)| (floor - it.height.max(raw - MAX_DIP) - TOLERANCE).max(0.0));
    // Each excess is widened as far as it is then smoothed, so that all of it is left at its frame.
    let radius = frames_in(CLEARING_SECONDS, stance.fps);
    let drops = smooth(&around(&excesses.collect_vec(), radius, max), radius);
    floor.iter_mut().zip(drops).for_each(|(height, drop)| *height -= drop);
}

/// Tilts the floor until its higher end is as low as the other.
fn level_ends(floor: &mut [f32]) {
    let last = floor.len() - 1;
    let climb = floor[last] - floor[0];
    for (frame, height) in floor.iter_mut().enumerate() {
        *height -= climb * frame as f32 / last.max(1) as f32 - climb.min(0.0);
    }
}
