//! Motion that a caller made, from the contiguous float32 arrays of `_arguments.py`.

use motiondeck::{Channel, Motion};
use numpy::PyReadonlyArrayDyn;
use numpy::prelude::*;
use pyo3::prelude::*;

use crate::options::variant;

/// `root_pos`, `root_rot` and `dof_pos`.
pub type Poses<'py> = [PyReadonlyArrayDyn<'py, f32>; 3];
/// Each channel's name, values and blend rule.
pub type Channels<'py> = Vec<(String, PyReadonlyArrayDyn<'py, f32>, Bound<'py, PyAny>)>;

pub fn motion(fps: f64, poses: Poses, channels: Channels) -> PyResult<Motion> {
    let [root_pos, root_rot, dof_pos] = poses;
    let channels = channels.iter().map(|(name, values, blend)| {
        Ok(Channel::new(name, &values.shape()[1..], variant(name, blend)?, values.to_vec()?))
    });
    Ok(Motion {
        fps,
        root_pos: bytemuck::pod_collect_to_vec(root_pos.as_slice()?),
        root_rot: bytemuck::pod_collect_to_vec(root_rot.as_slice()?),
        dof_pos: dof_pos.to_vec()?,
        channels: channels.collect::<PyResult<_>>()?,
        ..Motion::default()
    })
}
