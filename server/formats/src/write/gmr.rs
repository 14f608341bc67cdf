//! GMR's pickle, which TWIST and GMT train on.

use motiondeck_shared::kinematics::{Link, walk_still};

use super::value::{Array, Value};
use super::{OutgoingClip, Writing, joints, pickle, require_kinematics};
use crate::error::Result;

pub(super) fn write(clip: OutgoingClip, writing: &mut Writing) -> Result<Vec<u8>> {
    let skeleton = clip.chained();
    require_kinematics(skeleton, "holds where a robot's joints put its bodies")?;
    let motion = joints::as_chains(clip, &mut writing.notes)?;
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
