//! Puts what a file holds into a skeleton's order, with velocities of the bodies' origins.

use std::collections::HashMap;

use glam::{Quat, Vec3};
use motiondeck_shared::channel::{Blend, Channel};
use motiondeck_shared::kinematics::Link;
use motiondeck_shared::motion::{Motion, Track};
use motiondeck_shared::query::QuatOrder;
use motiondeck_shared::skeleton::{Joint, Skeleton};

use super::{Bodies, BodyKind, PROBES, RawClip, gather, spread};
use crate::Model;
use crate::axes::rotation;
use crate::document::Floats;
use crate::error::Notes;

/// Puts a raw clip in a skeleton's order, given the file's index for each of its dofs and bodies.
/// With `record`, it keeps the file's bodies and velocities too.
pub fn motion(
    stored: &RawClip,
    dofs: &[Option<usize>],
    bodies: &[Option<usize>],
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
        channels: stored.channels.iter().map(|channel| in_xyzw(channel.clone(), quat)).collect(),
        ..Motion::default()
    };
    if let Some(contacts) = &stored.contacts {
        motion.channels.push(Channel::contacts(&[bodies.len()], columns(contacts, bodies)));
    }
    if record {
        motion.recorded.dof_vel =
            stored.dof_vel.as_ref().map(|vel| columns(vel, dofs)).unwrap_or_default();
        if let Some(stored) = stored.bodies.as_ref().filter(|stored| stored.kind != BodyKind::Key) {
            let track = |index: &Option<usize>| {
                index.map(|index| world_track(stored, index, quat, &motion))
            };
            motion.recorded.bodies =
                bodies.iter().map(track).map(Option::unwrap_or_default).collect();
        }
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
        for (pos, (origin, heading)) in
            track.pos.iter_mut().zip(motion.root_pos.iter().zip(&motion.root_rot))
        {
            *pos = *origin + heading.normalize() * *pos;
        }
    }
    track
}

fn in_xyzw(mut channel: Channel, quat: QuatOrder) -> Channel {
    if channel.spec.blend == Blend::Slerp {
        for numbers in channel.values.chunks_exact_mut(4) {
            rotation(Quat::from_slice(numbers), quat).write_to_slice(numbers);
        }
    }
    channel
}

/// The channels of a scene's objects: whatever follows the robot among its joints and bodies.
pub fn objects(
    stored: &RawClip,
    dofs: &[Option<usize>],
    bodies: &[Option<usize>],
    quat: QuatOrder,
) -> Vec<Channel> {
    let after =
        |mapping: &[Option<usize>]| mapping.iter().flatten().max().map_or(0, |last| last + 1);
    let mut channels = Vec::new();

    let joints: Vec<_> = (after(dofs)..stored.dof_count()).map(Some).collect();
    for (name, table) in
        [("object_dof_pos", Some(&stored.dof_pos)), ("object_dof_vel", stored.dof_vel.as_ref())]
    {
        let values = table.map(|table| columns(table, &joints)).unwrap_or_default();
        channels.push(Channel::new(name, &[joints.len()], Blend::Linear, values));
    }

    if let Some(stored) = &stored.bodies {
        let first = after(bodies);
        let count = stored.count;
        let shape =
            |width| if count - first == 1 { vec![width] } else { vec![count - first, width] };
        for (name, vectors) in [
            ("object_pos", &stored.pos),
            ("object_vel", &stored.vel),
            ("object_ang_vel", &stored.ang_vel),
        ] {
            let values = vectors
                .chunks_exact(count)
                .flat_map(|frame| &frame[first..])
                .flat_map(Vec3::to_array);
            channels.push(Channel::new(name, &shape(3), Blend::Linear, values.collect()));
        }
        let rotations = stored.rot.chunks_exact(count).flat_map(|frame| &frame[first..]);
        let values = rotations.flat_map(|&rot| rotation(rot, quat).to_array());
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
/// `is_isaac` says that the file has
/// Isaac's joint order, which is the only hint where the model gives no centres of mass.
pub fn move_to_origins(motion: &mut Motion, robot: &Model, is_isaac: bool, notes: &mut Notes) {
    let skeleton = &*robot.skeleton;
    let error = |points: &[Option<Vec3>]| Hypothesis { motion, skeleton, points }.error();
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
            Some(com) => {
                for ((vel, rot), ang_vel) in
                    track.vel.iter_mut().zip(&track.rot).zip(&track.ang_vel)
                {
                    *vel -= ang_vel.cross(rot.normalize() * com);
                }
            }
            None => track.vel.clear(),
        }
    }
}

