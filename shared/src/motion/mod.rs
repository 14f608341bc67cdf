//! A motion as a file gives it, before encoding.

mod check;
mod retime;

use std::f32::consts::{FRAC_PI_2, TAU};

use glam::{Quat, Vec3};
use serde::{Deserialize, Serialize};

pub use self::check::{FPS_RANGE, GIVEN_FPS_RANGE, MAX_VALUE};
use crate::channel::{Channel, ChannelSpec};
use crate::kinematics::Link;
use crate::rotation::{exp, own_turn, turn};
use crate::skeleton::{Joint, Skeleton};

/// Root poses and joint values by frame: metres, radians, Z up.
///
/// Plain editable data. Most methods assume that the motion has passed [`Motion::check`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Motion {
    /// Frames per second.
    pub fps: f64,
    /// Whether the source marks the clip as a cycle.
    pub looping: bool,
    /// The root's position in each frame.
    pub root_pos: Vec<Vec3>,
    /// The root's rotation in each frame, close to unit length.
    pub root_rot: Vec<Quat>,
    /// Frame after frame of joint values, in the skeleton's dof order.
    pub dof_pos: Vec<f32>,
    /// The file's own body poses and velocities, which only some layouts keep.
    pub recorded: Recorded,
    /// Other per-frame arrays, which every layout keeps.
    pub channels: Vec<Channel>,
}

/// Values that could be derived, as the file has them. Whatever is empty is derived.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Recorded {
    /// Joint velocities, laid out like [`Motion::dof_pos`].
    pub dof_vel: Vec<f32>,
    /// One for each body of the skeleton, or none. The root's pose is the motion's regardless.
    pub bodies: Vec<Track>,
}

/// One body through time, in the world frame. Each list has a value for every frame, or is empty.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Track {
    /// Positions of the body's origin.
    pub pos: Vec<Vec3>,
    /// Rotations, close to unit length.
    pub rot: Vec<Quat>,
    /// Linear velocities of the body's origin, not of its centre of mass.
    pub vel: Vec<Vec3>,
    /// Angular velocities.
    pub ang_vel: Vec<Vec3>,
}

impl Recorded {
    /// Leaves all velocities to be derived.
    pub fn forget_velocities(&mut self) {
        self.dof_vel = Vec::new();
        for track in &mut self.bodies {
            track.vel = Vec::new();
            track.ang_vel = Vec::new();
        }
    }
}

/// A finite difference: two frames, and the reciprocal of the time between them.
#[derive(Clone, Copy, Debug)]
pub struct Difference {
    before: usize,
    after: usize,
    rate: f32,
}

impl Difference {
    /// The linear velocity of a track of positions.
    pub fn of_pos(self, pos: &[Vec3]) -> Vec3 {
        (pos[self.after] - pos[self.before]) * self.rate
    }

    /// The angular velocity of a track of rotations, in the world frame.
    pub fn of_rot(self, rot: &[Quat]) -> Vec3 {
        turn(rot[self.before], rot[self.after]) * self.rate
    }
}

impl Motion {
    /// The number of frames.
    pub fn frames(&self) -> usize {
        self.root_pos.len()
    }

    /// Seconds from the first frame to the last.
    pub fn duration(&self) -> f64 {
        (self.frames() - 1) as f64 / self.fps
    }

    /// One frame's joint values.
    pub fn dofs(&self, frame: usize) -> &[f32] {
        let dofs = self.dof_pos.len() / self.frames();
        &self.dof_pos[frame * dofs..][..dofs]
    }

    /// The name, shape and blend rule of each channel.
    pub fn channel_specs(&self) -> Vec<ChannelSpec> {
        self.channels.iter().map(|channel| channel.spec.clone()).collect()
    }

    /// The central difference at a frame: one-sided at the ends, and zero in a one-frame clip.
    pub fn difference(&self, frame: usize) -> Difference {
        let before = frame.saturating_sub(1);
        let after = (frame + 1).min(self.frames() - 1);
        Difference { before, after, rate: (self.fps / (after - before).max(1) as f64) as f32 }
    }

