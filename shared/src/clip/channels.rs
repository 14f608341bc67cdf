//! A clip's channels, which follow its frames in every layout.
//!
//! ```text
//! directory   an `Entry` for each channel, from the next multiple of 16 bytes
//! values      channel after channel, frame after frame: f32, or for flags a bit each in u32 words
//! ```

use bytemuck::{Pod, Zeroable, cast_slice};
use glam::Quat;

use super::{Clip, FrameLayout, Header, MAX_CLIP_BYTES};
use crate::channel::{Blend, Channel, ChannelSpec, MAX_CHANNELS};
use crate::query::{Blending, QuatOrder};

/// Where one channel's values are.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Entry {
    /// The channel's [`ChannelSpec::key`].
    pub key: u64,
    start: u32,
    /// Values in a frame.
    pub width: u16,
    blend: u16,
}

impl Entry {
    /// The byte at which entry `index` of a clip's directory starts.
    #[inline]
    pub fn directory_offset(frames: FrameLayout, frame_count: u32, index: usize) -> usize {
        frames.offset(frame_count).next_multiple_of(size_of::<Self>()) + index * size_of::<Self>()
    }

    /// The byte at which a frame's values start. Given the frame count, the byte at which they end.
    #[inline]
    pub fn offset(&self, frame: u32) -> usize {
        let width = usize::from(self.width);
        let words = if self.blend() == Blend::Either { width.div_ceil(32) } else { width };
        self.start as usize + frame as usize * 4 * words
    }

    fn blend(&self) -> Blend {
        [Blend::Linear, Blend::Slerp, Blend::Hold, Blend::Either][usize::from(self.blend)]
    }

    /// Appends the values of the frame that `bytes` start with.
    fn unpack(&self, bytes: &[u8], values: &mut Vec<f32>) {
        let width = usize::from(self.width);
        if self.blend() == Blend::Either {
            values.extend((0..width).map(|flag| f32::from(bytes[flag / 8] >> (flag % 8) & 1)));
        } else {
            values.extend(bytes.as_chunks().0[..width].iter().copied().map(f32::from_le_bytes));
        }
    }

    /// Fills a row of a sample from the bytes of two frames. `scratch` is a reusable buffer.
    pub fn sample(
        &self,
        [early, late]: [&[u8]; 2],
        weight: f32,
        blending: Blending,
        quat: QuatOrder,
        scratch: &mut Vec<f32>,
        out: &mut [f32],
    ) {
        scratch.clear();
        self.unpack(early, scratch);
        self.unpack(late, scratch);
        let (early, late) = scratch.split_at(out.len());
        blending.channel(self.blend(), early, late, weight, out);
        if self.blend() == Blend::Slerp && quat == QuatOrder::Wxyz {
            out.chunks_exact_mut(4).for_each(|xyzw| xyzw.rotate_right(1));
        }
    }
}

/// The entries of a clip with these channels, and that clip's length.
pub(super) fn directory<'a>(
    frames: FrameLayout,
    frame_count: u32,
    specs: impl ExactSizeIterator<Item = &'a ChannelSpec>,
) -> (Vec<Entry>, usize) {
    let mut end = match specs.len() {
        0 => frames.offset(frame_count),
        count => Entry::directory_offset(frames, frame_count, count),
    };
    let entry = |spec: &ChannelSpec| {
        let width = spec.width() as u16;
        let blend = spec.blend as u16;
        // A clip over the limit is refused, so clamping is harmless and keeps `start` in 32 bits.
        let start = end.min(MAX_CLIP_BYTES) as u32;
        let entry = Entry { key: spec.key(), start, width, blend };
        end = entry.offset(frame_count);
        entry
    };
    (specs.map(entry).collect(), end)
}

pub(super) fn encode(directory: &[Entry], channels: &[Channel], bytes: &mut Vec<u8>) {
    if !directory.is_empty() {
        bytes.resize(bytes.len().next_multiple_of(size_of::<Entry>()), 0);
        bytes.extend(cast_slice::<Entry, u8>(directory));
    }
    for Channel { spec, values } in channels {
        match spec.blend {
            Blend::Linear | Blend::Hold => bytes.extend(cast_slice::<f32, u8>(values)),
            Blend::Slerp => {
                let rotations =
                    values.chunks_exact(4).map(|xyzw| Quat::from_slice(xyzw).normalize());
                bytes.extend(rotations.flat_map(bytemuck::cast::<Quat, [u8; 16]>));
            }
            Blend::Either => {
                let word = |flags: &[f32]| {
                    flags.iter().rfold(0u32, |word, &flag| word << 1 | u32::from(flag != 0.0))
                };
                let words =
                    values.chunks(spec.width()).flat_map(|frame| frame.chunks(32).map(word));
                bytes.extend(words.flat_map(u32::to_le_bytes));
            }
        }
    }
}

/// Whether a clip holds just these channels, and ends where they do.
pub(super) fn is_valid(
    bytes: &[u8],
    header: &Header,
    frames: FrameLayout,
    specs: &[ChannelSpec],
) -> bool {
    if usize::from(header.channels) != specs.len()
        || specs.len() > MAX_CHANNELS
        || !specs.iter().all(ChannelSpec::is_valid)
    {
        return false;
    }
    let (entries, length) = directory(frames, header.frames, specs.iter());
    let stored = bytes.get(Entry::directory_offset(frames, header.frames, 0)..).unwrap_or_default();
    length == bytes.len() && length <= MAX_CLIP_BYTES && stored.starts_with(cast_slice(&entries))
}

pub(super) fn decode(clip: &Clip) -> Vec<Channel> {
    let channel = |(entry, spec): (Entry, &ChannelSpec)| {
        let mut values = Vec::new();
        for frame in 0..clip.header.frames {
            entry.unpack(clip.channel_frame(&entry, frame), &mut values);
        }
        Channel { spec: spec.clone(), values }
    };
    clip.entries().zip(clip.form.channels).map(channel).collect()
}

impl Clip<'_> {
    /// The channel of this name and shape, if the clip has it. Widths are compared too, so that a
    /// collision of keys cannot cause a read out of bounds.
    pub(crate) fn channel(&self, spec: &ChannelSpec) -> Option<Entry> {
        let wanted = (spec.key(), spec.width());
        self.entries().find(|entry| (entry.key, entry.width.into()) == wanted)
    }

    /// The clip's bytes from the start of one frame of a channel.
    pub(crate) fn channel_frame(&self, entry: &Entry, frame: u32) -> &[u8] {
        &self.bytes[entry.offset(frame)..]
    }

    fn entries(&self) -> impl Iterator<Item = Entry> {
        let offset = |index| Entry::directory_offset(self.frames, self.header.frames, index);
        (0..self.header.channels.into()).map(move |index| self.read(offset(index)))
    }
}
