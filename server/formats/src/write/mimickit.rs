//! MimicKit's pickle.

use motiondeck_shared::rotation::log;

use super::value::{Array, Value};
use super::{OutgoingClip, Writing, joints, pickle};
use crate::error::Result;

pub(super) fn write(clip: OutgoingClip, writing: &mut Writing) -> Result<Vec<u8>> {
    let (skeleton, motion) = joints::as_rotations(clip)?;
    let row = |frame: usize| {
        let root = [motion.root_pos[frame], log(motion.root_rot[frame])];
        root.into_iter().flat_map(|it| it.to_array()).chain(motion.dofs(frame).iter().copied())
    };
    let shape = [motion.frames(), 6 + skeleton.dof_count()];
    Ok(pickle::dict(vec![
        ("loop_mode", Value::Int(writing.take_looping().into())),
        ("fps", Value::fps(motion.fps)),
        ("frames", Array::f32(&shape, (0..motion.frames()).flat_map(row)).into()),
        ("dof_names", Value::Names(skeleton.dof_names().collect())),
    ]))
}
