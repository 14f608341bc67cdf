//! The tables of PHC's motion libraries, and of ASAP's and SONIC's, which were made from them.

use std::sync::LazyLock;

use glam::Vec3;
use motiondeck_formats::{HAS_BETA, POSE_AA};
use motiondeck_shared::channel::{Blend, Channel};
use motiondeck_shared::motion::{Motion, Recorded, Track};
use motiondeck_shared::rotation::{exp, own_turn, turn};
use motiondeck_shared::skeleton::Skeleton;
use motiondeck_shared::tables::Tables;

use super::Context;
use crate::diagnostic::Diagnostic;

/// The width of PHC's Gaussian filter, in frames at any frame rate.
const SIGMA: f64 = 2.0;
/// Four sigmas, where SciPy cuts its filter off.
const RADIUS: usize = 8;

static WEIGHTS: LazyLock<[f32; 2 * RADIUS + 1]> = LazyLock::new(|| {
    let bell = |tap: usize| (-0.5 * ((tap as f64 - RADIUS as f64) / SIGMA).powi(2)).exp();
    let total: f64 = (0..=2 * RADIUS).map(bell).sum();
    std::array::from_fn(|tap| (bell(tap) / total) as f32)
});

/// Makes a robot's tables, at `fps` if that is given.
///
/// With a skin, the first frame is stood on the floor. The channel `floor` then has the height of
/// each frame's lowest point, so that a crop can be stood there too.
pub(super) fn robot(
    motion: &mut Motion,
    context: &Context,
    fps: Option<f64>,
) -> Result<(), Diagnostic> {
    let skeleton = context.skeleton;
    check_kinematics(skeleton)?;
    motion.recorded = Recorded::default();
    if let Some(skin) = context.skin {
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
    let local_aa = take_channel(motion, "local_aa");
    if context.layout.keeps_bodies() {
        if let Some(local_aa) = local_aa {
            motion.recorded.bodies = place_bodies(motion, skeleton, &local_aa)?;
        }
        let mut bodies = Tables::new(motion, skeleton).bodies;
        if let Some(pose_aa) = pose_aa {
            turn_extra_bodies(&mut bodies, &pose_aa, context);
        }
        // PHC gives the last frame the last step but one, and policies were trained on that.
        record(motion, skeleton, bodies, motion.frames().saturating_sub(3));
    }
    Ok(())
}

/// Adds the channels `motion_aa`, which is the file's `pose_aa`, and `root_aa`, its first rotation
/// as xyzw. The latter is zero in a clip that has no `beta`, whose `pose_aa` PHC hides.
pub(super) fn smpl(motion: &mut Motion, context: &Context) -> Result<(), Diagnostic> {
    let skeleton = context.skeleton;
    let frames = motion.frames();
    check_kinematics(skeleton)?;
    let pose_aa = take_channel(motion, POSE_AA).filter(|rows| rows.spec.width() >= 3);
    let width = pose_aa.as_ref().map_or(3 * skeleton.bodies().len(), |rows| rows.spec.width());
    let has_beta = take_channel(motion, HAS_BETA).is_some();
    let root_aa = match &pose_aa {
        Some(Channel { values, .. }) if has_beta => {
            values.chunks_exact(width).flat_map(|row| exp(row).to_array()).collect()
        }
        _ => vec![0.0; frames * 4],
    };
    let motion_aa = pose_aa.map_or_else(|| vec![0.0; frames * width], |rows| rows.values);
    motion.channels.push(Channel::new("motion_aa", &[width], Blend::Hold, motion_aa));
    motion.channels.push(Channel::new("root_aa", &[4], Blend::Hold, root_aa));
    motion.recorded = Recorded::default();
    if context.layout.keeps_bodies() {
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

/// How many frames SONIC resamples a clip to. They stop short of its end, like
/// `arange(0, duration, 1 / fps)`.
pub(super) fn resampled_frames(duration: f64, fps: f64) -> usize {
    (duration / (1.0 / fps)).ceil().max(1.0) as usize
}

fn resample(motion: &mut Motion, skeleton: &Skeleton, fps: f64) -> Result<(), Diagnostic> {
    let frames = resampled_frames(motion.duration(), fps);
    let whole = motion.resampled(skeleton, fps)?;
    *motion = whole.cropped(0..frames.min(whole.frames()));
    Ok(())
}

/// The bodies' poses, given each one's turn from its rest rotation. The originals place bodies in
/// this way, so a turn need not be about the joint's axis.
fn place_bodies(
    motion: &Motion,
    skeleton: &Skeleton,
    local_aa: &Channel,
) -> Result<Vec<Track>, Diagnostic> {
    let count = skeleton.bodies().len();
    if local_aa.spec.width() != 3 * count {
        return Err(Diagnostic::new(format!("`local_aa` must be of shape [frames, {count}, 3]")));
    }
    let mut tracks = vec![Track::default(); count];
    for frame in 0..motion.frames() {
        for (index, body) in skeleton.bodies().iter().enumerate() {
            let (pos, rot) = match body.parent.map(|parent| &tracks[parent]) {
                None => (motion.root_pos[frame], motion.root_rot[frame].normalize()),
                Some(Track { pos, rot, .. }) => {
                    let turn = exp(&local_aa.frame(frame)[3 * index..]);
                    (pos[frame] + rot[frame] * body.pos, rot[frame] * body.rot * turn)
                }
            };
            tracks[index].pos.push(pos);
            tracks[index].rot.push(rot);
        }
    }
    Ok(tracks)
}

/// Turns each extra body by its row of `pose_aa`. Their rows follow the robot's.
fn turn_extra_bodies(bodies: &mut [Track], pose_aa: &Channel, context: &Context) {
    let own_bodies = bodies.len().saturating_sub(context.extra_bodies.len());
    let first_row = own_bodies.max(1 + context.skeleton.joints().count());
    let rows = first_row..pose_aa.spec.width() / 3;
    for (extra, row) in context.extra_bodies.iter().zip(rows) {
        let named = context.skeleton.body_names().zip(&mut *bodies);
        for (_, track) in named.filter(|(name, _)| *name == extra.name) {
            for (frame, rot) in track.rot.iter_mut().enumerate() {
                *rot *= exp(&pose_aa.frame(frame)[3 * row..]);
            }
        }
    }
}

/// Records the bodies with smoothed velocities, and the dofs' forward differences. The last frame
/// has no next one, so it repeats the difference at frame `last_step`.
fn record(motion: &mut Motion, skeleton: &Skeleton, mut bodies: Vec<Track>, last_step: usize) {
    let frames = motion.frames();
    let fps = motion.fps as f32;
    let next = |frame: usize| (frame + 1).min(frames - 1);
    for Track { pos, rot, vel, ang_vel } in &mut bodies {
        *vel = smoothed(frames, |frame| motion.difference(frame).of_pos(pos));
        // The last frame's turn is zero, as in PHC, so a spin seems to slow there.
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

/// Runs PHC's Gaussian filter over one value a frame, with the end frames repeated.
fn smoothed(frames: usize, value: impl Fn(usize) -> Vec3) -> Vec<Vec3> {
    let frame_at = |place: usize| place.saturating_sub(RADIUS).min(frames - 1);
    let padded: Vec<Vec3> = (0..frames + 2 * RADIUS).map(frame_at).map(value).collect();
    let weights = &*WEIGHTS;
    let weighted = |window: &[Vec3]| window.iter().zip(weights).map(|(v, w)| v * w).sum();
    padded.windows(weights.len()).map(weighted).collect()
}
