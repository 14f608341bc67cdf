//! The `bodies` layout: each frame is one [`Row`] of float32.

use std::iter::zip;

use bytemuck::{bytes_of, cast_slice, pod_collect_to_vec};
use glam::{Quat, Vec3};

use super::layout::{Codec, ToWorld};
use super::{Clip, Cursor, FrameLayout, Header, State};
use crate::error::Result;
use crate::kinematics::Link;
use crate::motion::{Motion, Recorded, Track};
use crate::query::Blending;
use crate::rotation::{exp, log};
use crate::skeleton::Skeleton;
use crate::tables::Tables;

pub(super) const CODEC: Codec = Codec {
    name: "bodies",
    keeps_bodies: true,
    keeps_velocities: true,
    fallback: None,
    channel_bits: None,
    encode,
    decode,
    blend,
};

/// Where each field starts in a frame, in floats. Fields that always blend linearly come first.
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
    pub fn new(bodies: usize, dofs: usize) -> Self {
        let vel = 3 * bodies;
        let ang_vel = 6 * bodies;
        let dof_vel = 9 * bodies;
        let dof_pos = dof_vel + dofs;
        let rot = dof_vel + 2 * dofs;
        Self { pos: 0, vel, ang_vel, dof_vel, dof_pos, rot, end: rot + 4 * bodies }
    }
}

#[inline]
pub(super) fn frame_layout(header: &Header, bodies: usize) -> FrameLayout {
    let stride = 4 * Row::new(bodies, header.dofs as usize).end;
    FrameLayout::of_rows(size_of::<Header>(), stride, header.frames)
}

fn encode(motion: &Motion, skeleton: &Skeleton, _: &mut Header, bytes: &mut Vec<u8>) -> Result<()> {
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
    Ok(())
}

fn decode(clip: &Clip) -> Motion {
    decode_frames(clip, read_frame)
}

fn blend(clip: &Clip, cursor: &Cursor, blending: Blending, to_world: ToWorld, state: &mut State) {
    *state = blend_frames(clip, read_frame, cursor, blending, to_world);
}

fn read_frame(clip: &Clip, frame: u32) -> State {
    let bodies = clip.skeleton.bodies().len();
    let row = Row::new(bodies, clip.header.dofs as usize);
    let floats: Vec<f32> =
        pod_collect_to_vec(&clip.bytes[clip.frames.offset(frame)..clip.frames.offset(frame + 1)]);
    let link = |body: usize| Link {
        pos: Vec3::from_slice(&floats[row.pos + 3 * body..]),
        rot: Quat::from_slice(&floats[row.rot + 4 * body..]),
        vel: Vec3::from_slice(&floats[row.vel + 3 * body..]),
        ang_vel: Vec3::from_slice(&floats[row.ang_vel + 3 * body..]),
    };
    State {
        dof_pos: floats[row.dof_pos..row.rot].to_vec(),
        dof_vel: floats[row.dof_vel..row.dof_pos].to_vec(),
        links: (0..bodies).map(link).collect(),
    }
}

/// The motion whose recorded values are the frames that `read_frame` gives.
pub(super) fn decode_frames(clip: &Clip, read_frame: fn(&Clip, u32) -> State) -> Motion {
    let mut bodies = vec![Track::default(); clip.skeleton.bodies().len()];
    let mut dof_pos = Vec::new();
    let mut dof_vel = Vec::new();
    for state in (0..clip.header.frames).map(|frame| read_frame(clip, frame)) {
        dof_pos.extend(state.dof_pos);
        dof_vel.extend(state.dof_vel);
        for (track, link) in bodies.iter_mut().zip(state.links) {
            track.pos.push(link.pos);
            track.rot.push(link.rot);
            track.vel.push(link.vel);
            track.ang_vel.push(link.ang_vel);
        }
    }
    Motion {
        root_pos: bodies[0].pos.clone(),
        root_rot: bodies[0].rot.clone(),
        dof_pos,
        recorded: Recorded { dof_vel, bodies },
        ..Motion::default()
    }
}

/// Blends each dof and each body by itself, between two of the frames that `read_frame` gives.
pub(super) fn blend_frames(
    clip: &Clip,
    read_frame: fn(&Clip, u32) -> State,
    cursor: &Cursor,
    blending: Blending,
    to_world: ToWorld,
) -> State {
    let Cursor { frames: [_, b, c, _], blend, .. } = *cursor;
    let [early, late] = [b, c].map(|frame| read_frame(clip, frame));
    let velocity_weight = blending.velocity_weight(blend);
    let pos = |(b, c): (&f32, &f32)| b + blending.advance(c - b, blend);
    let vel = |(b, c): (&f32, &f32)| b + velocity_weight * (c - b);
    let link = |(b, c): (&Link, &Link)| Link {
        pos: b.pos + blend * (c.pos - b.pos),
        rot: blending.slerp(b.rot, c.rot, blend),
        vel: b.vel + velocity_weight * (c.vel - b.vel),
        ang_vel: b.ang_vel + velocity_weight * (c.ang_vel - b.ang_vel),
    };
    let mut state = State {
        dof_pos: zip(&early.dof_pos, &late.dof_pos).map(pos).collect(),
        dof_vel: zip(&early.dof_vel, &late.dof_vel).map(vel).collect(),
        links: zip(&early.links, &late.links).map(link).map(to_world).collect(),
    };
    for dof in clip.skeleton.balls() {
        let [b, c] = [&early, &late].map(|frame| exp(&frame.dof_pos[dof..]));
        log(blending.slerp(b, c, blend)).write_to_slice(&mut state.dof_pos[dof..]);
    }
    state
}
