//! Whether one motion is a copy of another, judged frame by frame.
//!
//! Noise and resampling leave differences that average out within half a second. Another take of
//! the same action leaves differences that last. Angles are in radians, and RMS is over all dofs.

use glam::{Quat, Vec3};
use itertools::Itertools;
use motiondeck_shared::motion::Motion;
use motiondeck_shared::rotation::{exp, own_turn, turn};
use motiondeck_shared::skeleton::Skeleton;

use super::features::SAMPLE_RATE;
use super::statistics::{column_means, rms};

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

/// How far another motion may be from a given one, and still be its copy.
#[derive(Clone, Copy)]
pub struct Tolerance {
    /// The lasting difference that is allowed, however still and clean the motions are.
    pub fixed: f32,
    /// The RMS of each dof's standard deviation in the given motion.
    pub movement: f32,
}

impl Tolerance {
    /// Rules out most motions by their mean poses and durations, before they are read. `fps` is the
    /// lower of their rates.
    pub fn may_match(self, [a, b]: [&[f32]; 2], durations: [f64; 2], fps: f64) -> bool {
        let extra_frames = (durations[0] - durations[1]).abs() * fps;
        let frames = (durations[0] * fps.min(SAMPLE_RATE) + 1.0) as f32;
        // A mean keeps a little of the noise, and shifts with the frames that only one motion has.
        let noise = MAX_NOISE / frames.sqrt();
        let shift = 3.0 * self.movement * extra_frames as f32 / frames;
        let lasting = self.lasting_limit(0.0) / (1.0 - NOISE_SHARE);
        extra_frames <= MAX_EXTRA_FRAMES + 1e-6
            && rms(a.iter().zip(b).map(|(a, b)| a - b)) <= lasting + noise + shift
    }

    /// Compares two motions that both have the joints of `skeleton`.
    pub fn matches(self, a: &Motion, b: &Motion, skeleton: &Skeleton) -> bool {
        let [coarse, fine] = if b.fps < a.fps { [b, a] } else { [a, b] };
        let last = (fine.frames() - 1) as f64;
        // Some tools resample to the same times, and others stretch the motion to end on a frame.
        let same_times = fine.fps / coarse.fps;
        let stretched = last / (coarse.frames() - 1).max(1) as f64;
        [same_times, stretched].into_iter().dedup().any(|step| {
            let frames = (0..coarse.frames()).map(|frame| frame as f64 * step);
            let aligned = fine.at_frames(skeleton, frames.take_while(|&at| at < last + 1e-6));
            self.is_small(&Difference::between(coarse, &aligned, skeleton), coarse.fps)
        })
    }

    fn is_small(self, Difference { root_pos, pose }: &Difference, fps: f64) -> bool {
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

    fn lasting_limit(self, noise: f32) -> f32 {
        self.fixed + NOISE_SHARE * noise + MOVEMENT_SHARE * self.movement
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
