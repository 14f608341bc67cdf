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

use super::{Clip, Header};
use crate::motion::Motion;
use crate::rotation::continuous;
use crate::skeleton::{Dof, Joint, Skeleton};
use crate::tables::shortest_dofs;

/// Bytes of a frame before its joint codes.
pub const ROOT_BYTES: usize = 20;

/// Over wider spans, 16 bits would miss the accuracy limits of 2e-4 rad and 1e-4 m.
const MAX_HINGE_SPAN: f32 = 4.0 * TAU;
const MAX_SLIDE_SPAN: f32 = 12.0;
/// The limits of a joint that has none. Beyond them float32 is too coarse.
const ANY_JOINT: [f32; 2] = [-256.0, 256.0];

pub(super) fn frame_bytes(dofs: usize) -> usize {
    ROOT_BYTES + (2 * dofs).next_multiple_of(4)
}

pub(super) fn encode(
    motion: &Motion,
    skeleton: &Skeleton,
    bytes: &mut Vec<u8>,
) -> Result<(), String> {
    if !skeleton.has_kinematics() {
        return Err("without its robot, its bodies cannot follow from its joints; pass the model \
                    with --robot, or use --layout bodies"
            .into());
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

fn check_span(joint: &Joint, low: f32, high: f32) -> Result<(), String> {
    let Dof { name, range } = &joint.dofs()[0];
    let within = |[lowest, highest]: [f32; 2]| lowest <= low && high <= highest;
    let degrees = "if those are degrees, convert them to radians";
    let (fault, fix) = match joint {
        Joint::Hinge { .. } if high - low > MAX_HINGE_SPAN => ("more than four turns", degrees),
        Joint::Hinge { .. }
            if !within(ANY_JOINT)
                || range.is_some_and(|[from, to]| !within([from - TAU, to + TAU])) =>
        {
            ("more than a turn beyond its limits", degrees)
        }
        Joint::Slide { .. } if high - low > MAX_SLIDE_SPAN || !within(ANY_JOINT) => {
            ("too far for 16 bits", "convert it to metres, or use --layout bodies")
        }
        _ => return Ok(()),
    };
    Err(format!("joint `{name}` runs from {low} to {high}, which is {fault}; {fix}"))
}

impl Clip<'_> {
    /// The root's position in a frame.
    pub(crate) fn root_pos(&self, frame: u32) -> Vec3 {
        self.read(self.frames.offset(frame))
    }

    /// The root's rotation in a frame.
    pub(crate) fn root_rot(&self, frame: u32) -> Quat {
        let parts: [i16; 4] = self.read(self.frames.offset(frame) + size_of::<Vec3>());
        Quat::from_array(parts.map(f32::from)).normalize()
    }

    /// A dof's lowest value, and what one unit of its code adds.
    pub(crate) fn dof_range(&self, dof: usize) -> (f32, f32) {
        let low = size_of::<Header>() + 4 * dof;
        (self.read(low), self.read(low + 4 * self.header.dofs as usize))
    }

    /// A dof's code in a frame.
    pub(crate) fn dof_code(&self, frame: u32, dof: usize) -> f32 {
        self.read::<u16>(self.frames.offset(frame) + ROOT_BYTES + 2 * dof).into()
    }

    /// A dof's value in a frame.
    pub(crate) fn dof_value(&self, frame: u32, dof: usize) -> f32 {
        let (low, step) = self.dof_range(dof);
        low + step * self.dof_code(frame, dof)
    }

    pub(super) fn decode_joints(&self) -> Motion {
        let frames = || 0..self.header.frames;
        let dofs =
            |frame| (0..self.header.dofs as usize).map(move |dof| self.dof_value(frame, dof));
        Motion {
            root_pos: frames().map(|frame| self.root_pos(frame)).collect(),
            root_rot: frames().map(|frame| self.root_rot(frame)).collect(),
            dof_pos: frames().flat_map(dofs).collect(),
            ..Motion::default()
        }
    }
}
