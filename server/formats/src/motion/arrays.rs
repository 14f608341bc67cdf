//! Formats that hold only a root pose and joint values, and differ in their keys: PHUMA, PyRoki,
//! `base_pos_w`, MuJoCo's `qpos`, legged_gym, and whatever `--keys` names. A file is one clip or a
//! dict of clips.

use glam::{Quat, Vec3};
use motiondeck_shared::query::QuatOrder;
use serde::Deserialize;

use super::{emit_clips, frame_width};
use crate::context::Context;
use crate::document::{Floats, Item};
use crate::error::{Error, Flag, Result, bail, pass_its_robot, quote};
use crate::fit::{Conventions, Names, Prior, RawClip};
use crate::human::rate_of;
use crate::{JointOrder, Keys, SourceClip, fit, text};

/// How many columns a root's position and quaternion take.
const ROOT_COLUMNS: usize = 7;
const RATE_KEYS: [&str; 5] = ["fps", "framerate", "frame_rate", "frequency", "mocap_framerate"];

pub fn read_phuma(file: Item, context: &mut Context) -> Result<bool> {
    let conventions =
        Conventions::new(Prior::Strong(QuatOrder::Xyzw), Prior::Strong(JointOrder::Mjcf));
    read_parts(file, ["root_trans", "root_ori", "dof_pos"], conventions, context)
}

pub fn read_pyroki(file: Item, context: &mut Context) -> Result<bool> {
    let conventions =
        Conventions::new(Prior::Fixed(QuatOrder::Wxyz), Prior::Strong(JointOrder::Mjcf));
    read_parts(file, ["base_frame_pos", "base_frame_wxyz", "joint_angles"], conventions, context)
}

pub fn read_base_pos_w(file: Item, context: &mut Context) -> Result<bool> {
    let conventions =
        Conventions::new(Prior::Strong(QuatOrder::Wxyz), Prior::Weak(JointOrder::Mjcf));
    read_parts(file, ["base_pos_w", "base_quat_w", "joint_pos"], conventions, context)
}

/// Reads an array under the key `qpos`, or a file that is one such array.
pub fn read_qpos(file: Item, context: &mut Context) -> Result<bool> {
    let is_table = |shape: Vec<usize>| shape.len() == 2 && shape[0] > 0 && shape[1] >= ROOT_COLUMNS;
    if !file.shape().is_some_and(is_table) {
        return read_rows(file, "qpos", context);
    }
    // A bare array may hold anything, so it is a motion only if it has a quaternion in its place.
    let rows = file.own_floats(&[None, None])?;
    let Some(root) = root_of(&rows) else { return Ok(false) };
    let conventions = Conventions::new(Prior::Weak(QuatOrder::Wxyz), Prior::Weak(JointOrder::Mjcf));
    let clip = clip(file, root, rows.columns_from(ROOT_COLUMNS), conventions, context)?;
    context.emit_only(clip)
}

/// Reads a file that has the keys that `--keys` names.
pub fn read_given_keys(file: Item, context: &mut Context) -> Result<bool> {
    let is_read = match context.options.keys {
        Some(Keys::Qpos(key)) => read_rows(file, key, context)?,
        Some(Keys::Parts { root_pos, root_rot, dof_pos }) => {
            let quat = match root_rot.to_lowercase() {
                key if key.contains("wxyz") => Prior::Fixed(QuatOrder::Wxyz),
                key if key.contains("xyzw") => Prior::Fixed(QuatOrder::Xyzw),
                _ => Prior::Weak(QuatOrder::Xyzw),
            };
            let conventions = Conventions::new(quat, Prior::Weak(JointOrder::Mjcf));
            read_parts(file, [root_pos, root_rot, dof_pos], conventions, context)?
        }
        None => false,
    };
    if is_read {
        context.took(Flag::Keys);
    }
    Ok(is_read)
}

/// The root's position and four numbers in each row, if rows start with a position and a unit
/// quaternion. Drake, and so OmniRetarget's `qpos`, has the quaternion first.
fn root_of(table: &Floats) -> Option<(Vec<Vec3>, Vec<Quat>)> {
    let columns = Some(table.shape[1]).filter(|&columns| columns >= ROOT_COLUMNS)?;
    let rows = || table.values.chunks_exact(columns);
    let holds_quaternions = |at: usize| {
        let is_unit = |row: &&[f32]| (Quat::from_slice(&row[at..]).length() - 1.0).abs() < 0.02;
        // A few bad frames are for a later check to name.
        10 * rows().filter(is_unit).count() >= 9 * rows().len()
    };
    let (pos, rot) = [(0, 3), (4, 0)].into_iter().find(|&(_, rot)| holds_quaternions(rot))?;
    Some(rows().map(|row| (Vec3::from_slice(&row[pos..]), Quat::from_slice(&row[rot..]))).unzip())
}

