//! The `joints` layout.
//!
//! ```text
//! lows     f32 × dofs     each dof's lowest value in this clip
//! steps    f32 × dofs     and what one unit of its code adds to that
//! frames   root position f32 × 3, root rotation i16 × 4 (xyzw), codes u16 × dofs,
//!          each frame padded to a multiple of four bytes
//! ```
//!
//! A ball's three dofs are coded like any others, and become a rotation before they are blended.

use std::f32::consts::TAU;

use bytemuck::{bytes_of, cast_slice};
use glam::{Quat, Vec3, Vec4};

use super::layout::{Codec, ToWorld};
use super::{Clip, Cursor, FrameLayout, Header, State};
use crate::error::{Error, Flag, Result};
use crate::kinematics::{Link, walk};
use crate::message;
use crate::motion::Motion;
use crate::query::Blending;
use crate::rotation::{continuous, exp, log, own_turn, turn};
use crate::skeleton::{Dof, Joint, Skeleton};
use crate::tables::shortest_dofs;

pub(super) const CODEC: Codec = Codec {
    name: "joints",
    keeps_bodies: false,
    keeps_velocities: false,
    fallback: None,
    channel_bits: None,
    encode,
    decode,
    blend,
};

/// Bytes of a frame before its joint codes.
pub const ROOT_BYTES: usize = 20;

/// Over wider spans, 16 bits would miss the accuracy limits of 2e-4 rad and 1e-4 m.
const MAX_HINGE_SPAN: f32 = 4.0 * TAU;
const MAX_SLIDE_SPAN: f32 = 12.0;
/// The range that every joint must stay in, limited or not. Beyond it float32 is too coarse.
const ANY_JOINT: [f32; 2] = [-256.0, 256.0];

#[inline]
pub(super) fn frame_layout(header: &Header) -> FrameLayout {
    let dofs = header.dofs as usize;
    let stride = ROOT_BYTES + (2 * dofs).next_multiple_of(4);
    FrameLayout::of_rows(size_of::<Header>() + 8 * dofs, stride, header.frames)
}

fn encode(motion: &Motion, skeleton: &Skeleton, _: &mut Header, bytes: &mut Vec<u8>) -> Result<()> {
    if !skeleton.has_kinematics() {
        return Err(Error::format(message!(
            "without its robot, its bodies cannot follow from its joints; pass the model with {}, \
             or use {}",
            Flag::Robot,
            Flag::Layout.text("bodies")
        )));
    }
    let dof_pos = shortest_dofs(motion, skeleton);
    let dofs = skeleton.dof_count();
    let mut lows = vec![f32::INFINITY; dofs];
    let mut highs = vec![f32::NEG_INFINITY; dofs];
    for frame in dof_pos.chunks_exact(dofs.max(1)) {
        for ((low, high), &value) in lows.iter_mut().zip(&mut highs).zip(frame) {
            *low = low.min(value);
            *high = high.max(value);
        }
    }
    skeleton
        .indexed_joints()
        .try_for_each(|(dof, joint)| check_span(joint, lows[dof], highs[dof]))?;
    let step = |(low, high): (&f32, &f32)| (high - low) / f32::from(u16::MAX);
    let steps: Vec<f32> = lows.iter().zip(&highs).map(step).collect();
    bytes.extend(cast_slice::<f32, u8>(&lows));
    bytes.extend(cast_slice::<f32, u8>(&steps));

    let mut codes = vec![0u16; dofs.next_multiple_of(2)];
    for (frame, (pos, rot)) in motion.root_pos.iter().zip(continuous(&motion.root_rot)).enumerate()
    {
        let rot = Vec4::from(rot) * f32::from(i16::MAX);
        bytes.extend(bytes_of(pos));
        bytes.extend(bytes_of(&rot.round().to_array().map(|part| part as i16)));
        let values = dof_pos[frame * dofs..].iter().zip(lows.iter().zip(&steps));
        for (code, (value, (low, step))) in codes.iter_mut().zip(values) {
            // A joint that never moves has a step of zero, and the cast takes NaN to code zero.
            *code = ((value - low) / step + 0.5) as u16;
        }
        bytes.extend(cast_slice::<u16, u8>(&codes));
    }
    Ok(())
}

