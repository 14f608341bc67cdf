//! The npz of Isaac Lab's AMP tasks, whose loader finds joints and bodies by name.

use super::states::States;
use super::value::Array;
use super::{OutgoingClip, Writing, joints, npz};
use crate::error::Result;

pub(super) fn write(clip: OutgoingClip, writing: &mut Writing) -> Result<Vec<u8>> {
    let (skeleton, motion) = joints::as_balls(clip)?;
    let states = States::new(&skeleton, &motion, writing.options)?;
    Ok(npz::archive(vec![
        ("fps", Array::fps(&[], motion.fps)),
        ("dof_names", states.dof_names()),
        ("body_names", states.body_names()),
        ("dof_positions", states.dof_pos()),
        ("dof_velocities", states.dof_vel()),
        ("body_positions", states.body_vectors(|track| &track.pos)),
        ("body_rotations", states.body_wxyz()),
        ("body_linear_velocities", states.body_vectors(|track| &track.vel)),
        ("body_angular_velocities", states.body_vectors(|track| &track.ang_vel)),
    ]))
}
