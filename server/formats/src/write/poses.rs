//! The formats that store the root's pose and the joint values.

use motiondeck_shared::kinematics::{Link, walk_still};
use motiondeck_shared::rotation::{continuous, log};

use super::states::dof_order;
use super::value::{Array, Value};
use super::{Context, OutgoingClip, joints, pickle, require_kinematics};
use crate::error::{Flag, Result, message};

/// Writes GMR's pickle, which TWIST and GMT train on.
pub(super) fn gmr(clip: OutgoingClip, context: &mut Context) -> Result<Vec<u8>> {
    let skeleton = clip.chained();
    require_kinematics(skeleton, "holds where a robot's joints put its bodies")?;
    let motion = joints::as_chains(clip, &mut context.notes)?;
    let frames = motion.frames();
    let bodies = skeleton.bodies().len();
    let dofs = skeleton.dof_count();

    let mut local_body_pos = Vec::new();
    let mut links = Vec::new();
    for frame in 0..frames {
        walk_still(skeleton, Link::default(), motion.dofs(frame), &mut links);
        local_body_pos.extend(links.iter().flat_map(|link| link.pos.to_array()));
    }
    Ok(pickle::dict(vec![
        ("fps", Value::fps(motion.fps)),
        ("root_pos", Array::vectors(&motion.root_pos).into()),
        ("root_rot", Array::xyzw(&motion.root_rot).into()),
        ("dof_pos", Array::f32(&[frames, dofs], motion.dof_pos.iter().copied()).into()),
        ("local_body_pos", Array::f32(&[frames, bodies, 3], local_body_pos).into()),
        ("link_body_list", Value::Names(skeleton.body_names().collect())),
        ("dof_names", Value::Names(skeleton.dof_names().collect())),
    ]))
}

/// Writes MimicKit's pickle.
pub(super) fn mimickit(clip: OutgoingClip, context: &mut Context) -> Result<Vec<u8>> {
    let (skeleton, motion) = joints::as_rotations(clip)?;
    let row = |frame: usize| {
        let root = [motion.root_pos[frame], log(motion.root_rot[frame])];
        root.into_iter().flat_map(|it| it.to_array()).chain(motion.dofs(frame).iter().copied())
    };
    let shape = [motion.frames(), 6 + skeleton.dof_count()];
    Ok(pickle::dict(vec![
        ("loop_mode", Value::Int(context.take_looping().into())),
        ("fps", Value::fps(motion.fps)),
        ("frames", Array::f32(&shape, (0..motion.frames()).flat_map(row)).into()),
        ("dof_names", Value::Names(skeleton.dof_names().collect())),
    ]))
}

/// Writes rows of root position, root rotation (xyzw) and joint values, with no header.
pub(super) fn csv(clip: OutgoingClip, context: &mut Context) -> Result<Vec<u8>> {
    require_kinematics(clip.skeleton, "lists joints as the robot's model does")?;
    let motion = joints::as_chains(clip, &mut context.notes)?;
    let order = dof_order(clip.chained(), context.options)?;
    let fps = motion.fps;
    context
        .notes
        .add(message!("CSV holds no frame rate; read it back with {}", Flag::Fps.number(fps)));

    let mut text = String::new();
    for (frame, rot) in continuous(&motion.root_rot).enumerate() {
        let root = motion.root_pos[frame].to_array().into_iter().chain(rot.to_array());
        let values = root.chain(order.iter().map(|&dof| motion.dofs(frame)[dof]));
        text += &csv_row(values);
    }
    Ok(text.into_bytes())
}

/// A line of values, each in the fewest digits that read back as the same float32.
pub fn csv_row(values: impl Iterator<Item = f32>) -> String {
    values.map(|value| format!("{value:?}")).collect::<Vec<_>>().join(",") + "\n"
}
