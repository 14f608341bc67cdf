//! Between a file's axes and ours.

use glam::{Quat, Vec3};
use motiondeck_shared::query::QuatOrder;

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

/// Undoes [`z_up`] for a file with Y up.
pub fn y_up(Vec3 { x, y, z }: Vec3) -> Vec3 {
    Vec3::new(x, z, -y)
}

/// What a file's four numbers mean in this order.
pub fn rotation(numbers: Quat, order: QuatOrder) -> Quat {
    match order {
        QuatOrder::Xyzw => numbers,
        QuatOrder::Wxyz => Quat::from_xyzw(numbers.y, numbers.z, numbers.w, numbers.x),
    }
}
