//! Exact draws from the whole dataset, holding only the clips that are in use.
//!
//! The `schedule` decides every draw from counters and weights alone. [`Sampler`] asks it for
//! draws, assigns them to the rows of a [`Pin`], and commits them only if that succeeds. A thread
//! loads the clips that come next.

mod arguments;
mod bins;
mod deferral;
mod distribution;
mod env_arrays;
mod options;
mod prefetch;
mod random;
mod resume;
mod saved;
mod schedule;
mod split;
mod state;
#[cfg(all(test, not(feature = "shuttle")))]
mod tests;
mod tree;
mod windows;

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;

use motiondeck_shared::error::{Error, Result};
use motiondeck_shared::query::{Query, SampleOptions};
use motiondeck_shared::sample::Sample;
use motiondeck_shared::tracking::TrackerOptions;
use motiondeck_shared::training::Outcome;
use serde::Serialize;

use self::arguments::{Report, Transfer};
pub use self::arguments::{Reset, read_seconds};
pub use self::bins::BinCounts;
pub use self::distribution::Draw;
pub use self::env_arrays::EnvField;
pub use self::options::{SamplerOptions, Weights};
use self::prefetch::{Lane, Prefetcher};
pub use self::saved::SavedState;
use self::schedule::Schedule;
use self::state::{State, empty_pin, suggest_budget};
pub use self::windows::Windows;
use crate::array::View;
use crate::cuda::{CallerStream, Downloader};
use crate::dataset::Dataset;
use crate::fork::ForkGuard;
use crate::pin::{Pin, Pins};
use crate::sync::{Mutex, MutexGuard, lock};

/// A GPU is never this many steps behind its host, so counting the oldest report does not wait.
const MAX_PENDING_REPORTS: usize = 64;

/// What a sampler needs from the deck that made it.
pub trait SamplerDeck: Send + Sync {
    /// The deck's latest dataset.
    fn dataset(&self) -> Arc<Dataset>;
    /// Tells the viewer how episodes ended.
    fn record(&self, outcomes: Vec<Outcome>);
}

/// Counts since the sampler was made, which a saved state does not include, and how even its
/// weights are now.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct SamplerStats {
    /// Environments reset for training.
    pub episodes: u64,
    /// Episodes that were reported to fail.
    pub failures: u64,
    /// Draws that did not fit, for which an episode or the pool of windows took a held clip.
    pub deferred: u64,
    /// Random windows drawn.
    pub windows: u64,
    /// Calls that had to wait for a clip to load.
    pub stalls: u64,
    /// How long those calls took in all.
    pub stall_seconds: f64,
    /// The entropy of [`Sampler::probabilities`] in nats, which is ln N for N equally likely clips.
    pub entropy: f64,
    /// The chance of the likeliest clip.
    pub top_probability: f64,
}

/// Gives each environment a clip and a start, drawn from the whole dataset. It holds only the clips
/// that environments are on, and loads the next draws in the background. `Deck::sampler` makes one.
///
/// Draws never depend on timing, nor on the budget while [`SamplerStats::deferred`] is zero. A call
/// that fails changes nothing. Any thread may use a sampler. Calls take turns, except that sampling
/// goes on while a reset loads.
///
/// A `stream` argument is the caller's stream on the deck's GPU. The call's changes take effect in
/// that stream's order.
pub struct Sampler {
    num_envs: usize,
    guarded: ForkGuard<(Mutex<State>, Downloader)>,
    /// One row for each environment, and the only record of which clip it is on.
    pin: Arc<Pin>,
}

impl Sampler {
    /// A sampler whose environments have no clips yet. Its first draws start to load.
    #[doc(hidden)]
    pub fn new(
        deck: Box<dyn SamplerDeck>,
        pins: Pins,
        num_envs: usize,
        options: &SamplerOptions,
    ) -> Result<Self> {
        let schedule = Schedule::new(&deck.dataset(), num_envs, options)?;
        let pin = empty_pin(&pins, &schedule, num_envs);
        let pin = pin.map_err(|error| suggest_budget(error, &schedule, 0))?;
        let prefetcher = Prefetcher::start()?;
        prefetcher.replace(Lane::Resets, &pin, schedule.dataset(), &schedule.queue);
        let state = State {
            prefetcher,
            schedule,
            pin: Arc::clone(&pin),
            pool_pin: None,
            pool_version: 0,
            reports: VecDeque::new(),
            env_arrays: Vec::new(),
            stats: SamplerStats::default(),
            has_drawn: false,
            warning: None,
            deck,
            pins,
        };
        let guarded = ForkGuard::new((Mutex::new(state), Downloader::default()));
        Ok(Self { num_envs, guarded, pin })
    }

