//! Which body is under the pointer.

use glam::{Quat, Vec3};

/// A half-line.
#[derive(Clone, Copy, Debug)]
pub struct Ray {
    /// Where it starts.
    pub origin: Vec3,
    /// Of unit length.
    pub direction: Vec3,
}

impl Ray {
    /// In the frame of a body with this pose.
    pub fn seen_from(self, pos: Vec3, rot: Quat) -> Self {
        let back = rot.conjugate();
        Self { origin: back * (self.origin - pos), direction: back * self.direction }
    }

    /// How far along it meets a triangle, from either side.
    pub fn meets_triangle(self, corners: [Vec3; 3]) -> Option<f32> {
        let [a, b, c] = corners.map(|corner| corner - self.origin);
        let sides = [a.cross(b), b.cross(c), c.cross(a)].map(|side| side.dot(self.direction));
        let is_inside = sides.iter().all(|&it| it >= 0.0) || sides.iter().all(|&it| it <= 0.0);
        let distance = a.dot(b.cross(c)) / sides.iter().sum::<f32>();
        (is_inside && distance > 0.0 && distance.is_finite()).then_some(distance)
    }

    /// About how far along it meets what lies within `radius` of a segment.
    pub fn meets_capsule(self, [start, end]: [Vec3; 2], radius: f32) -> Option<f32> {
        let across = |vector: Vec3| vector.reject_from_normalized(self.direction);
        let from = across(start - self.origin);
        let along = across(end - start);
        let share = (-from.dot(along) / along.length_squared().max(1e-12)).clamp(0.0, 1.0);
        let depth = (radius * radius - (from + share * along).length_squared()).sqrt();
        let distance = (start.lerp(end, share) - self.origin).dot(self.direction) - depth;
        (distance > 0.0).then_some(distance)
    }
}
