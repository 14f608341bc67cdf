//! Formats of a root pose and joint values, as arrays under a few keys or as one row a frame.

use glam::{Quat, Vec3};
use motiondeck_shared::query::QuatOrder::{self, Wxyz, Xyzw};
use motiondeck_shared::rotation::exp;
use serde::Deserialize;

use super::{emit_clips, frame_width};
use crate::JointOrder::{self, Isaac, Mjcf};
use crate::context::Context;
use crate::document::{Floats, Item};
use crate::error::{Flag, Notes, Result, bail, invalid, pass_its_robot, quote};
use crate::fit::Prior::{self, Fixed, Stated, Strong, Weak};
use crate::fit::{Bodies, BodyKind, Conventions, Names, RawClip};
use crate::human::rate_of;
use crate::{Keys, SourceClip, fit, text};

/// The root's position and its four numbers in each frame.
type Root = (Vec<Vec3>, Vec<Quat>);

/// How many columns a root's position and quaternion take.
pub const ROOT_COLUMNS: usize = 7;
const RATE_KEYS: [&str; 5] = ["fps", "framerate", "frame_rate", "frequency", "mocap_framerate"];

/// Reads an array under the key `qpos`, or a file that is one such array.
pub fn read_qpos(file: Item, context: &mut Context) -> Result<bool> {
    let is_table = |shape: Vec<usize>| shape.len() == 2 && shape[0] > 0 && shape[1] >= ROOT_COLUMNS;
    if !file.shape().is_some_and(is_table) {
        return read_rows(file, "qpos", context);
    }
    // A bare array may hold anything, so it is a motion only if it has a quaternion in its place.
    let rows = file.decode("array", &[None, None], None)?;
    let Some(root) = root_of(&rows) else { return Ok(false) };
    let conventions = Conventions::new(Weak(Wxyz), Weak(Mjcf));
    let clip = clip(file, root, rows.columns_from(ROOT_COLUMNS), conventions, context)?;
    context.emit("", Ok(clip)).map(|()| true)
}

/// Reads a file that has the keys that `--keys` names.
pub fn read_given_keys(file: Item, context: &mut Context) -> Result<bool> {
    let is_read = match context.options.keys {
        Some(Keys::Qpos(key)) => read_rows(file, key, context)?,
        Some(Keys::Parts([root_pos, root_rot, dof_pos])) => {
            let quat = match root_rot.to_lowercase() {
                key if key.contains("wxyz") => Fixed(Wxyz),
                key if key.contains("xyzw") => Fixed(Xyzw),
                _ => Weak(Xyzw),
            };
            read_parts(file, [root_pos, root_rot, dof_pos], quat, Weak(Mjcf), context)?
        }
        None => false,
    };
    context.took_if(Flag::Keys, is_read);
    Ok(is_read)
}

/// The root, if rows start with a position and a unit quaternion. Drake, and so OmniRetarget's
/// `qpos`, has the quaternion first.
fn root_of(table: &Floats) -> Option<Root> {
    let columns = Some(table.shape[1]).filter(|&columns| columns >= ROOT_COLUMNS)?;
    let rows = || table.values.chunks_exact(columns);
    let holds_quaternions = |at: usize| {
        let lengths = rows().map(|row| Quat::from_slice(&row[at..]).length());
        // A few bad frames are for a later check to name, and so are a rollout's NaN.
        let lengths = lengths.filter(|length| length.is_finite());
        let units = lengths.clone().filter(|length| (length - 1.0).abs() < 0.02).count();
        10 * units >= 9 * lengths.count()
    };
    let (pos, rot) = [(0, 3), (4, 0)].into_iter().find(|&(_, rot)| holds_quaternions(rot))?;
    Some(rows().map(|row| (Vec3::from_slice(&row[pos..]), Quat::from_slice(&row[rot..]))).unzip())
}

