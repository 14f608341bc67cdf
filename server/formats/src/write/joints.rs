//! Three hinges on one body, which some formats store as a chain and others as one rotation.

use std::borrow::Cow;
use std::f64::consts::{FRAC_PI_2, PI, TAU};

use glam::{DVec3, Quat, Vec3};
use motiondeck_shared::motion::Motion;
use motiondeck_shared::rotation::{exp, log};
use motiondeck_shared::skeleton::{Body, Joint, Skeleton};

use super::{OutgoingClip, require_kinematics};
use crate::error::{Flag, Notes, Result, bail, message, quote};
use crate::tree::body_dofs;

/// The motion for the robot's own hinges: angles that a simulator applies one after another.
pub fn as_chains<'a>(clip: OutgoingClip<'a>, notes: &mut Notes) -> Result<Cow<'a, Motion>> {
    if clip.chained().balls().next().is_some() {
        notes.add(message!(
            "each ball joint is written as an exponential map; for the angles of a robot that has \
             three hinges in its place, pass that robot with {}",
            Flag::Robot
        ));
    }
    let mut motion = Cow::Borrowed(clip.motion);
    for (first_dof, body) in differing(clip.chained(), clip.skeleton) {
        let hinges = hinges(body)?;
        let Some(mut euler) = Euler::new(hinges.map(|(axis, _)| axis)) else {
            bail!(
                "the hinges of body {} are not at right angles, so its rotation cannot be written \
                 as their angles; use {} or mimickit",
                quote(&body.name),
                Flag::Format.text("amp")
            );
        };
        let references = Vec3::from(hinges.map(|(_, reference)| reference));
        rewrite(motion.to_mut(), first_dof, |dofs| euler.next(exp(dofs)).as_vec3() + references);
    }
    Ok(motion)
}

/// The skeleton with balls in place of such hinges, and the motion for it.
pub fn as_balls(clip: OutgoingClip<'_>) -> Result<(Skeleton, Cow<'_, Motion>)> {
    let with_balls = clip.skeleton.with_balls();
    let mut motion = Cow::Borrowed(clip.motion);
    for (first_dof, body) in differing(clip.skeleton, &with_balls) {
        let hinges = hinges(body)?;
        rewrite(motion.to_mut(), first_dof, |angles| {
            let turns = hinges.iter().zip(angles);
            log(turns.map(|(&(axis, rest), at)| Quat::from_axis_angle(axis, at - rest)).product())
        });
    }
    Ok((with_balls, motion))
}

/// Converts to balls for a format that stores one rotation a body, and checks that each has one
/// hinge, one ball or nothing.
pub fn as_rotations(clip: OutgoingClip<'_>) -> Result<(Skeleton, Cow<'_, Motion>)> {
    require_kinematics(clip.skeleton, "holds a rotation for each body of a robot")?;
    let (skeleton, motion) = as_balls(clip)?;
    for Body { name, joints, .. } in skeleton.bodies() {
        let fault = match joints.iter().find(|joint| matches!(joint, Joint::Slide { .. })) {
            Some(slide) => format!("joint {} slides", quote(&slide.dofs()[0].name)),
            None if joints.len() > 1 => format!("body {} has {} joints", quote(name), joints.len()),
            None => continue,
        };
        bail!(
            "{fault}, and the format holds one hinge or one rotation a body; use {}, amp, gmr, \
             csv, bvh or deck",
            Flag::Format.text("beyondmimic")
        );
    }
    Ok((skeleton, motion))
}

/// The bodies of `chained` that are balls in `balls`, each with its first dof.
fn differing<'a>(chained: &'a Skeleton, balls: &Skeleton) -> Vec<(usize, &'a Body)> {
    let pairs = body_dofs(chained).zip(balls.bodies());
    let differing = pairs.filter(|((_, body), other)| body.joints.len() != other.joints.len());
    differing.map(|((dofs, body), _)| (dofs.start, body)).collect()
}

/// The axes and references of three hinges, if they turn about one point as a ball does.
fn hinges(body: &Body) -> Result<[(Vec3, f32); 3]> {
    let parts = [0, 1, 2].map(|at| match body.joints[at] {
        Joint::Hinge { axis, anchor, reference, .. } => (axis, anchor, reference),
        _ => unreachable!("only hinges become balls"),
    });
    if parts.iter().any(|(_, anchor, _)| !anchor.abs_diff_eq(parts[0].1, 1e-6)) {
        bail!(
            "the three hinges of body {} do not meet in one point, so they are not one rotation; \
             use {} or deck",
            quote(&body.name),
            Flag::Format.text("bvh")
        );
    }
    Ok(parts.map(|(axis, _, reference)| (axis, reference)))
}

fn rewrite(motion: &mut Motion, first_dof: usize, mut convert: impl FnMut(&[f32]) -> Vec3) {
    let dofs = motion.dofs(0).len();
    for frame in motion.dof_pos.chunks_exact_mut(dofs) {
        convert(&frame[first_dof..]).write_to_slice(&mut frame[first_dof..]);
    }
    // Recorded rates are those of the old values.
    motion.recorded.dof_vel.clear();
}

/// Nearer to gimbal lock than this, float32 cannot tell the first angle from the third.
const LOCKED: f64 = 2e-6;

/// Follows one joint through time, as turns about three axes that each move with those before.
pub struct Euler {
    /// The three axes, made right-handed.
    axes: [DVec3; 3],
    /// -1 if the third axis was reversed to make them right-handed.
    handedness: f64,
    previous: DVec3,
}

impl Euler {
    /// Returns `None` unless the unit axes are at right angles.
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

    /// Returns the angles of this rotation that are nearest to the last frame's, or at first to
    /// zero.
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
