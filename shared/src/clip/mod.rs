//! A clip in the bytes that the store and the cache both hold.
//!
//! ```text
//! header     32 bytes, see `Header`
//! frames     in the dataset's `Layout`, or in that layout's fallback
//! channels   if it has any, see `channels`
//! ```
//!
//! Everything is little-endian. The cache's CUDA kernel reads the same bytes.

pub mod bodies;
pub mod channels;
pub mod compact;
mod cursor;
pub mod fixed;
pub mod joints;
mod layout;

use bytemuck::{Pod, Zeroable, bytes_of, pod_read_unaligned};

pub use self::cursor::Cursor;
pub(crate) use self::layout::State;
use self::layout::ToWorld;
pub use self::layout::{FrameLayout, Layout};
use crate::channel::ChannelSpec;
use crate::error::Error;
use crate::motion::{FPS_RANGE, Motion};
use crate::query::Blending;
use crate::skeleton::Skeleton;

const _: () = assert!(cfg!(target_endian = "little"));

/// The version of [`encode`]'s output. Raising it makes stores rebuild, so do that whenever the same
/// motion would get other bytes.
pub const ENCODER_VERSION: u32 = 1;
/// The largest encoded clip. Offsets into it and the cache's page list must fit in 32 bits.
pub const MAX_CLIP_BYTES: usize = 1 << 30;

const LOOPING_FLAG: u16 = 1;
const DOF_VEL_FLAG: u16 = 2;

/// The start of every encoded clip.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Header {
    layout: u16,
    /// How many channels follow the frames.
    pub channels: u16,
    flags: u16,
    /// In the `compact` layout, how many of a velocity's bits are after the point.
    pub velocity_bits: u8,
    reserved: u8,
    /// The number of frames, which is at least one.
    pub frames: u32,
    /// Joint values per frame.
    pub dofs: u32,
    /// Frames per second.
    pub fps: f64,
    /// The root's horizontal travel from the first frame to the last.
    pub travel: [f32; 2],
}

impl Header {
    fn new(layout: Layout, skeleton: &Skeleton, frames: u32) -> Self {
        Self { layout: layout as u16, frames, dofs: skeleton.dof_count() as u32, ..Self::zeroed() }
    }

    /// The layout of this clip, which must have passed [`Clip::parse`].
    #[inline]
    pub fn layout(&self) -> Layout {
        Layout::ALL.into_iter().find(|&it| it as u16 == self.layout).unwrap_or_default()
    }

    /// Whether a clip in the `compact` layout stores every frame's dof velocities.
    #[inline]
    pub fn stores_dof_vel(&self) -> bool {
        self.flags & DOF_VEL_FLAG != 0
    }

    /// Whether the source marks the clip as a cycle.
    #[inline]
    pub fn looping(&self) -> bool {
        self.flags & LOOPING_FLAG != 0
    }
}

/// Bytes that are not a clip.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("its header does not match its length, skeleton and channels")]
pub struct InvalidClip;

/// Checks a motion and encodes it.
pub fn encode(motion: &Motion, skeleton: &Skeleton, layout: Layout) -> Result<Vec<u8>, Error> {
    motion.check(skeleton)?;
    encode_in(layout, motion, skeleton).or_else(|why| match layout.fallback() {
        Some(fallback) => encode_in(fallback, motion, skeleton),
        None => Err(why),
    })
}

fn encode_in(layout: Layout, motion: &Motion, skeleton: &Skeleton) -> Result<Vec<u8>, Error> {
    let frames = motion.frames();
    let check_length = |bytes: usize| {
        let why =
            || format!("its {frames} frames would take over 1 GiB; split it into shorter clips");
        if bytes > MAX_CLIP_BYTES { Err(Error::format(why())) } else { Ok(()) }
    };
    let frame_count = frames.try_into().unwrap_or(u32::MAX);
    let form = Form { layout, skeleton, channels: &motion.channel_specs() };
    let fewest_bytes = form.fewest_bytes(frame_count);
    check_length(fewest_bytes)?;

    let mut header = Header {
        channels: motion.channels.len() as u16,
        flags: if motion.looping { LOOPING_FLAG } else { 0 },
        fps: motion.fps,
        travel: (motion.root_pos[frames - 1] - motion.root_pos[0]).truncate().to_array(),
        ..Header::new(layout, skeleton, frame_count)
    };
    let mut bytes = Vec::with_capacity(fewest_bytes);
    bytes.extend(bytes_of(&header));
    (layout.codec().encode)(motion, skeleton, &mut header, &mut bytes)?;
    bytes[..size_of::<Header>()].copy_from_slice(bytes_of(&header));
    channels::encode(&header, &motion.channels, &mut bytes);
    check_length(bytes.len())?;
    Ok(bytes)
}

/// What a reader must know of a clip besides its bytes.
#[derive(Clone, Copy, Debug)]
pub struct Form<'a> {
    /// The layout of the clip's dataset.
    pub layout: Layout,
    /// The skeleton that the clip was encoded for.
    pub skeleton: &'a Skeleton,
    /// The clip's channels, in the order that they were encoded.
    pub channels: &'a [ChannelSpec],
}

impl Form<'_> {
    /// The fewest bytes that [`encode`] gives a clip of this form with `frames` frames. Only in the
    /// `compact` layout can a clip take more.
    pub fn fewest_bytes(&self, frames: u32) -> usize {
        let fallback = self.layout.fallback().filter(|_| !self.skeleton.has_kinematics());
        let header = Header::new(fallback.unwrap_or(self.layout), self.skeleton, frames);
        let frames_end = FrameLayout::new(&header, self.skeleton.bodies().len()).end;
        channels::fewest_bytes(&header, frames_end, self.channels)
    }
}