fn check_span(joint: &Joint, low: f32, high: f32) -> Result<()> {
    let Dof { name, range } = &joint.dofs()[0];
    let within = |[lowest, highest]: [f32; 2]| lowest <= low && high <= highest;
    let degrees = || message!("if those are degrees, convert them to radians");
    let (fault, fix) = match joint {
        Joint::Hinge { .. } if high - low > MAX_HINGE_SPAN => ("more than four turns", degrees()),
        Joint::Hinge { .. }
            if !within(ANY_JOINT)
                || range.is_some_and(|[from, to]| !within([from - TAU, to + TAU])) =>
        {
            ("more than a turn beyond its limits", degrees())
        }
        Joint::Slide { .. } if high - low > MAX_SLIDE_SPAN || !within(ANY_JOINT) => {
            let bodies = Flag::Layout.text("bodies");
            ("too far for 16 bits", message!("convert it to metres, or use {}", bodies))
        }
        _ => return Ok(()),
    };
    let why = message!("joint `{name}` runs from {low} to {high}, which is {fault}; {}", fix);
    Err(Error::format(why))
}

fn decode(clip: &Clip) -> Motion {
    let frames = || 0..clip.header.frames;
    Motion {
        root_pos: frames().map(|frame| root_pos(clip, frame)).collect(),
        root_rot: frames().map(|frame| root_rot(clip, frame)).collect(),
        dof_pos: frames().flat_map(|frame| dof_values(clip, frame)).collect(),
        ..Motion::default()
    }
}

fn blend(clip: &Clip, cursor: &Cursor, blending: Blending, to_world: ToWorld, state: &mut State) {
    let State { dof_pos, dof_vel, links } = state;
    let [first, second] = cursor.rates;
    for (dof, (pos, vel)) in dof_pos.iter_mut().zip(dof_vel.iter_mut()).enumerate() {
        let (low, step) = dof_range(clip, dof);
        let [a, b, c, d] = cursor.frames.map(|frame| dof_code(clip, frame, dof));
        *pos = low + step * b + blending.advance(step * (c - b), cursor.blend);
        *vel = step * (first * (c - a) + second * (d - b));
    }
    for dof in clip.skeleton.balls() {
        let rotation = |frame| exp(&[0, 1, 2].map(|axis| dof_value(clip, frame, dof + axis)));
        let [a, b, c, d] = cursor.frames.map(rotation);
        log(blending.slerp(b, c, cursor.blend)).write_to_slice(&mut dof_pos[dof..]);
        let spin = first * own_turn(a, c) + second * own_turn(b, d);
        spin.write_to_slice(&mut dof_vel[dof..]);
    }
    let [pa, pb, pc, pd] = cursor.frames.map(|frame| root_pos(clip, frame));
    let [qa, qb, qc, qd] = cursor.frames.map(|frame| root_rot(clip, frame));
    let root = Link {
        pos: pb + cursor.blend * (pc - pb),
        rot: blending.slerp(qb, qc, cursor.blend),
        vel: first * (pc - pa) + second * (pd - pb),
        ang_vel: first * turn(qa, qc) + second * turn(qb, qd),
    };
    walk(clip.skeleton, to_world(root), dof_pos, dof_vel, links);
}

pub(super) fn root_pos(clip: &Clip, frame: u32) -> Vec3 {
    clip.read(clip.frames.offset(frame))
}

pub(super) fn root_rot(clip: &Clip, frame: u32) -> Quat {
    let parts: [i16; 4] = clip.read(clip.frames.offset(frame) + size_of::<Vec3>());
    Quat::from_array(parts.map(f32::from)).normalize()
}

pub(super) fn dof_values(clip: &Clip, frame: u32) -> impl Iterator<Item = f32> {
    (0..clip.header.dofs as usize).map(move |dof| dof_value(clip, frame, dof))
}

/// A dof's lowest value, and what one unit of its code adds.
fn dof_range(clip: &Clip, dof: usize) -> (f32, f32) {
    let low = size_of::<Header>() + 4 * dof;
    (clip.read(low), clip.read(low + 4 * clip.header.dofs as usize))
}

fn dof_code(clip: &Clip, frame: u32, dof: usize) -> f32 {
    clip.read::<u16>(clip.frames.offset(frame) + ROOT_BYTES + 2 * dof).into()
}

fn dof_value(clip: &Clip, frame: u32, dof: usize) -> f32 {
    let (low, step) = dof_range(clip, dof);
    low + step * dof_code(clip, frame, dof)
}
