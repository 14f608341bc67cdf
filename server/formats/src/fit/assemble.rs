//! Puts what a file holds into a skeleton's order.

use glam::{Quat, Vec3};
use motiondeck_shared::channel::{Blend, Channel};
use motiondeck_shared::motion::{Motion, Track};
use motiondeck_shared::query::QuatOrder;

use super::{Bodies, BodyKind, Stored};
use crate::axes::rotation;
use crate::record::Floats;

/// `dofs` and `bodies` are the places in the file of the skeleton's. With `record`, it keeps the
/// file's bodies and velocities too.
pub fn motion(
    stored: &Stored,
    dofs: &[Option<usize>],
    bodies: &[Option<usize>],
    quat: QuatOrder,
    record: bool,
) -> Motion {
    let (root_pos, root_rot) = match (&stored.root, &stored.bodies) {
        (Some((pos, rot)), _) => {
            (pos.clone(), rot.iter().map(|&rot| rotation(rot, quat)).collect())
        }
        (None, Some(stored)) => {
            let root = stored.track(bodies[0].unwrap_or_default(), quat);
            (root.pos, root.rot)
        }
        (None, None) => Default::default(),
    };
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
            let track = |place: &Option<usize>| {
                place.map(|place| world_track(stored, place, quat, &motion))
            };
            motion.recorded.bodies =
                bodies.iter().map(track).map(Option::unwrap_or_default).collect();
        }
    }
    motion
}

/// These columns of each row, with zeros for those that it lacks.
fn columns(table: &Floats, places: &[Option<usize>]) -> Vec<f32> {
    let mut values = Vec::with_capacity(table.shape[0] * places.len());
    for frame in 0..table.shape[0] {
        let row = &table.values[frame * table.shape[1]..];
        values.extend(places.iter().map(|place| place.map_or(0.0, |place| row[place])));
    }
    values
}

fn world_track(bodies: &Bodies, place: usize, quat: QuatOrder, motion: &Motion) -> Track {
    let mut track = bodies.track(place, quat);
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
    stored: &Stored,
    dofs: &[Option<usize>],
    bodies: &[Option<usize>],
    quat: QuatOrder,
) -> Vec<Channel> {
    let after = |places: &[Option<usize>]| places.iter().flatten().max().map_or(0, |last| last + 1);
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
