//! From a time to the frames and weights that make its sample.

use crate::clip::Header;
use crate::query::Looping;

/// Beyond this, float64 cannot count frames, and a lap count could overflow.
const MAX_POSITION: f64 = 9e15;

/// A place in a clip.
///
/// Of the four frames `[a, b, c, d]`, the pose lies between `b` and `c`. The velocity blends the
/// central differences at those two: `rates[0]·(c − a) + rates[1]·(d − b)`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Cursor {
    /// Consecutive frames, with the end frames repeated where the clip runs out.
    pub frames: [u32; 4],
    /// How far the pose is from `b` to `c`.
    pub blend: f32,
    /// Each difference's share of the velocity, over the time that it spans.
    pub rates: [f32; 2],
    /// The root's horizontal travel in the laps before this one.
    pub travel: [f32; 2],
}

impl Cursor {
    /// Locates a finite `time`, which is a frame number if `in_frames` and otherwise seconds.
    #[inline(always)]
    pub fn new(clip: &Header, time: f64, in_frames: bool, looping: Looping) -> Self {
        let last = clip.frames - 1;
        let end = f64::from(last);
        // In float32 this product would be too coarse late in a long clip.
        let mut position = if in_frames { time } else { time * clip.fps };
        let wraps = looping == Looping::Always || (looping == Looping::PerClip && clip.looping());
        let mut laps = 0.0;
        if wraps && last > 0 {
            position = position.clamp(-MAX_POSITION, MAX_POSITION);
            laps = (position / end).floor();
            position -= laps * end;
        }
        let position = position.max(0.0).min(end);

        let b = position as u32;
        let [a, c, d] = [b.saturating_sub(1), last.min(b + 1), last.min(b + 2)];
        let blend = (position - f64::from(b)) as f32;
        let rate = |share: f32, span: u32| share * clip.fps as f32 * [0.0, 1.0, 0.5][span as usize];
        Self {
            frames: [a, b, c, d],
            blend,
            rates: [rate(1.0 - blend, c - a), rate(blend, d - b)],
            travel: clip.travel.map(|travel| travel * laps as f32),
        }
    }
}
