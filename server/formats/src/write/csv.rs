//! Rows of root position, root rotation (xyzw) and joint values, with no header.

use motiondeck_shared::rotation::continuous;

use super::order::dof_order;
use super::{OutgoingClip, Writing, joints, require_kinematics};
use crate::error::{Flag, Result, message};

pub(super) fn write(clip: OutgoingClip, writing: &mut Writing) -> Result<Vec<u8>> {
    require_kinematics(clip.skeleton, "lists joints as the robot's model does")?;
    let motion = joints::as_chains(clip, &mut writing.notes)?;
    let order = dof_order(clip.chained(), writing.options)?;
    let fps = motion.fps;
    writing
        .notes
        .add(message!("CSV holds no frame rate; read it back with {}", Flag::Fps.number(fps)));

    let mut text = String::new();
    for (frame, rot) in continuous(&motion.root_rot).enumerate() {
        let root = motion.root_pos[frame].to_array().into_iter().chain(rot.to_array());
        let values = root.chain(order.iter().map(|&dof| motion.dofs(frame)[dof]));
        text += &row(values);
    }
    Ok(text.into_bytes())
}

/// A line of values, each in the fewest digits that read back as the same float32.
pub(super) fn row(values: impl Iterator<Item = f32>) -> String {
    values.map(|value| format!("{value:?}")).collect::<Vec<_>>().join(",") + "\n"
}
