//! Random windows of motion, as for an AMP discriminator.
//!
//! Like a reset, a call for windows is proposed first and committed last. The caller samples in
//! between, with no lock held, so a call whose sampling fails changes nothing.

use std::iter::zip;
use std::sync::Arc;

use motiondeck_shared::error::{Error, Limit, Result};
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
    /// How many of the pool's draws did not fit, and under which limit.
    deferred: Option<(u64, Limit)>,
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
        let is_first = pool.clips.iter().all(Option::is_none);
        pool.turn_over(&schedule.distribution, &schedule.stream);
        match state.load_windows(pool.clone(), count, offsets, stream) {
            Err(Error::Budget(_, limit @ (Limit::Budget | Limit::Device))) if !is_first => {
                let deferred = Some((state.substitute_in(&mut pool), limit));
                Ok(Windows { deferred, ..state.load_windows(pool, count, offsets, stream)? })
            }
            windows => windows,
        }
    }

    /// Moves on past windows that have been sampled. Returns false if another thread changed the
    /// pool meanwhile, in which case the samples are void and the caller proposes again.
    pub fn commit_windows(&self, windows: Windows) -> Result<bool> {
        let state = &mut *self.locked()?;
        if windows.pool_version != state.pool_version {
            return Ok(false);
        }
        state.stats.windows += windows.pool.windows - state.schedule.pool.windows;
        if let Some((count, limit)) = windows.deferred {
            state.count_deferred(count, limit);
        }
        state.schedule.pool = windows.pool;
        state.pool_version += 1;
        state.prefetcher.advance(Lane::Pool, &state.schedule.pool.queue);
        Ok(true)
    }
}

impl State {
    /// Draws windows from a pool, and gives the pool's pin its clips.
    fn load_windows(
        &mut self,
        mut pool: Pool,
        count: usize,
        offsets: &[f64],
        stream: Option<&CallerStream>,
    ) -> Result<Windows> {
        let schedule = &self.schedule;
        let (rows, times) =
            pool.draw_windows(&schedule.distribution, &schedule.stream, count, offsets)?;

        let pin = self.pool_pin()?;
        let held = pin.rows();
        let mut changes = Vec::from_iter((0..).zip(pool.clips.iter().copied()));
        changes.retain(|&(row, clip)| held.get(row as usize) != Some(&clip));
        if !changes.is_empty() {
            self.assign(&pin, &changes, stream).map_err(|error| self.explain(error))?;
            self.pool_version += 1;
        }
        Ok(Windows { pin, rows, times, pool, pool_version: self.pool_version, deferred: None })
    }

    /// Replaces a pool's new clips with clips that are already held, and returns how many.
    ///
    /// The environments' clips are the first choice. They are draws under the same weights, so the
    /// pool goes on changing, and does not fill with the short clips that fit more often.
    fn substitute_in(&self, pool: &mut Pool) -> u64 {
        let distribution = &self.schedule.distribution;
        let pooled = self.pool_pin.as_ref().map(|pin| pin.rows()).unwrap_or_default();
        let playing = self.pin.rows_in(&distribution.dataset).into_iter().flatten();
        let mut held = Vec::from_iter(playing.filter(|&clip| distribution.has_weight(clip)));
        if held.is_empty() {
            held.extend(pooled.iter().flatten());
        }
        // Starting at the number of the next draw gives each environment its turn.
        let first = pool.queue.made as usize % held.len().max(1);
        held.rotate_left(first);
        let new = zip(&mut pool.clips, &pooled).filter(|(clip, before)| **clip != **before);
        let mut count = 0;
        for ((clip, _), &substitute) in zip(new, held.iter().cycle()) {
            *clip = Some(substitute);
            count += 1;
        }
        count
    }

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
