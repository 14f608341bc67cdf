//! The human motions that SONIC pairs with a robot's clips, as channels of those clips.

use std::path::PathBuf;

use motiondeck_formats::{ArrayKey, Arrays};
use motiondeck_shared::channel::{Blend, Channel};
use motiondeck_shared::error::{Error, Result};
use motiondeck_shared::motion::{GIVEN_FPS_RANGE, Motion};

use super::phc::resampled_frames;

/// SONIC zeroes the last two of SMPL's 24 joints, the hands, so they are not stored.
const SMPL_POSE_WIDTH: usize = 66;

/// Where one kind of paired motion is.
#[derive(Clone, Debug, PartialEq)]
pub struct Pairs {
    /// Whose motion it is.
    pub human: Human,
    /// A folder with a `.pkl` file for each clip, or one file with a dict by the clips' keys.
    pub path: PathBuf,
}

/// A model of a human.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
pub enum Human {
    /// SMPL, with 24 joints.
    Smpl,
    /// SOMA.
    Soma {
        /// How many joints its files have.
        joints: u8,
    },
}

impl Human {
    /// The arrays of a pair's file, in the order of [`Self::channels`].
    pub(crate) fn arrays(self) -> [ArrayKey; 3] {
        let keys = match self {
            Self::Smpl => ["pose_aa", "smpl_joints", "transl"],
            Self::Soma { .. } => ["soma_joints", "soma_root_quat", "soma_transl"],
        };
        let shapes = match self {
            Self::Smpl => [vec![72], vec![24, 3], vec![3]],
            Self::Soma { joints } => [vec![joints.into(), 3], vec![4], vec![3]],
        };
        std::array::from_fn(|at| (keys[at], shapes[at].clone()))
    }

    /// The name and shape of each channel. The last is the flag of a clip that has a pair.
    pub(crate) fn channels(self) -> [ArrayKey; 4] {
        let [first, second, third] = self.arrays();
        match self {
            Self::Smpl => [
                ("smpl_pose", vec![SMPL_POSE_WIDTH]),
                second,
                ("smpl_transl", third.1),
                ("has_smpl", vec![]),
            ],
            Self::Soma { .. } => [first, second, third, ("has_soma", vec![])],
        }
    }

    /// Gives a motion the channels of its pair.
    pub(crate) fn add_pair(self, motion: &mut Motion, (fps, arrays): Arrays) -> Result<()> {
        let fps = fps.unwrap_or(motion.fps);
        if !GIVEN_FPS_RANGE.contains(&fps) {
            return Err(Error::format(format!("`fps` is {fps}; save frames a second")));
        }
        if self == Self::Smpl && arrays[0].is_none() {
            return Err(Error::format("it has no `pose_aa`; export it again"));
        }
        let channels = self.channels();
        motion.channels.retain(|old| channels.iter().all(|(name, _)| old.spec.name != *name));
        for ((array, (name, shape)), values) in self.arrays().iter().zip(&channels).zip(arrays) {
            let Some(values) = values else { continue };
            let width: usize = shape.iter().product();
            let rows = values.chunks_exact(array.1.iter().product()).map(|row| &row[..width]);
            let values = fit(array.0, &rows.collect::<Vec<_>>(), fps, motion)?;
            motion.channels.push(Channel::new(*name, shape, Blend::Linear, values));
        }
        let [.., (flag, _)] = channels;
        motion.channels.push(Channel::new(flag, &[], Blend::Either, vec![1.0; motion.frames()]));
        Ok(())
    }

    /// Adds the channels that a motion lacks, as zeros and no rotation, so that one call can sample
    /// clips with and without a pair. They are flags, which take a bit for each value.
    pub(crate) fn fill(self, motion: &mut Motion) {
        for (name, shape) in self.channels() {
            if motion.channels.iter().all(|channel| channel.spec.name != name) {
                let mut row = vec![0.0; shape.iter().product()];
                row[0] = f32::from(name == "soma_root_quat");
                let values = row.repeat(motion.frames());
                motion.channels.push(Channel::new(name, &shape, Blend::Either, values));
            }
        }
    }
}

/// An array's values in the motion's frames. SONIC's SMPL files may hold some arrays at their own
/// rate and others at the robot's, so one that has the motion's length is taken as it is.
fn fit(key: &str, rows: &[&[f32]], fps: f64, motion: &Motion) -> Result<Vec<f32>> {
    let frames = motion.frames();
    if rows.len() == frames {
        return Ok(rows.concat());
    }
    let fits = |&last: &usize| {
        fps != motion.fps && resampled_frames(last as f64 / fps, motion.fps) == frames
    };
    let Some(last) = rows.len().checked_sub(1).filter(fits) else {
        return Err(Error::format(format!(
            "`{key}` has {} frames at {fps} fps, and the robot's clip {frames} at {}; cut both to \
             the same length",
            rows.len(),
            motion.fps
        )));
    };
    let mut values = vec![0.0; frames * rows[0].len()];
    for (frame, row) in values.chunks_exact_mut(rows[0].len()).enumerate() {
        let position = (frame as f64 * fps / motion.fps).min(last as f64);
        let early = position as usize;
        let late = (early + 1).min(last);
        Blend::Linear.between(rows[early], rows[late], position.fract() as f32, row);
        if key == "soma_root_quat" {
            let length = row.iter().map(|value| value * value).sum::<f32>().sqrt();
            row.iter_mut().for_each(|value| *value /= length + 1e-8);
        }
    }
    Ok(values)
}
