//! ProtoMotions: every body's pose and velocity, and the joint values, with no names.
//!
//! A file holds one clip, under the keys of version 3 or of version 2, or a whole library with its
//! clips joined along time.

use std::collections::HashSet;

use motiondeck_shared::channel::{Blend, Channel};
use motiondeck_shared::clip::Layout;
use motiondeck_shared::query::QuatOrder;
use motiondeck_shared::skeleton::Skeleton;

use crate::context::Context;
use crate::document::{Floats, Item};
use crate::error::{Result, bail};
use crate::fit::{Bodies, Conventions, Prior, RawClip};
use crate::{JointOrder, SourceClip, fit};

const CONVENTIONS: Conventions = Conventions {
    balls: true,
    ..Conventions::new(Prior::Strong(QuatOrder::Xyzw), Prior::Strong(JointOrder::Mjcf))
};

pub struct Keys {
    pub bodies: [&'static str; 4],
    pub dof_pos: &'static str,
    pub dof_vel: &'static str,
    pub contacts: &'static str,
    pub local_rot: &'static str,
}

pub const MOTION: Keys = Keys {
    bodies: ["rigid_body_pos", "rigid_body_rot", "rigid_body_vel", "rigid_body_ang_vel"],
    dof_pos: "dof_pos",
    dof_vel: "dof_vel",
    contacts: "rigid_body_contacts",
    local_rot: "local_rigid_body_rot",
};
const VERSION_2: Keys = Keys {
    bodies: ["global_translation", "global_rotation", "global_velocity", "global_angular_velocity"],
    dof_vel: "dof_vels",
    ..MOTION
};
const LIBRARY: Keys = Keys {
    bodies: ["gts", "grs", "gvs", "gavs"],
    dof_pos: "dps",
    dof_vel: "dvs",
    contacts: "contacts",
    local_rot: "lrs",
};

pub fn read(file: Item, context: &mut Context) -> Result<SourceClip> {
    let keys = if file.has(MOTION.bodies[0]) { MOTION } else { VERSION_2 };
    let fps = context.fps(file.scalar("fps")?)?;
    read_clip(&keys, fps, context, |key, shape| file.optional_floats(key, shape))
}

fn read_clip(
    keys: &Keys,
    fps: f64,
    context: &mut Context,
    array: impl Fn(&str, &[Option<usize>]) -> Result<Option<Floats>>,
) -> Result<SourceClip> {
    let Some(dof_pos) = array(keys.dof_pos, &[None, None])? else {
        bail!("it has no `{}`; export it again with the joint values", keys.dof_pos);
    };
    let frames = dof_pos.shape[0];
    let dofs = dof_pos.shape[1];
    let with_velocities = context.options.layout.keeps_velocities();
    let bodies = Bodies::read(keys.bodies, frames, with_velocities, &array)?;
    let mut channels = Vec::new();
    if context.options.as_stored {
        let goals = array("goal_states", &[Some(frames)])?;
        channels.extend(goals.map(|it| Channel::new("goal_states", &[], Blend::Hold, it.values)));
    }
    if context.options.as_stored && context.options.layout.keeps_bodies() {
        let shape = [bodies.count, 4];
        let name = MOTION.local_rot;
        let rotations = array(keys.local_rot, &[frames, bodies.count, 4].map(Some))?;
        channels.extend(rotations.map(|it| Channel::new(name, &shape, Blend::Slerp, it.values)));
    }
    let stored = RawClip {
        channels,
        dof_vel: array(keys.dof_vel, &[Some(frames), Some(dofs)])?,
        contacts: array(keys.contacts, &[Some(frames), Some(bodies.count)])?,
        bodies: Some(bodies),
        ..RawClip::new(fps, dof_pos, CONVENTIONS)
    };
    let mut clip = fit::clip(&stored, context)?;
    if context.options.as_stored && context.options.layout == Layout::Compact {
        give_robot(&mut clip, context);
    }
    Ok(clip)
}

/// Gives a clip in the file's own order its robot, so that bodies which follow from the joints need
/// not be stored. No number changes, since ProtoMotions keeps the order of the robot's model.
fn give_robot(clip: &mut SourceClip, context: &mut Context) {
    let robots = context.options.robots;
    let size = |skeleton: &Skeleton| (skeleton.bodies().len(), skeleton.dof_count());
    // Without local rotations ProtoMotions blends a ball's dofs linearly, which no layout does.
    let has_rotations = clip.motion.channels.iter().any(|it| it.spec.name == MOTION.local_rot);
    let fits = |skeleton: &Skeleton| {
        size(skeleton) == size(&clip.skeleton)
            && (has_rotations || skeleton.balls().next().is_none())
    };
    match robots.iter().position(|robot| fits(&robot.with_balls)) {
        Some(index) => {
            clip.skeleton = robots[index].with_balls.clone();
            clip.robot = Some(index);
        }
        None if robots.is_empty() => {}
        None => context.notes.add(
            "it keeps its float32 tables, since it has other bodies or joints than the robot, or \
             ball joints and no local rotations; convert it again for that robot to shrink it",
        ),
    }
}

pub fn read_library(file: Item, context: &mut Context) -> Result<bool> {
    if !file.has_all(&[LIBRARY.bodies[0], LIBRARY.dof_pos]) {
        return Ok(false);
    }
    let lengths = file.doubles("motion_num_frames", &[None])?.values;
    let each = [Some(lengths.len())];
    let starts = file.doubles("length_starts", &each)?.values;
    let steps = file.floats("motion_dt", &each)?.values;
    let weights = file.optional_floats("motion_weights", &each)?;
    let sources = file.names("motion_files")?.filter(|names| names.len() == lengths.len());
    if lengths.is_empty() {
        bail!("it is a library of no clips; package it again");
    }

    let mut keys = HashSet::new();
    for index in 0..lengths.len() {
        let start = starts[index] as usize;
        let end = start.saturating_add(lengths[index] as usize);
        let mut key = sources.as_ref().map_or(index.to_string(), |names| names[index].clone());
        if !keys.insert(key.clone()) {
            key = format!("{key}#{index}");
        }
        let rows = |key: &str, shape: &[Option<usize>]| {
            file.has(key)
                .then(|| file.float_rows(key, &[&[None], &shape[1..]].concat(), start..end))
                .transpose()
        };
        // The rate that a float32 time step stands for: 30, and not 29.999998.
        let fps = context.fps(Some((1e4 / f64::from(steps[index])).round() / 1e4));
        let clip = fps.and_then(|fps| read_clip(&LIBRARY, fps, context, rows));
        let weight = weights.as_ref().map(|weights| f64::from(weights.values[index].max(0.0)));
        context.emit(&key, clip.map(|clip| SourceClip { weight, ..clip }))?;
    }
    Ok(true)
}
