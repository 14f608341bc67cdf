//! Hinge angles that a file wraps into one turn.

use std::f32::consts::{FRAC_PI_2, TAU};

use super::Motion;
use crate::skeleton::{Joint, Skeleton};

impl Motion {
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
                    let super::Difference { before, after, rate } = self.difference(frame);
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

/// Wrapped angles lie in -π to π or in 0 to 2π. A step that is far from a whole turn is a fault
/// of another kind, and unwrapping it would put the rest of the clip a turn out.
fn is_wrap(before: f32, after: f32) -> bool {
    ((after - before).abs() - TAU).abs() < FRAC_PI_2 && before.abs().max(after.abs()) < 1.01 * TAU
}
