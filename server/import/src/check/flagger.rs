//! From a number at every frame to flags.

use std::ops::Range;

use motiondeck_shared::quality::{Fault, Flag, Thresholds};

/// Stretches of one fault that are closer than this are one flag.
const GAP_SECONDS: f64 = 0.25;

/// One frame's number, and the body or dof that has it.
pub type Measure<'a> = (f32, &'a str);

/// Gathers one clip's flags.
pub struct Flagger<'a> {
    pub thresholds: &'a Thresholds,
    pub frames: usize,
    pub fps: f64,
    flags: Vec<Flag>,
}

impl<'a> Flagger<'a> {
    pub fn new(thresholds: &'a Thresholds, frames: usize, fps: f64) -> Self {
        Self { thresholds, frames, fps, flags: Vec::new() }
    }

    /// Flags every stretch that is over the threshold.
    pub fn add(&mut self, fault: Fault, measures: &[Measure]) {
        self.add_lasting(fault, measures, |_, _| true);
    }

    /// [`Self::add`] for numbers that are all of one body or dof.
    pub fn add_for(&mut self, fault: Fault, subject: &str, values: impl IntoIterator<Item = f32>) {
        self.add(fault, &Vec::from_iter(values.into_iter().map(|value| (value, subject))));
    }

    /// Flags the stretches over the threshold that `counts` accepts, given their frames and their
    /// worst number.
    pub fn add_lasting(
        &mut self,
        fault: Fault,
        measures: &[Measure],
        counts: impl Fn(Range<usize>, f32) -> bool,
    ) {
        self.add_over(self.thresholds[fault], fault, measures, counts);
    }

    /// [`Self::add_lasting`] for the stretches that are over some other level.
    pub fn add_over(
        &mut self,
        level: f32,
        fault: Fault,
        measures: &[Measure],
        counts: impl Fn(Range<usize>, f32) -> bool,
    ) {
        let gap = GAP_SECONDS * self.fps;
        let first_flag = self.flags.len();
        let mut end = 0;
        for run in measures.chunk_by(|a, b| (a.0 > level) == (b.0 > level)) {
            let start = end;
            end += run.len();
            let is_over = run[0].0 > level;
            if !is_over {
                continue;
            }
            let worse = |a: usize, b: usize| if measures[b].0 > measures[a].0 { b } else { a };
            let worst = (start..end).fold(start, worse);
            let (value, subject) = measures[worst];
            if !counts(start..end, value) {
                continue;
            }
            let flag = Flag {
                fault,
                frames: [start as u32, end as u32 - 1],
                worst_frame: worst as u32,
                value,
                threshold: self.thresholds[fault],
                subject: subject.into(),
                repair: None,
            };
            match self.flags[first_flag..].last_mut() {
                Some(last) if f64::from(flag.frames[0] - last.frames[1]) <= gap => {
                    merge(last, flag)
                }
                _ => self.flags.push(flag),
            }
        }
    }

    /// The flags, in the order of their first frames.
    pub fn into_flags(mut self) -> Vec<Flag> {
        // A glitch or noise often moves every joint, and must not crowd out the clip's other flags.
        let spreads = |fault| matches!(fault, Fault::JointJump | Fault::JointSpeed | Fault::Jitter);
        self.flags.sort_by_key(|flag| (flag.fault, flag.frames));
        self.flags.dedup_by(|next, kept| {
            let is_one = spreads(kept.fault) && overlap(kept, next);
            is_one.then(|| merge(kept, next.clone())).is_some()
        });
        self.flags.sort_by_key(|flag| (flag.frames, flag.fault));
        self.flags
    }
}

/// Whether two flags are of one fault and share a frame.
pub fn overlap(a: &Flag, b: &Flag) -> bool {
    a.fault == b.fault && a.frames[0] <= b.frames[1] && b.frames[0] <= a.frames[1]
}

/// Makes one flag of two, with the worse one's value.
fn merge(first: &mut Flag, later: Flag) {
    let frames = [first.frames[0], first.frames[1].max(later.frames[1])];
    if later.value > first.value {
        *first = later;
    }
    first.frames = frames;
}
