//! Isaac Lab's AMP motions: named joints and bodies, in any order, and often only some bodies.

use motiondeck_shared::query::QuatOrder;

use crate::context::Context;
use crate::document::Item;
use crate::error::Result;
use crate::fit::{Bodies, Conventions, Names, Prior, RawClip};
use crate::{JointOrder, fit};

const BODY_KEYS: [&str; 4] =
    ["body_positions", "body_rotations", "body_linear_velocities", "body_angular_velocities"];
const CONVENTIONS: Conventions = Conventions {
    balls: true,
    ..Conventions::new(Prior::Strong(QuatOrder::Wxyz), Prior::Weak(JointOrder::Mjcf))
};

pub fn read(file: Item, context: &mut Context) -> Result<bool> {
    if !(file.has("dof_positions") && file.has("body_rotations")) {
        return Ok(false);
    }
    let dof_pos = file.floats("dof_positions", &[None, None])?;
    let frames = dof_pos.shape[0];
    let dofs = dof_pos.shape[1];
    let with_velocities = context.options.layout.keeps_velocities();
    let array = |key: &str, shape: &[_]| file.optional_floats(key, shape);
    let stored = RawClip {
        dof_vel: array("dof_velocities", &[Some(frames), Some(dofs)])?,
        bodies: Some(Bodies::read(BODY_KEYS, frames, with_velocities, array)?),
        names: Names::read(file)?,
        ..RawClip::new(context.fps(file.scalar("fps")?)?, dof_pos, CONVENTIONS)
    };
    let clip = fit::clip(&stored, context)?;
    context.emit_only(clip)
}
