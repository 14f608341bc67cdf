//! The numbers that stand for a motion. None depends on its place, heading or frame rate.

use glam::Vec3;
use itertools::Itertools;
use motiondeck_shared::motion::{Motion, Track};
use motiondeck_shared::rotation::{exp, turn};
use motiondeck_shared::skeleton::Skeleton;
use motiondeck_shared::tables::Tables;
use serde::{Deserialize, Serialize};

use super::limbs::Limbs;
use super::statistics::{Spread, column_means, rms};
use crate::mirror::Symmetry;

/// How many equal windows of time a signature has.
pub const WINDOWS: usize = 4;
/// Every motion is sampled at about this rate, whatever its own.
pub const SAMPLE_RATE: f64 = 30.0;
const MAX_SAMPLES: usize = 1 << 16;
/// Velocities are differences over this many samples, so that noise hardly shows in them.
const LAG: usize = 6;

// What a unit of each measure counts for in a descriptor, beside a limb's length of distance.
const LIMB_SPEED_WEIGHT: f32 = 0.3;
const TILT_WEIGHT: f32 = 0.5;
const SWAY_WEIGHT: f32 = 0.3;
const TURN_RATE_WEIGHT: f32 = 0.15;

/// One motion's features. Lengths are in units of the skeleton's longest limb.
#[derive(Clone, Serialize, Deserialize)]
pub struct Summary {
    /// Statistics of the whole motion, which are near for motions of one kind.
    pub descriptor: Box<[f32]>,
    /// For each window, the mean height of each limb's end over the root, and then likewise its mean
    /// distance from the root. A copy has the same, and a mirror has them in another order.
    pub limb_signature: Box<[f32]>,
    /// How fast the root travels and rises from each window to the next. A mirror has the same.
    pub root_signature: [[f32; 2]; WINDOWS - 1],
    /// See [`mean_pose`].
    pub mean_pose: Box<[f32]>,
    /// The same for the motion's mirror, if its skeleton has one.
    pub mirror_pose: Option<Box<[f32]>>,
    /// The RMS of each dof's standard deviation.
    pub movement: f32,
}

impl Summary {
    pub fn new(
        motion: &Motion,
        skeleton: &Skeleton,
        limbs: &Limbs,
        symmetry: Option<&Symmetry>,
    ) -> Self {
        let duration = motion.duration();
        let count = ((duration * SAMPLE_RATE) as usize).clamp(1, MAX_SAMPLES);
        let count = count.next_multiple_of(WINDOWS);
        let step = (motion.frames() - 1) as f64 / count as f64;
        let sampled = motion.at_frames(skeleton, (0..count).map(|at| (at as f64 + 0.5) * step));
        let bodies = Tables::poses(&sampled, skeleton);

        let Track { pos, rot, .. } = &bodies[0];
        let path = pos.iter().map(|&at| (at - pos[0]) / limbs.length).collect_vec();
        let from_root = |&end: &usize| {
            bodies[end].pos.iter().zip(pos).map(|(end, root)| (end - root) / limbs.length).collect()
        };
        let samples = Samples {
            root: Track { pos: path, rot: rot.clone(), ..Track::default() },
            ends: limbs.ends.iter().map(from_root).collect(),
            duration: duration as f32,
        };
        let means = column_means(&sampled.dof_pos, skeleton.dof_count());
        Self {
            descriptor: samples.descriptor().into(),
            limb_signature: samples.limb_signature().into(),
            root_signature: samples.root_signature(),
            mean_pose: mean_pose(&sampled, skeleton),
            mirror_pose: symmetry.map(|it| mean_pose(&it.reflect(&sampled, skeleton).0, skeleton)),
            movement: rms(sampled.dof_pos.iter().zip(means.iter().cycle()).map(|(a, b)| a - b)),
        }
    }
}

