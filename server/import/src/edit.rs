//! Repairing, cutting and retiming a clip between its file and the store.

use std::borrow::Cow;

use itertools::Itertools;
use motiondeck_shared::clip::Layout;
use motiondeck_shared::motion::Motion;
use motiondeck_shared::options::{Repair, Velocities};
use motiondeck_shared::skeleton::Skeleton;
use serde::Serialize;

use crate::diagnostic::Diagnostic;
use crate::floor::Hull;
use crate::options::OpenOptions;
use crate::repair;

/// How many frames past its clip's last one a range may end without a note. Many manifests give
/// `frames / fps` as the end, and round it.
const USUAL_OVERSHOOT: f64 = 1.1;

/// The changes to make to a clip. They are applied in the order of the fields.
#[derive(Clone, Default, PartialEq, Serialize)]
pub struct Edit {
    /// Replaces the file's frame rate.
    pub fps: Option<f64>,
    /// Repairs and contacts see the whole clip, so that a part has the frames that the whole has.
    pub repairs: Vec<Repair>,
    pub contacts: bool,
    pub start_s: Option<f64>,
    pub end_s: Option<f64>,
    pub drops_velocities: bool,
    pub resample: Option<f64>,
}

impl Edit {
    /// The edit that the options ask for.
    pub fn new(options: &OpenOptions, layout: Layout) -> Self {
        let is_central = options.velocities == Some(Velocities::Central);
        let drops_velocities = is_central && layout.keeps_velocities();
        Self {
            repairs: options.repair.iter().copied().sorted().dedup().collect(),
            contacts: options.contacts,
            drops_velocities,
            resample: options.resample,
            ..Self::default()
        }
    }

    /// Whether the edit has repairs or contacts, for [`Self::repair`] to make.
    pub fn has_repairs(&self) -> bool {
        self.contacts || !self.repairs.is_empty()
    }

    /// Whether [`Self::repair`] gives the same for both edits.
    pub fn repairs_like(&self, other: &Self) -> bool {
        self.fps == other.fps && self.repairs == other.repairs && self.contacts == other.contacts
    }

    /// The whole motion at the edit's rate, with its repairs and contacts, and a note on each
    /// change. The motion must have passed [`Motion::check`].
    pub fn repair(
        &self,
        motion: &Motion,
        skeleton: &Skeleton,
        hull: &Hull,
    ) -> (Motion, Vec<String>) {
        let mut motion = motion.clone();
        motion.set_fps(self.fps.unwrap_or(motion.fps));
        let mend = |&it: &Repair| repair::apply(&mut motion, skeleton, hull, it);
        let notes = self.repairs.iter().filter_map(mend).collect();
        if self.contacts {
            repair::add_contacts(&mut motion, skeleton, hull);
        }
        (motion, notes)
    }

    /// Whether a clip of this frame rate is left as it is.
    pub fn is_identity(&self, fps: f64) -> bool {
        let keeps_rate = [self.fps, self.resample].into_iter().flatten().all(|rate| rate == fps);
        let is_whole = self.start_s.or(self.end_s).is_none();
        keeps_rate && is_whole && !self.drops_velocities && !self.has_repairs()
    }

    /// The range that is cut from a motion, in seconds, if the edit has one.
    pub fn range(&self, motion: &Motion) -> Option<[f64; 2]> {
        self.start_s.or(self.end_s)?;
        let duration = (motion.frames() - 1) as f64 / self.fps.unwrap_or(motion.fps);
        Some([self.start_s.unwrap_or(0.0), self.end_s.unwrap_or(duration)])
    }

    /// Makes the changes other than [`Self::repair`]'s, with a note if the range was too long.
    /// Unless the edit is the identity, the motion must have passed [`Motion::check`].
    pub fn apply<'a>(
        &self,
        motion: &'a Motion,
        skeleton: &Skeleton,
    ) -> Result<(Cow<'a, Motion>, Option<Diagnostic>), Diagnostic> {
        let fps = self.fps.unwrap_or(motion.fps);
        let (mut edited, note) = match self.range(motion) {
            Some(range) => crop(motion, range, fps).map(|(part, note)| (Cow::Owned(part), note))?,
            None => (Cow::Borrowed(motion), None),
        };
        if fps != motion.fps {
            edited.to_mut().set_fps(fps);
        }
        if self.drops_velocities {
            edited.to_mut().recorded.forget_velocities();
        }
        if let Some(rate) = self.resample.filter(|&rate| rate != fps) {
            edited = Cow::Owned(edited.resampled(skeleton, rate)?);
        }
        Ok((edited, note))
    }
}

/// Takes the frames nearest to the range's ends, and those between.
fn crop(
    motion: &Motion,
    [start, end]: [f64; 2],
    fps: f64,
) -> Result<(Motion, Option<Diagnostic>), Diagnostic> {
    let last = (motion.frames() - 1) as f64;
    let diagnostic = |side: &str, time: f64, text: &str| {
        Diagnostic::new(text).about(format!("{side} {} s of {} s", short(time), short(last / fps)))
    };
    let first = (start * fps).round();
    if first > last {
        let why = "the range starts after its clip ends; check the entry's times and `fps`";
        return Err(diagnostic("from", start, why));
    }
    let note = (end * fps > last + USUAL_OVERSHOOT)
        .then(|| diagnostic("to", end, "the range runs past the end of its clip, and was cut"));
    let frames = first as usize..(end * fps).round().min(last).max(first) as usize + 1;
    Ok((motion.cropped(frames), note))
}

/// Rounds a number to three decimals, for a name or a message.
pub fn short(number: f64) -> f64 {
    (number * 1e3).round() / 1e3
}
