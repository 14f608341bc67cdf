//! The `joints` layout: a clip in the bytes that the store and the cache both hold.
//!
//! ```text
//! header   32 bytes, see `Header`
//! lows     f32 × dofs     each dof's lowest value in this clip
//! steps    f32 × dofs     and what one unit of its code adds to that
//! frames   root position f32 × 3, root rotation i16 × 4 (xyzw), codes u16 × dofs,
//!          each frame padded to a multiple of four bytes
//! ```
//!
//! Everything is little-endian. `kernels/sample.cu` in the cache reads the same bytes.

use std::f32::consts::TAU;

use bytemuck::{Pod, Zeroable, bytes_of, pod_read_unaligned};
use glam::{Quat, Vec3, Vec4};

use crate::motion::Motion;
use crate::skeleton::{Joint, Skeleton};

const _: () = assert!(cfg!(target_endian = "little"));

/// Raise it whenever [`encode`] gives other bytes for the same motion, so that stores are rebuilt.
pub const ENCODER_VERSION: u32 = 1;
/// Offsets within a clip are 32 bits wide, with room left for the cache's page list.
pub const MAX_CLIP_BYTES: usize = 1 << 30;
/// Bytes of a frame before its joint codes.
pub const ROOT_BYTES: usize = 20;

const JOINTS_LAYOUT: u32 = 1;
const LOOPING_FLAG: u32 = 1;
/// Over a wider span, 16 bits would miss the accuracy limit of 2e-4 rad.
const MAX_JOINT_SPAN: f32 = 4.0 * TAU;
/// The limits of a joint that has none. Beyond them float32 is too coarse.
const ANY_JOINT: [f32; 2] = [-256.0, 256.0];
/// Far beyond real data, and small enough that no velocity overflows.
const MAX_ROOT_DISTANCE: f32 = 1e6;
const FPS_RANGE: std::ops::RangeInclusive<f64> = 1e-3..=1e5;

/// The start of every encoded clip.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Header {
    layout: u32,
    flags: u32,
    /// At least one.
    pub frames: u32,
    /// Joint values a frame.
    pub dofs: u32,
    /// Frames a second.
    pub fps: f64,
    /// The root's horizontal travel from the first frame to the last.
    pub travel: [f32; 2],
}

impl Header {
    /// Whether the source marks the clip as a cycle.
    #[inline]
    pub fn looping(&self) -> bool {
        self.flags & LOOPING_FLAG != 0
    }

    fn frame_layout(&self) -> FrameLayout {
        FrameLayout::new(self.dofs as usize)
    }
}

/// Where the frames lie in any clip with some number of dofs.
#[derive(Clone, Copy, Debug)]
pub struct FrameLayout {
    first: usize,
    /// The distance between frames.
    pub stride: usize,
}

impl FrameLayout {
    /// For a skeleton's [`Skeleton::dof_count`].
    #[inline]
    pub fn new(dofs: usize) -> Self {
        Self {
            first: size_of::<Header>() + 8 * dofs,
            stride: ROOT_BYTES + (2 * dofs).next_multiple_of(4),
        }
    }

    /// Where a frame starts. One past the last frame is the clip's end.
    #[inline]
    pub fn offset(&self, frame: u32) -> usize {
        self.first + frame as usize * self.stride
    }
}

/// A motion that cannot be encoded, or bytes that are not a clip.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct InvalidClip(String);

/// Checks a motion and encodes it.
pub fn encode(motion: &Motion, skeleton: &Skeleton) -> Result<Vec<u8>, InvalidClip> {
    let header = checked_header(motion, skeleton.dof_count()).map_err(InvalidClip)?;
    let (lows, steps) = joint_ranges(motion, skeleton).map_err(InvalidClip)?;

    let mut bytes = Vec::with_capacity(header.frame_layout().offset(header.frames));
    bytes.extend(bytes_of(&header));
    bytes.extend(bytemuck::cast_slice::<f32, u8>(&lows));
    bytes.extend(bytemuck::cast_slice::<f32, u8>(&steps));
    let mut previous = motion.root_rot[0];
    for (frame, (pos, rot)) in motion.root_pos.iter().zip(&motion.root_rot).enumerate() {
        // q and -q are one rotation; keeping to one side spares callers a jump in sign.
        previous = if rot.dot(previous) < 0.0 { -*rot } else { *rot };
        let rot = Vec4::from(previous.normalize()) * f32::from(i16::MAX);
        bytes.extend(bytes_of(pos));
        bytes.extend(bytes_of(&rot.round().to_array().map(|part| part as i16)));
        let values = &motion.dof_pos[frame * lows.len()..];
        for ((value, low), step) in values.iter().zip(&lows).zip(&steps) {
            // A joint that never moves has a step of zero, and the cast takes NaN to code zero.
            bytes.extend((((value - low) / step).round() as u16).to_le_bytes());
        }
        bytes.resize(header.frame_layout().offset(frame as u32 + 1), 0);
    }
    Ok(bytes)
}

