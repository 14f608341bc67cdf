//! How often the policy fails in each stretch of a clip.
//!
//! A bin keeps a rate and not a count, so that being tried often adds nothing to its weight.

use serde::{Deserialize, Serialize};

/// A failure rate of 100%, in fixed point.
const FULL_RATE: u64 = u16::MAX as u64;
/// A rate averages at most this many past attempts, so that it follows a policy that improves.
const MEMORY: u64 = 32;
/// Bounds the work of a draw or a report. A clip that would have more gets wider bins.
const MAX_BINS: f64 = 4096.0;

/// How one clip is cut into bins. The last takes the remainder, from half a width to one and a half.
#[derive(Clone, Copy)]
pub struct Binning {
    pub count: usize,
    width: f64,
    duration: f64,
}

impl Binning {
    pub fn new(duration: f64, bin_seconds: f64) -> Self {
        let width = bin_seconds.max(duration / MAX_BINS);
        Self { count: ((duration / width).round() as usize).max(1), width, duration }
    }

    /// Times outside the clip fall in its first or last bin.
    pub fn bin_at(&self, time: f64) -> usize {
        ((time / self.width) as usize).min(self.count - 1)
    }

    /// The time at which a bin begins.
    pub fn begin(&self, bin: usize) -> f64 {
        bin as f64 * self.width
    }

    /// A start from 0 to `latest` that comes `lead_in` seconds before a time drawn by the bins'
    /// rates. `share` is uniform from 0 to 1. A start before 0 is left for the caller to clamp.
    pub fn start(&self, bins: &[Bin], share: f64, lead_in: f64, latest: f64) -> f64 {
        let end = (latest + lead_in).min(self.duration);
        let last = self.bin_at(end);
        let reachable = (0..=last).map(|bin| {
            let width = if bin < last { self.width } else { end - self.begin(bin) };
            (self.begin(bin), width, f64::from(bins[bin].rate()))
        });
        // Failures after `end` can only be reached from the latest starts. Their highest rate is
        // spread over one bin's width before `end`, so that those starts do not pile up on it.
        let approach = (end < self.duration).then(|| {
            let width = self.width.min(latest);
            let hardest = bins[last..].iter().map(Bin::rate).max().unwrap_or(0);
            let extra = hardest.saturating_sub(bins[self.bin_at(end - width)].rate());
            (end - width, width, f64::from(extra))
        });
        let intervals = reachable.chain(approach);
        let mut left = share * intervals.clone().map(|(_, width, rate)| rate * width).sum::<f64>();
        for (begin, width, rate) in intervals {
            if left < rate * width {
                return begin + left / rate - lead_in;
            }
            left -= rate * width;
        }
        end - lead_in
    }
}

/// A running mean of failures, in whole numbers so that every machine gets the same.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
struct Estimate {
    rate: u16,
    attempts: u16,
}

impl Estimate {
    /// An untried bin weighs a little, so that the first failure does not take every draw.
    const PRIOR: Self = Self { rate: (FULL_RATE / 32) as u16, attempts: 1 };

    fn after(self, attempts: u64, failures: u64) -> Self {
        let rate = u64::from(self.rate);
        let past = u64::from(self.attempts);
        let mean =
            (rate * past + failures * FULL_RATE).checked_div(past + attempts).unwrap_or(rate);
        Self { rate: mean.min(FULL_RATE) as u16, attempts: (past + attempts).min(MEMORY) as u16 }
    }
}

/// The failure rate of one stretch of one clip.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Bin {
    now: Estimate,
    /// The estimate that all ranks had after their last merge.
    agreed: Estimate,
    /// This rank's attempts and failures since that merge.
    attempts: u16,
    failures: u16,
}

/// One rank's share of a bin, to be summed over all ranks: the last merged estimate (from the
/// leading rank alone), and the attempts and failures since.
pub type BinCounts = [u32; 3];

impl Bin {
    pub const UNTRIED: Self = Self::agreeing_on(Estimate::PRIOR);

    const fn agreeing_on(estimate: Estimate) -> Self {
        Self { now: estimate, agreed: estimate, attempts: 0, failures: 0 }
    }

    /// The failure rate, which is never zero, so that there is always something to draw.
    pub fn rate(&self) -> u16 {
        self.now.rate.max(1)
    }

    pub fn record(&mut self, failed: bool) {
        self.now = self.now.after(1, failed.into());
        if self.attempts == u16::MAX {
            self.attempts /= 2;
            self.failures /= 2;
        }
        self.attempts += 1;
        self.failures = self.failures.saturating_add(failed.into());
    }

    /// Clears the unmerged counts. A rank that loads another's bin must not report them again.
    pub fn without_counts(self) -> Self {
        Self { attempts: 0, failures: 0, ..self }
    }

    /// Only the leading rank sends its estimate, so ranks end equal whatever state each has loaded.
    pub fn counts(&self, leads: bool) -> BinCounts {
        let agreed = u32::from(self.agreed.attempts) << 16 | u32::from(self.agreed.rate);
        [if leads { agreed } else { 0 }, self.attempts.into(), self.failures.into()]
    }

    /// The bin that every rank has after their counts are summed.
    pub fn merge([agreed, attempts, failures]: BinCounts) -> Self {
        let agreed = Estimate { rate: agreed as u16, attempts: (agreed >> 16) as u16 };
        Self::agreeing_on(agreed.after(attempts.into(), failures.into()))
    }
}

/// How far an episode has been reported. Each bin that it gets through counts as one attempt,
/// whether the trainer reports every step or only the last. Its first failure ends it.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Progress {
    pub bin: usize,
    outcome: BinOutcome,
}

/// How an episode has fared so far in its current bin.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
enum BinOutcome {
    Unreported,
    Surviving,
    Failed,
}

impl Progress {
    pub fn starting_in(bin: usize) -> Self {
        Self { bin, outcome: BinOutcome::Unreported }
    }

    pub fn has_failed(&self) -> bool {
        self.outcome == BinOutcome::Failed
    }

    /// Takes a report from `bin` of the clip's `bins`, for an episode that has not failed yet.
    /// Returns whether any bin changed.
    pub fn advance(&mut self, bins: &mut [Bin], bin: usize, failed: bool) -> bool {
        let moved = bin != self.bin;
        if bin > self.bin {
            bins[self.bin..bin].iter_mut().for_each(|passed| passed.record(false));
        } else if moved {
            // The clip has wrapped around, or the trainer has gone back in it.
            self.finish(bins);
        }
        if failed {
            bins[bin].record(true);
            *self = Self { bin, outcome: BinOutcome::Failed };
        } else if moved || self.outcome == BinOutcome::Unreported {
            *self = Self { bin, outcome: BinOutcome::Surviving };
        }
        moved || failed
    }

    /// Ends the episode where it is. Returns whether that changed a bin.
    pub fn finish(&self, bins: &mut [Bin]) -> bool {
        let survived = self.outcome == BinOutcome::Surviving;
        if survived {
            bins[self.bin].record(false);
        }
        survived
    }
}
