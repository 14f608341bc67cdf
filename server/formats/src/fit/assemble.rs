//! Puts what a file holds into a skeleton's order, with velocities of the bodies' origins.

use std::collections::BTreeMap;

use glam::{Quat, Vec3};
use itertools::{Itertools, iproduct};
use motiondeck_shared::channel::{Blend, Channel};
use motiondeck_shared::kinematics::Link;
use motiondeck_shared::motion::{Motion, Track};
use motiondeck_shared::query::QuatOrder;
use motiondeck_shared::skeleton::{Joint, Skeleton};

use super::{Bodies, BodyKind, Mapping, PROBES, RawClip, after, gather, spread};
use crate::Model;
use crate::axes::rotation;
use crate::document::Floats;
use crate::error::Notes;

/// Puts a raw clip in a skeleton's order, given the file's index for each of its dofs and bodies.
/// With `record`, it keeps the file's bodies and velocities too.
pub fn motion(
    stored: &RawClip,
    dofs: &Mapping,
    bodies: &Mapping,
    quat: QuatOrder,
    record: bool,
) -> Motion {
    let (root_pos, mut root_rot) = stored.root_track(bodies).unwrap_or_default();
    root_rot.iter_mut().for_each(|rot| *rot = rotation(*rot, quat));
    let mut motion = Motion {
        fps: stored.fps,
        looping: stored.looping,
        root_pos,
        root_rot,
        dof_pos: columns(&stored.dof_pos, dofs),
        channels: stored.channels.clone(),
        ..Motion::default()
    };
    if let Some(contacts) = &stored.contacts {
        motion.channels.push(Channel::contacts(&[bodies.len()], columns(contacts, bodies)));
    }
    if stored.conventions.is_scene {
        motion.channels.extend(objects(stored, dofs, bodies));
    }
    let rotations = motion.channels.iter_mut().filter(|it| it.spec.blend == Blend::Slerp);
    for numbers in rotations.flat_map(|channel| channel.values.chunks_exact_mut(4)) {
        rotation(Quat::from_slice(numbers), quat).write_to_slice(numbers);
    }
    if let Some(vel) = stored.dof_vel.as_ref().filter(|_| record) {
        motion.recorded.dof_vel = columns(vel, dofs);
    }
    if let Some(stored) = stored.bodies.as_ref().filter(|it| record && it.kind != BodyKind::Key) {
        let track = |index| world_track(stored, index, quat, &motion);
        let tracks = bodies.iter().map(|index| index.map(track).unwrap_or_default());
        motion.recorded.bodies = tracks.collect();
    }
    motion
}

/// Picks columns from each row of a table, with zeros for those that it lacks.
fn columns(table: &Floats, mapping: &[Option<usize>]) -> Vec<f32> {
    let mut values = Vec::with_capacity(table.shape[0] * mapping.len());
    for frame in 0..table.shape[0] {
        values.extend(gather(&table.values[frame * table.shape[1]..], mapping));
    }
    values
}

fn world_track(bodies: &Bodies, index: usize, quat: QuatOrder, motion: &Motion) -> Track {
    let mut track = bodies.track(index, quat);
    if bodies.kind == BodyKind::Local {
        for (frame, pos) in track.pos.iter_mut().enumerate() {
            *pos = motion.root_pos[frame] + motion.root_rot[frame].normalize() * *pos;
        }
    }
    track
}

/// The channels of a scene's objects: whatever follows the robot among its joints and bodies.
fn objects(stored: &RawClip, dofs: &Mapping, bodies: &Mapping) -> Vec<Channel> {
    let joints = (after(dofs)..stored.dof_count()).map(Some).collect_vec();
    let of_joints =
        |name, table| Channel::new(name, &[joints.len()], Blend::Linear, columns(table, &joints));
    let mut channels = vec![of_joints("object_dof_pos", &stored.dof_pos)];
    channels.extend(stored.dof_vel.as_ref().map(|vel| of_joints("object_dof_vel", vel)));

    if let Some(Bodies { count, pos, rot, vel, ang_vel, .. }) = &stored.bodies {
        let first = after(bodies);
        let objects = count - first;
        let shape = |width| if objects == 1 { vec![width] } else { vec![objects, width] };
        for (name, all) in [("object_pos", pos), ("object_vel", vel), ("object_ang_vel", ang_vel)] {
            let vectors = all.chunks_exact(*count).flat_map(|frame| &frame[first..]);
            let values = vectors.flat_map(Vec3::to_array);
            channels.push(Channel::new(name, &shape(3), Blend::Linear, values.collect()));
        }
        let rotations = rot.chunks_exact(*count).flat_map(|frame| &frame[first..]);
        let values = rotations.flat_map(|rot| rot.to_array());
        channels.push(Channel::new("object_rot", &shape(4), Blend::Slerp, values.collect()));
    }
    channels.retain(|channel| !channel.values.is_empty());
    channels
}

/// A mean error above this many m/s is more than rounding.
const SLIP: f32 = 1e-3;

