//! A clip's frames, and curves through them.

use glam::{Quat, Vec3};
use serde::{Deserialize, Serialize};

use crate::field::Field;

/// Every body of one frame, in the world.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Pose {
    /// Link origins.
    pub body_pos: Vec<Vec3>,
    /// Link rotations.
    pub body_rot: Vec<Quat>,
}

/// What the cache's `sample` gives at one frame.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "they are named for the fields")]
pub struct Frame {
    pub pose: Pose,
    pub body_vel: Vec<Vec3>,
    pub body_ang_vel: Vec<Vec3>,
    pub dof_pos: Vec<f32>,
    pub dof_vel: Vec<f32>,
    /// Where the clip's logged rollout was at that time, if it was running.
    pub ghost: Option<Pose>,
}

/// Consecutive frames.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Window {
    /// The clip's id.
    pub clip: u32,
    /// The number of the first frame.
    pub start: u32,
    /// The frames, in order.
    pub frames: Vec<Frame>,
}

/// Something to plot against time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Curve {
    /// A field of the dof or body with this name.
    Of(Field, String),
    /// The mean distance of the rollout's bodies from the clip's, and the largest.
    TrackingError,
}

/// A curve over a stretch of a clip, in a bounded number of bins.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Series {
    /// The first bin's first frame.
    pub start: u32,
    /// Frames in each bin: one, unless the clip is long.
    pub frames_per_bin: u32,
    /// For each component and bin, the lowest value and the highest, so that no spike is lost.
    pub lines: Vec<Vec<[f32; 2]>>,
}

impl Pose {
    /// The mean and the largest distance between a body in this pose and the same body in `other`.
    pub fn distances(&self, other: &Self) -> [f32; 2] {
        let distances = self.body_pos.iter().zip(&other.body_pos).map(|(&a, &b)| a.distance(b));
        [distances.clone().sum::<f32>() / distances.len() as f32, distances.fold(0.0, f32::max)]
    }
}

impl Frame {
    /// A field of the dof or body at this index. Empty for a field that a frame does not carry.
    pub fn values(&self, field: Field, at: usize) -> Vec<f32> {
        match field {
            Field::DofPos => vec![self.dof_pos[at]],
            Field::DofVel => vec![self.dof_vel[at]],
            Field::BodyPos => self.pose.body_pos[at].to_array().into(),
            Field::BodyRot => self.pose.body_rot[at].to_array().into(),
            Field::BodyVel => self.body_vel[at].to_array().into(),
            Field::BodyAngVel => self.body_ang_vel[at].to_array().into(),
            _ => Vec::new(),
        }
    }
}
