//! Isaac Lab's AMP motions: named joints and bodies, in any order, and often only some bodies.

use motiondeck_shared::query::QuatOrder;

use super::Reading;
use crate::JointOrder;
use crate::container::Contents;
use crate::error::Result;
use crate::fit::{self, Bodies, Habit, Habits, Names, Stored};

const BODY_KEYS: [&str; 4] =
    ["body_positions", "body_rotations", "body_linear_velocities", "body_angular_velocities"];
const HABITS: Habits = Habits {
    quat: Habit::Usually(QuatOrder::Wxyz),
    joint_order: Habit::Perhaps(JointOrder::Mjcf),
    balls: true,
    is_scene: false,
};

pub fn read(contents: &Contents, reading: &mut Reading) -> Result<bool> {
    let Contents::Data(document) = contents else { return Ok(false) };
    let file = document.root();
    if !(file.has("dof_positions") && file.has("body_rotations")) {
        return Ok(false);
    }
    let dof_pos = file.floats("dof_positions", &[None, None])?;
    let frames = dof_pos.shape[0];
    let dofs = dof_pos.shape[1];
    let with_velocities = reading.options.layout.keeps_velocities();
    let array = |key: &str, shape: &[_]| file.optional_floats(key, shape);
    let stored = Stored {
        dof_vel: array("dof_velocities", &[Some(frames), Some(dofs)])?,
        bodies: Some(Bodies::read(BODY_KEYS, frames, with_velocities, array)?),
        names: Names::read(file)?,
        ..Stored::new(reading.fps(file.scalar("fps")?)?, dof_pos, HABITS)
    };
    let clip = fit::clip(&stored, reading)?;
    reading.emit_only(clip)
}
