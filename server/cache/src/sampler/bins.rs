//! How often the policy fails in each stretch of a clip.
//!
//! These are rates, not counts: a bin that is tried more often does not gain weight by that.

use serde::{Deserialize, Serialize};

/// A rate of one.
const ALWAYS: u64 = u16::MAX as u64;
/// How many past attempts a rate stands for at most, so that it follows a policy that improves.
const MEMORY: u64 = 32;
/// Bounds the work of a draw or a report. A clip that would have more gets wider bins.
const MOST_BINS: f64 = 4096.0;

/// How one clip is cut into bins. The last takes the remainder, from half a width to one and a half.
#[derive(Clone, Copy)]
pub struct Cut {
    pub count: usize,
    width: f64,
    duration: f64,
}

impl Cut {
    pub fn new(duration: f64, bin_seconds: f64) -> Self {
        let width = bin_seconds.max(duration / MOST_BINS);
        Self { count: ((duration / width).round() as usize).max(1), width, duration }
    }

    /// Times outside the clip fall in its first or last bin.
    pub fn bin_at(&self, time: f64) -> usize {
        ((time / self.width) as usize).min(self.count - 1)
    }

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
        // Failures after `end` are reached from the latest starts. So the bin's width before `end`
        // is raised to their highest rate, which spreads those starts instead of stacking them.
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
    const PRIOR: Self = Self { rate: (ALWAYS / 32) as u16, attempts: 1 };

    fn after(self, attempts: u64, failures: u64) -> Self {
        let rate = u64::from(self.rate);
        let past = u64::from(self.attempts);
        let mean = (rate * past + failures * ALWAYS).checked_div(past + attempts).unwrap_or(rate);
        Self { rate: mean.min(ALWAYS) as u16, attempts: (past + attempts).min(MEMORY) as u16 }
    }
}

/// One stretch of one clip.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Bin {
    now: Estimate,
    /// What all ranks last agreed on.
    agreed: Estimate,
    /// This rank's since then.
    attempts: u16,
    failures: u16,
}

/// What a rank tells the others of a bin. The sum over all ranks goes to [`Bin::merge`].
pub type Evidence = [u32; 3];

impl Bin {
    pub const UNTRIED: Self = Self::agreeing_on(Estimate::PRIOR);

    const fn agreeing_on(estimate: Estimate) -> Self {
        Self { now: estimate, agreed: estimate, attempts: 0, failures: 0 }
    }

    /// Never zero, so that there is always something to draw.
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

    /// For a copy of another rank's bin, whose attempts are that rank's to tell.
    pub fn disowned(self) -> Self {
        Self { attempts: 0, failures: 0, ..self }
    }

    /// One rank leads: its past stands for all, so they end equal whatever each has loaded.
    pub fn evidence(&self, leads: bool) -> Evidence {
        let agreed = u32::from(self.agreed.attempts) << 16 | u32::from(self.agreed.rate);
        [if leads { agreed } else { 0 }, self.attempts.into(), self.failures.into()]
    }

    pub fn merge([agreed, attempts, failures]: Evidence) -> Self {
        let agreed = Estimate { rate: agreed as u16, attempts: (agreed >> 16) as u16 };
        Self::agreeing_on(agreed.after(attempts.into(), failures.into()))
    }
}

/// How far an episode has been reported. Each bin that it gets through counts as one attempt,
/// whether the trainer reports every step or only the last. Its first failure ends it.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Progress {
    pub bin: usize,
    fate: Fate,
}

/// Of the bin that an episode is in.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
enum Fate {
    Unreported,
    Surviving,
    Failed,
}

impl Progress {
    pub fn starting_in(bin: usize) -> Self {
        Self { bin, fate: Fate::Unreported }
    }

    pub fn has_failed(&self) -> bool {
        self.fate == Fate::Failed
    }

    /// Takes a report from `bin` of the clip's `bins`, for an episode that has not failed yet.
    /// Returns whether it changed any.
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
            *self = Self { bin, fate: Fate::Failed };
        } else if moved || self.fate == Fate::Unreported {
            *self = Self { bin, fate: Fate::Surviving };
        }
        moved || failed
    }

    /// Ends the episode where it is. Returns whether that changed a bin.
    pub fn finish(&self, bins: &mut [Bin]) -> bool {
        let survived = self.fate == Fate::Surviving;
        if survived {
            bins[self.bin].record(false);
        }
        survived
    }
}
