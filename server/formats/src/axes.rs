//! Between a file's axes, unit of length and quaternion order, and ours.

use std::f32::consts::FRAC_PI_2;

use glam::{Quat, Vec3};
use motiondeck_shared::motion::Motion;
use motiondeck_shared::query::QuatOrder;

use crate::UpAxis;

/// Turns a vector by the quarter turn that brings `up` to Z, with no rounding.
pub fn z_up(up: UpAxis, Vec3 { x, y, z }: Vec3) -> Vec3 {
    match up {
        UpAxis::X => Vec3::new(-z, y, x),
        UpAxis::Y => Vec3::new(x, -z, y),
        UpAxis::Z => Vec3::new(x, y, z),
    }
}

/// Converts a rotation to Z up. The body's own axes turn too, so a rest pose stays unrotated.
pub fn rotation_z_up(up: UpAxis, rotation: Quat) -> Quat {
    Quat::from_vec4(z_up(up, rotation.xyz()).extend(rotation.w))
}

/// Undoes [`z_up`] for a file with Y up.
pub fn y_up(Vec3 { x, y, z }: Vec3) -> Vec3 {
    Vec3::new(x, z, -y)
}

/// The rotation that a file's four numbers stand for, if they are in this order.
pub fn rotation(numbers: Quat, order: QuatOrder) -> Quat {
    match order {
        QuatOrder::Xyzw => numbers,
        QuatOrder::Wxyz => Quat::from_xyzw(numbers.y, numbers.z, numbers.w, numbers.x),
    }
}

/// The frame that a file's root moves in. The robot's own axes and bones are its model's.
#[derive(Clone, Copy, PartialEq)]
pub struct World {
    pub up: UpAxis,
    /// Metres in one of the file's units.
    pub scale: f32,
    /// What the reader added to each root position. It is in metres, so it is not scaled.
    pub offset: Vec3,
}

impl World {
    pub fn root_pos(self, pos: Vec3) -> Vec3 {
        z_up(self.up, self.scaled(pos))
    }

    pub fn rotation(self, rot: Quat) -> Quat {
        match self.up {
            UpAxis::X => Quat::from_rotation_y(-FRAC_PI_2) * rot,
            UpAxis::Y => Quat::from_rotation_x(FRAC_PI_2) * rot,
            UpAxis::Z => rot,
        }
    }

    /// Converts the root, the recorded bodies and the channels of objects.
    pub fn convert(self, motion: &mut Motion) {
        if self.up == UpAxis::Z && self.scale == 1.0 {
            return;
        }
        for track in &mut motion.recorded.bodies {
            for (pos, &root) in track.pos.iter_mut().zip(&motion.root_pos) {
                *pos = z_up(self.up, *pos - root + self.scaled(root));
            }
            track.rot.iter_mut().for_each(|rot| *rot = self.rotation(*rot));
            for vel in track.vel.iter_mut().chain(&mut track.ang_vel) {
                *vel = z_up(self.up, *vel);
            }
        }
        motion.root_pos.iter_mut().for_each(|pos| *pos = self.root_pos(*pos));
        motion.root_rot.iter_mut().for_each(|rot| *rot = self.rotation(*rot));
        for channel in &mut motion.channels {
            match channel.spec.name.as_str() {
                "object_pos" | "object_vel" | "object_ang_vel" => {
                    for xyz in channel.values.chunks_exact_mut(3) {
                        z_up(self.up, Vec3::from_slice(xyz)).write_to_slice(xyz);
                    }
                }
                "object_rot" => {
                    for xyzw in channel.values.chunks_exact_mut(4) {
                        self.rotation(Quat::from_slice(xyzw)).write_to_slice(xyzw);
                    }
                }
                _ => {}
            }
        }
    }

    fn scaled(self, root_pos: Vec3) -> Vec3 {
        root_pos * self.scale + self.offset * (1.0 - self.scale)
    }
}
