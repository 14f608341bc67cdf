//! The formats that store every body and joint, as a simulator that replays a clip reports them.

use std::collections::BTreeMap;

use glam::Vec3;
use itertools::{Itertools, iproduct};
use motiondeck_shared::channel::Blend;
use motiondeck_shared::motion::Motion;
use motiondeck_shared::rotation::exp;
use motiondeck_shared::skeleton::{Joint, Skeleton};

use super::array::{Array, npz};
use super::poses::csv_row;
use super::states::States;
use super::{Context, OutgoingClip, joints, pickle};
use crate::JointOrder;
use crate::error::{Flag, Notes, Result, bail, message};
use crate::fit::merged_centres;
use crate::folder::SONIC_FPS;
use crate::motion::{AMP_KEYS, BODY_KEYS, OBJECT_CHANNELS, PROTOMOTIONS};

/// The control rate of both libraries' tracking tasks.
const USUAL_FPS: f64 = 50.0;

/// Writes BeyondMimic's npz. Its loaders index the arrays as their simulator numbers the robot, so
/// Isaac Lab and mjlab need different files.
pub(super) fn beyondmimic(clip: OutgoingClip, context: &mut Context) -> Result<Vec<u8>> {
    let states = simulator_states(clip, context)?;
    let fps = clip.motion.fps;
    if let fixed @ 1.. = clip.skeleton.bodies().len() - states.body_names.shape[0] {
        context.notes.add(message!(
            "left out the {fixed} bodies that have no joint, since Isaac merges them into their \
             parents; {} keeps them",
            Flag::JointOrder.text("mjcf")
        ));
    }
    if fps != USUAL_FPS {
        context.notes.add(message!(
            "BeyondMimic and mjlab play one frame a control step whatever `fps` says; unless that \
             is the clip's rate, pass theirs, usually {}",
            Flag::Resample.number(USUAL_FPS)
        ));
    }
    let mut arrays = vec![("fps", Array::fps(&[1], fps))];
    arrays.extend([("joint_pos", states.dof_pos), ("joint_vel", states.dof_vel)]);
    arrays.extend(BODY_KEYS.into_iter().zip(states.bodies));
    arrays.extend([("joint_names", states.dof_names), ("body_names", states.body_names)]);
    for (key, name, _) in OBJECT_CHANNELS {
        let channel = context.take_channel(|it| it.name == name);
        arrays.extend(channel.map(|channel| (key, Array::channel(channel))));
    }
    Ok(npz(arrays))
}

/// The bodies and velocities that the simulator of the chosen joint order would report.
fn simulator_states(clip: OutgoingClip, context: &mut Context) -> Result<States> {
    let motion = joints::as_chains(clip, &mut context.notes)?;
    let is_isaac = context.options.joint_order == JointOrder::Isaac;
    let centres = is_isaac.then(|| centres_of_mass(clip, &mut context.notes));
    States::new(clip.chained(), &motion, context.options, centres)
}

/// Each body's centre of mass in its own frame, as Isaac has it after merging the fixed bodies.
fn centres_of_mass(clip: OutgoingClip, notes: &mut Notes) -> Vec<Vec3> {
    let unknown = BTreeMap::new();
    let masses = clip.robot.map_or(&unknown, |robot| &robot.masses);
    for body in clip.skeleton.bodies() {
        let is_merged = body.parent.is_some() && body.joints.is_empty();
        if !is_merged && body.com.is_none() {
            notes.add(
                "some bodies have no centre of mass, so their linear velocities are those of \
                 their origins, unlike Isaac's",
            );
        } else if is_merged && masses.is_empty() {
            notes.add(message!(
                "centres of mass do not count the bodies that were left out; they do with a URDF \
                 as {}",
                Flag::Robot
            ));
        }
    }
    merged_centres(clip.skeleton, masses).into_iter().map(Option::unwrap_or_default).collect()
}

/// Writes the npz of Isaac Lab's AMP tasks, whose loader finds joints and bodies by name.
pub(super) fn amp(clip: OutgoingClip, context: &mut Context) -> Result<Vec<u8>> {
    let (skeleton, motion) = joints::as_balls(clip)?;
    let states = States::new(&skeleton, &motion, context.options, None)?;
    let mut arrays = vec![("fps", Array::fps(&[], motion.fps))];
    arrays.extend([("dof_names", states.dof_names), ("body_names", states.body_names)]);
    arrays.extend([("dof_positions", states.dof_pos), ("dof_velocities", states.dof_vel)]);
    arrays.extend(AMP_KEYS.into_iter().zip(states.bodies));
    Ok(npz(arrays))
}

