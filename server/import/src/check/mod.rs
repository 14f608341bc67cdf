//! The bad-clip scan. docs/check.md defines each fault.
//!
//! Each check measures one number at every frame, and a `Flagger` makes flags of the stretches in
//! which it is over its threshold.

mod floor;
mod joints;

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use itertools::Itertools;
use motiondeck_cache::Dataset;
use motiondeck_shared::error::Result;
use motiondeck_shared::quality::{Fault, Flag, Thresholds};
use motiondeck_shared::tables::Tables;

use crate::floor::Hull;
use crate::parallel;

/// Stretches of one fault that are closer than this are one flag.
const GAP_SECONDS: f64 = 0.25;
/// The most flags that a clip gets for each fault. The worst are kept.
const MAX_FLAGS: usize = 20;

/// Scans a dataset's clips from the store, so that the cache is left alone.
pub struct Scanner {
    dataset: Arc<Dataset>,
    /// Each skeleton's hull, made when a clip first needs it.
    hulls: Vec<OnceLock<Hull>>,
}

impl Scanner {
    /// Reads nothing until a clip is scanned.
    pub fn new(dataset: Arc<Dataset>) -> Self {
        Self { hulls: dataset.skeletons().iter().map(|_| OnceLock::new()).collect(), dataset }
    }

    /// Scans these clips on many threads, with a progress bar on a terminal.
    pub fn scan_all(&self, ids: &[u32], thresholds: &Thresholds) -> Result<Vec<Vec<Flag>>> {
        let progress = crate::progress::bar("checking", ids.len(), "clips");
        let scan = |&id: &u32| self.scan(id, thresholds).inspect(|_| progress.inc(1));
        parallel::map(ids, scan).into_iter().collect()
    }

    /// A clip's flags, in the order of their first frames.
    pub fn scan(&self, id: u32, thresholds: &Thresholds) -> Result<Vec<Flag>> {
        let record = self.dataset.clip(id)?;
        let skeleton = self.dataset.skeleton_of(id)?;
        let motion = self.dataset.read(id, &mut vec![0; record.bytes as usize])?.decode();
        let hull = match &self.hulls[record.skeleton as usize] {
            known if let Some(hull) = known.get() => hull,
            unknown => {
                let hull = Hull::new(&self.dataset.visuals(record.skeleton)?, skeleton);
                unknown.get_or_init(|| hull)
            }
        };
        let mut flagger =
            Flagger { thresholds, frames: motion.frames(), fps: motion.fps, flags: vec![] };
        floor::check(&Tables::poses(&motion, skeleton), hull, skeleton, &mut flagger);
        joints::check(&motion, skeleton, &mut flagger);
        Ok(flagger.into_flags())
    }
}

/// One frame's number, and the body or dof that has it.
type Measure<'a> = (f32, &'a str);

struct Flagger<'a> {
    thresholds: &'a Thresholds,
    frames: usize,
    fps: f64,
    flags: Vec<Flag>,
}

impl Flagger<'_> {
    /// Flags every stretch that is over the threshold.
    fn add(&mut self, fault: Fault, measures: &[Measure]) {
        self.add_lasting(fault, measures, |_, _| true);
    }

    /// Flags the stretches over the threshold that `counts` accepts, given their frames and their
    /// worst number.
    fn add_lasting(
        &mut self,
        fault: Fault,
        measures: &[Measure],
        counts: impl Fn(Range<usize>, f32) -> bool,
    ) {
        let threshold = self.thresholds[fault];
        let gap = GAP_SECONDS * self.fps;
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
            let flag = Flag {
                fault,
                frames,
                worst_frame,
                value,
                threshold,
                subject: subject.into(),
                repair: None,
            };
            match self.flags[first_flag..].last_mut() {
                Some(last) if f64::from(frames[0] - last.frames[1]) <= gap => merge(last, flag),
                _ => self.flags.push(flag),
            }
        }
    }

    fn into_flags(mut self) -> Vec<Flag> {
        // One glitch moves every joint, and must not crowd out the clip's other jumps.
        self.flags.sort_by_key(|flag| (flag.fault, flag.frames));
        self.flags.dedup_by(|next, kept| {
            let is_one = [next.fault, kept.fault] == [Fault::JointJump; 2]
                && next.frames[0] <= kept.frames[1];
            is_one.then(|| merge(kept, next.clone())).is_some()
        });
        self.flags.sort_by(|a, b| a.fault.cmp(&b.fault).then(b.value.total_cmp(&a.value)));
        let by_fault = self.flags.chunk_by(|a, b| a.fault == b.fault);
        let worst = by_fault.flat_map(|flags| flags.iter().take(MAX_FLAGS));
        worst.sorted_by_key(|flag| (flag.frames, flag.fault)).cloned().collect()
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
