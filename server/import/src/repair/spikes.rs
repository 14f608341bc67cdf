//! Replacing lone bad frames from their neighbours.
//!
//! A spike is a sudden step away and, a few frames later, a sudden step back, amid steps that change
//! smoothly. A kick speeds up and slows down, and a teleport does not come back, so neither is one.

use std::ops::Range;

use glam::Vec3;
use itertools::Itertools;
use motiondeck_shared::motion::Motion;
use motiondeck_shared::rotation::{exp, turn};
use motiondeck_shared::skeleton::{Joint, Skeleton};
use motiondeck_shared::tables::Tables;

use super::shift;
use crate::floor::filter::{frames_in, runs};

/// A spike lasts at most this long, or [`MAX_FRAMES`] if that is longer.
const MAX_SECONDS: f64 = 0.05;
const MAX_FRAMES: usize = 3;
/// The smallest spike, in metres and in radians. Below [`FULL_FPS`] it grows with the time between
/// frames, as the steps of sound motion do.
const MIN_DISTANCE: f32 = 0.02;
const MIN_ANGLE: f32 = 0.1;
const FULL_FPS: f32 = 60.0;
/// A spike is this many times larger than the changes from step to step around it.
const CONTRAST: f32 = 3.0;
/// Trainers smooth the velocities that they record, so a spike spoils them this many frames away.
const SPOILED_FRAMES: usize = 8;
/// A note lists this many frames.
const LISTED_FRAMES: usize = 5;

pub fn mend(motion: &mut Motion, skeleton: &Skeleton) -> Option<String> {
    let frames = 0..motion.frames();
    let longest = frames_in(MAX_SECONDS, motion.fps).max(MAX_FRAMES);
    let coarseness = (FULL_FPS / motion.fps as f32).max(1.0);
    let search = |steps: Vec<Vec3>, least: f32, longest_at_ends: usize| {
        Search { steps, least: least * coarseness, longest, longest_at_ends }.bad_frames()
    };
    let root_steps = motion.root_pos.windows(2).map(|pos| pos[1] - pos[0]).collect();
    let misplaced = search(root_steps, MIN_DISTANCE, longest);
    // A joint that flips for good, close to an end, is no reason to freeze the frames beyond it.
    let misturned =
        joint_steps(motion, skeleton).flat_map(|(steps, least)| search(steps, least, 1));
    let mut is_bad = vec![false; frames.len()];
    misturned.chain(misplaced.iter().copied()).for_each(|frame| is_bad[frame] = true);
    // Where spikes run into each other the motion is noise, and has no good neighbours.
    let mut spikes = runs(frames.clone(), |frame| is_bad[frame]);
    spikes.retain(|spike| spike.len() <= 2 * longest && *spike != frames);
    if spikes.is_empty() {
        return None;
    }
    let bad = spikes.into_iter().flatten().collect_vec();
    let mut mended = without(&bad, motion, skeleton);
    // Where only a joint is bad, the root stays where it was.
    let mut offsets = vec![Vec3::ZERO; frames.len()];
    bad.iter().for_each(|&at| offsets[at] = motion.root_pos[at] - mended.root_pos[at]);
    misplaced.iter().for_each(|&at| offsets[at] = Vec3::ZERO);
    shift(&mut mended, &offsets);
    derive_velocities(&bad, &mut mended, skeleton);
    let change = describe(&bad, motion, &mended, skeleton);
    *motion = mended;
    Some(change)
}

/// For the root's rotation and each joint: the step from each frame to the next, and the smallest
/// spike.
fn joint_steps(motion: &Motion, skeleton: &Skeleton) -> impl Iterator<Item = (Vec<Vec3>, f32)> {
    let root_rot = motion.root_rot.windows(2).map(|rot| turn(rot[0], rot[1])).collect_vec();
    let joints = skeleton.indexed_joints().map(|(dof, joint)| {
        let values = (0..motion.frames()).map(|frame| &motion.dofs(frame)[dof..]);
        let steps = values.tuple_windows().map(|(from, to)| joint_step(joint, from, to));
        let least = if matches!(joint, Joint::Slide { .. }) { MIN_DISTANCE } else { MIN_ANGLE };
        (steps.collect_vec(), least)
    });
    [(root_rot, MIN_ANGLE)].into_iter().chain(joints)
}

/// The change between two of a joint's values, which are at the start of `from` and `to`.
fn joint_step(joint: &Joint, from: &[f32], to: &[f32]) -> Vec3 {
    match joint {
        Joint::Ball { .. } => turn(exp(from), exp(to)),
        _ => (to[0] - from[0]) * Vec3::X,
    }
}

/// A search of one joint's steps. Step `k` leads from frame `k` to the next.
struct Search {
    steps: Vec<Vec3>,
    least: f32,
    longest: usize,
    longest_at_ends: usize,
}

impl Search {
    fn bad_frames(&self) -> Vec<usize> {
        let count = self.steps.len();
        let inner = (0..count).filter_map(move |away| {
            let mut backs = away + 1..count.min(away + 1 + self.longest);
            backs.find(|&back| self.is_spike(away, back)).map(|back| away + 1..back + 1)
        });
        let at_start = self.stray_frames(self.steps.iter());
        let at_end = self.stray_frames(self.steps.iter().rev());
        inner.chain([0..at_start, count + 1 - at_end..count + 1]).flatten().collect()
    }