/// Writes ProtoMotions' `.motion`, a torch file. Its loader prints a warning for each key that it
/// does not know, so the file has no names.
pub(super) fn protomotions(clip: OutgoingClip, context: &mut Context) -> Result<Vec<u8>> {
    let (skeleton, motion) = joints::as_rotations(clip)?;
    let states = States::new(&skeleton, &motion, context.options, None)?;
    let keys = PROTOMOTIONS;
    let mut tensors = vec![(keys.dof_pos, states.dof_pos), (keys.dof_vel, states.dof_vel)];
    tensors.extend(keys.bodies.into_iter().zip(states.bodies));
    tensors.extend(ball_rotations(&skeleton, &motion).map(|it| (keys.local_rot, it)));
    let contacts = contacts([motion.frames(), skeleton.bodies().len()], context);
    tensors.extend(contacts.map(|it| (keys.contacts, it)));
    Ok(pickle::torch_file(motion.fps, tensors))
}

/// The root's rotation and each joint's. Given these, the loader blends joints by slerp, but it
/// takes them only where every joint is a ball.
fn ball_rotations(skeleton: &Skeleton, motion: &Motion) -> Option<Array> {
    let bodies = skeleton.bodies();
    if !bodies[1..].iter().all(|body| matches!(body.joints[..], [Joint::Ball { .. }])) {
        return None;
    }
    let row = |frame: usize| {
        let balls = motion.dofs(frame).chunks_exact(3).map(exp);
        [motion.root_rot[frame].normalize()].into_iter().chain(balls)
    };
    let values = (0..motion.frames()).flat_map(row).flat_map(|rotation| rotation.to_array());
    Some(Array::f32(&[motion.frames(), bodies.len(), 4], values))
}

/// The clip's contacts, if it has one for each body.
fn contacts(shape: [usize; 2], context: &mut Context) -> Option<Array> {
    let channel = context.take_channel(|it| it.name == "contacts" && it.width() == shape[1]);
    let Some(channel) = channel else {
        context.notes.add(
            "it has no contact label for each body, so ProtoMotions' rewards that read reference \
             contacts cannot use it",
        );
        return None;
    };
    let values = channel.values.iter().copied();
    Some(match channel.spec.blend {
        Blend::Either => Array::new("b1", &shape, values.map(|it| [u8::from(it != 0.0)]).collect()),
        _ => Array::f32(&shape, values),
    })
}

/// Writes a folder for SONIC's deployment program: the content of each of its files.
pub(super) fn sonic(clip: OutgoingClip, context: &mut Context) -> Result<Vec<Vec<u8>>> {
    if clip.motion.fps != SONIC_FPS {
        bail!(
            "SONIC plays {SONIC_FPS} frames a second and the clip has {}; pass {}",
            clip.motion.fps,
            Flag::Resample.number(SONIC_FPS)
        );
    }
    let states = simulator_states(clip, context)?;
    let [pos, rot, vel, ang_vel] = &states.bodies;
    // The program looks each body up by its number in Isaac Lab, so all of them serve any policy.
    let indices = (0..pos.shape[1]).join(" ");
    let frames = clip.motion.frames();
    let metadata = format!("Body part indexes:\n[{indices}]\n\nTotal timesteps: {frames}\n");
    Ok(vec![
        joint_table(&states.dof_pos, "joint"),
        joint_table(&states.dof_vel, "joint_vel"),
        body_table(pos, "", "xyz"),
        body_table(rot, "", "wxyz"),
        body_table(vel, "vel_", "xyz"),
        body_table(ang_vel, "angvel_", "xyz"),
        metadata.into_bytes(),
    ])
}

fn joint_table(array: &Array, prefix: &str) -> Vec<u8> {
    table(array, (0..array.shape[1]).map(|joint| format!("{prefix}_{joint}")).collect())
}

fn body_table(array: &Array, quantity: &str, axes: &str) -> Vec<u8> {
    let columns = iproduct!(0..array.shape[1], axes.chars());
    table(array, columns.map(|(body, axis)| format!("body_{body}_{quantity}{axis}")).collect())
}

fn table(array: &Array, header: Vec<String>) -> Vec<u8> {
    let mut text = header.join(",") + "\n";
    let mut values = array.bytes.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes));
    for _ in 0..array.shape[0] {
        text += &csv_row(values.by_ref().take(header.len()));
    }
    text.into_bytes()
}
