//! The `bodies` layout: each frame is one [`Row`] of float32.

use bytemuck::{Pod, bytes_of, cast_slice};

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
    frame_layout,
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

fn frame_layout(skeleton: &Skeleton) -> FrameLayout {
    FrameLayout { first: size_of::<Header>(), stride: 4 * Row::new(skeleton).end }
}

fn encode(motion: &Motion, skeleton: &Skeleton, bytes: &mut Vec<u8>) -> Result<()> {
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
    let skeleton = clip.form.skeleton;
    let frames = || 0..clip.header.frames;
    let track = |body| {
        let links = frames().map(|frame| link(clip, frame, body));
        let (pos, rot, vel, ang_vel) =
            links.map(|link| (link.pos, link.rot, link.vel, link.ang_vel)).collect();
        Track { pos, rot, vel, ang_vel }
    };
    let dofs = |first: usize| {
        let floats = first..first + skeleton.dof_count();
        let of_frame = |frame| floats.clone().map(move |at| read::<f32>(clip, frame, at));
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

fn blend(clip: &Clip, cursor: &Cursor, blending: Blending, to_world: ToWorld, state: &mut State) {
    let Cursor { frames: [_, b, c, _], blend, .. } = *cursor;
    let skeleton = clip.form.skeleton;
    let row = Row::new(skeleton);
    let velocity_weight = blending.velocity_weight(blend);
    let both = |float| [b, c].map(|frame| read::<f32>(clip, frame, float));
    for (dof, (pos, vel)) in state.dof_pos.iter_mut().zip(&mut state.dof_vel).enumerate() {
        let [early, late] = both(row.dof_pos + dof);
        *pos = early + blending.advance(late - early, blend);
        let [early, late] = both(row.dof_vel + dof);
        *vel = early + velocity_weight * (late - early);
    }
    for dof in skeleton.balls() {
        let [b, c] = [b, c].map(|frame| exp(&read::<[f32; 3]>(clip, frame, row.dof_pos + dof)));
        log(blending.slerp(b, c, blend)).write_to_slice(&mut state.dof_pos[dof..]);
    }
    state.links.clear();
    for body in 0..skeleton.bodies().len() {
        let [b, c] = [b, c].map(|frame| link(clip, frame, body));
        state.links.push(to_world(Link {
            pos: b.pos + blend * (c.pos - b.pos),
            rot: blending.slerp(b.rot, c.rot, blend),
            vel: b.vel + velocity_weight * (c.vel - b.vel),
            ang_vel: b.ang_vel + velocity_weight * (c.ang_vel - b.ang_vel),
        }));
    }
}

/// The value that starts at float number `float` of a frame.
fn read<T: Pod>(clip: &Clip, frame: u32, float: usize) -> T {
    clip.read(clip.frames.offset(frame) + 4 * float)
}

fn link(clip: &Clip, frame: u32, body: usize) -> Link {
    let row = Row::new(clip.form.skeleton);
    Link {
        pos: read(clip, frame, row.pos + 3 * body),
        rot: read(clip, frame, row.rot + 4 * body),
        vel: read(clip, frame, row.vel + 3 * body),
        ang_vel: read(clip, frame, row.ang_vel + 3 * body),
    }
}
