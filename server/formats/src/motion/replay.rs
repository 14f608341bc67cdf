//! Every joint and body as a simulator replayed them: BeyondMimic's files, and Isaac Lab's AMP.

use std::path::Path;

use glam::Vec3;
use motiondeck_shared::channel::Blend;
use motiondeck_shared::query::QuatOrder;
use serde::Deserialize;

use crate::context::Context;
use crate::document::Item;
use crate::error::{Result, bail, invalid};
use crate::fit::{Bodies, Conventions, Names, Prior, RawClip};
use crate::folder::{HDMI_PART, SONIC_FPS};
use crate::{JointOrder, SourceClip, fit, folder, text};

const CONVENTIONS: Conventions =
    Conventions::new(Prior::Strong(QuatOrder::Wxyz), Prior::Weak(JointOrder::Mjcf));
pub const AMP_KEYS: [&str; 4] =
    ["body_positions", "body_rotations", "body_linear_velocities", "body_angular_velocities"];
pub const BODY_KEYS: [&str; 4] = ["body_pos_w", "body_quat_w", "body_lin_vel_w", "body_ang_vel_w"];
const BODY_INDEXES: &str = "_body_indexes";
/// The key in holosoma's and HDMI's files, the name and the blend rule of each object's channel.
pub const OBJECT_CHANNELS: [(&str, &str, Blend); 5] = [
    ("object_pos_w", "object_pos", Blend::Linear),
    ("object_quat_w", "object_rot", Blend::Slerp),
    ("object_lin_vel_w", "object_vel", Blend::Linear),
    ("object_ang_vel_w", "object_ang_vel", Blend::Linear),
    ("object_contact", "object_contacts", Blend::Either),
];
/// How many values MuJoCo has for a free joint's position, and for its velocity.
const FREE_JOINT: (usize, usize) = (7, 6);
const MAX_META_MIB: u64 = 1;

/// Reads AMP's named joints and bodies, which are in any order, and often only some bodies.
pub fn read_amp(file: Item, context: &mut Context) -> Result<SourceClip> {
    let dof_pos = file.floats("dof_positions", &[None, None])?;
    let frames = dof_pos.shape[0];
    let with_velocities = context.options.layout.keeps_velocities();
    let array = |key: &str, shape: &[_]| file.optional_floats(key, shape);
    let conventions = Conventions { balls: true, ..CONVENTIONS };
    let stored = RawClip {
        dof_vel: array("dof_velocities", &[Some(frames), Some(dof_pos.shape[1])])?,
        bodies: Some(Bodies::read(AMP_KEYS, frames, with_velocities, array)?),
        names: Names::read(file)?,
        ..RawClip::new(context.fps(file.scalar("fps")?)?, dof_pos, conventions)
    };
    fit::clip(&stored, context)
}