/// Makes the recorded velocities those of the bodies' origins. Isaac and holosoma store those of
/// the centres of mass, and files do not say which they hold.
///
/// `is_isaac` says that the file has Isaac's joint order, which is the only hint where the model
/// gives no centres of mass.
pub fn move_to_origins(motion: &mut Motion, robot: &Model, is_isaac: bool, notes: &mut Notes) {
    let skeleton = &*robot.skeleton;
    let error = |points: &[Option<Vec3>]| velocity_error(motion, skeleton, points);
    let at_origins = error(&vec![None; skeleton.bodies().len()]);
    let own: Vec<_> = skeleton.bodies().iter().map(|body| body.com).collect();
    let [own, merged] =
        [own, merged_centres(skeleton, &robot.masses)].map(|centres| (error(&centres), centres));
    let (at_centres, centres) = if merged.0 < own.0 { merged } else { own };

    let lacks_centre =
        |(centre, track): (&Option<Vec3>, &Track)| centre.is_none() && has_velocities(track);
    let lacks_centres = centres.iter().zip(&motion.recorded.bodies).any(lacks_centre);
    let are_of_centres = at_centres < 0.7 * at_origins;
    if !(are_of_centres || (is_isaac && lacks_centres && at_origins > SLIP)) {
        return;
    }
    if lacks_centres {
        notes.add(
            "its velocities are of centres of mass that the model does not give, so those bodies' \
             were made anew; pass a model with inertials to keep them",
        );
    }
    for (centre, track) in centres.into_iter().zip(&mut motion.recorded.bodies) {
        match centre {
            Some(com) => move_velocities(track, -com),
            None => track.vel.clear(),
        }
    }
}

/// Makes a track's linear velocities those of a point that is `offset` away in the body's frame.
pub fn move_velocities(track: &mut Track, offset: Vec3) {
    for ((vel, rot), ang_vel) in track.vel.iter_mut().zip(&track.rot).zip(&track.ang_vel) {
        *vel += ang_vel.cross(rot.normalize() * offset);
    }
}

fn has_velocities(track: &Track) -> bool {
    !(track.rot.is_empty() || track.vel.is_empty() || track.ang_vel.is_empty())
}

/// The mean speed at which joints would come apart, if the recorded velocities were of these points
/// in the bodies' frames. In a file of too few bodies to show that, how far the velocities would be
/// from the change in positions. `None` is a body's origin.
fn velocity_error(motion: &Motion, skeleton: &Skeleton, points: &[Option<Vec3>]) -> f32 {
    let tracks = &motion.recorded.bodies;
    let link = |frame: usize, body: usize| {
        let track = Some(&tracks[body]).filter(|track| has_velocities(track))?;
        let rot = track.rot[frame].normalize();
        let ang_vel = track.ang_vel[frame];
        let vel = track.vel[frame] - ang_vel.cross(rot * points[body].unwrap_or_default());
        Some(Link { pos: track.pos[frame], rot, vel, ang_vel })
    };
    let slip = |(frame, index): (usize, usize)| {
        let body = &skeleton.bodies()[index];
        let parent = link(frame, body.parent?)?;
        let pivot = link(frame, index)?.at(pivot(&body.joints)?);
        Some(pivot.vel - parent.vel - parent.ang_vel.cross(pivot.pos - parent.pos))
    };
    let drift = |(frame, body): (usize, usize)| {
        Some(link(frame, body)?.vel - motion.difference(frame).of_pos(&tracks[body].pos))
    };
    let probes = iproduct!(spread(motion.frames(), PROBES), 0..tracks.len());
    let mut errors = probes.clone().filter_map(slip).collect_vec();
    if errors.is_empty() {
        errors.extend(probes.filter_map(drift));
    }
    errors.iter().map(|error| error.length()).sum::<f32>() / errors.len().max(1) as f32
}

/// The point of a body that its joints leave in place, if there is one.
fn pivot(joints: &[Joint]) -> Option<Vec3> {
    let anchor = |joint: &Joint| match *joint {
        Joint::Hinge { anchor, .. } | Joint::Ball { anchor, .. } => Some(anchor),
        _ => None,
    };
    let pivot = joints.first().map_or(Some(Vec3::ZERO), anchor);
    pivot.filter(|_| joints.iter().all(|joint| anchor(joint) == pivot))
}

/// Each body's centre of mass in its own frame, once each fixed body is merged into its parent, as
/// Isaac does. Without `masses`, which are by name, the centres stay as they are.
pub fn merged_centres(skeleton: &Skeleton, masses: &BTreeMap<String, f32>) -> Vec<Option<Vec3>> {
    let bodies = skeleton.bodies();
    // For each body: the one that it is merged into, and its pose there.
    let mut owners: Vec<(usize, Link)> = Vec::new();
    let mut sums = vec![(0.0, Vec3::ZERO); bodies.len()];
    for (index, body) in bodies.iter().enumerate() {
        let (owner, pose) = match body.parent.filter(|_| body.joints.is_empty()) {
            Some(parent) => {
                let (owner, pose) = owners[parent];
                (owner, Link { rot: pose.rot * body.rot, ..pose.at(body.pos) })
            }
            None => (index, Link::default()),
        };
        owners.push((owner, pose));
        let mass = masses.get(&body.name).copied().unwrap_or(0.0);
        sums[owner].0 += mass;
        sums[owner].1 += mass * pose.at(body.com.unwrap_or_default()).pos;
    }
    let centre = |(mass, moment): (f32, Vec3)| (mass > 0.0).then(|| moment / mass);
    bodies.iter().zip(sums).map(|(body, sum)| centre(sum).or(body.com)).collect()
}
