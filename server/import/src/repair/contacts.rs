//! The channel `contacts`, from the motion alone.

use std::iter::successors;

use itertools::Itertools;
use motiondeck_shared::channel::Channel;
use motiondeck_shared::motion::Motion;
use motiondeck_shared::skeleton::Skeleton;

use super::stance;
use crate::floor::filter::around;
use crate::floor::{Hull, Point};

/// A point touches the floor if it is within this of the lowest, in metres, or twice this if its
/// height is a guess.
const MAX_RISE: f32 = 0.03;
/// A sole keeps the shin and the ankle off the floor, if it is this much lower and this near.
const SOLE_THICKNESS: f32 = 0.01;
const SOLE_REACH: f32 = 0.12;
/// A point that touches is in contact if it moves with the stance, to within this many m/s.
const MAX_SPEED: f32 = 0.4;
/// That limit grows by this share of the root's speed, since a runner's foot is never quite still.
const SHARE_OF_PACE: f32 = 0.15;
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
        let pace = motion.root(frame).vel.truncate().distance(slide);
        let max_speed = MAX_SPEED + SHARE_OF_PACE * pace;
        let points = &stance.undersides[frame].points;
        for point in points.iter().filter(|point| point.vel.distance(slide) < max_speed) {
            let flag = &mut by_body[point.body][frame];
            *flag = *flag || touches(point, points, skeleton);
        }
    }
    let radius = (FLICKER_SECONDS * motion.fps) as usize;
    let majority = |flags: &[bool]| flags.iter().filter(|&&flag| flag).count() > radius;
    let by_body = by_body.iter().map(|flags| around(flags, radius, majority)).collect_vec();
    let values =
        (0..motion.frames()).flat_map(|at| by_body.iter().map(move |it| f32::from(it[at])));
    motion.channels.push(Channel::contacts(&[by_body.len()], values.collect()));
}

fn touches(point: &Point, all: &[Point], skeleton: &Skeleton) -> bool {
    let parent = |body: &usize| skeleton.bodies()[*body].parent;
    let is_its_sole = |other: &Point| {
        other.rise < point.rise - SOLE_THICKNESS
            && other.pos.distance(point.pos) < SOLE_REACH
            && successors(parent(&other.body), parent).contains(&point.body)
    };
    match point.is_guess {
        true => point.rise <= 2.0 * MAX_RISE,
        false => point.rise <= MAX_RISE && !all.iter().any(is_its_sole),
    }
}
