//! A run's device and budget, and its dataset: the user's clips, repeated to several times the budget.

use std::path::PathBuf;
use std::sync::Arc;

use bytesize::ByteSize;
use motiondeck_deck::device;
use motiondeck_shared::error::Result;
use serde::{Deserialize, Serialize};

use super::Arguments;
use crate::cli::{log, workload};
use crate::{CacheStats, Dataset, Error};

const USUAL_BUDGET: u64 = 32 << 20;
const LEAST_BUDGET: u64 = 1 << 20;
/// Clips over this fraction of the budget are left out, so that a scenario can fill a share of the
/// budget closely.
const CLIPS_IN_A_BUDGET: u64 = 32;
const BUDGETS_IN_THE_DATASET: u64 = 4;
/// The dataset's clips are limited because each client fetches their list when it starts.
const MOST_CLIPS: u64 = 500_000;

/// What a scenario shares with the others of its run, and with its clients.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Config {
    /// `cpu` or `cuda:N`.
    pub device: String,
    pub budget: u64,
    pub seed: u64,
    pub socket: PathBuf,
    /// A scenario sets these two, if it serves.
    pub url: String,
    pub token: String,
}

impl Config {
    /// Tries the device and the budget, so that a mistake in them is not taken for a finding.
    pub fn choose(arguments: Arguments, socket: PathBuf) -> Result<Self> {
        let Arguments { sources, device, budget, seed, .. } = arguments;
        let source = &sources.import()?.dataset;
        let clips = workload::clips_of_one_skeleton(source);
        let largest = clips.iter().map(|&clip| source[clip].resident_bytes()).max().unwrap_or(0);
        let roomy = USUAL_BUDGET.max(CLIPS_IN_A_BUDGET * largest);
        let budget = budget.unwrap_or(roomy.next_multiple_of(USUAL_BUDGET));
        let size = ByteSize(budget);
        let (cache, fallback) = device::open_cache(device, Some(budget))?;
        fallback.inspect(|why| log("warning", why));
        let CacheStats { device, budget_bytes, .. } = cache.accounts();
        let budget = budget.min(budget_bytes);
        let config = Self { device, budget, seed, socket, ..Self::default() };

        let clips = config.usable_clips(source);
        if clips.is_empty() || budget < LEAST_BUDGET {
            return Err(Error::budget(format!(
                "a budget of {size} is too small for these clips; give --budget {}, or none",
                ByteSize(roomy).to_string().replace(' ', "")
            )));
        }
        let mean_bytes = workload::resident_bytes(source, &clips) / clips.len() as u64;
        if BUDGETS_IN_THE_DATASET * budget / mean_bytes > MOST_CLIPS {
            return Err(Error::budget(format!(
                "it would take over {MOST_CLIPS} clips like these to overfill a budget of {size}; \
                 lower --budget"
            )));
        }
        if let left_out @ 1.. = source.live_count() - clips.len() {
            let why = format!("another skeleton, or over 1/{CLIPS_IN_A_BUDGET} of the budget");
            log("warning", format_args!("leaving out {left_out} clips that have {why}"));
        }
        Ok(config)
    }

    fn usable_clips(&self, source: &Dataset) -> Vec<u32> {
        let mut clips = workload::clips_of_one_skeleton(source);
        clips.retain(|&clip| source[clip].resident_bytes() <= self.budget / CLIPS_IN_A_BUDGET);
        clips
    }

    /// The dataset to test with: copies of a small source, or a random part of a large one.
    pub fn dataset(&self, source: &Dataset) -> Result<Arc<Dataset>> {
        let bytes = BUDGETS_IN_THE_DATASET * self.budget;
        let mut clips = self.usable_clips(source);
        fastrand::Rng::with_seed(self.seed).shuffle(&mut clips);
        workload::repeat_to_size(source, &workload::truncate_to_size(source, clips, bytes), bytes)
    }
}