    /// The root in a frame, with velocities by central differences.
    pub fn root(&self, frame: usize) -> Link {
        let difference = self.difference(frame);
        Link {
            pos: self.root_pos[frame],
            rot: self.root_rot[frame].normalize(),
            vel: difference.of_pos(&self.root_pos),
            ang_vel: difference.of_rot(&self.root_rot),
        }
    }

    /// Every frame's dof velocities by central differences, laid out as [`Self::dof_pos`] is.
    pub fn dof_differences(&self, skeleton: &Skeleton) -> Vec<f32> {
        let balls: Vec<usize> = skeleton.balls().collect();
        let mut rates = Vec::with_capacity(self.dof_pos.len());
        for frame in 0..self.frames() {
            let Difference { before, after, rate } = self.difference(frame);
            let start = rates.len();
            let before = self.dofs(before);
            let after = self.dofs(after);
            rates.extend(before.iter().zip(after).map(|(before, after)| (after - before) * rate));
            for &dof in &balls {
                let spin = own_turn(exp(&before[dof..]), exp(&after[dof..])) * rate;
                spin.write_to_slice(&mut rates[start + dof..]);
            }
        }
        rates
    }

    /// Undoes each jump of a hinge by a whole turn, which would blend the long way round. Every
    /// frame's pose stays as it is. A motion of the wrong size is left for [`Motion::check`].
    pub fn unwrap_hinges(&mut self, skeleton: &Skeleton) {
        let dofs = skeleton.dof_count();
        if self.dof_pos.len() != self.frames() * dofs {
            return;
        }
        for (dof, joint) in skeleton.indexed_joints() {
            let Joint::Hinge { dof: limits, .. } = joint else { continue };
            let angle = |frame: usize| self.dof_pos[frame * dofs + dof];
            let is_wrap_at = |&frame: &usize| is_wrap(angle(frame - 1), angle(frame));
            let wraps = Vec::from_iter((1..self.frames()).filter(is_wrap_at));
            if wraps.is_empty() {
                continue;
            }
            let mut angles = Vec::from_iter((0..self.frames()).map(angle));
            let mut turns = 0.0;
            for (frame, unwrapped) in angles.iter_mut().enumerate().skip(1) {
                if is_wrap_at(&frame) {
                    turns -= (angle(frame) - angle(frame - 1)).signum();
                }
                *unwrapped += turns * TAU;
            }
            // The first frame may be the one that was wrapped out of the joint's range.
            let mean = angles.iter().sum::<f32>() / angles.len() as f32;
            let shift = |[low, high]: [f32; 2]| TAU * (((low + high) / 2.0 - mean) / TAU).round();
            let shift = limits.range.map_or(0.0, shift);
            for (frame, angle) in angles.iter().enumerate() {
                self.dof_pos[frame * dofs + dof] = angle + shift;
            }
            if self.recorded.dof_vel.len() == self.dof_pos.len() {
                // A writer that differenced the wrapped angles left a spike either side of a wrap.
                for frame in wraps.into_iter().flat_map(|wrap| [wrap - 1, wrap]) {
                    let Difference { before, after, rate } = self.difference(frame);
                    let rate = (angles[after] - angles[before]) * rate;
                    let recorded = &mut self.recorded.dof_vel[frame * dofs + dof];
                    if (*recorded - rate).abs() > FRAC_PI_2 * self.fps as f32 {
                        *recorded = rate;
                    }
                }
            }
        }
    }
}

/// Whether a hinge wraps between two frames.
///
/// Wrapped angles lie in -π to π or in 0 to 2π. A step that is far from a whole turn is a fault
/// of another kind, and unwrapping it would put the rest of the clip a turn out.
fn is_wrap(before: f32, after: f32) -> bool {
    ((after - before).abs() - TAU).abs() < FRAC_PI_2 && before.abs().max(after.abs()) < 1.01 * TAU
}
