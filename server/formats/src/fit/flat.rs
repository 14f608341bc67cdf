//! A file that stores its bodies, with no robot to fit it to.

use std::sync::Arc;

use glam::{Quat, Vec3};
use motiondeck_shared::motion::Motion;
use motiondeck_shared::query::QuatOrder;
use motiondeck_shared::skeleton::{Body, Dof, Joint, Skeleton};

use super::choice::Choice;
use super::evidence::probes;
use super::{Bodies, Stored, assemble};
use crate::error::{Error, Flag, Result};
use crate::motion::Reading;
use crate::{SourceClip, UpAxis};

/// The clip in the file's own order, with every body a child of the first.
pub fn clip(
    stored: &Stored,
    bodies: &Bodies,
    quat: &Choice<QuatOrder>,
    reading: &mut Reading,
) -> Result<SourceClip> {
    let skeleton = Arc::new(skeleton(stored, bodies.count)?);
    let in_order = |count| (0..count).map(Some).collect::<Vec<_>>();
    let order = quat_order(stored, bodies, quat.candidates());
    quat.report(Some(order), reading);
    reading.took_if(Flag::Up, reading.options.up == Some(UpAxis::Z));
    reading.took_if(Flag::Scale, reading.options.scale == Some(1.0));
    let motion = assemble::motion(
        stored,
        &in_order(stored.dof_count()),
        &in_order(bodies.count),
        order,
        true,
    );
    Ok(SourceClip { skeleton, robot: None, motion, weight: None })
}

fn skeleton(stored: &Stored, bodies: usize) -> Result<Skeleton> {
    let name = |names: &Option<Vec<String>>, kind, index: usize| {
        names.as_ref().map_or_else(|| format!("{kind}_{index}"), |names| names[index].clone())
    };
    let body = |index| Body {
        name: name(&stored.names.bodies, "body", index),
        parent: (index > 0).then_some(0),
        pos: Vec3::ZERO,
        rot: Quat::IDENTITY,
        com: None,
        joints: Vec::new(),
    };
    let mut bodies: Vec<Body> = (0..bodies).map(body).collect();
    let dof = |index| Joint::Unplaced { dof: Dof::free(name(&stored.names.dofs, "dof", index)) };
    bodies[0].joints = (0..stored.dof_count()).map(dof).collect();
    Skeleton::new("unknown", bodies).map_err(|error| Error::format(error.to_string()))
}

/// The first candidate, unless the root's angular velocities plainly follow from another.
fn quat_order(stored: &Stored, bodies: &Bodies, candidates: &[QuatOrder]) -> QuatOrder {
    let error = |order| -> f32 {
        let track = bodies.track(0, order);
        let root = Motion { fps: stored.fps, root_pos: track.pos, ..Motion::default() };
        let error = |frame: usize| {
            Some(track.ang_vel.get(frame)?.distance(root.difference(frame).of_rot(&track.rot)))
        };
        probes(stored.frames()).filter_map(error).sum()
    };
    match *candidates {
        [first, other] if error(other) < 0.3 * error(first) - 1e-2 => other,
        _ => candidates[0],
    }
}
