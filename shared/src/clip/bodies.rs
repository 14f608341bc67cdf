//! The `bodies` layout: each frame is one [`Row`] of float32.

use bytemuck::{Pod, bytes_of, cast_slice};
use glam::Quat;

use super::Clip;
use crate::kinematics::Link;
use crate::motion::{Motion, Recorded, Track};
use crate::skeleton::Skeleton;
use crate::tables::Tables;

/// Where each field starts in a frame, in floats. Those that always blend linearly come first.
#[derive(Clone, Copy, Debug)]
#[expect(missing_docs, reason = "they are named for the fields")]
pub struct Row {
    pub pos: usize,
    pub vel: usize,
    pub ang_vel: usize,
    pub dof_vel: usize,
    pub dof_pos: usize,
    pub rot: usize,
    pub end: usize,
}

impl Row {
    /// Vectors are xyz and rotations xyzw, body after body.
    #[inline]
    pub fn new(skeleton: &Skeleton) -> Self {
        let bodies = skeleton.bodies().len();
        let dofs = skeleton.dof_count();
        let vel = 3 * bodies;
        let ang_vel = 6 * bodies;
        let dof_vel = 9 * bodies;
        let dof_pos = dof_vel + dofs;
        let rot = dof_vel + 2 * dofs;
        Self { pos: 0, vel, ang_vel, dof_vel, dof_pos, rot, end: rot + 4 * bodies }
    }
}

pub(super) fn encode(motion: &Motion, skeleton: &Skeleton, bytes: &mut Vec<u8>) {
    let Tables { bodies, dof_pos, dof_vel } = Tables::new(motion, skeleton);
    let dofs = skeleton.dof_count();
    for frame in 0..motion.frames() {
        bodies.iter().for_each(|track| bytes.extend(bytes_of(&track.pos[frame])));
        bodies.iter().for_each(|track| bytes.extend(bytes_of(&track.vel[frame])));
        bodies.iter().for_each(|track| bytes.extend(bytes_of(&track.ang_vel[frame])));
        bytes.extend(cast_slice::<f32, u8>(&dof_vel[frame * dofs..][..dofs]));
        bytes.extend(cast_slice::<f32, u8>(&dof_pos[frame * dofs..][..dofs]));
        bodies.iter().for_each(|track| bytes.extend(bytes_of(&track.rot[frame])));
    }
}

impl Clip<'_> {
    /// What starts at one of a frame's floats.
    pub(crate) fn in_row<T: Pod>(&self, frame: u32, float: usize) -> T {
        self.read(self.frames.offset(frame) + 4 * float)
    }

    /// A body in a frame.
    pub(crate) fn link(&self, frame: u32, body: usize) -> Link {
        let row = Row::new(self.form.skeleton);
        Link {
            pos: self.in_row(frame, row.pos + 3 * body),
            rot: self.in_row::<Quat>(frame, row.rot + 4 * body),
            vel: self.in_row(frame, row.vel + 3 * body),
            ang_vel: self.in_row(frame, row.ang_vel + 3 * body),
        }
    }

    pub(super) fn decode_bodies(&self) -> Motion {
        let skeleton = self.form.skeleton;
        let frames = || 0..self.header.frames;
        let track = |body| {
            let links = frames().map(|frame| self.link(frame, body));
            let (pos, rot, vel, ang_vel) =
                links.map(|link| (link.pos, link.rot, link.vel, link.ang_vel)).collect();
            Track { pos, rot, vel, ang_vel }
        };
        let dofs = |first: usize| {
            let floats = first..first + skeleton.dof_count();
            let of_frame = |frame| floats.clone().map(move |at| self.in_row::<f32>(frame, at));
            frames().flat_map(of_frame).collect()
        };
        let bodies: Vec<Track> = (0..skeleton.bodies().len()).map(track).collect();
        let row = Row::new(skeleton);
        Motion {
            root_pos: bodies[0].pos.clone(),
            root_rot: bodies[0].rot.clone(),
            dof_pos: dofs(row.dof_pos),
            recorded: Recorded { dof_vel: dofs(row.dof_vel), bodies },
            ..Motion::default()
        }
    }
}
