//! The tables of PHC's motion libraries, and of ASAP's and SONIC's, which were made from them.

use motiondeck_formats::POSE_AA;
use motiondeck_shared::channel::{Blend, Channel};
use motiondeck_shared::motion::{Motion, Recorded, Track};
use motiondeck_shared::rotation::{exp, own_turn, turn};
use motiondeck_shared::skeleton::Skeleton;
use motiondeck_shared::tables::Tables;

use super::Setting;
use super::smoothing::smoothed;
use crate::diagnostic::Diagnostic;

/// With a skin, it also stands the first frame on the floor and adds the channel `floor`: the
/// height of each frame's lowest point, which does the same for a crop.
pub fn robot(motion: &mut Motion, setting: &Setting, fps: Option<f64>) -> Result<(), Diagnostic> {
    let skeleton = setting.skeleton;
    check_kinematics(skeleton)?;
    motion.recorded = Recorded::default();
    if let Some(skin) = setting.skin {
        let mut floor = skin.lowest(motion, skeleton);
        let first = floor[0];
        motion.root_pos.iter_mut().for_each(|pos| pos.z -= first);
        floor.iter_mut().for_each(|height| *height -= first);
        motion.channels.push(Channel::new("floor", &[], Blend::Linear, floor));
    }
    if let Some(fps) = fps.filter(|&fps| fps != motion.fps) {
        resample(motion, skeleton, fps)?;
    }
    let pose_aa = take_channel(motion, POSE_AA);
    if setting.layout.keeps_bodies() {
        let mut bodies = Tables::new(motion, skeleton).bodies;
        if let Some(pose_aa) = pose_aa {
            turn_extra_bodies(&mut bodies, &pose_aa, setting);
        }
        // The last frame takes the last step but one. Policies were trained on that, so it stays.
        record(motion, skeleton, bodies, motion.frames().saturating_sub(3));
    }
    Ok(())
}

/// Adds the channels `motion_aa`, which is the file's `pose_aa`, and `root_aa`, its first rotation
/// as xyzw. Both are zero in a clip that has no `beta`.
pub fn smpl(motion: &mut Motion, setting: &Setting) -> Result<(), Diagnostic> {
    let skeleton = setting.skeleton;
    let frames = motion.frames();
    check_kinematics(skeleton)?;
    let pose_aa = take_channel(motion, POSE_AA).filter(|rows| rows.spec.width() >= 3);
    let width = pose_aa.as_ref().map_or(3 * skeleton.bodies().len(), |rows| rows.spec.width());
    let (motion_aa, root_aa) = match pose_aa {
        None => (vec![0.0; frames * width], vec![0.0; frames * 4]),
        Some(Channel { values, .. }) => {
            let roots = values.chunks_exact(width).flat_map(|row| exp(row).to_array()).collect();
            (values, roots)
        }
    };
    motion.channels.push(Channel::new("motion_aa", &[width], Blend::Hold, motion_aa));
    motion.channels.push(Channel::new("root_aa", &[4], Blend::Hold, root_aa));
    motion.recorded = Recorded::default();
    if setting.layout.keeps_bodies() {
        let bodies = Tables::new(motion, skeleton).bodies;
        record(motion, skeleton, bodies, frames.saturating_sub(2));
    }
    Ok(())
}

fn check_kinematics(skeleton: &Skeleton) -> Result<(), Diagnostic> {
    if skeleton.has_kinematics() {
        Ok(())
    } else {
        Err(Diagnostic::new("it does not describe its robot; pass the robot's model"))
    }
}

fn take_channel(motion: &mut Motion, name: &str) -> Option<Channel> {
    motion.channels.extract_if(.., |channel| channel.spec.name == name).next()
}

/// SONIC's frames stop short of the clip's end, as `arange(0, duration, 1 / fps)` does.
fn resample(motion: &mut Motion, skeleton: &Skeleton, fps: f64) -> Result<(), Diagnostic> {
    let frames = (motion.duration() / (1.0 / fps)).ceil().max(1.0) as usize;
    let whole = motion.resampled(skeleton, fps)?;
    *motion = whole.cropped(0..frames.min(whole.frames()));
    Ok(())
}

/// Each has a row of `pose_aa` after the robot's, which is zero in most files.
fn turn_extra_bodies(bodies: &mut [Track], pose_aa: &Channel, setting: &Setting) {
    let own_bodies = bodies.len().saturating_sub(setting.extra_bodies.len());
    let first_row = own_bodies.max(1 + setting.skeleton.joints().count());
    let rows = first_row..pose_aa.spec.width() / 3;
    for (extra, row) in setting.extra_bodies.iter().zip(rows) {
        let named = setting.skeleton.body_names().zip(&mut *bodies);
        for (_, track) in named.filter(|(name, _)| *name == extra.name) {
            for (frame, rot) in track.rot.iter_mut().enumerate() {
                *rot *= exp(&pose_aa.frame(frame)[3 * row..]);
            }
        }
    }
}

/// Gives the bodies their smoothed velocities and the dofs their forward differences, of which the
/// last frame repeats that of `last_step`.
fn record(motion: &mut Motion, skeleton: &Skeleton, mut bodies: Vec<Track>, last_step: usize) {
    let frames = motion.frames();
    let fps = motion.fps as f32;
    let next = |frame: usize| (frame + 1).min(frames - 1);
    for Track { pos, rot, vel, ang_vel } in &mut bodies {
        *vel = smoothed(frames, |frame| motion.difference(frame).of_pos(pos));
        // Zero at the last frame, so a spin seems to slow there. Policies were trained on that too.
        *ang_vel = smoothed(frames, |frame| turn(rot[frame], rot[next(frame)]) * fps);
    }
    let balls: Vec<usize> = skeleton.balls().collect();
    let mut dof_vel = Vec::with_capacity(motion.dof_pos.len());
    for step in (0..frames - 1).chain([last_step]) {
        let start = dof_vel.len();
        let from = motion.dofs(step);
        let to = motion.dofs(next(step));
        dof_vel.extend(from.iter().zip(to).map(|(from, to)| (to - from) * fps));
        for &dof in &balls {
            let rate = own_turn(exp(&from[dof..]), exp(&to[dof..])) * fps;
            rate.write_to_slice(&mut dof_vel[start + dof..]);
        }
    }
    motion.recorded = Recorded { dof_vel, bodies };
}