/// Each dof's mean over a motion. A ball counts as its axis times the sine of its angle, which
/// unlike its dofs does not jump at half a turn.
fn mean_pose(motion: &Motion, skeleton: &Skeleton) -> Box<[f32]> {
    let mut poses = motion.dof_pos.clone();
    for ball in skeleton.balls() {
        for pose in poses.chunks_exact_mut(skeleton.dof_count()) {
            let rotation = exp(&pose[ball..]);
            (2.0 * rotation.w * rotation.xyz()).write_to_slice(&mut pose[ball..]);
        }
    }
    column_means(&poses, skeleton.dof_count()).into()
}

/// A motion at evenly spaced times, as many in each window.
struct Samples {
    root: Track,
    /// For each limb, the way from the root to its end, in the world's axes.
    ends: Vec<Vec<Vec3>>,
    duration: f32,
}

impl Samples {
    /// Vectors are in the root's own frame. A heading would be undefined for a root that is upside
    /// down, and would depend on which of its axes a skeleton points forwards.
    fn descriptor(&self) -> Vec<f32> {
        let Track { pos, rot, .. } = &self.root;
        let lag = LAG.min(pos.len() - 1);
        let seconds = self.duration * lag as f32 / pos.len() as f32;
        let rate = if seconds > 0.0 { seconds.recip() } else { 0.0 };
        let steps = || (0..pos.len() - lag).map(|at| (at, at + lag));
        let in_root = |at: usize, vector: Vec3| rot[at].conjugate() * vector;

        let mut descriptor = Vec::new();
        for end in &self.ends {
            let places = end.iter().enumerate().map(|(at, &end)| in_root(at, end)).collect_vec();
            let place = Spread::of(places.iter().copied());
            let velocity = Spread::of(steps().map(|(a, b)| (places[b] - places[a]) * rate));
            descriptor.extend(place.mean.to_array());
            descriptor.extend(place.deviation.to_array());
            descriptor.push(LIMB_SPEED_WEIGHT * velocity.deviation.length());
        }
        let up = Spread::of((0..pos.len()).map(|at| in_root(at, Vec3::Z)));
        let velocity = Spread::of(steps().map(|(a, b)| in_root(a, pos[b] - pos[a]) * rate));
        let spin = Spread::of(steps().map(|(a, b)| turn(rot[a], rot[b]) * rate));
        descriptor.extend((TILT_WEIGHT * up.mean).to_array());
        descriptor.extend((TILT_WEIGHT * up.deviation).to_array());
        descriptor.extend(velocity.mean.to_array());
        descriptor.extend((SWAY_WEIGHT * velocity.deviation).to_array());
        descriptor.extend([spin.mean.z, spin.deviation.z].map(|it| TURN_RATE_WEIGHT * it));
        descriptor.push(Spread::of(pos.iter().copied()).deviation.z);
        descriptor
    }

    fn limb_signature(&self) -> Vec<f32> {
        let length = self.root.pos.len() / WINDOWS;
        let mut signature = Vec::new();
        for window in 0..WINDOWS {
            for measure in [|end: &Vec3| end.z, |end: &Vec3| end.length()] {
                let samples = self.ends.iter().map(|end| &end[window * length..][..length]);
                let sums = samples.map(|end| end.iter().map(measure).sum::<f32>());
                signature.extend(sums.map(|sum| sum / length as f32));
            }
        }
        signature
    }

    fn root_signature(&self) -> [[f32; 2]; WINDOWS - 1] {
        let windows = self.root.pos.chunks(self.root.pos.len() / WINDOWS);
        let centres = windows.map(|window| Spread::of(window.iter().copied()).mean).collect_vec();
        // Dividing by a shorter time would magnify noise.
        let seconds = (self.duration / WINDOWS as f32).max(1.0);
        std::array::from_fn(|at| {
            let velocity = (centres[at + 1] - centres[at]) / seconds;
            [velocity.truncate().length(), velocity.z]
        })
    }
}
