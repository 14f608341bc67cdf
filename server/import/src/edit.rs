//! What is done to a clip between its file and the store.

use std::borrow::Cow;

use motiondeck_shared::clip::Layout;
use motiondeck_shared::motion::Motion;
use motiondeck_shared::skeleton::Skeleton;
use serde::Serialize;

use super::outcome::Remark;
use crate::options::{OpenOptions, Velocities};

/// How far past its clip's last frame a range may end unremarked, in frames. Many manifests give
/// `frames / fps` as the end, and round it.
const USUAL_OVERSHOOT: f64 = 1.1;

/// Applied in the order of its fields.
#[derive(Clone, Copy, Default, PartialEq, Serialize)]
pub struct Edit {
    /// Replaces the file's frame rate.
    pub fps: Option<f64>,
    pub start_s: Option<f64>,
    pub end_s: Option<f64>,
    pub forgets_velocities: bool,
    pub resample: Option<f64>,
}

pub struct Edited<'a> {
    pub motion: Cow<'a, Motion>,
    /// The range that was asked for, if any, in seconds.
    pub range: Option<[f64; 2]>,
    pub note: Option<Remark>,
}

impl Edit {
    /// What the options ask of every clip.
    pub fn new(options: &OpenOptions, layout: Layout) -> Self {
        let is_central = options.velocities == Some(Velocities::Central);
        let forgets_velocities = is_central && layout.keeps_velocities();
        Self { forgets_velocities, resample: options.resample, ..Self::default() }
    }

    /// Whether it leaves a clip of this frame rate as it is.
    pub fn keeps(&self, fps: f64) -> bool {
        let keeps_rate = [self.fps, self.resample].into_iter().flatten().all(|rate| rate == fps);
        keeps_rate && !self.has_range() && !self.forgets_velocities
    }

    /// The motion must have passed [`Motion::check`], unless this keeps it.
    pub fn apply<'a>(&self, motion: &'a Motion, skeleton: &Skeleton) -> Result<Edited<'a>, Remark> {
        let fps = self.fps.unwrap_or(motion.fps);
        let mut edited = self.crop(motion, fps)?;
        if fps != motion.fps {
            edited.motion.to_mut().set_fps(fps);
        }
        if self.forgets_velocities {
            edited.motion.to_mut().recorded.forget_velocities();
        }
        if let Some(rate) = self.resample.filter(|&rate| rate != fps) {
            edited.motion = Cow::Owned(edited.motion.resampled(skeleton, rate)?);
        }
        Ok(edited)
    }

    fn has_range(&self) -> bool {
        self.start_s.or(self.end_s).is_some()
    }

    /// Takes the frames nearest to the range's ends, and those between.
    fn crop<'a>(&self, motion: &'a Motion, fps: f64) -> Result<Edited<'a>, Remark> {
        if !self.has_range() {
            return Ok(Edited { motion: Cow::Borrowed(motion), range: None, note: None });
        }
        let last = (motion.frames() - 1) as f64;
        let range @ [start, end] = [self.start_s.unwrap_or(0.0), self.end_s.unwrap_or(last / fps)];
        let remark = |from: &str, at: f64, text: &str| {
            let at = seconds(at);
            let duration = seconds(last / fps);
            Remark::new(text).about(format!("{from} {at} s of {duration} s"))
        };
        let first = (start * fps).round();
        if first > last {
            let why = "the range starts after its clip ends; check the entry's times and `fps`";
            return Err(remark("from", start, why));
        }
        let note = (end * fps > last + USUAL_OVERSHOOT)
            .then(|| remark("to", end, "the range runs past the end of its clip, and was cut"));
        let frames = first as usize..(end * fps).round().min(last).max(first) as usize + 1;
        Ok(Edited { motion: Cow::Owned(motion.cropped(frames)), range: Some(range), note })
    }
}

/// To the millisecond, so that it prints short.
pub fn seconds(time: f64) -> f64 {
    (time * 1e3).round() / 1e3
}
