//! Rotations as three angles that do not jump from frame to frame.

use std::f64::consts::{FRAC_PI_2, PI, TAU};

use glam::{DVec3, Quat, Vec3};

/// Nearer to gimbal lock than this, float32 cannot tell the first angle from the third.
const LOCKED: f64 = 2e-6;

/// Follows one joint through time, as turns about three axes that each move with those before.
pub struct Euler {
    /// Right-handed.
    axes: [DVec3; 3],
    /// -1 if the third axis was reversed to make them so.
    handedness: f64,
    previous: DVec3,
}

impl Euler {
    /// `None` unless the unit axes are at right angles.
    pub fn new(axes: [Vec3; 3]) -> Option<Self> {
        let [first, second, third] = axes.map(Vec3::as_dvec3);
        let cosines = [first.dot(second), second.dot(third), third.dot(first)];
        let handedness = first.cross(second).dot(third).signum();
        cosines.iter().all(|cosine| cosine.abs() < 1e-5).then(|| Self {
            axes: [first, second, third * handedness],
            handedness,
            previous: DVec3::ZERO,
        })
    }

    /// Of all the angles that give this rotation, the nearest to the last, or at first to zero.
    pub fn next(&mut self, rotation: Quat) -> DVec3 {
        let w = f64::from(rotation.w);
        let previous = self.previous;
        let [x, y, z] = self.axes.map(|axis| axis.dot(rotation.xyz().as_dvec3()));

        // (w + y, x + z) points at half the sum of the outer angles, and (w - y, x - z) at half
        // their difference. At gimbal lock one of the two vanishes, and its angle stays as it was.
        let polar = |cosine: f64, sine: f64, kept: f64| {
            let length = cosine.hypot(sine);
            (length, if length < LOCKED { kept } else { sine.atan2(cosine) })
        };
        let (plus, sum) = polar(w + y, x + z, (previous.x + previous.z) / 2.0);
        let (minus, difference) = polar(w - y, x - z, (previous.x - previous.z) / 2.0);
        let middle = 2.0 * plus.atan2(minus) - FRAC_PI_2;

        let unwrapped = |angles: DVec3| angles - ((angles - previous) / TAU).round() * TAU;
        let one = unwrapped(DVec3::new(sum + difference, middle, sum - difference));
        let other = unwrapped(DVec3::new(one.x + PI, PI - middle, one.z + PI));
        self.previous =
            if one.distance(previous) <= other.distance(previous) { one } else { other };
        self.previous.with_z(self.previous.z * self.handedness)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const AXES: [[Vec3; 3]; 3] =
        [[Vec3::X, Vec3::Y, Vec3::Z], [Vec3::Z, Vec3::X, Vec3::Y], [Vec3::Y, Vec3::X, Vec3::Z]];

    fn chain(axes: [Vec3; 3], angles: Vec3) -> Quat {
        (0..3).map(|at| Quat::from_axis_angle(axes[at], angles[at])).product()
    }

    #[test]
    fn angles_are_followed_through_whole_turns_and_gimbal_lock() {
        for axes in AXES {
            let mut euler = Euler::new(axes).unwrap();
            for step in -10..400 {
                // The middle angle is a right angle, to the last bit, every 50 steps.
                let middle = step as f32 / 50.0 * std::f32::consts::FRAC_PI_2;
                let angles = Vec3::new(0.02 * step as f32, middle, -0.03 * step as f32);
                let rotation = chain(axes, angles) * if step % 3 == 0 { -1.0 } else { 1.0 };
                let found = euler.next(rotation).as_vec3();
                let slack = if step % 100 == 50 { 0.05 } else { 1e-4 };
                assert!(found.abs_diff_eq(angles, slack), "{found} for {angles}");
                let error = (chain(axes, found) * rotation.conjugate()).xyz().length();
                assert!(error < 5e-6, "{error} at step {step}");
            }
        }
    }

    #[test]
    fn slanted_axes_have_no_angles() {
        assert!(Euler::new([Vec3::X, Vec3::Y, Vec3::ONE.normalize()]).is_none());
    }
}
