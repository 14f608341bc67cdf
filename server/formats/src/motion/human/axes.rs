//! From a file's axes to ours.

use glam::{Quat, Vec3};

use crate::UpAxis;

/// Takes a quarter turn that brings `up` to Z, with no rounding.
pub fn z_up(up: UpAxis, Vec3 { x, y, z }: Vec3) -> Vec3 {
    match up {
        UpAxis::X => Vec3::new(-z, y, x),
        UpAxis::Y => Vec3::new(x, -z, y),
        UpAxis::Z => Vec3::new(x, y, z),
    }
}

/// Turns the body's own axes with the world's, so that a rest pose stays at no rotation.
pub fn rotation_z_up(up: UpAxis, rotation: Quat) -> Quat {
    Quat::from_vec4(z_up(up, rotation.xyz()).extend(rotation.w))
}