    /// Gives each of these environments the next draw, and waits for clips that have yet to load.
    ///
    /// The first such reset refuses a budget that cannot hold the environments' usual clips. After
    /// that, a draw that does not fit waits for room, and its environment plays a held clip.
    pub fn reset(&self, envs: &[u32]) -> Result<Vec<Draw>> {
        self.reset_with(&Reset { envs: envs.into(), ..Reset::default() }, None)
    }

    /// [`Self::reset`] with clips or starts of the caller's choice. Chosen clips use up no draw.
    pub fn reset_to(
        &self,
        envs: &[u32],
        clips: Option<&[u32]>,
        starts: Option<&[f64]>,
    ) -> Result<Vec<Draw>> {
        let reset = Reset {
            envs: envs.into(),
            clips: clips.map(Into::into),
            starts: starts.map(Into::into),
            is_evaluation: false,
        };
        self.reset_with(&reset, None)
    }

    /// Resets environments, with any clips and starts that `reset` forces. The work is proportional
    /// to their number, and the host waits only for loads and for earlier reports from a GPU.
    pub fn reset_with(&self, reset: &Reset, stream: Option<&CallerStream>) -> Result<Vec<Draw>> {
        let mut state = self.settled()?;
        let proposal = state.propose(reset)?;
        state.reset(reset, proposal, stream)
    }

    /// Like [`Self::reset_with`], but gives `None` rather than wait for a load or another thread.
    pub fn try_reset(
        &self,
        reset: &Reset,
        stream: Option<&CallerStream>,
    ) -> Result<Option<Vec<Draw>>> {
        let Ok(mut state) = self.guarded()?.0.try_lock() else { return Ok(None) };
        state.count_reports(0)?;
        let proposal = state.propose(reset)?;
        let clips = proposal.draws.iter().map(|draw| draw.clip);
        let Schedule { distribution, deferred, .. } = &state.schedule;
        if !deferred.is_empty() || self.pin.would_wait(&distribution.dataset, clips) {
            return Ok(None);
        }
        state.reset(reset, proposal, stream).map(Some)
    }

    /// Once, after the first draw that does not fit: a warning that names the budget to avoid it.
    pub fn take_warning(&self) -> Option<String> {
        // Another thread's reset may be waiting for a load. It can take the warning afterwards.
        self.guarded().ok()?.0.try_lock().ok()?.warning.take()
    }

    /// Reads a reset's arguments from arrays. Those on a GPU are read on `stream`, with one sync.
    ///
    /// `env_ids` holds ids or a boolean mask, and `None` means every environment. The others hold a
    /// value for each environment named or one for all, or beside a mask one for every environment.
    pub fn read_reset(
        &self,
        env_ids: Option<View>,
        clips: Option<View>,
        starts: Option<View>,
        stream: Option<&CallerStream>,
    ) -> Result<Reset> {
        let named = [("env_ids", env_ids), ("clips", clips), ("starts", starts)];
        Transfer::start(self.num_envs, named, &self.guarded()?.1, stream)?.into_reset()
    }

    /// Like [`Pin::sample`], with environments in place of the query's clips.
    pub fn sample(&self, query: &Query, options: &SampleOptions) -> Result<Sample> {
        self.pin.sample(query, options)
    }

    /// [`Self::sample`], reusing the memory of an earlier answer. After an error, `out` is empty.
    pub fn sample_into(
        &self,
        query: &Query,
        options: &SampleOptions,
        out: &mut Sample,
    ) -> Result<()> {
        self.pin.sample_into(query, options, out)
    }

