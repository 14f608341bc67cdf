//! Exact draws from the whole dataset, holding only the clips that are in use.
//!
//! The `schedule` decides every draw from counters and weights alone. [`Sampler`] makes the cache
//! follow it, and a thread loads what comes next.

mod bins;
mod foresight;
mod odds;
mod options;
mod pool;
mod queue;
mod random;
mod resume;
mod schedule;
mod seating;
mod state;
#[cfg(all(test, not(feature = "shuttle")))]
mod tests;
mod tree;

use std::sync::Arc;
use std::time::Instant;

use motiondeck_shared::error::{Error, Limit, Result};
use motiondeck_shared::training::Outcome;
use serde::Serialize;

pub use self::bins::Evidence;
use self::foresight::{Forecast, Foresight};
pub use self::odds::Draw;
pub use self::options::{SamplerOptions, Weights};
pub use self::pool::Windows;
use self::schedule::Schedule;
use self::seating::{Seat, Seating, Venue, advise, changed};
use self::state::State;
use crate::dataset::Dataset;
use crate::pin::{Pin as Roster, Pins};

/// Counts since the sampler was made. They are no part of its state.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct SamplerStats {
    /// Environments reset.
    pub episodes: u64,
    /// Episodes that were reported to fail.
    pub failures: u64,
    /// Random windows drawn.
    pub windows: u64,
    /// Calls that had to wait for a clip to load.
    pub stalls: u64,
    /// How long those calls took in all.
    pub stall_seconds: f64,
}

/// `motiondeck::Sampler` documents the methods. One that fails changes nothing.
pub struct Sampler {
    schedule: Schedule,
    venue: Venue,
    /// Dropped before the rosters, so that the thread has let go of them by then.
    foresight: Foresight,
    envs: Seating,
    /// Made by the first call for windows.
    pool: Option<Seating>,
    stats: SamplerStats,
}

impl Sampler {
    /// No environment has a clip yet, and the first draws start to load.
    pub fn new(
        keeper: Pins,
        dataset: &Arc<Dataset>,
        envs: usize,
        options: &SamplerOptions,
        owner: &str,
    ) -> Result<Self> {
        let schedule = Schedule::new(dataset, envs, options)?;
        let venue = Venue { keeper, owner: owner.into() };
        let odds = &schedule.odds;
        let envs = venue.roster(odds, &vec![None; envs]).map_err(|why| advise(why, odds, envs))?;
        let foresight = Foresight::start()?;
        let stats = SamplerStats::default();
        let sampler = Self { schedule, venue, foresight, envs, pool: None, stats };
        sampler.look_ahead();
        Ok(sampler)
    }

    /// As of the last refresh.
    pub fn dataset(&self) -> &Arc<Dataset> {
        &self.schedule.odds.dataset
    }

    /// One row an environment. A load may replace it.
    pub fn roster(&self) -> &Arc<Roster> {
        &self.envs.0
    }

    /// By environment: its clip, and that clip's duration.
    pub fn playing(&self) -> impl Iterator<Item = Option<(u32, f64)>> {
        self.schedule.episodes.iter().map(|it| it.map(|episode| (episode.clip, episode.duration)))
    }

    /// Gives these environments their next clips. Also returns the episodes that ended well.
    pub fn reset(
        &mut self,
        envs: &[u32],
        clips: Option<&[u32]>,
        starts: Option<&[f64]>,
    ) -> Result<(Vec<Draw>, Vec<Outcome>)> {
        let began = Instant::now();
        let schedule = &self.schedule;
        let draws = schedule.propose(envs, clips, starts)?;
        if draws.is_empty() {
            return Ok(Default::default());
        }
        let seats: Vec<Seat> = envs.iter().zip(&draws).map(|(&env, it)| (env, it.clip)).collect();
        let assigned = self.envs.assign(&schedule.odds, &seats);
        let stalled = assigned.map_err(|error| self.advise(error, self.pool.is_some()))?;
        let survivals = self.schedule.begin(envs, &draws, clips.is_some());
        self.stats.episodes += draws.len() as u64;
        self.count_stall(stalled, began);
        self.look_ahead();
        Ok((draws, survivals))
    }

