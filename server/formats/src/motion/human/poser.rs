//! From the rotations of bodies to the values of a skeleton's joints.

use std::f32::consts::TAU;

use glam::{Quat, Vec3};
use motiondeck_shared::motion::Motion;
use motiondeck_shared::rotation::log;
use motiondeck_shared::skeleton::{Joint, Skeleton};

use crate::error::Notes;

/// In radians. Well above the rounding of float32, and below what the eye can see.
const TOLERANCE: f32 = 1e-3;

/// Builds a motion frame by frame. A joint takes as much of its body's rotation as it can.
pub struct Poser<'a> {
    skeleton: &'a Skeleton,
    motion: Motion,
    world_from_body: Vec<Quat>,
    lost_rotation: bool,
}

impl<'a> Poser<'a> {
    pub fn new(skeleton: &'a Skeleton, frames: usize) -> Self {
        let dof_pos = Vec::with_capacity(frames * skeleton.dof_count());
        let motion = Motion { dof_pos, ..Motion::default() };
        Self { skeleton, motion, world_from_body: Vec::new(), lost_rotation: false }
    }

    /// Adds a frame. `rotation` gives a body's in the world, or `None` to leave its joints at rest.
    pub fn push(&mut self, root_pos: Vec3, rotation: impl Fn(usize) -> Option<Quat>) {
        let root_rot = rotation(0).unwrap_or_default().normalize();
        self.motion.root_pos.push(root_pos);
        self.motion.root_rot.push(root_rot);
        self.world_from_body.clear();
        self.world_from_body.push(root_rot);
        for (index, body) in self.skeleton.bodies().iter().enumerate().skip(1) {
            let at_rest = self.world_from_body[body.parent.unwrap_or(0)] * body.rot;
            let posed = rotation(index).map(Quat::normalize);
            self.world_from_body.push(posed.unwrap_or(at_rest));
            let turn = posed.map_or(Quat::IDENTITY, |posed| at_rest.conjugate() * posed);
            let left = body.joints.iter().fold(turn, |turn, joint| self.take(joint, turn));
            self.lost_rotation |= 2.0 * left.xyz().length() > TOLERANCE;
        }
    }

    /// The motion, which has yet to get a rate.
    pub fn finish(self, notes: &mut Notes) -> Motion {
        if self.lost_rotation {
            notes.add(format!(
                "it turns bodies in ways that the joints of `{}` cannot; the joint values keep \
                 the part that they can",
                self.skeleton.name()
            ));
        }
        self.motion
    }

    /// Adds the joint's values, and gives what is left of the turn.
    fn take(&mut self, joint: &Joint, turn: Quat) -> Quat {
        let values = &mut self.motion.dof_pos;
        match *joint {
            Joint::Ball { .. } => {
                values.extend(log(turn).to_array());
                Quat::IDENTITY
            }
            Joint::Hinge { axis, reference, .. } => {
                let angle = 2.0 * turn.xyz().dot(axis).atan2(turn.w);
                // Frames blend linearly, so a hinge must not jump by a whole turn.
                let before = values.len().checked_sub(self.skeleton.dof_count());
                let near = before.map_or(0.0, |before| values[before] - reference);
                values.push(reference + angle + TAU * ((near - angle) / TAU).round());
                Quat::from_axis_angle(axis, -angle) * turn
            }
            Joint::Slide { reference, .. } => {
                values.push(reference);
                turn
            }
            Joint::Unplaced { .. } => turn,
        }
    }
}
