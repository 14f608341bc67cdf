//! A motion as a file gives it, before encoding.

use glam::{Quat, Vec3};

/// Root poses and joint values by frame: metres, radians, Z up.
///
/// Plain editable data. [`crate::clip::encode`] checks it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Motion {
    /// Frames a second.
    pub fps: f64,
    /// Whether the source marks the clip as a cycle.
    pub looping: bool,
    /// One position a frame.
    pub root_pos: Vec<Vec3>,
    /// One rotation a frame, close to unit length.
    pub root_rot: Vec<Quat>,
    /// Frame after frame of joint values, in the skeleton's dof order.
    pub dof_pos: Vec<f32>,
}