/// Reads BeyondMimic's and mjlab's joints and bodies, which have no names.
///
/// holosoma adds names, MuJoCo's `world` body, the root's values and an object. HDMI keeps names
/// and rate in a `meta.json`, and lists objects among the joints and bodies. SONIC's deployment
/// pickle is a dict of such clips, which keep only the bodies of `_body_indexes`.
pub fn read_beyondmimic(file: Item, context: &mut Context) -> Result<SourceClip> {
    let mut fps = file.scalar("fps")?;
    let mut names = Names::read(file)?;
    let meta =
        if names.bodies.is_none() { Meta::beside(context.path, fps.is_none())? } else { None };
    let is_scene = meta.is_some() && !file.has("object_pos_w");
    if let Some(meta) = meta {
        fps = fps.or(meta.fps);
        names = Names { dofs: meta.joint_names, bodies: meta.body_names };
    }

    let joint_pos = file.floats("joint_pos", &[None, None])?;
    let frames = joint_pos.shape[0];
    let columns = joint_pos.shape[1];
    let rates = file.field("joint_vel").and_then(|vel| vel.shape()?.get(1).copied());
    let has_root = columns >= FREE_JOINT.0
        && (rates == Some(columns - 1)
            || names.dofs.as_ref().is_some_and(|dofs| dofs.len() == columns - FREE_JOINT.0));
    let skipped = if has_root { FREE_JOINT } else { (0, 0) };
    let dof_pos = joint_pos.columns_from(skipped.0);
    let array = |key: &str, shape: &[_]| file.optional_floats(key, shape);
    let dof_vel = array("joint_vel", &[Some(frames), Some(skipped.1 + dof_pos.shape[1])])?;

    let with_velocities = is_scene || context.options.layout.keeps_velocities();
    let mut bodies = Bodies::read(BODY_KEYS, frames, with_velocities, array)?;
    bodies.indices = body_indices(file, bodies.count)?;
    let has_world = match &names.bodies {
        Some(names) => names.len() == bodies.count && bodies.count > 1 && names[0] == "world",
        None => bodies.indices.is_none() && starts_with_world(&bodies),
    };
    // Trainers index bodies by their place in the file.
    if has_world && !(context.options.as_stored && context.options.layout.keeps_bodies()) {
        names.bodies = names.bodies.map(|mut names| names.split_off(1));
        bodies.remove_first();
    }

    let fps = match fps {
        None if file.has(BODY_INDEXES) => context.usual_fps("SONIC", SONIC_FPS),
        stored => context.fps(stored)?,
    };
    let stored = RawClip {
        dof_vel: dof_vel.map(|vel| vel.columns_from(skipped.1)),
        bodies: Some(bodies),
        names,
        channels: fit::channels(file, &OBJECT_CHANNELS, frames, &mut context.notes),
        ..RawClip::new(fps, dof_pos, Conventions { is_scene, ..CONVENTIONS })
    };
    fit::clip(&stored, context)
}

/// The simulator's number for each stored body, if the clip keeps only those that it lists.
fn body_indices(file: Item, count: usize) -> Result<Option<Vec<usize>>> {
    // A saved `MotionLoader` may list its tracked bodies and still store every one.
    if file.field(BODY_INDEXES).and_then(Item::shape) != Some(vec![count]) {
        return Ok(None);
    }
    let indices = file.doubles(BODY_INDEXES, &[Some(count)])?.values;
    if !indices.contains(&0.0) || indices.iter().any(|&index| index < 0.0 || index.fract() != 0.0) {
        bail!(
            "`{BODY_INDEXES}` must be the simulator's body numbers, with the root's 0 among them"
        );
    }
    Ok(Some(indices.into_iter().map(|index| index as usize).collect()))
}

/// Whether the first body is MuJoCo's `world`, which stays at the origin. So may a fixed root, but
/// then the second body stays still too.
fn starts_with_world(bodies: &Bodies) -> bool {
    let mut frames = bodies.pos.chunks_exact(bodies.count);
    bodies.count > 1
        && frames.clone().all(|frame| frame[0] == Vec3::ZERO)
        && frames.any(|frame| frame[1].distance(bodies.pos[1]) > 1e-4)
}

#[derive(Deserialize)]
struct Meta {
    fps: Option<f64>,
    joint_names: Option<Vec<String>>,
    body_names: Option<Vec<String>>,
}

impl Meta {
    /// Reads the `meta.json` beside an HDMI clip, which is named `motion.npz` or stores no rate.
    fn beside(clip: &Path, lacks_fps: bool) -> Result<Option<Self>> {
        let is_hdmi = lacks_fps || clip.file_stem().is_some_and(|stem| stem == "motion");
        let Some(path) = is_hdmi.then(|| folder::beside(clip, HDMI_PART)).flatten() else {
            return Ok(None);
        };
        let parse =
            |text: String| serde_json::from_str(&text).map_err(|why| invalid!("{why}; repair it"));
        let meta = text::read(&path, MAX_META_MIB).and_then(parse);
        meta.map(Some).map_err(|error| error.at("the meta.json beside it"))
    }
}
