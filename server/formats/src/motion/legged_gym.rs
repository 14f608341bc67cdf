//! legged_gym's AMP text: JSON with one `FrameDuration`, and `Frames` of root position, root
//! quaternion and joint values.
//!
//! Many projects put feet and velocities in those rows too, each in its own layout and with no
//! names. Such files are refused, since nothing in them says which columns are the joints.

use motiondeck_shared::query::QuatOrder;
use serde::Deserialize;

use super::arrays::{ROOT_COLUMNS, root_of};
use super::frame_width;
use crate::context::Context;
use crate::document::Floats;
use crate::error::{Error, Result, bail, pass_its_robot};
use crate::fit::{Conventions, Prior, RawClip};
use crate::human::rate_of;
use crate::{JointOrder, SourceClip, fit, text};

const FIX: &str = "keep only the root's position, its quaternion and the joint angles in `Frames`";

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct File {
    frames: Vec<Vec<f32>>,
    frame_duration: f64,
    loop_mode: Option<String>,
    motion_weight: Option<f64>,
}

pub fn read(text: &str, context: &mut Context) -> Result<bool> {
    if !(text::is_json_object(text)
        && text.contains("\"FrameDuration\"")
        && text.contains("\"Frames\""))
    {
        return Ok(false);
    }
    let file: File = text::parse_json(text).map_err(|error| {
        Error::format(format!("it is not a sound legged_gym motion: {error}; mend it there"))
    })?;
    if file.frame_duration <= 0.0 {
        bail!("`FrameDuration` is {}; make it the seconds between frames", file.frame_duration);
    }
    if let Some(weight) = file.motion_weight.filter(|&weight| weight < 0.0) {
        bail!("`MotionWeight` is {weight}; make it 0 or more");
    }

    let rows = table(&file.frames)?;
    let Some(root) = root_of(&rows) else {
        bail!("it is a legged_gym file whose rows do not start with the root's pose; {FIX}");
    };
    let columns = rows.shape[1];
    let mut widths = context.options.robots.iter().map(|it| ROOT_COLUMNS + it.skeleton.dof_count());
    if widths.len() > 0 && widths.all(|width| width < columns) {
        bail!(
            "it is a legged_gym file with {columns} numbers a frame, more than the root and the \
             joints of any robot given; {FIX}, or {}",
            pass_its_robot()
        );
    }
    let conventions =
        Conventions::new(Prior::Strong(QuatOrder::Xyzw), Prior::Strong(JointOrder::Mjcf));
    let fps = context.fps(Some(rate_of(file.frame_duration)))?;
    let stored = RawClip {
        looping: file.loop_mode.is_some_and(|mode| mode.eq_ignore_ascii_case("wrap")),
        root: Some(root),
        ..RawClip::new(fps, rows.columns_from(ROOT_COLUMNS), conventions)
    };
    let clip = fit::clip(&stored, context)?;
    context.emit_only(SourceClip { weight: file.motion_weight, ..clip })
}

fn table(rows: &[Vec<f32>]) -> Result<Floats> {
    let width = frame_width(rows)?;
    if let Some(frame) = rows.iter().position(|row| !row.iter().all(|value| value.is_finite())) {
        bail!("frame {frame} has a number that is too large; repair or remove that frame");
    }
    Ok(Floats { shape: vec![rows.len(), width], values: rows.concat() })
}