/// Reads clips that keep the root's position, its quaternion and the joints under three keys.
fn read_parts(
    file: Item,
    keys: [&str; 3],
    conventions: Conventions,
    context: &mut Context,
) -> Result<bool> {
    let [root_pos, root_rot, dof_pos] = keys;
    let read = |record: Item, context: &mut Context| {
        let dof_pos = record.floats(dof_pos, &[None, None])?;
        let frames = Some(dof_pos.shape[0]);
        let pos = record.floats(root_pos, &[frames, Some(3)])?.vectors();
        // A `RawClip` keeps the four numbers in the file's order.
        let rot = record.floats(root_rot, &[frames, Some(4)])?.quats(QuatOrder::Xyzw);
        let quat = fit::stated_quat(record)?.map_or(conventions.quat, Prior::Stated);
        clip(record, (pos, rot), dof_pos, Conventions { quat, ..conventions }, context)
    };
    emit_clips(file, |it| keys.iter().all(|key| it.has(key)), read, context)
}

/// Reads clips that keep rows of MuJoCo's `qpos` under one key.
fn read_rows(file: Item, key: &str, context: &mut Context) -> Result<bool> {
    let read = |record: Item, context: &mut Context| {
        let rows = record.floats(key, &[None, None])?;
        let Some(root) = root_of(&rows) else {
            bail!(
                "the rows of {} do not start with a root position and a unit quaternion; save the \
                 `qpos` of a model whose root has a free joint",
                quote(key)
            );
        };
        let conventions =
            Conventions::new(Prior::Strong(QuatOrder::Wxyz), Prior::Strong(JointOrder::Mjcf));
        clip(record, root, rows.columns_from(ROOT_COLUMNS), conventions, context)
    };
    emit_clips(file, |it| it.has(key), read, context)
}

fn clip(
    record: Item,
    root: (Vec<Vec3>, Vec<Quat>),
    dof_pos: Floats,
    conventions: Conventions,
    context: &mut Context,
) -> Result<SourceClip> {
    let mut dofs = Names::read(record)?.dofs;
    // A list of MuJoCo's joints starts with the root's free joint.
    if let Some(names) = dofs.as_mut().filter(|names| names.len() == dof_pos.shape[1] + 1) {
        names.remove(0);
    }
    let rate_key = RATE_KEYS.into_iter().find(|key| record.has(key));
    let fps = context.fps(rate_key.map_or(Ok(None), |key| record.scalar(key))?)?;
    let stored = RawClip {
        root: Some(root),
        names: Names { dofs, bodies: None },
        ..RawClip::new(fps, dof_pos, conventions)
    };
    fit::clip(&stored, context)
}

const FIX: &str = "keep only the root's position, its quaternion and the joint angles in `Frames`";

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct LeggedGym {
    frames: Vec<Vec<f32>>,
    frame_duration: f64,
    loop_mode: Option<String>,
    motion_weight: Option<f64>,
}

/// Reads legged_gym's AMP text: JSON with one `FrameDuration`, and `Frames`.
///
/// Many projects put feet and velocities in those rows too, each in its own layout and with no
/// names. Such files are refused, since nothing in them says which columns are the joints.
pub fn read_legged_gym(text: &str, context: &mut Context) -> Result<bool> {
    if !(text::is_json_object(text)
        && text.contains("\"FrameDuration\"")
        && text.contains("\"Frames\""))
    {
        return Ok(false);
    }
    let file: LeggedGym = text::parse_json(text).map_err(|error| {
        Error::format(format!("it is not a sound legged_gym motion: {error}; mend it there"))
    })?;
    if file.frame_duration <= 0.0 {
        bail!("`FrameDuration` is {}; make it the seconds between frames", file.frame_duration);
    }
    if let Some(weight) = file.motion_weight.filter(|&weight| weight < 0.0) {
        bail!("`MotionWeight` is {weight}; make it 0 or more");
    }

    let rows = frames_table(&file.frames)?;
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

fn frames_table(rows: &[Vec<f32>]) -> Result<Floats> {
    let width = frame_width(rows)?;
    if let Some(frame) = rows.iter().position(|row| !row.iter().all(|value| value.is_finite())) {
        bail!("frame {frame} has a number that is too large; repair or remove that frame");
    }
    Ok(Floats { shape: vec![rows.len(), width], values: rows.concat() })
}
