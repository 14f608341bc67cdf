//! Cuts a rollout short where its simulator exploded, which is at its first NaN or huge number.

use bytemuck::cast_slice;
use motiondeck_shared::channel::{Blend, Channel};
use motiondeck_shared::motion::{MAX_VALUE, Motion};

use super::{Bodies, RawClip};
use crate::document::Floats;
use crate::error::{Result, bail};
use crate::{EXPLODES, SourceClip};

impl RawClip {
    /// The frames before an explosion, if there is one. Their only channel is [`EXPLODES`].
    pub(super) fn before_explosion(&self) -> Result<Option<Self>> {
        let frames = self.frames();
        let Some(kept) = exploding_frame(&self.arrays(), frames)? else { return Ok(None) };
        let share = |length: usize| length / frames * kept;
        let mut earlier = Self { contacts: None, channels: vec![mark(kept)], ..self.clone() };
        let tables = [&mut earlier.dof_pos].into_iter().chain(&mut earlier.dof_vel);
        for Floats { shape, values } in tables {
            shape[0] = kept;
            values.truncate(share(values.len()));
        }
        if let Some((pos, rot)) = &mut earlier.root {
            pos.truncate(kept);
            rot.truncate(kept);
        }
        if let Some(Bodies { pos, rot, vel, ang_vel, .. }) = &mut earlier.bodies {
            rot.truncate(share(rot.len()));
            for vectors in [pos, vel, ang_vel] {
                vectors.truncate(share(vectors.len()));
            }
        }
        Ok(Some(earlier))
    }

    /// Each array of the robot's state, frame after frame.
    fn arrays(&self) -> Vec<&[f32]> {
        let mut arrays = vec![&self.dof_pos.values[..]];
        arrays.extend(self.dof_vel.iter().map(|vel| &vel.values[..]));
        if let Some((pos, rot)) = &self.root {
            arrays.extend([cast_slice::<_, f32>(pos), cast_slice(rot)]);
        }
        if let Some(Bodies { pos, rot, vel, ang_vel, .. }) = &self.bodies {
            arrays.push(cast_slice(rot));
            arrays.extend([pos, vel, ang_vel].map(|vectors| cast_slice::<_, f32>(vectors)));
        }
        arrays
    }
}

impl SourceClip {
    /// Like [`RawClip::before_explosion`], for the formats that make no raw clip.
    pub(crate) fn until_explosion(mut self) -> Result<Self> {
        let Motion { root_pos, root_rot, dof_pos, .. } = &self.motion;
        let arrays = [cast_slice(root_pos), cast_slice(root_rot), &dof_pos[..]];
        if let Some(kept) = exploding_frame(&arrays, root_pos.len())? {
            self.motion = Motion { channels: vec![mark(kept)], ..self.motion.cropped(0..kept) };
        }
        Ok(self)
    }
}

/// Each array has the same number of values for each of `frames`.
fn exploding_frame(arrays: &[&[f32]], frames: usize) -> Result<Option<usize>> {
    let first_in = |values: &&[f32]| {
        let at = values.iter().position(|value| value.is_nan() || value.abs() > MAX_VALUE)?;
        Some(at * frames / values.len())
    };
    match arrays.iter().filter_map(first_in).min() {
        Some(0) => bail!("its first frame has NaN or a huge number; save it from the reset on"),
        frame => Ok(frame),
    }
}

fn mark(frames: usize) -> Channel {
    Channel::new(EXPLODES, &[], Blend::Either, vec![1.0; frames])
}
