//! Turning a number at every frame into a few flags.

use std::ops::Range;

use motiondeck_shared::quality::{Fault, Flag, Thresholds};

/// Stretches of one fault that are closer than this are one flag.
const GAP_SECONDS: f64 = 0.25;
/// The most flags that a clip gets for each fault. The worst are kept.
const MAX_FLAGS: usize = 20;

/// One frame's number, and the body or dof that has it.
pub type Measure<'a> = (f32, &'a str);

pub struct Flagger<'a> {
    pub thresholds: &'a Thresholds,
    pub fps: f64,
    flags: Vec<Flag>,
}

impl<'a> Flagger<'a> {
    pub fn new(thresholds: &'a Thresholds, fps: f64) -> Self {
        Self { thresholds, fps, flags: Vec::new() }
    }

    /// Flags every stretch that is over the threshold.
    pub fn add(&mut self, fault: Fault, measures: &[Measure]) {
        self.add_lasting(fault, measures, |_, _| true);
    }

    /// Flags the stretches over the threshold that `counts` accepts, given their frames and their
    /// worst number.
    pub fn add_lasting(
        &mut self,
        fault: Fault,
        measures: &[Measure],
        counts: impl Fn(Range<usize>, f32) -> bool,
    ) {
        let threshold = self.thresholds[fault];
        let first_flag = self.flags.len();
        let mut end = 0;
        for run in measures.chunk_by(|a, b| (a.0 > threshold) == (b.0 > threshold)) {
            let start = end;
            end += run.len();
            // `max_by` takes the last of equals, so searching from the end finds the first.
            let worst = (start..end).rev().max_by(|&a, &b| measures[a].0.total_cmp(&measures[b].0));
            let Some(worst) = worst.filter(|&at| measures[at].0 > threshold) else { continue };
            let (value, subject) = measures[worst];
            if !counts(start..end, value) {
                continue;
            }
            let frames = [start as u32, end as u32 - 1];
            let worst_frame = worst as u32;
            let flag =
                Flag { fault, frames, worst_frame, value, threshold, subject: subject.into() };
            match self.flags[first_flag..].last_mut() {
                Some(last) if f64::from(frames[0] - last.frames[1]) <= GAP_SECONDS * self.fps => {
                    merge(last, flag);
                }
                _ => self.flags.push(flag),
            }
        }
    }

    pub fn into_flags(mut self) -> Vec<Flag> {
        // One glitch moves every joint, and must not crowd out the clip's other jumps.
        self.flags.sort_by_key(|flag| (flag.fault, flag.frames));
        self.flags.dedup_by(|next, kept| {
            let is_one = [next.fault, kept.fault] == [Fault::JointJump; 2]
                && next.frames[0] <= kept.frames[1];
            is_one.then(|| merge(kept, next.clone())).is_some()
        });
        self.flags.sort_by(|a, b| a.fault.cmp(&b.fault).then(b.value.total_cmp(&a.value)));
        let by_fault = self.flags.chunk_by(|a, b| a.fault == b.fault);
        let mut flags: Vec<Flag> =
            by_fault.flat_map(|it| it.iter().take(MAX_FLAGS)).cloned().collect();
        flags.sort_by_key(|flag| (flag.frames, flag.fault));
        flags
    }
}

/// Makes one flag of two, with the worse one's value.
fn merge(first: &mut Flag, later: Flag) {
    let frames = [first.frames[0], first.frames[1].max(later.frames[1])];
    if later.value > first.value {
        *first = later;
    }
    first.frames = frames;
}