/// Reads clips that keep the root's position, its quaternion and the joints under three keys.
pub fn read_parts(
    file: Item,
    keys: [&str; 3],
    quat: Prior<QuatOrder>,
    joint_order: Prior<JointOrder>,
    context: &mut Context,
) -> Result<bool> {
    let read = |record: Item, context: &mut Context| {
        let (root, dof_pos) = parts(record, keys)?;
        let quat = fit::stated_quat(record)?.map_or(quat, Stated);
        clip(record, root, dof_pos, Conventions::new(quat, joint_order), context)
    };
    emit_clips(file, |it| it.has_all(&keys), read, context)
}

fn parts(record: Item, [root_pos, root_rot, dof_pos]: [&str; 3]) -> Result<(Root, Floats)> {
    let dof_pos = record.floats(dof_pos, &[None, None])?;
    let frames = Some(dof_pos.shape[0]);
    let pos = record.floats(root_pos, &[frames, Some(3)])?.vectors();
    let rot = record.floats(root_rot, &[frames, Some(4)])?.quats();
    Ok(((pos, rot), dof_pos))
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
        let conventions = Conventions::new(Strong(Wxyz), Strong(Mjcf));
        clip(record, root, rows.columns_from(ROOT_COLUMNS), conventions, context)
    };
    emit_clips(file, |it| it.has(key), read, context)
}

