//! MimicKit: a row a frame of root position, root rotation vector and joint values.

use glam::Vec3;
use motiondeck_shared::query::QuatOrder;
use motiondeck_shared::rotation::exp;

use crate::context::Context;
use crate::document::Item;
use crate::error::{Result, bail};
use crate::fit::{Conventions, Names, Prior, RawClip};
use crate::{JointOrder, fit};

const ROOT_COLUMNS: usize = 6;
const CONVENTIONS: Conventions = Conventions {
    balls: true,
    ..Conventions::new(Prior::Fixed(QuatOrder::Xyzw), Prior::Strong(JointOrder::Mjcf))
};

pub fn read(file: Item, context: &mut Context) -> Result<bool> {
    if !(file.has("frames") && file.has("loop_mode")) {
        return Ok(false);
    }
    let looping = loops(file)?;
    let frames = file.floats("frames", &[None, None])?;
    let columns = frames.shape[1];
    if columns < ROOT_COLUMNS {
        bail!(
            "`frames` has {columns} columns; it needs {ROOT_COLUMNS} for the root, then the joints"
        );
    }
    let root = frames
        .values
        .chunks_exact(columns)
        .map(|row| (Vec3::from_slice(row), exp(&row[3..])))
        .unzip();
    let dof_pos = frames.columns_from(ROOT_COLUMNS);
    let stored = RawClip {
        looping,
        root: Some(root),
        names: Names::read(file)?,
        ..RawClip::new(context.fps(file.scalar("fps")?)?, dof_pos, CONVENTIONS)
    };
    let clip = fit::clip(&stored, context)?;
    context.emit_only(clip)
}

/// Reads `loop_mode`, which is a member of MimicKit's `LoopMode` by its name or its number.
fn loops(file: Item) -> Result<bool> {
    match file.field("loop_mode").and_then(Item::text) {
        Some("CLAMP") => Ok(false),
        Some("WRAP") => Ok(true),
        _ => match file.scalar("loop_mode")? {
            None | Some(0.0) => Ok(false),
            Some(1.0) => Ok(true),
            Some(mode) => bail!("`loop_mode` is {mode}; make it 0 to clamp or 1 to wrap"),
        },
    }
}
