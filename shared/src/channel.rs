//! Per-frame arrays that are stored with a clip, such as contacts, actions or an object's pose.

use glam::Quat;
use serde::{Deserialize, Serialize};

use crate::rotation::slerp;

/// The most channels in a clip or a call. A call's channels must fit in the kernel's arguments.
pub const MAX_CHANNELS: usize = 16;
/// The most values in a channel's frame.
pub const MAX_CHANNEL_WIDTH: usize = 4096;
/// The most axes in a channel's frame. The JSON writer recurses once for each axis.
pub const MAX_CHANNEL_AXES: usize = 32;
/// A time within this many frames of a frame snaps to it, since `k / fps` can round short of k.
pub const AT_FRAME: f32 = 1e-3;

/// How a channel is interpolated. `kernels/launch.cuh` in the cache has the same numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "lowercase")]
pub enum Blend {
    /// Each value moves in a straight line.
    Linear = 0,
    /// Each four values are an xyzw rotation.
    Slerp = 1,
    /// The earlier frame's values last until the next frame.
    Hold = 2,
    /// Flags, each 1 if it is set in either frame and otherwise 0.
    Either = 3,
}

impl Blend {
    /// Fills `out` with what lies `weight` of the way from one frame's values to the next's.
    pub fn between(self, early: &[f32], late: &[f32], weight: f32, out: &mut [f32]) {
        let at_early = weight < AT_FRAME;
        let at_late = weight > 1.0 - AT_FRAME;
        let pairs = out.iter_mut().zip(early.iter().zip(late));
        match self {
            Self::Linear => pairs.for_each(|(out, (a, b))| *out = a + weight * (b - a)),
            Self::Hold | Self::Either if at_late => out.copy_from_slice(late),
            Self::Either if !at_early => pairs.for_each(|(out, (a, b))| *out = a.max(*b)),
            Self::Hold | Self::Either => out.copy_from_slice(early),
            Self::Slerp => {
                for (at, out) in out.chunks_exact_mut(4).enumerate() {
                    let [from, to] = [early, late].map(|frame| Quat::from_slice(&frame[4 * at..]));
                    slerp(from, to, weight).write_to_slice(out);
                }
            }
        }
    }
}

/// A channel's name, shape and blend rule.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema), schema(as = Channel))]
pub struct ChannelSpec {
    /// What to ask for among a sample's fields.
    pub name: String,
    /// The shape of one frame. Empty for a single number.
    pub shape: Vec<u16>,
    /// How the channel is interpolated between frames.
    pub blend: Blend,
}

impl ChannelSpec {
    /// Values in a frame.
    pub fn width(&self) -> usize {
        self.shape.iter().fold(1, |width, &size| width.saturating_mul(size.into()))
    }

    /// Whether the shape is within the limits, and suits the blend rule.
    pub(crate) fn is_valid(&self) -> bool {
        self.shape.len() <= MAX_CHANNEL_AXES
            && (1..=MAX_CHANNEL_WIDTH).contains(&self.width())
            && (self.blend != Blend::Slerp || self.width().is_multiple_of(4))
    }

    /// The channel's id in an encoded clip: FNV-1a of its name and shape. Channels with equal keys
    /// can be sampled in one call, and each is blended by its own rule.
    pub fn key(&self) -> u64 {
        let shape = self.shape.iter().flat_map(|size| size.to_le_bytes());
        let bytes = self.name.bytes().chain([0xff]).chain(shape);
        bytes.fold(0xcbf2_9ce4_8422_2325, |key, byte| {
            (key ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3)
        })
    }
}

/// A channel of a [`Motion`](crate::motion::Motion).
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Channel {
    /// The name, shape and blend rule.
    pub spec: ChannelSpec,
    /// The values, frame after frame.
    pub values: Vec<f32>,
}

impl Channel {
    /// `shape` is that of one frame. A size beyond the limits is refused when the clip is encoded.
    pub fn new(name: impl Into<String>, shape: &[usize], blend: Blend, values: Vec<f32>) -> Self {
        let shape = shape.iter().map(|&size| size.try_into().unwrap_or(u16::MAX)).collect();
        Self { spec: ChannelSpec { name: name.into(), shape, blend }, values }
    }

    /// Contacts: flags if every value is 0 or 1, and otherwise strengths that blend linearly.
    pub fn contacts(shape: &[usize], values: Vec<f32>) -> Self {
        let are_flags = values.iter().all(|&value| value == 0.0 || value == 1.0);
        Self::new("contacts", shape, if are_flags { Blend::Either } else { Blend::Linear }, values)
    }

    /// One frame's values.
    pub fn frame(&self, frame: usize) -> &[f32] {
        let width = self.spec.width();
        &self.values[frame * width..][..width]
    }
}
