//! Random windows of motion, as for an AMP discriminator.
//!
//! Like a reset, a call for windows is proposed first and committed last. The caller samples in
//! between, with no lock held, so a call whose sampling fails changes nothing.

use std::sync::Arc;

use motiondeck_shared::error::Result;
use motiondeck_shared::query::{Query, SampleOptions, Times};
use motiondeck_shared::sample::Sample;

use super::prefetch::Lane;
use super::schedule::Pool;
use super::state::{State, empty_pin, suggest_budget};
use super::{Sampler, Weights};
use crate::cuda::CallerStream;
use crate::pin::Pin;

/// Proposed windows, as a query on a pin.
pub struct Windows {
    /// Holds the windows' clips.
    pub pin: Arc<Pin>,
    /// Each window's row of the pin.
    pub rows: Vec<u32>,
    /// Seconds, by window and then by offset.
    pub times: Vec<f64>,
    /// The pool as it will be after these windows.
    pool: Pool,
    pool_version: u64,
}

impl Sampler {
    /// Samples `count` random windows into host memory, at `offsets` seconds from each one's time.
    /// Windows have their own random numbers, so they never shift a reset's draws.
    pub fn draw(&self, count: usize, offsets: &[f64], options: &SampleOptions) -> Result<Sample> {
        loop {
            let windows = self.propose_windows(count, offsets, None)?;
            let mut query = Query::new(&windows.rows, Times::Seconds(&windows.times));
            query.steps = Some(offsets.len());
            let sample = windows.pin.sample(&query, options);
            // Loading a state on another thread releases the pin, and voids these windows.
            if windows.pin.is_open() {
                let sample = sample?;
                if self.commit_windows(windows)? {
                    return Ok(sample);
                }
            }
        }
    }

    /// Loads the clips of the next `count` windows, for the caller to sample in any way, such as on
    /// a GPU. The same windows are proposed until [`Self::commit_windows`] takes them.
    pub fn propose_windows(
        &self,
        count: usize,
        offsets: &[f64],
        stream: Option<&CallerStream>,
    ) -> Result<Windows> {
        let mut state = self.locked()?;
        // Under other weights no report can change a window, so the host need not wait for any.
        if state.schedule.distribution.weights == Weights::Adaptive {
            state.count_reports(0)?;
        }
        state.check_stream("`sampler.draw`", stream)?;
        let schedule = &state.schedule;
        let mut pool = schedule.pool.clone();
        pool.turn_over(&schedule.distribution, &schedule.stream);
        let (rows, times) =
            pool.draw_windows(&schedule.distribution, &schedule.stream, count, offsets)?;

        let pin = state.pool_pin()?;
        let held = pin.rows();
        let mut changes = Vec::from_iter((0..).zip(pool.clips.iter().copied()));
        changes.retain(|&(row, clip)| held.get(row as usize) != Some(&clip));
        if !changes.is_empty() {
            state.assign(&pin, &changes, stream).map_err(|error| state.explain(error))?;
            state.pool_version += 1;
        }
        Ok(Windows { pin, rows, times, pool, pool_version: state.pool_version })
    }

    /// Moves on past windows that have been sampled. Returns false if another thread changed the
    /// pool meanwhile, in which case the samples are void and the caller proposes again.
    pub fn commit_windows(&self, windows: Windows) -> Result<bool> {
        let state = &mut *self.locked()?;
        if windows.pool_version != state.pool_version {
            return Ok(false);
        }
        state.stats.windows += windows.pool.windows - state.schedule.pool.windows;
        state.schedule.pool = windows.pool;
        state.pool_version += 1;
        state.prefetcher.advance(Lane::Pool, &state.schedule.pool.queue);
        Ok(true)
    }
}

impl State {
    fn pool_pin(&mut self) -> Result<Arc<Pin>> {
        if let Some(pin) = &self.pool_pin {
            return Ok(Arc::clone(pin));
        }
        let schedule = &self.schedule;
        let pin = empty_pin(&self.pins, schedule, schedule.sizes.pool);
        let pin = pin.map_err(|error| suggest_budget(error, schedule, schedule.sizes.pool))?;
        self.prefetcher.replace(Lane::Pool, &pin, schedule.dataset(), &schedule.pool.queue);
        Ok(Arc::clone(self.pool_pin.insert(pin)))
    }
}