fn clip(
    record: Item,
    root: Root,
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

/// Reads GMR's retargeted motions, which TWIST and GMT use too. legged_lab keeps the same keys,
/// but with wxyz quaternions and Isaac's joint order.
pub fn read_gmr(file: Item, context: &mut Context) -> Result<SourceClip> {
    let (root, dof_pos) = parts(file, ["root_pos", "root_rot", "dof_pos"])?;
    let bodies = gmr_bodies(file, &root.0, &mut context.notes)?;

    let mut names = Names::read(file)?;
    let (quat, joint_order) = match bodies.as_ref().map(|bodies| bodies.kind) {
        Some(BodyKind::Key) => {
            names.bodies = None;
            (Weak(Wxyz), Weak(Isaac))
        }
        // Only GMR's own scripts write these.
        Some(BodyKind::Local) => (Strong(Xyzw), Weak(Mjcf)),
        _ => (Weak(Xyzw), Weak(Mjcf)),
    };
    let quat = fit::stated_quat(file)?.map_or(quat, Stated);
    let conventions = Conventions::new(quat, joint_order);
    let stored = RawClip {
        looping: file.scalar("loop_mode")? == Some(1.0),
        root: Some(root),
        bodies,
        names,
        ..RawClip::new(context.fps(file.scalar("fps")?)?, dof_pos, conventions)
    };
    fit::clip(&stored, context)
}

fn gmr_bodies(file: Item, root_pos: &[Vec3], notes: &mut Notes) -> Result<Option<Bodies>> {
    /// The distance in metres that counts as none.
    const TOLERANCE: f32 = 1e-3;
    let read = |key, kind| {
        // Some writers leave an empty list, or zeros, where they have no bodies.
        if file.field(key).and_then(Item::shape).is_some_and(|shape| shape.contains(&0)) {
            return Ok(None);
        }
        let pos = file.optional_floats(key, &[Some(root_pos.len()), None, Some(3)])?;
        let pos = pos.filter(|pos| pos.values.iter().any(|&value| value != 0.0));
        pos.map(|pos| Bodies::of_positions(&pos, kind)).transpose()
    };
    let listed = match read("body_positions", BodyKind::World)? {
        None => read("local_body_pos", BodyKind::Local)?,
        listed => listed,
    };
    let Some(mut bodies) = listed else { return read("key_body_pos", BodyKind::Key) };

    // Some forks keep world positions under either key, and then move the root to the floor.
    if bodies.pos.iter().step_by(bodies.count).any(|root| root.length() > TOLERANCE) {
        bodies.kind = BodyKind::World;
    }
    if bodies.kind == BodyKind::World {
        for (frame, &root) in bodies.pos.chunks_exact_mut(bodies.count).zip(root_pos) {
            let shift = root - frame[0];
            if shift.length() > TOLERANCE {
                notes.add("its first body is not at `root_pos`; used `root_pos`, as trainers do");
            }
            frame.iter_mut().for_each(|pos| *pos += shift);
        }
    }
    Ok(Some(bodies))
}

/// Reads MimicKit's rows of root position, root rotation vector and joint values.
pub fn read_mimickit(file: Item, context: &mut Context) -> Result<SourceClip> {
    // `loop_mode` is a member of MimicKit's `LoopMode`, by its name or its number.
    let looping = match file.field("loop_mode").and_then(Item::text) {
        Some(mode @ ("CLAMP" | "WRAP")) => mode == "WRAP",
        _ => match file.scalar("loop_mode")?.unwrap_or_default() {
            mode @ (0.0 | 1.0) => mode == 1.0,
            mode => bail!("`loop_mode` is {mode}; make it 0 to clamp or 1 to wrap"),
        },
    };
    let frames = file.floats("frames", &[None, None])?;
    let columns = frames.shape[1];
    if columns < 6 {
        bail!("`frames` has {columns} columns; it needs 6 for the root, then the joints");
    }
    let rows = frames.values.chunks_exact(columns);
    let conventions = Conventions { balls: true, ..Conventions::new(Fixed(Xyzw), Strong(Mjcf)) };
    let stored = RawClip {
        looping,
        root: Some(rows.map(|row| (Vec3::from_slice(row), exp(&row[3..]))).unzip()),
        names: Names::read(file)?,
        ..RawClip::new(context.fps(file.scalar("fps")?)?, frames.columns_from(6), conventions)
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
pub fn read_legged_gym(text: &str, context: &mut Context) -> Result<Option<SourceClip>> {
    let has_keys = || ["\"FrameDuration\"", "\"Frames\""].iter().all(|key| text.contains(key));
    if !(text::is_json_object(text) && has_keys()) {
        return Ok(None);
    }
    let file: LeggedGym = text::parse_json(text)
        .map_err(|error| invalid!("it is not a sound legged_gym motion: {error}; mend it there"))?;
    if file.frame_duration <= 0.0 {
        bail!("`FrameDuration` is {}; make it the seconds between frames", file.frame_duration);
    }
    if let Some(weight) = file.motion_weight.filter(|&weight| weight < 0.0) {
        bail!("`MotionWeight` is {weight}; make it 0 or more");
    }

    let columns = frame_width(&file.frames)?;
    let rows = Floats { shape: vec![file.frames.len(), columns], values: file.frames.concat() };
    if let Some(at) = rows.values.iter().position(|value| !value.is_finite()) {
        bail!("frame {} has a number that is too large; repair or remove that frame", at / columns);
    }
    let Some(root) = root_of(&rows) else {
        bail!("it is a legged_gym file whose rows do not start with the root's pose; {FIX}");
    };
    let mut widths = context.options.robots.iter().map(|it| ROOT_COLUMNS + it.skeleton.dof_count());
    if widths.len() > 0 && widths.all(|width| width < columns) {
        bail!(
            "it is a legged_gym file with {columns} numbers a frame, more than the root and the \
             joints of any robot given; {FIX}, or {}",
            pass_its_robot()
        );
    }
    let conventions = Conventions::new(Strong(Xyzw), Strong(Mjcf));
    let fps = context.fps(Some(rate_of(file.frame_duration)))?;
    let stored = RawClip {
        looping: file.loop_mode.is_some_and(|mode| mode.eq_ignore_ascii_case("wrap")),
        root: Some(root),
        ..RawClip::new(fps, rows.columns_from(ROOT_COLUMNS), conventions)
    };
    Ok(Some(SourceClip { weight: file.motion_weight, ..fit::clip(&stored, context)? }))
}