    /// Like [`Pin::tracker`], with environments in place of a query's clips.
    pub fn tracker(&self, options: &TrackerOptions) -> Result<crate::pin::Tracker> {
        self.pin.tracker(options)
    }

    /// The pin whose row `i` is on environment `i`'s clip, for every other way to sample, such as
    /// launches on a GPU. Only the sampler may assign its rows.
    pub fn pin(&self) -> &Arc<Pin> {
        &self.pin
    }

    /// Each environment's clip, if it has been reset.
    pub fn clips(&self) -> Vec<Option<u32>> {
        self.pin.rows()
    }

    /// Says how far environments have got and which have failed there, every step or only at the
    /// last. Reports feed [`Weights::Adaptive`] and the viewer. An episode ends at its first
    /// failure, and later reports of it count for nothing until its reset.
    pub fn report(&self, envs: &[u32], times: &[f64], failed: &[bool]) -> Result<()> {
        let report = Report { envs: envs.into(), times: times.into(), failed: failed.into() };
        self.settled()?.count(&report)
    }

    /// Reports from arrays that are laid out as for [`Self::read_reset`], and never waits for a GPU.
    /// The report is counted by the next call that depends on it, which fails if a value was bad.
    pub fn report_arrays(
        &self,
        env_ids: Option<View>,
        times: View,
        failed: View,
        stream: Option<&CallerStream>,
    ) -> Result<()> {
        let mut state = self.locked()?;
        // Reports that have arrived give their pinned memory back, for this one to use.
        let pending = state.reports.iter().skip_while(|report| report.is_ready()).count();
        state.count_reports(pending.min(MAX_PENDING_REPORTS))?;
        let named = [("env_ids", env_ids), ("times", Some(times)), ("failed", Some(failed))];
        let transfer = Transfer::start(self.num_envs, named, &self.guarded()?.1, stream)?;
        if pending == 0 && transfer.is_ready() {
            return state.count(&transfer.into_report()?);
        }
        state.reports.push_back(transfer);
        Ok(())
    }

    /// The id of a clip in the sampler's dataset, which is the deck's as of the last refresh.
    pub fn clip_id(&self, name: &str) -> Result<u32> {
        let state = self.locked()?;
        state.schedule.dataset().id(name).map_err(|error| state.suggest_refresh(error))
    }

    /// By clip id: the chance of being the next draw to be queued.
    pub fn probabilities(&self) -> Result<Vec<f64>> {
        Ok(self.settled()?.schedule.distribution.probabilities().collect())
    }

    /// Sets weights, which apply after the `lookahead` draws that are queued.
    pub fn set_weights(&self, weights: Weights) -> Result<()> {
        let mut state = self.settled()?;
        let set = state.schedule.distribution.set_weights(weights);
        set.map_err(|error| state.suggest_refresh(error))
    }

    /// Takes up the deck's dataset as it is now. Episodes play on. Returns warnings for the user.
    pub fn refresh(&self) -> Result<Vec<String>> {
        self.refresh_on(None)
    }

    /// [`Self::refresh`] in the order of a stream.
    pub fn refresh_on(&self, stream: Option<&CallerStream>) -> Result<Vec<String>> {
        let mut state = self.settled()?;
        state.check_stream("`sampler.refresh`", stream)?;
        let dataset = state.deck.dataset();
        if Arc::ptr_eq(&dataset, state.schedule.dataset()) {
            return Ok(Vec::new());
        }
        let (schedule, notes) = state.schedule.refreshed(&dataset, &self.pin.rows())?;
        state.switch_to(schedule, stream)?;
        Ok(notes)
    }

    /// All that later draws depend on, which every later release can load. The bytes begin with
    /// their version, as a little-endian `u32`.
    pub fn save(&self) -> Result<Vec<u8>> {
        Ok(SavedState::of(&self.settled()?.schedule, &self.pin.rows()).encode())
    }

    /// Resumes exactly, or returns warnings of how the dataset, an option or the rank differs.
    pub fn load(&self, saved: &[u8]) -> Result<Vec<String>> {
        self.load_on(saved, None)
    }