    /// Turns the pool over, and fills `windows`. Also gives the roster to sample them from.
    pub fn windows(&mut self, windows: Windows) -> Result<(Arc<Roster>, Windows)> {
        let began = Instant::now();
        let mut stalled = true;
        let Schedule { odds, stream, pool, .. } = &mut self.schedule;
        let turned = pool.turn_over(odds, stream, |before, changes| {
            match &mut self.pool {
                Some(seating) => {
                    stalled = seating.assign(odds, changes)?;
                }
                None => {
                    self.pool = Some(self.venue.roster(odds, &changed(before.into(), changes))?)
                }
            }
            Ok(())
        });
        let windows = turned.map(|()| pool.fill(odds, stream, windows));
        let windows = windows.map_err(|error| self.advise(error, true))?;
        self.stats.windows += windows.rows.len() as u64;
        self.count_stall(stalled, began);
        self.look_ahead();
        let Seating(roster) = self.pool.as_ref().expect("turning over made it");
        Ok((Arc::clone(roster), windows))
    }

    /// Returns the failures, each credited to the clip that its environment is on.
    pub fn report(&mut self, envs: &[u32], times: &[f64], failed: &[bool]) -> Result<Vec<Outcome>> {
        let failures = self.schedule.report(envs, times, failed)?;
        self.stats.failures += failures.len() as u64;
        Ok(failures)
    }

    /// By clip id, for the next draw to be queued.
    pub fn probabilities(&self) -> Vec<f64> {
        self.schedule.odds.probabilities()
    }

    /// The draws that are queued stay.
    pub fn set_weights(&mut self, weights: Weights) -> Result<()> {
        self.schedule.odds.set_weights(weights)
    }

    /// Takes up a later version of the dataset. Returns what the trainer should be told.
    pub fn refresh(&mut self, dataset: &Arc<Dataset>) -> Result<Vec<String>> {
        if Arc::ptr_eq(dataset, self.dataset()) {
            return Ok(Vec::new());
        }
        let notes;
        (self.schedule, notes) = self.schedule.refreshed(dataset)?;
        self.look_ahead();
        Ok(notes)
    }

    /// It begins with its version, in four bytes, little-endian.
    pub fn save(&self) -> Vec<u8> {
        State::of(&self.schedule).encode()
    }

    /// Returns a note on each thing that is not as it was saved.
    pub fn load(&mut self, saved: &[u8]) -> Result<Vec<String>> {
        let (schedule, notes) = self.schedule.loaded(&State::decode(saved)?, self.dataset())?;
        // The next call for windows loads whichever pool is then in force.
        self.pool = None;
        let clips: Vec<_> = schedule.clips().collect();
        let reseated = self.venue.reseat(&mut self.envs, &schedule.odds, &clips);
        reseated.map_err(|error| self.advise(error, false))?;
        self.schedule = schedule;
        self.look_ahead();
        Ok(notes)
    }

    /// Equal on ranks whose evidence can be summed.
    pub fn fingerprint(&self) -> u64 {
        self.dataset().hash() as u64 ^ self.schedule.odds.rules.bin_seconds.to_bits()
    }

    /// What this rank has learnt since the last merge. Exactly one rank `leads`.
    pub fn evidence(&self, leads: bool) -> Vec<Evidence> {
        self.schedule.odds.all_bins().iter().map(|bin| bin.evidence(leads)).collect()
    }

    /// Takes the sum of every rank's evidence.
    pub fn merge(&mut self, sum: &[Evidence]) -> Result<()> {
        let odds = &mut self.schedule.odds;
        if sum.len() != odds.all_bins().len() {
            return Err(refusal("the dataset changed while ranks were merging; merge again"));
        }
        odds.replace_bins(sum.iter().copied().map(bins::Bin::merge).collect());
        Ok(())
    }

    /// Counts since this was made.
    pub fn stats(&self) -> SamplerStats {
        self.stats
    }

    fn look_ahead(&self) {
        let Schedule { queue, pool, .. } = &self.schedule;
        let queues = [(Some(&self.envs), queue), (self.pool.as_ref(), &pool.queue)].into_iter();
        let upcoming = queues
            .filter_map(|(seating, queue)| Some((Arc::downgrade(&seating?.0), queue.clips())));
        let dataset = Arc::clone(self.dataset());
        self.foresight.expect(Forecast { dataset, upcoming: upcoming.collect() });
    }

    fn count_stall(&mut self, stalled: bool, began: Instant) {
        if stalled {
            self.stats.stalls += 1;
            self.stats.stall_seconds += began.elapsed().as_secs_f64();
        }
    }

    fn advise(&self, error: Error, pooling: bool) -> Error {
        let sizes = self.schedule.sizes;
        match advise(error, &self.schedule.odds, sizes.envs + if pooling { sizes.pool } else { 0 })
        {
            Error::Budget(why, Limit::Budget) if pooling => Error::budget(format!(
                "{why}. {} of those are the pool of `draw`, which `pool_size` sets",
                sizes.pool
            )),
            other => other,
        }
    }
}

fn refusal(why: impl Into<String>) -> Error {
    Error::query(why.into())
}
