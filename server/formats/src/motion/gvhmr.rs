//! GVHMR's `hmr4d_results.pt`: SMPL motion estimated from one video.
//!
//! The file has the motion twice. The copy in the camera's frame has no floor, so only the one in
//! the world is read. That world has Y up. The frame rate is the video's, and is not stored.

use super::human::smpl::Figure;
use super::{Reading, amass};
use crate::UpAxis;
use crate::container::Contents;
use crate::error::Result;

pub fn read(contents: &Contents, reading: &mut Reading) -> Result<bool> {
    let Contents::Data(document) = contents else { return Ok(false) };
    let Some(in_world) = document.root().field("smpl_params_global") else { return Ok(false) };
    let figures = Figure::all(reading);
    let clip = amass::read_clip(in_world, &figures, Some(UpAxis::Y), reading)?;
    reading.emit_only(clip)
}
