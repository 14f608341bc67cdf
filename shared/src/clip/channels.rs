//! A clip's channels, which follow its frames in every layout.
//!
//! ```text
//! directory   an `Entry` for each channel, from the next multiple of 16 bytes
//! values      channel after channel, frame after frame: f32, 16-bit fixed point, or for flags a bit
//!             each in u32 words. Each channel is padded to a multiple of four bytes
//! ```

use bytemuck::{Pod, Zeroable, cast_slice};
use glam::Quat;

use super::{Clip, FrameLayout, Header, MAX_CLIP_BYTES, fixed};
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
    blend: u8,
    /// The bits after the point, or zero if the values are not fixed point.
    fraction_bits: u8,
}

impl Entry {
    /// The byte at which entry `index` of a clip's directory starts.
    #[inline]
    pub fn directory_offset(frames: FrameLayout, index: usize) -> usize {
        frames.end.next_multiple_of(size_of::<Self>()) + index * size_of::<Self>()
    }

    /// The byte at which a frame's values start. Given the frame count, the byte at which they end.
    #[inline]
    pub fn offset(&self, frame: u32) -> usize {
        let width = usize::from(self.width);
        let stride = match self.blend() {
            Blend::Either => 4 * width.div_ceil(32),
            _ if self.fraction_bits > 0 => 2 * width,
            _ => 4 * width,
        };
        (frame as usize).saturating_mul(stride).saturating_add(self.start as usize)
    }

    fn blend(&self) -> Blend {
        [Blend::Linear, Blend::Slerp, Blend::Hold, Blend::Either][usize::from(self.blend)]
    }

    /// Appends the values of the frame that `bytes` start with.
    fn unpack(&self, bytes: &[u8], values: &mut Vec<f32>) {
        let width = usize::from(self.width);
        if self.blend() == Blend::Either {
            values.extend((0..width).map(|flag| f32::from(bytes[flag / 8] >> (flag % 8) & 1)));
        } else if self.fraction_bits > 0 {
            values.extend(fixed::decode(bytes, width, self.fraction_bits));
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

/// The fewest bits after the point that a channel may have, if the clip can store it in fixed point.
fn fewest_bits(header: &Header, spec: &ChannelSpec) -> Option<u8> {
    header
        .layout()
        .codec()
        .channel_bits
        .filter(|_| matches!(spec.blend, Blend::Linear | Blend::Hold))
}

/// The entries of a clip with these channels and their fraction bits, and that clip's length.
fn directory<'a>(
    header: &Header,
    frames_end: usize,
    channels: impl ExactSizeIterator<Item = (&'a ChannelSpec, u8)>,
) -> (Vec<Entry>, usize) {
    // A clip over the limit is refused, so clamping is harmless and keeps offsets in 32 bits.
    let aligned = |offset: usize, to| offset.min(MAX_CLIP_BYTES + 1).next_multiple_of(to);
    let mut end = match channels.len() {
        0 => frames_end,
        count => aligned(frames_end, size_of::<Entry>()) + count * size_of::<Entry>(),
    };
    let entry = |(spec, fraction_bits): (&ChannelSpec, u8)| {
        let width = spec.width() as u16;
        let blend = spec.blend as u8;
        let entry = Entry { key: spec.key(), start: end as u32, width, blend, fraction_bits };
        end = aligned(entry.offset(header.frames), 4);
        entry
    };
    (channels.map(entry).collect(), end)
}

/// The length of a clip whose channels are all fixed point where they may be.
pub(super) fn fewest_bytes(header: &Header, frames_end: usize, specs: &[ChannelSpec]) -> usize {
    let channels = specs.iter().map(|spec| (spec, fewest_bits(header, spec).unwrap_or(0)));
    directory(header, frames_end, channels).1
}

pub(super) fn encode(header: &Header, channels: &[Channel], bytes: &mut Vec<u8>) {
    let bits = |Channel { spec, values }: &Channel| {
        fewest_bits(header, spec).and_then(|fewest| fixed::fraction_bits(values, fewest))
    };
    let with_bits = channels.iter().map(|channel| (&channel.spec, bits(channel).unwrap_or(0)));
    let (entries, _) = directory(header, bytes.len(), with_bits);
    if !entries.is_empty() {
        bytes.resize(bytes.len().next_multiple_of(size_of::<Entry>()), 0);
        bytes.extend(cast_slice::<Entry, u8>(&entries));
    }
    for (Channel { spec, values }, entry) in channels.iter().zip(entries) {
        match spec.blend {
            _ if entry.fraction_bits > 0 => fixed::encode(values, entry.fraction_bits, bytes),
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
pub(super) fn is_valid(clip: &Clip) -> bool {
    let Clip { header, channels: specs, frames, bytes, .. } = *clip;
    let has_directory =
        || specs.is_empty() || Entry::directory_offset(frames, specs.len()) <= bytes.len();
    if bytes.len() > MAX_CLIP_BYTES
        || frames.end > bytes.len()
        || usize::from(header.channels) != specs.len()
        || specs.len() > MAX_CHANNELS
        || !specs.iter().all(ChannelSpec::is_valid)
        || !has_directory()
    {
        return false;
    }
    let allowed_bits = |(spec, stored): (_, Entry)| match fewest_bits(&header, spec) {
        Some(_) => (spec, stored.fraction_bits.min(fixed::MOST_BITS)),
        None => (spec, 0),
    };
    let channels = specs.iter().zip(clip.entries()).map(allowed_bits);
    let (entries, length) = directory(&header, frames.end, channels);
    length == bytes.len() && clip.entries().eq(entries)
}

pub(super) fn decode(clip: &Clip) -> Vec<Channel> {
    let channel = |(entry, spec): (Entry, &ChannelSpec)| {
        let mut values = Vec::new();
        for frame in 0..clip.header.frames {
            entry.unpack(clip.channel_frame(&entry, frame), &mut values);
        }
        Channel { spec: spec.clone(), values }
    };
    clip.entries().zip(clip.channels).map(channel).collect()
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

    fn entries(&self) -> impl ExactSizeIterator<Item = Entry> {
        let count = usize::from(self.header.channels);
        (0..count).map(|index| self.read(Entry::directory_offset(self.frames, index)))
    }
}