/// An encoded clip whose length agrees with its header.
#[derive(Clone, Copy, Debug)]
pub struct Clip<'a> {
    header: Header,
    skeleton: &'a Skeleton,
    channels: &'a [ChannelSpec],
    frames: FrameLayout,
    bytes: &'a [u8],
}

impl<'a> Clip<'a> {
    /// Checks all that the sampling paths rely on to stay within the clip.
    pub fn parse(bytes: &'a [u8], form: Form<'a>) -> Result<Self, InvalidClip> {
        let header = bytes.get(..size_of::<Header>()).ok_or(InvalidClip)?;
        let header: Header = pod_read_unaligned(header);
        let is_the_clips = |layout| layout as u16 == header.layout;
        let fits = (is_the_clips(form.layout) || form.layout.fallback().is_some_and(is_the_clips))
            && (header.layout() == Layout::Bodies || form.skeleton.has_kinematics())
            && header.dofs as usize == form.skeleton.dof_count()
            && header.frames > 0
            && header.velocity_bits <= fixed::MOST_BITS
            && FPS_RANGE.contains(&header.fps);
        let clip = fits.then(|| Self::new(header, form.skeleton, form.channels, bytes));
        clip.filter(channels::is_valid).ok_or(InvalidClip)
    }

    fn new(
        header: Header,
        skeleton: &'a Skeleton,
        channels: &'a [ChannelSpec],
        bytes: &'a [u8],
    ) -> Self {
        let frames = FrameLayout::new(&header, skeleton.bodies().len());
        Self { header, skeleton, channels, frames, bytes }
    }

    /// The clip's sizes and rate.
    pub fn header(&self) -> &Header {
        &self.header
    }

    /// The motion that the clip holds, to the precision of its layout.
    pub fn decode(&self) -> Motion {
        let motion = (self.header.layout().codec().decode)(self);
        let fps = self.header.fps;
        let looping = self.header.looping();
        Motion { fps, looping, channels: channels::decode(self), ..motion }
    }

    /// Replaces `state` with the robot's state at `cursor`.
    pub(crate) fn blend(
        &self,
        cursor: &Cursor,
        blending: Blending,
        to_world: ToWorld,
        state: &mut State,
    ) {
        (self.header.layout().codec().blend)(self, cursor, blending, to_world, state);
    }

    fn read<T: Pod>(&self, offset: usize) -> T {
        pod_read_unaligned(&self.bytes[offset..offset + size_of::<T>()])
    }
}

#[cfg(test)]
mod tests {
    use glam::{Quat, Vec3};

    use super::*;
    use crate::channel::{Blend, Channel, MAX_CHANNEL_AXES};
    use crate::error::Message;
    use crate::skeleton::{Body, Dof, Joint};

    /// Two bodies and one dof, which is on the body at `owner`.
    fn skeleton(owner: usize, joint: Joint) -> Skeleton {
        let body = |index: usize| Body {
            name: index.to_string(),
            parent: index.checked_sub(1),
            pos: Vec3::Z,
            rot: Quat::IDENTITY,
            com: None,
            joints: Vec::from_iter((index == owner).then(|| joint.clone())),
        };
        Skeleton::new("robot", vec![body(0), body(1)]).unwrap()
    }

    fn piston() -> Skeleton {
        skeleton(1, Joint::Slide { dof: Dof::free("piston"), axis: Vec3::Z, reference: 0.0 })
    }

    fn one_frame(channels: Vec<Channel>) -> Motion {
        let root_pos = vec![Vec3::Z];
        let root_rot = vec![Quat::IDENTITY];
        Motion { fps: 30.0, root_pos, root_rot, dof_pos: vec![0.5], channels, ..Motion::default() }
    }

    #[test]
    fn the_joints_layout_is_refused_on_a_skeleton_with_no_kinematics() {
        let layout = Layout::Joints;
        let piston = piston();
        let unplaced = skeleton(0, Joint::Unplaced { dof: Dof::free("piston") });
        let bytes = encode(&one_frame(Vec::new()), &piston, layout).unwrap();
        let parses =
            |skeleton| Clip::parse(&bytes, Form { layout, skeleton, channels: &[] }).is_ok();
        assert_eq!((parses(&piston), parses(&unplaced)), (true, false));
    }

    #[test]
    fn a_refusal_names_its_options_as_python_spells_them() {
        let unplaced = skeleton(0, Joint::Unplaced { dof: Dof::free("piston") });
        let refusal = encode(&one_frame(Vec::new()), &unplaced, Layout::Joints).unwrap_err();
        assert!(Message::from(refusal).with_keywords().ends_with("or use layout=\"bodies\""));
    }

    #[test]
    fn a_channel_of_too_many_axes_is_neither_encoded_nor_parsed() {
        let layout = Layout::Joints;
        let skeleton = &piston();
        let phase = |axes| Channel::new("phase", &vec![1; axes], Blend::Hold, vec![0.0]);
        let mut bytes = encode(&one_frame(vec![phase(0)]), skeleton, layout).unwrap();
        let frames = FrameLayout::new(&Header::new(layout, skeleton, 1), 2);
        for (axes, is_valid) in [(MAX_CHANNEL_AXES, true), (MAX_CHANNEL_AXES + 1, false)] {
            assert_eq!(encode(&one_frame(vec![phase(axes)]), skeleton, layout).is_ok(), is_valid);
            let channels = &[phase(axes).spec];
            let key = channels[0].key().to_le_bytes();
            bytes[channels::Entry::directory_offset(frames, 0)..][..key.len()]
                .copy_from_slice(&key);
            assert_eq!(Clip::parse(&bytes, Form { layout, skeleton, channels }).is_ok(), is_valid);
        }
    }
}
