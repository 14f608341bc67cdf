//! A clip's folder for SONIC's deployment program: a table for each of BeyondMimic's arrays.

use super::value::Array;
use super::{OutgoingClip, Writing, beyondmimic, csv, joints};
use crate::error::{Flag, Result, bail};

/// The rate at which the program plays rows. The folder has no place for another.
pub const FPS: f64 = 50.0;
pub const FILES: [&str; 7] = [
    "joint_pos.csv",
    "joint_vel.csv",
    "body_pos.csv",
    "body_quat.csv",
    "body_lin_vel.csv",
    "body_ang_vel.csv",
    "metadata.txt",
];

/// The content of each of [`FILES`].
pub(super) fn write(clip: OutgoingClip, writing: &mut Writing) -> Result<Vec<Vec<u8>>> {
    if clip.motion.fps != FPS {
        bail!(
            "SONIC plays {FPS} frames a second and the clip has {}; pass {}",
            clip.motion.fps,
            Flag::Resample.number(FPS)
        );
    }
    let motion = joints::as_chains(clip, &mut writing.notes)?;
    let states = beyondmimic::simulator_states(clip, &motion, writing)?;
    // The program looks each body up by its number in Isaac Lab, so all of them serve any policy.
    let indices: Vec<String> = (0..states.body_count()).map(|body| body.to_string()).collect();
    let metadata = format!(
        "Body part indexes:\n[{}]\n\nTotal timesteps: {}\n",
        indices.join(" "),
        motion.frames()
    );
    Ok(vec![
        joint_table(&states.dof_pos(), "joint"),
        joint_table(&states.dof_vel(), "joint_vel"),
        body_table(&states.body_vectors(|track| &track.pos), "", "xyz"),
        body_table(&states.body_wxyz(), "", "wxyz"),
        body_table(&states.body_vectors(|track| &track.vel), "vel_", "xyz"),
        body_table(&states.body_vectors(|track| &track.ang_vel), "angvel_", "xyz"),
        metadata.into_bytes(),
    ])
}

fn joint_table(array: &Array, prefix: &str) -> Vec<u8> {
    table(array, (0..array.shape[1]).map(|joint| format!("{prefix}_{joint}")).collect())
}

fn body_table(array: &Array, quantity: &str, axes: &str) -> Vec<u8> {
    let columns = |body| axes.chars().map(move |axis| format!("body_{body}_{quantity}{axis}"));
    table(array, (0..array.shape[1]).flat_map(columns).collect())
}

fn table(array: &Array, header: Vec<String>) -> Vec<u8> {
    let mut text = header.join(",") + "\n";
    let mut values = array.f32_values();
    for _ in 0..array.shape[0] {
        text += &csv::row(values.by_ref().take(header.len()));
    }
    text.into_bytes()
}
