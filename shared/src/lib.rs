//! What the server and the viewer agree on: skeletons, encoded clips, the meaning of a sample and
//! the messages between them. No I/O, so it builds for WASM too.
//!
//! Internal to motiondeck: only the `motiondeck` crate keeps its interface between releases.

pub mod blending;
pub mod channel;
pub mod clip;
pub mod codec;
pub mod device;
pub mod error;
pub mod evaluation;
pub mod field;
pub mod kinematics;
pub mod motion;
pub mod options;
pub mod plan;
pub mod quality;
pub mod query;
pub mod reference;
pub mod report;
pub mod rotation;
pub mod sample;
pub mod shape;
pub mod skeleton;
pub mod strided;
pub mod tables;
pub mod tracking;
pub mod training;
pub mod wire;
