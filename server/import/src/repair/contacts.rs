//! The channel `contacts`, from the motion alone.

use itertools::Itertools;
use motiondeck_shared::channel::Channel;
use motiondeck_shared::motion::Motion;
use motiondeck_shared::skeleton::Skeleton;

use super::stance;
use crate::floor::Hull;
use crate::floor::filter::around;

/// A low point is in contact if it moves with the stance, to within this many m/s.
const MAX_SPEED: f32 = 0.4;
/// A contact, or a gap in one, that lasts no longer than this is noise.
const FLICKER_SECONDS: f64 = 0.035;

/// Gives a motion that has no contacts a flag for each body.
pub fn add_contacts(motion: &mut Motion, skeleton: &Skeleton, hull: &Hull) {
    if motion.channels.iter().any(|channel| channel.spec.name == "contacts") {
        return;
    }
    let stance = stance(motion, skeleton, hull);
    let mut by_body = vec![vec![false; motion.frames()]; skeleton.bodies().len()];
    for (frame, slide) in stance.standing_frames().into_iter().zip(stance.slides()) {
        for point in &stance.undersides[frame].points {
            by_body[point.body][frame] |= point.vel.distance(slide) < MAX_SPEED;
        }
    }
    let radius = (FLICKER_SECONDS * motion.fps) as usize;
    let majority = |flags: &[bool]| flags.iter().filter(|&&flag| flag).count() > radius;
    let by_body = by_body.iter().map(|flags| around(flags, radius, majority)).collect_vec();
    let values =
        (0..motion.frames()).flat_map(|at| by_body.iter().map(move |it| f32::from(it[at])));
    motion.channels.push(Channel::contacts(&[by_body.len()], values.collect()));
}