    /// Whether step `away` leaves the motion's course, and step `back` returns to it.
    fn is_spike(&self, away: usize, back: usize) -> bool {
        let steps = &self.steps;
        let earlier = away.checked_sub(1).map(|at| steps[at]);
        let later = steps.get(back + 1).copied();
        let Some((before, after)) = earlier.or(later).zip(later.or(earlier)) else { return false };
        let count = (back - away + 1) as f32;
        let trend = (after - before) / (count + 1.0);
        let out = steps[away] - (before + trend);
        let home = steps[back] - (after - trend);
        let size = out.length().min(home.length());
        if size < self.least || out.dot(home) >= 0.0 {
            return false;
        }
        let miss = steps[away..=back].iter().sum::<Vec3>() - before.midpoint(after) * count;
        let change = |at: Option<usize>, to: Vec3| steps.get(at?).map(|step| step.distance(to));
        let changes = [change(away.checked_sub(2), before), change(Some(back + 2), after)];
        // The median leaves out a second spike that is near.
        let mut changes = [changes[0].unwrap_or(0.0), changes[1].unwrap_or(0.0), trend.length()];
        changes.sort_by(f32::total_cmp);
        miss.length() < size / 2.0 && size > CONTRAST * changes[1]
    }

    /// How many frames at one end jump into the motion, as a rest pose does, given the steps from
    /// that end. There is no step back to confirm it, so the jump has to be twice as large.
    fn stray_frames<'a>(&self, steps: impl Iterator<Item = &'a Vec3>) -> usize {
        let is_jump = |(jump, a, b, c): (&Vec3, &Vec3, &Vec3, &Vec3)| {
            let calm = a.length().max(a.distance(*b)).max(b.distance(*c));
            jump.length().min(jump.distance(*a)) > (2.0 * self.least).max(CONTRAST * calm)
        };
        let jumps = steps.tuple_windows().take(self.longest_at_ends).positions(is_jump);
        jumps.last().map_or(0, |jump| jump + 1)
    }
}

/// The motion with each `bad` frame blended from the good ones on each side, or copied from the
/// nearest at an end. Whole frames are replaced, so that bodies and channels agree with the joints.
fn without(bad: &[usize], motion: &Motion, skeleton: &Skeleton) -> Motion {
    let good = (0..motion.frames()).filter(|it| bad.binary_search(it).is_err()).collect_vec();
    let place = |frame: usize| match good.binary_search(&frame) {
        Ok(place) => place as f64,
        Err(next) if next == 0 || next == good.len() => next as f64,
        Err(next) => {
            next as f64 - (good[next] - frame) as f64 / (good[next] - good[next - 1]) as f64
        }
    };
    let kept = motion.at_frames(skeleton, good.iter().map(|&frame| frame as f64));
    kept.at_frames(skeleton, (0..motion.frames()).map(place))
}

/// Replaces the recorded velocities near the `bad` frames with central differences.
fn derive_velocities(bad: &[usize], motion: &mut Motion, skeleton: &Skeleton) {
    let mut bare = motion.clone();
    bare.recorded.forget_velocities();
    if bare.recorded == motion.recorded {
        return;
    }
    let derived = Tables::new(&bare, skeleton);
    let dofs = skeleton.dof_count();
    for frame in bad {
        let near =
            frame.saturating_sub(SPOILED_FRAMES)..bare.frames().min(frame + SPOILED_FRAMES + 1);
        copy(&derived.dof_vel, &mut motion.recorded.dof_vel, near.start * dofs..near.end * dofs);
        for (from, to) in derived.bodies.iter().zip(&mut motion.recorded.bodies) {
            copy(&from.vel, &mut to.vel, near.clone());
            copy(&from.ang_vel, &mut to.ang_vel, near.clone());
        }
    }
}

/// Copies a range into a list that was recorded. One that was not stays empty.
fn copy<T: Copy>(from: &[T], to: &mut [T], range: Range<usize>) {
    if !to.is_empty() {
        to[range.clone()].copy_from_slice(&from[range]);
    }
}

fn describe(bad: &[usize], old: &Motion, new: &Motion, skeleton: &Skeleton) -> String {
    let mut distance = 0.0_f32;
    let mut angle = 0.0_f32;
    for &frame in bad {
        distance = distance.max(old.root_pos[frame].distance(new.root_pos[frame]));
        angle = angle.max(turn(old.root_rot[frame], new.root_rot[frame]).length());
        for (dof, joint) in skeleton.indexed_joints() {
            let step = joint_step(joint, &old.dofs(frame)[dof..], &new.dofs(frame)[dof..]);
            angle = angle.max(step.length());
        }
    }
    let more = if bad.len() > LISTED_FRAMES { ", ..." } else { "" };
    format!(
        "replaced {} of {} frames ({}{more}), which moved the root by up to {distance:.3} m and a \
         joint by up to {angle:.2} rad",
        bad.len(),
        old.frames(),
        bad.iter().take(LISTED_FRAMES).join(", ")
    )
}
