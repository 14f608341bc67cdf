//! Motion that a caller made, from the contiguous float32 arrays of `_arguments.py`.

use motiondeck_shared::channel::Channel;
use motiondeck_shared::motion::Motion;
use motiondeck_shared::training::Rollout;
use pyo3::prelude::*;

use crate::arrays::{View, view};
use crate::errors::raise;
use crate::options::variant;

/// `root_pos`, `root_rot` and `dof_pos`.
pub type Poses<'py> = [Bound<'py, PyAny>; 3];
/// Each channel's name, values and blend rule.
pub type Channels<'py> = Vec<(String, Bound<'py, PyAny>, Bound<'py, PyAny>)>;

pub fn motion(
    fps: f64,
    [root_pos, root_rot, dof_pos]: &Poses,
    channels: &Channels,
) -> PyResult<Motion> {
    let channels = channels.iter().map(|(name, values, blend)| {
        let values = view(values)?;
        let blend = variant(name, blend)?;
        let row = values.shape.iter().skip(1).copied().collect::<Vec<_>>();
        Ok(Channel::new(name, &row, blend, floats(values)?))
    });
    Ok(Motion {
        fps,
        root_pos: bytemuck::pod_collect_to_vec(&floats(view(root_pos)?)?),
        root_rot: bytemuck::pod_collect_to_vec(&floats(view(root_rot)?)?),
        dof_pos: floats(view(dof_pos)?)?,
        channels: channels.collect::<PyResult<_>>()?,
        ..Motion::default()
    })
}

pub fn rollout(clip: u32, start: f64, dt: f64, poses: &Poses) -> PyResult<Rollout> {
    let Motion { root_pos, root_rot, dof_pos, .. } = motion(1.0 / dt, poses, &Vec::new())?;
    Ok(Rollout { clip, start, dt, root_pos, root_rot, dof_pos })
}

fn floats(mut view: View) -> PyResult<Vec<f32>> {
    view.flatten();
    view.floats(|value| value as f32).map_err(raise)
}
