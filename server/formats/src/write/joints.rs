//! Three hinges on one body, which some formats store as a chain and others as one rotation.

use std::borrow::Cow;

use glam::{Quat, Vec3};
use motiondeck_shared::motion::Motion;
use motiondeck_shared::rotation::{exp, log};
use motiondeck_shared::skeleton::{Body, Joint, Skeleton};

use super::euler::Euler;
use super::{OutgoingClip, require_kinematics};
use crate::error::{Flag, Notes, Result, bail, message, quote};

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

/// The same, for formats that store one rotation a body: each has one hinge, one ball or nothing.
pub fn as_rotations(clip: OutgoingClip<'_>) -> Result<(Skeleton, Cow<'_, Motion>)> {
    require_kinematics(clip.skeleton, "holds a rotation for each body of a robot")?;
    let (skeleton, motion) = as_balls(clip)?;
    let fault = |body: &Body| match &body.joints[..] {
        [] | [Joint::Hinge { .. } | Joint::Ball { .. }] => None,
        joints => Some(match joints.iter().find(|joint| matches!(joint, Joint::Slide { .. })) {
            Some(slide) => format!("joint {} slides", quote(&slide.dofs()[0].name)),
            None => format!("body {} has {} joints", quote(&body.name), joints.len()),
        }),
    };
    if let Some(fault) = skeleton.bodies().iter().find_map(fault) {
        bail!(
            "{fault}, and the format holds one hinge or one rotation a body; use {}, amp, gmr, \
             csv, bvh or deck",
            Flag::Format.text("beyondmimic")
        );
    }
    Ok((skeleton, motion))
}

/// Each body, with the index of its first dof.
pub fn indexed_bodies(skeleton: &Skeleton) -> impl Iterator<Item = (usize, &Body)> {
    skeleton.bodies().iter().scan(0, |next, body| {
        let first = *next;
        *next += body.joints.iter().flat_map(Joint::dofs).count();
        Some((first, body))
    })
}

/// The bodies of `chained` that are balls in `with_balls`.
fn differing<'a>(
    chained: &'a Skeleton,
    with_balls: &'a Skeleton,
) -> impl Iterator<Item = (usize, &'a Body)> {
    indexed_bodies(chained)
        .zip(with_balls.bodies())
        .filter(|((_, body), other)| body.joints.len() != other.joints.len())
        .map(|(body, _)| body)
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
