//! Reflections of vectors and rotations.

use glam::{Quat, Vec3};

/// A map from one frame to another that changes handedness.
///
/// Every such map is a rotation followed by negation, so a quaternion can stand for it.
#[derive(Clone, Copy, PartialEq)]
pub struct Reflection(Quat);

impl Reflection {
    pub const X: Self = Self(Quat::from_xyzw(1.0, 0.0, 0.0, 0.0));
    pub const Y: Self = Self(Quat::from_xyzw(0.0, 1.0, 0.0, 0.0));
    pub const Z: Self = Self(Quat::from_xyzw(0.0, 0.0, 1.0, 0.0));
    /// Each of these negates its own axis.
    pub const AXES: [Self; 3] = [Self::X, Self::Y, Self::Z];
    /// Negates all three axes.
    pub const INVERSION: Self = Self(Quat::IDENTITY);
    /// What a mirror does to the world.
    pub const WORLD: Self = Self::Y;

    /// Reflects a position or a linear velocity.
    pub fn vector(self, vector: Vec3) -> Vec3 {
        -(self.0 * vector)
    }

    /// Reflects an axis of rotation, a rotation vector or an angular velocity.
    pub fn spin(self, spin: Vec3) -> Vec3 {
        self.0 * spin
    }

    /// Reflects the rotation of a body whose own frame is reflected by `own`.
    pub fn rotation(self, rotation: Quat, own: Self) -> Quat {
        self.0 * rotation * own.0.conjugate()
    }

    /// The same map between two frames that are turned from this one's by `from` and `to`.
    pub fn between(self, from: Quat, to: Quat) -> Self {
        Self((to.conjugate() * self.0 * from).normalize())
    }

    pub fn inverse(self) -> Self {
        Self(self.0.conjugate())
    }
}
