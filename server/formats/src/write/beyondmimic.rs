//! BeyondMimic's npz. Its loaders index the arrays as their simulator numbers the robot, so what
//! Isaac Lab needs differs from what mjlab does.

use motiondeck_shared::motion::Motion;

use super::states::States;
use super::value::Array;
use super::{OutgoingClip, Writing, joints, merged, npz};
use crate::error::{Flag, Result, message};
use crate::options::JointOrder;

/// The control rate of both libraries' tracking tasks.
const USUAL_FPS: f64 = 50.0;
/// Each channel's name, and its key in holosoma's and HDMI's files.
const CHANNELS: [(&str, &str); 5] = [
    ("object_pos", "object_pos_w"),
    ("object_rot", "object_quat_w"),
    ("object_vel", "object_lin_vel_w"),
    ("object_ang_vel", "object_ang_vel_w"),
    ("object_contacts", "object_contact"),
];

pub(super) fn write(clip: OutgoingClip, writing: &mut Writing) -> Result<Vec<u8>> {
    let motion = joints::as_chains(clip, &mut writing.notes)?;
    let states = simulator_states(clip, &motion, writing)?;
    if let fixed @ 1.. = clip.skeleton.bodies().len() - states.body_count() {
        writing.notes.add(message!(
            "left out the {fixed} bodies that have no joint, since Isaac merges them into their \
             parents; {} keeps them",
            Flag::JointOrder.text("mjcf")
        ));
    }
    if motion.fps != USUAL_FPS {
        writing.notes.add(message!(
            "BeyondMimic and mjlab play one frame a control step whatever `fps` says; unless that \
             is the clip's rate, pass theirs, usually {}",
            Flag::Resample.number(USUAL_FPS)
        ));
    }
    let mut arrays = vec![
        ("fps", Array::fps(&[1], motion.fps)),
        ("joint_pos", states.dof_pos()),
        ("joint_vel", states.dof_vel()),
        ("body_pos_w", states.body_vectors(|track| &track.pos)),
        ("body_quat_w", states.body_wxyz()),
        ("body_lin_vel_w", states.body_vectors(|track| &track.vel)),
        ("body_ang_vel_w", states.body_vectors(|track| &track.ang_vel)),
        ("joint_names", states.dof_names()),
        ("body_names", states.body_names()),
    ];
    for (name, key) in CHANNELS {
        let channel = writing.take_channel(|channel| channel.spec.name == name);
        arrays.extend(channel.map(|channel| (key, Array::channel(channel))));
    }
    Ok(npz::archive(arrays))
}

/// The bodies and velocities that the simulator of the chosen joint order would report.
pub(super) fn simulator_states<'a>(
    clip: OutgoingClip<'a>,
    motion: &Motion,
    writing: &mut Writing,
) -> Result<States<'a>> {
    let mut states = States::new(clip.chained(), motion, writing.options)?;
    if writing.options.joint_order == JointOrder::Isaac {
        states.drop_fixed_bodies();
        states.move_velocities_to(&merged::centres_of_mass(clip, &mut writing.notes));
    }
    Ok(states)
}
