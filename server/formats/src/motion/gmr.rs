//! GMR's retargeted motions, which TWIST and GMT use too: a dict of root poses and joint values.
//!
//! legged_lab keeps the same keys, but with wxyz quaternions and Isaac's joint order.

use glam::Vec3;
use motiondeck_shared::query::QuatOrder;

use crate::context::Context;
use crate::document::Item;
use crate::error::{Notes, Result};
use crate::fit::{Bodies, BodyKind, Conventions, Names, Prior, RawClip};
use crate::{JointOrder, fit};

/// The distance in metres that counts as none.
const TOLERANCE: f32 = 1e-3;

pub fn read(file: Item, context: &mut Context) -> Result<bool> {
    if !(file.has("root_pos") && file.has("dof_pos")) {
        return Ok(false);
    }
    let dof_pos = file.floats("dof_pos", &[None, None])?;
    let frames = Some(dof_pos.shape[0]);
    let root_pos = file.floats("root_pos", &[frames, Some(3)])?.vectors();
    let root_rot = file.floats("root_rot", &[frames, Some(4)])?.quats(QuatOrder::Xyzw);
    let bodies = bodies(file, &root_pos, &mut context.notes)?;

    let mut names = Names::read(file)?;
    let (quat, joint_order) = match bodies.as_ref().map(|bodies| bodies.kind) {
        Some(BodyKind::Key) => {
            names.bodies = None;
            (Prior::Weak(QuatOrder::Wxyz), Prior::Weak(JointOrder::Isaac))
        }
        // Only GMR's own scripts write these.
        Some(BodyKind::Local) => (Prior::Strong(QuatOrder::Xyzw), Prior::Weak(JointOrder::Mjcf)),
        _ => (Prior::Weak(QuatOrder::Xyzw), Prior::Weak(JointOrder::Mjcf)),
    };
    let quat = fit::stated_quat(file)?.map_or(quat, Prior::Stated);
    let conventions = Conventions::new(quat, joint_order);
    let stored = RawClip {
        looping: file.scalar("loop_mode")? == Some(1.0),
        root: Some((root_pos, root_rot)),
        bodies,
        names,
        ..RawClip::new(context.fps(file.scalar("fps")?)?, dof_pos, conventions)
    };
    let clip = fit::clip(&stored, context)?;
    context.emit_only(clip)
}

fn bodies(file: Item, root_pos: &[Vec3], notes: &mut Notes) -> Result<Option<Bodies>> {
    let read = |key, kind| {
        // Some writers leave an empty list, or zeros, where they have no bodies.
        if file.field(key).and_then(Item::shape).is_some_and(|shape| shape.contains(&0)) {
            return Ok(None);
        }
        let pos = file.optional_floats(key, &[Some(root_pos.len()), None, Some(3)])?;
        let pos = pos.filter(|pos| pos.values.iter().any(|&value| value != 0.0));
        pos.map(|pos| Bodies::of_positions(&pos, kind)).transpose()
    };
    let listed = match read("body_positions", BodyKind::World)? {
        None => read("local_body_pos", BodyKind::Local)?,
        listed => listed,
    };
    let Some(mut bodies) = listed else { return read("key_body_pos", BodyKind::Key) };

    // Some forks keep world positions under either key, and then move the root to the floor.
    if bodies.pos.iter().step_by(bodies.count).any(|root| root.length() > TOLERANCE) {
        bodies.kind = BodyKind::World;
    }
    if bodies.kind == BodyKind::World {
        for (frame, &root) in bodies.pos.chunks_exact_mut(bodies.count).zip(root_pos) {
            let shift = root - frame[0];
            if shift.length() > TOLERANCE {
                notes.add("its first body is not at `root_pos`; used `root_pos`, as trainers do");
            }
            frame.iter_mut().for_each(|pos| *pos += shift);
        }
    }
    Ok(Some(bodies))
}