    /// [`Self::load`] in the order of a stream.
    pub fn load_on(&self, saved: &[u8], stream: Option<&CallerStream>) -> Result<Vec<String>> {
        self.resume(&SavedState::decode(saved)?, stream)
    }

    /// [`Self::load_on`] for a state that has been decoded.
    #[doc(hidden)]
    pub fn resume(&self, saved: &SavedState, stream: Option<&CallerStream>) -> Result<Vec<String>> {
        let mut state = self.settled()?;
        let dataset = state.schedule.dataset();
        if !saved.clips.iter().flatten().any(|clip| dataset.id(&clip.name).is_ok()) {
            return Err(Error::query(
                "the dataset has none of the sampler's clips, which are known by name; open the \
                 same sources as before, or start a new sampler",
            ));
        }
        let (schedule, clips, notes) =
            state.schedule.resumed(saved, dataset, &state.schedule.distribution.split)?;
        let is_emptied = |(old, new): (Option<u32>, &Option<u32>)| old.is_some() && new.is_none();
        if self.pin.was_captured() && self.pin.rows().into_iter().zip(&clips).any(is_emptied) {
            return Err(Error::query(
                "the state leaves environments with no clip, which a CUDA graph of `sample` would \
                 not notice; load the state before capturing",
            ));
        }
        state.check_stream("`sampler.load_state_dict`", stream)?;
        // The pool's clips make room. The next call for windows loads the pool that is then in force.
        state.drop_pool_pin();
        let changes = Vec::from_iter((0..).zip(clips));
        let assigned = self.pin.assign(schedule.dataset(), &changes, stream);
        assigned.map_err(|error| suggest_budget(error, &schedule, 0))?;
        // A run whose weights have moved to long clips must resume under the budget that it had.
        state.has_drawn |= saved.has_drawn() && saved.sizes.envs >= self.num_envs;
        state.switch_to(schedule, stream)?;
        Ok(notes)
    }

    /// A number that is equal on ranks whose [`Self::bin_counts`] can be summed.
    pub fn fingerprint(&self) -> Result<u64> {
        let distribution = &self.locked()?.schedule.distribution;
        Ok(distribution.dataset.hash() as u64 ^ distribution.rules.bin_seconds.to_bits())
    }

    /// What was reported to this rank since the last merge. Exactly one rank `leads`.
    pub fn bin_counts(&self, leads: bool) -> Result<Vec<BinCounts>> {
        let distribution = &self.settled()?.schedule.distribution;
        Ok(distribution.all_bins.iter().map(|bin| bin.counts(leads)).collect())
    }

    /// Takes the sum of every rank's [`Self::bin_counts`], which leaves their weights equal.
    pub fn merge(&self, sum: &[BinCounts]) -> Result<()> {
        let distribution = &mut self.locked()?.schedule.distribution;
        if sum.len() != distribution.all_bins.len() {
            return Err(Error::query("the dataset changed while ranks were merging; merge again"));
        }
        distribution.replace_bins(sum.iter().copied().map(bins::Bin::merge).collect());
        Ok(())
    }

    /// Counts since the sampler was made, and how even its weights are. It reads every clip's weight.
    pub fn stats(&self) -> Result<SamplerStats> {
        let state = self.settled()?;
        let (entropy, top_probability) = state.schedule.distribution.concentration();
        Ok(SamplerStats { entropy, top_probability, ..state.stats })
    }

    fn guarded(&self) -> Result<&(Mutex<State>, Downloader)> {
        let why = "this sampler belongs to the process that this one was forked from";
        self.guarded.get().ok_or_else(|| Error::released(format!("{why}; make a new sampler here")))
    }

    fn locked(&self) -> Result<MutexGuard<'_, State>> {
        Ok(lock(&self.guarded()?.0))
    }

    /// Locks the state and counts every pending report. Each call that reads or shifts the failure
    /// rates begins with this, so that the GPU's timing cannot change a result.
    fn settled(&self) -> Result<MutexGuard<'_, State>> {
        let mut state = self.locked()?;
        state.count_reports(0)?;
        Ok(state)
    }
}

impl fmt::Debug for Sampler {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_struct("Sampler").field("num_envs", &self.num_envs).finish_non_exhaustive()
    }
}
