//! The formats that store the root's pose and the joint values.

use itertools::Itertools;
use motiondeck_shared::kinematics::Link;
use motiondeck_shared::rotation::{continuous, log};

use super::array::Array;
use super::states::dof_order;
use super::{Context, OutgoingClip, joints, pickle, require_kinematics};
use crate::error::{Flag, Result, message};
use crate::tree::posed;

/// Writes GMR's pickle, which TWIST and GMT train on.
pub(super) fn gmr(clip: OutgoingClip, context: &mut Context) -> Result<Vec<u8>> {
    let skeleton = clip.chained();
    require_kinematics(skeleton, "holds where a robot's joints put its bodies")?;
    let motion = joints::as_chains(clip, &mut context.notes)?;
    let frames = motion.frames();
    let bodies = skeleton.bodies().len();
    let dofs = skeleton.dof_count();

    let links = (0..frames).flat_map(|frame| posed(skeleton, Link::default(), motion.dofs(frame)));
    let local_body_pos = Array::f32(&[frames, bodies, 3], links.flat_map(|it| it.pos.to_array()));
    Ok(pickle::dict(|dict| {
        dict.text("fps").fps(motion.fps);
        dict.text("root_pos").array(Array::vectors(&motion.root_pos));
        dict.text("root_rot").array(Array::xyzw(&motion.root_rot));
        dict.text("dof_pos").array(Array::f32(&[frames, dofs], motion.dof_pos.iter().copied()));
        dict.text("local_body_pos").array(local_body_pos);
        dict.text("link_body_list").names(skeleton.body_names());
        dict.text("dof_names").names(skeleton.dof_names());
    }))
}

/// Writes MimicKit's pickle.
pub(super) fn mimickit(clip: OutgoingClip, context: &mut Context) -> Result<Vec<u8>> {
    let (skeleton, motion) = joints::as_rotations(clip)?;
    let row = |frame: usize| {
        let root = [motion.root_pos[frame], log(motion.root_rot[frame])];
        root.into_iter().flat_map(|it| it.to_array()).chain(motion.dofs(frame).iter().copied())
    };
    let shape = [motion.frames(), 6 + skeleton.dof_count()];
    Ok(pickle::dict(|dict| {
        dict.text("loop_mode").int(std::mem::take(&mut context.looping).into());
        dict.text("fps").fps(motion.fps);
        dict.text("frames").array(Array::f32(&shape, (0..motion.frames()).flat_map(row)));
        dict.text("dof_names").names(skeleton.dof_names());
    }))
}

/// Writes rows of root position, root rotation (xyzw) and joint values, with no header.
pub(super) fn csv(clip: OutgoingClip, context: &mut Context) -> Result<Vec<u8>> {
    require_kinematics(clip.skeleton, "lists joints as the robot's model does")?;
    let motion = joints::as_chains(clip, &mut context.notes)?;
    let order = dof_order(clip.chained(), context.options)?;
    let fps = Flag::Fps.number(motion.fps);
    context.notes.add(message!("CSV holds no frame rate; read it back with {}", fps));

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
    format!("{:?}\n", values.format(","))
}
