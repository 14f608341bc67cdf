//! From a time to the frames and weights that make its sample.

use super::Header;
use crate::query::{Blending, Looping};

/// The largest position in frames. Beyond it float64 cannot count frames, and a lap count could overflow.
const MAX_POSITION: f64 = 9e15;
/// The most frames to extrapolate by, which keeps a pose finite.
const MAX_EXTRAPOLATION: f64 = 1e5;

/// A position in a clip.
///
/// Of the four frames `[a, b, c, d]`, the pose lies between `b` and `c`. The velocity blends the
/// central differences at those two: `rates[0]·(c − a) + rates[1]·(d − b)`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Cursor {
    /// Consecutive frames, with the end frames repeated where the clip runs out.
    pub frames: [u32; 4],
    /// How far the pose is from `b` to `c`. Negative only under [`Blending::Amp`].
    pub blend: f32,
    /// Each difference's weight in the velocity, divided by the time that the difference spans.
    pub rates: [f32; 2],
    /// The root's horizontal travel in the laps before this one.
    pub travel: [f32; 2],
}

impl Cursor {
    /// Locates a finite `time`, which is a frame number if `in_frames` and otherwise seconds.
    #[inline(always)]
    pub fn new(
        clip: &Header,
        time: f64,
        in_frames: bool,
        looping: Looping,
        blending: Blending,
    ) -> Self {
        let last = clip.frames - 1;
        let wraps = looping == Looping::Always || (looping == Looping::PerClip && clip.looping());
        let Position { frame, blend, laps } = match blending {
            _ if in_frames || last == 0 => Position::exact(time, last, wraps),
            Blending::MimicKit => Position::mimickit(time as f32, clip.fps as f32, last, wraps),
            Blending::Phc if !wraps => Position::phc(time as f32, clip.fps, last),
            Blending::Amp if !wraps => Position::amp(time, clip.fps, last),
            // In float32 this product would be too coarse late in a long clip.
            _ => Position::exact(time * clip.fps, last, wraps),
        };
        // Nothing follows the last frame, so the velocity there is that frame's alone.
        let (b, blend) = if frame < last { (frame, blend) } else { (last, 0.0) };
        let [c, d] = [last.min(b + 1), last.min(b + 2)];
        // MimicKit takes forward differences, and repeats the last.
        let a = if blending == Blending::MimicKit { c } else { b }.saturating_sub(1);
        let rate =
            |weight: f32, span: u32| weight * clip.fps as f32 * [0.0, 1.0, 0.5][span as usize];
        let late = blending.velocity_weight(blend);
        Self {
            frames: [a, b, c, d],
            blend,
            rates: [rate(1.0 - late, c - a), rate(late, d - b)],
            travel: clip.travel.map(|travel| travel * laps),
        }
    }
}

/// A time as a frame and a fraction. Each trainer's rule rounds exactly where that trainer does,
/// because at a frame's own time the last bit decides between that frame and the one before.
struct Position {
    frame: u32,
    blend: f32,
    laps: f32,
}

impl Position {
    #[inline(always)]
    fn exact(mut frames: f64, last: u32, wraps: bool) -> Self {
        let end = f64::from(last);
        let mut laps = 0.0;
        if wraps && last > 0 {
            frames = frames.clamp(-MAX_POSITION, MAX_POSITION);
            laps = (frames / end).floor();
            frames -= laps * end;
        }
        let frames = frames.max(0.0).min(end);
        let frame = frames as u32;
        Self { frame, blend: (frames - f64::from(frame)) as f32, laps: laps as f32 }
    }

    #[inline(always)]
    fn phc(time: f32, fps: f64, last: u32) -> Self {
        let dt = (1.0 / fps) as f32;
        let length = (1.0 / fps * f64::from(last)) as f32;
        let frame = ((time / length).clamp(0.0, 1.0) * last as f32) as u32;
        let blend = ((time.max(0.0) - frame as f32 * dt) / dt).clamp(0.0, 1.0);
        Self { frame, blend, laps: 0.0 }
    }

    #[inline(always)]
    fn mimickit(time: f32, fps: f32, last: u32, wraps: bool) -> Self {
        let length = 1.0 / fps * last as f32;
        let most = MAX_POSITION as f32;
        let phase = (time / length).clamp(-most, most);
        let laps = if wraps { phase.floor() } else { 0.0 };
        let frames = (phase - laps).clamp(0.0, 1.0) * last as f32;
        let frame = frames as u32;
        Self { frame, blend: frames - frame as f32, laps }
    }

    #[inline(always)]
    fn amp(time: f64, fps: f64, last: u32) -> Self {
        let dt = 1.0 / fps;
        let end = f64::from(last);
        let frame = ((time / (dt * end)).clamp(0.0, 1.0) * end).round_ties_even();
        let blend = ((time - frame * dt) / dt * 1e5).round_ties_even() / 1e5;
        Self { frame: frame as u32, blend: blend.max(-MAX_EXTRAPOLATION) as f32, laps: 0.0 }
    }
}
