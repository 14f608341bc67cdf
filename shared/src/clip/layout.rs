//! The layouts that a clip's frames can have.
//!
//! A layout is three modules: its [`Codec`] beside this file, its SIMD kernel in the cache's
//! `src/simd/`, and its CUDA kernel in the cache's `kernels/`. All other code asks a [`Layout`] what
//! it keeps.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Clip, Cursor, Header, bodies, compact, joints};
use crate::error::Result;
use crate::kinematics::Link;
use crate::motion::Motion;
use crate::query::Blending;
use crate::skeleton::Skeleton;

/// How a dataset's clips are stored and blended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "clap", derive(clap::ValueEnum))]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "lowercase")]
pub enum Layout {
    /// The root and 16-bit joint values, from which bodies follow by kinematics.
    #[default]
    Joints = 1,
    /// Float32 tables of every field, blended directly. About 22 times as large for a G1.
    Bodies = 2,
    /// The numbers of `bodies`, from joints and 16-bit velocities. A quarter of its size for a G1.
    Compact = 3,
}

impl Layout {
    /// Every layout, smallest first.
    pub const ALL: [Self; 3] = [Self::Joints, Self::Compact, Self::Bodies];

    /// The layout's name in flags, keywords and manifests.
    pub fn name(self) -> &'static str {
        self.codec().name
    }

    /// Whether clips keep the body poses that a file recorded. If not, kinematics computes them.
    pub fn keeps_bodies(self) -> bool {
        self.codec().keeps_bodies
    }

    /// Whether clips keep the velocities that a file recorded. If not, they are finite differences.
    pub fn keeps_velocities(self) -> bool {
        self.codec().keeps_velocities
    }

    /// Whether this layout can hold clips of `skeleton`.
    pub fn supports(self, skeleton: &Skeleton) -> bool {
        self.keeps_bodies() || skeleton.has_kinematics()
    }

    /// The layout of any clip that this one cannot hold to its accuracy.
    pub fn fallback(self) -> Option<Self> {
        self.codec().fallback
    }

    pub(super) fn codec(self) -> &'static Codec {
        match self {
            Self::Joints => &joints::CODEC,
            Self::Bodies => &bodies::CODEC,
            Self::Compact => &compact::CODEC,
        }
    }
}

impl fmt::Display for Layout {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.pad(self.name())
    }
}

/// The definition of one layout.
pub(super) struct Codec {
    pub name: &'static str,
    pub keeps_bodies: bool,
    pub keeps_velocities: bool,
    pub fallback: Option<Layout>,
    /// If channels are fixed point where they fit, the fewest bits that they keep after the point.
    pub channel_bits: Option<u8>,
    /// Appends everything between a clip's header and its channels, or says why it cannot.
    pub encode: fn(&Motion, &Skeleton, &mut Header, &mut Vec<u8>) -> Result<()>,
    /// Reads back what `encode` wrote.
    pub decode: fn(&Clip) -> Motion,
    /// The scalar definition of a sample in this layout: see [`Clip::blend`].
    pub blend: fn(&Clip, &Cursor, Blending, ToWorld, &mut State),
}

/// Moves a link from the clip's own frame of reference to where the caller placed the clip.
pub(crate) type ToWorld<'a> = &'a dyn Fn(Link) -> Link;

/// Every dof and body of a skeleton at one time.
#[derive(Debug)]
pub(crate) struct State {
    pub dof_pos: Vec<f32>,
    pub dof_vel: Vec<f32>,
    pub links: Vec<Link>,
}

/// Where the frames lie in one clip. Every offset is a multiple of four.
#[derive(Clone, Copy, Debug)]
pub struct FrameLayout {
    pub(super) first: usize,
    /// The bytes from one frame to the next.
    pub stride: usize,
    /// The byte after all that the layout stores. The clip's channels follow.
    pub(super) end: usize,
}

impl FrameLayout {
    /// The frames of the clip with this header, whose skeleton has so many bodies.
    #[inline]
    pub fn new(header: &Header, bodies: usize) -> Self {
        match header.layout() {
            Layout::Joints => joints::frame_layout(header),
            Layout::Bodies => bodies::frame_layout(header, bodies),
            Layout::Compact => compact::frame_layout(header, bodies),
        }
    }

    /// A header may lie, and WASM's sizes have 32 bits, so the end saturates.
    #[inline]
    pub(super) fn of_rows(first: usize, stride: usize, frames: u32) -> Self {
        Self { first, stride, end: (frames as usize).saturating_mul(stride).saturating_add(first) }
    }

    /// The byte at which a frame starts. Given the frame count, the byte at which the frames end.
    #[inline]
    pub fn offset(&self, frame: u32) -> usize {
        self.first + frame as usize * self.stride
    }
}

#[cfg(test)]
mod tests {
    use serde::de::value::{Error, StrDeserializer, U32Deserializer};

    use super::*;

    #[test]
    fn every_layout_is_listed_and_has_its_serde_name() {
        let variant = |index| Layout::deserialize(U32Deserializer::<Error>::new(index)).ok();
        let declared: Vec<_> = (0..).map_while(variant).collect();
        assert!(declared.iter().all(|layout| Layout::ALL.contains(layout)));
        for layout in declared {
            assert_eq!(
                Layout::deserialize(StrDeserializer::<Error>::new(layout.name())),
                Ok(layout)
            );
        }
    }
}