fn checked_header(motion: &Motion, dofs: usize) -> Result<Header, String> {
    let frames = motion.root_pos.len();
    let (Some(first), Some(last)) = (motion.root_pos.first(), motion.root_pos.last()) else {
        return Err("it has no frames".into());
    };
    if motion.root_rot.len() != frames || motion.dof_pos.len() != frames * dofs {
        return Err(format!(
            "its {frames} root positions come with {} rotations and {} joint values, for a robot \
             of {dofs} dofs",
            motion.root_rot.len(),
            motion.dof_pos.len()
        ));
    }
    if !FPS_RANGE.contains(&motion.fps) {
        return Err(format!(
            "its frame rate is {}; it must be from {} to {}",
            motion.fps,
            FPS_RANGE.start(),
            FPS_RANGE.end()
        ));
    }
    for (frame, (pos, rot)) in motion.root_pos.iter().zip(&motion.root_rot).enumerate() {
        if !pos.abs().cmple(Vec3::splat(MAX_ROOT_DISTANCE)).all() {
            return Err(format!(
                "the root position in frame {frame} is {pos}; it must be finite and in metres"
            ));
        }
        if !(0.8..=1.2).contains(&rot.length()) {
            return Err(format!(
                "the root rotation in frame {frame} is {rot}, which is not a unit quaternion; \
                 check that those values are the rotation"
            ));
        }
    }
    let header = Header {
        layout: JOINTS_LAYOUT,
        flags: if motion.looping { LOOPING_FLAG } else { 0 },
        frames: u32::try_from(frames).unwrap_or(u32::MAX),
        dofs: dofs as u32,
        fps: motion.fps,
        travel: (*last - *first).truncate().to_array(),
    };
    if frames > MAX_CLIP_BYTES / header.frame_layout().stride {
        return Err(format!(
            "its {frames} frames would take over 1 GiB; split it into shorter clips"
        ));
    }
    Ok(header)
}

/// Each dof's lowest value, and the step that spreads its span over 16 bits.
fn joint_ranges(motion: &Motion, skeleton: &Skeleton) -> Result<(Vec<f32>, Vec<f32>), String> {
    let dofs = skeleton.dof_count();
    let range_of = |(dof, Joint { name, range, .. }): (usize, &Joint)| {
        let (mut low, mut high) = (f32::INFINITY, f32::NEG_INFINITY);
        for (frame, &value) in motion.dof_pos[dof..].iter().step_by(dofs).enumerate() {
            if !value.is_finite() {
                return Err(format!(
                    "joint `{name}` is {value} in frame {frame}; repair or remove that frame"
                ));
            }
            (low, high) = (low.min(value), high.max(value));
        }
        let [lowest, highest] = range.map_or(ANY_JOINT, |[from, to]| [from - TAU, to + TAU]);
        let fault = if high - low > MAX_JOINT_SPAN {
            Some("more than four turns")
        } else {
            (low < lowest.max(ANY_JOINT[0]) || high > highest.min(ANY_JOINT[1]))
                .then_some("more than a turn beyond its limits")
        };
        if let Some(fault) = fault {
            return Err(format!(
                "joint `{name}` runs from {low} to {high}, which is {fault}; if those are degrees, \
                 convert them to radians"
            ));
        }
        Ok((low, (high - low) / f32::from(u16::MAX)))
    };
    skeleton.joints().enumerate().map(range_of).collect()
}

/// An encoded clip whose length agrees with its header.
#[derive(Clone, Copy, Debug)]
pub struct Clip<'a> {
    header: Header,
    layout: FrameLayout,
    bytes: &'a [u8],
}

impl<'a> Clip<'a> {
    /// Checks all that the sampling paths rely on to stay within the clip.
    pub fn parse(bytes: &'a [u8], skeleton: &Skeleton) -> Result<Self, InvalidClip> {
        let header = bytes.get(..size_of::<Header>()).map(pod_read_unaligned);
        let fits = |header: &Header| {
            header.layout == JOINTS_LAYOUT
                && header.dofs as usize == skeleton.dof_count()
                && FPS_RANGE.contains(&header.fps)
                && (1..=MAX_CLIP_BYTES / header.frame_layout().stride)
                    .contains(&(header.frames as usize))
                && header.frame_layout().offset(header.frames) == bytes.len()
        };
        match header.filter(fits) {
            Some(header) => Ok(Self { header, layout: header.frame_layout(), bytes }),
            None => Err(InvalidClip("its header does not match its length and skeleton".into())),
        }
    }

    /// The clip's sizes and rate.
    pub fn header(&self) -> &Header {
        &self.header
    }

    /// The root's position in a frame.
    pub fn root_pos(&self, frame: u32) -> Vec3 {
        self.read(self.layout.offset(frame))
    }

    /// The root's rotation in a frame.
    pub fn root_rot(&self, frame: u32) -> Quat {
        let parts: [i16; 4] = self.read(self.layout.offset(frame) + size_of::<Vec3>());
        Quat::from_array(parts.map(f32::from)).normalize()
    }

    /// A dof's lowest value, and what one unit of its code adds.
    pub fn dof_range(&self, dof: usize) -> (f32, f32) {
        let low = size_of::<Header>() + 4 * dof;
        (self.read(low), self.read(low + 4 * self.header.dofs as usize))
    }

    /// A dof's code in a frame.
    pub fn dof_code(&self, frame: u32, dof: usize) -> u16 {
        self.read(self.layout.offset(frame) + ROOT_BYTES + 2 * dof)
    }

    fn read<T: Pod>(&self, offset: usize) -> T {
        pod_read_unaligned(&self.bytes[offset..offset + size_of::<T>()])
    }
}
