//! What trainers tell a deck about their progress, for the viewer to show.

use glam::{Quat, Vec3};
use serde::{Deserialize, Serialize};

/// How an environment's episode ended.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Outcome {
    /// The dataset id.
    pub clip: u32,
    /// Seconds from the clip's start.
    pub time: f32,
    /// False if it ran to its end or its time limit.
    pub failed: bool,
}

/// What a policy did while it tracked a clip.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rollout {
    /// The dataset id.
    pub clip: u32,
    /// The clip's time at the first step, in seconds.
    pub start: f64,
    /// Seconds between steps.
    pub dt: f64,
    /// One a step.
    pub root_pos: Vec<Vec3>,
    /// One a step.
    pub root_rot: Vec<Quat>,
    /// Step after step, in the skeleton's dof order.
    pub dof_pos: Vec<f32>,
}

/// One message from a trainer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "they are named for what they carry")]
pub enum News {
    Outcomes(Vec<Outcome>),
    Rollout(Rollout),
}
