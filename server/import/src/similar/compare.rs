//! Whether one motion is a copy of another, judged frame by frame.
//!
//! Noise and resampling leave differences that average out within half a second. Another take of
//! the same action leaves differences that last. Angles are in radians, and RMS is over all dofs.

use glam::{Quat, Vec3};
use itertools::Itertools;
use motiondeck_shared::motion::Motion;
use motiondeck_shared::rotation::{exp, own_turn, turn};
use motiondeck_shared::skeleton::Skeleton;

use super::features::mean_pose;

/// How many frames, at the lower of two rates, resampling may add to a motion or take from it.
pub const MAX_EXTRA_FRAMES: f64 = 2.0;
const WINDOW_SECONDS: f64 = 0.5;
/// The largest RMS difference between two motions' frames.
const MAX_NOISE: f32 = 0.05;
/// The largest difference in one dof's mean over one window, so that a short gesture counts.
const MAX_GESTURE: f32 = 0.15;
/// How far two roots may drift apart from one window to the next, in metres.
const MAX_DRIFT: f32 = 0.05;
/// The RMS difference between windows' means may be this share of that between frames, and this
/// share of how much the dofs move. Two takes of standing still are closer than most noisy copies,
/// so no fixed limit would do.
const NOISE_SHARE: f32 = 0.5;
const MOVEMENT_SHARE: f32 = 0.05;

/// A motion that others are compared with.
pub struct Original<'a> {
    motion: Motion,
    skeleton: &'a Skeleton,
    mean_pose: Vec<f32>,
    /// The RMS of each dof's standard deviation.
    movement: f32,
    /// The lasting difference that a copy may have, however still and clean the motions are.
    tolerance: f32,
}

impl<'a> Original<'a> {
    pub fn new(motion: Motion, skeleton: &'a Skeleton, tolerance: f32) -> Self {
        let mean = column_means(&motion.dof_pos, skeleton.dof_count());
        let movement = rms(motion.dof_pos.iter().zip(mean.iter().cycle()).map(|(a, b)| a - b));
        Self { mean_pose: mean_pose(&motion, skeleton), motion, skeleton, movement, tolerance }
    }

    /// Rules out most other motions before they are read.
    pub fn may_match(&self, mean_pose: &[f32], duration: f64, fps: f64) -> bool {
        let fps = fps.min(self.motion.fps);
        let extra_frames = (duration - self.motion.duration()).abs() * fps;
        let frames = (duration * fps + 1.0) as f32;
        // A mean keeps a little of the noise, and shifts with the frames that only one motion has.
        let noise = MAX_NOISE / frames.sqrt();
        let shift = 3.0 * self.movement * extra_frames as f32 / frames;
        let lasting = self.lasting_limit(0.0) / (1.0 - NOISE_SHARE);
        let difference = rms(mean_pose.iter().zip(&self.mean_pose).map(|(a, b)| a - b));
        extra_frames <= MAX_EXTRA_FRAMES + 1e-6 && difference <= lasting + noise + shift
    }

    /// `other` must have the same joints.
    pub fn matches(&self, other: &Motion) -> bool {
        let [coarse, fine] =
            if other.fps < self.motion.fps { [other, &self.motion] } else { [&self.motion, other] };
        let last = (fine.frames() - 1) as f64;
        // Some tools resample to the same times, and others stretch the motion to end on a frame.
        let same_times = fine.fps / coarse.fps;
        let stretched = last / (coarse.frames() - 1).max(1) as f64;
        [same_times, stretched].into_iter().dedup().any(|step| {
            let frames = (0..coarse.frames()).map(|frame| frame as f64 * step);
            let aligned = fine.at_frames(self.skeleton, frames.take_while(|&at| at < last + 1e-6));
            self.is_small(&Difference::between(coarse, &aligned, self.skeleton), coarse.fps)
        })
    }

    fn is_small(&self, Difference { root_pos, pose }: &Difference, fps: f64) -> bool {
        let noise = rms(pose.iter().copied());
        let frames = root_pos.len();
        let width = pose.len() / frames;
        let count = (frames / (WINDOW_SECONDS * fps).ceil() as usize).max(1);
        let windows = (0..count).map(|at| at * frames / count..(at + 1) * frames / count);
        let rows = windows.clone().map(|window| &pose[window.start * width..window.end * width]);
        let lasting = rows.flat_map(|rows| column_means(rows, width)).collect_vec();
        let offsets = windows.map(|it| root_pos[it.clone()].iter().sum::<Vec3>() / it.len() as f32);
        noise <= MAX_NOISE
            && rms(lasting.iter().copied()) <= self.lasting_limit(noise)
            && lasting.iter().all(|mean| mean.abs() <= MAX_GESTURE)
            && offsets.tuple_windows().all(|(a, b)| a.distance(b) <= MAX_DRIFT)
    }

    fn lasting_limit(&self, noise: f32) -> f32 {
        self.tolerance + NOISE_SHARE * noise + MOVEMENT_SHARE * self.movement
    }
}

/// One motion less another, frame by frame, once the second is turned to face as the first does.
struct Difference {
    root_pos: Vec<Vec3>,
    /// Frame after frame of the dofs, and then the rotations of any recorded bodies and the root.
    pose: Vec<f32>,
}

impl Difference {
    /// `b` may have fewer frames than `a`.
    fn between(a: &Motion, b: &Motion, skeleton: &Skeleton) -> Self {
        let yaw = best_yaw(&a.root_rot, &b.root_rot);
        let balls = skeleton.balls().collect_vec();
        let mut pose = Vec::new();
        for frame in 0..b.frames() {
            let start = pose.len();
            let [ours, theirs] = [a, b].map(|motion| motion.dofs(frame));
            pose.extend(ours.iter().zip(theirs).map(|(ours, theirs)| ours - theirs));
            for &ball in &balls {
                let between = own_turn(exp(&theirs[ball..]), exp(&ours[ball..]));
                between.write_to_slice(&mut pose[start + ball..]);
            }
            for (ours, theirs) in a.recorded.bodies.iter().zip(&b.recorded.bodies).skip(1) {
                pose.extend(turn(yaw * theirs.rot[frame], ours.rot[frame]).to_array());
            }
            pose.extend(turn(yaw * b.root_rot[frame], a.root_rot[frame]).to_array());
        }
        let root_pos = a.root_pos.iter().zip(&b.root_pos).map(|(&a, &b)| a - yaw * b).collect();
        Self { root_pos, pose }
    }
}

/// The turn about the vertical that best takes the rotations `from` to the rotations `to`.
fn best_yaw(to: &[Quat], from: &[Quat]) -> Quat {
    let turns = to.iter().zip(from).map(|(&to, from)| to * from.conjugate());
    let sine: f32 = turns.clone().map(|turn| 2.0 * turn.w * turn.z).sum();
    let cosine: f32 = turns.map(|turn| turn.w * turn.w - turn.z * turn.z).sum();
    Quat::from_rotation_z(sine.atan2(cosine))
}

fn column_means(rows: &[f32], width: usize) -> Vec<f32> {
    let mut means = vec![0.0; width];
    let share = width as f32 / rows.len() as f32;
    for row in rows.chunks_exact(width.max(1)) {
        means.iter_mut().zip(row).for_each(|(mean, value)| *mean += share * value);
    }
    means
}

/// Zero for no values.
fn rms(values: impl Iterator<Item = f32>) -> f32 {
    let (sum, count) = values.fold((0.0, 0_usize), |(sum, count), it| (sum + it * it, count + 1));
    (sum / count.max(1) as f32).sqrt()
}