fn has_velocities(track: &Track) -> bool {
    !(track.rot.is_empty() || track.vel.is_empty() || track.ang_vel.is_empty())
}

/// The recorded bodies, supposing that their velocities are of these points.
struct Hypothesis<'a> {
    motion: &'a Motion,
    skeleton: &'a Skeleton,
    /// A point in each body's frame. `None` is the body's origin.
    points: &'a [Option<Vec3>],
}

impl Hypothesis<'_> {
    /// The mean speed at which joints would come apart. In a file of too few bodies to show
    /// that, how far velocities are from the change in positions.
    fn error(&self) -> f32 {
        self.mean(Self::slip).or_else(|| self.mean(Self::drift)).unwrap_or_default()
    }

    fn mean(&self, error: fn(&Self, usize, usize) -> Option<Vec3>) -> Option<f32> {
        let errors = spread(self.motion.frames(), PROBES).flat_map(|frame| {
            (0..self.skeleton.bodies().len()).filter_map(move |body| error(self, body, frame))
        });
        let (sum, count) =
            errors.fold((0.0, 0), |(sum, count), error| (sum + error.length(), count + 1));
        (count > 0).then(|| sum / count as f32)
    }

    fn slip(&self, index: usize, frame: usize) -> Option<Vec3> {
        let body = &self.skeleton.bodies()[index];
        let anchor = |joint: &Joint| match *joint {
            Joint::Hinge { anchor, .. } | Joint::Ball { anchor, .. } => Some(anchor),
            _ => None,
        };
        let pivot = body.joints.first().map_or(Some(Vec3::ZERO), anchor)?;
        body.joints.iter().all(|joint| anchor(joint) == Some(pivot)).then_some(())?;
        let parent = self.link(body.parent?, frame)?;
        let pivot = self.link(index, frame)?.at(pivot);
        Some(pivot.vel - parent.vel - parent.ang_vel.cross(pivot.pos - parent.pos))
    }

    fn drift(&self, body: usize, frame: usize) -> Option<Vec3> {
        let vel = self.link(body, frame)?.vel;
        Some(vel - self.motion.difference(frame).of_pos(&self.motion.recorded.bodies[body].pos))
    }

    fn link(&self, body: usize, frame: usize) -> Option<Link> {
        let track =
            Some(&self.motion.recorded.bodies[body]).filter(|track| has_velocities(track))?;
        let rot = track.rot[frame].normalize();
        let ang_vel = track.ang_vel[frame];
        let point = self.points[body].unwrap_or_default();
        Some(Link {
            pos: track.pos[frame],
            rot,
            vel: track.vel[frame] - ang_vel.cross(rot * point),
            ang_vel,
        })
    }
}

/// Each body's centre of mass in its own frame, once each fixed body is merged into its parent, as
/// Isaac does. Without `masses`, which are by name, the centres stay as they are.
pub fn merged_centres(skeleton: &Skeleton, masses: &HashMap<String, f32>) -> Vec<Option<Vec3>> {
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
    let centres = bodies.iter().zip(sums);
    centres
        .map(|(body, (mass, moment))| if mass > 0.0 { Some(moment / mass) } else { body.com })
        .collect()
}
