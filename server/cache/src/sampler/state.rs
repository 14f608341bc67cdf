//! What a sampler's lock guards, and the steps that its calls are made of.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use motiondeck_shared::device::Device;
use motiondeck_shared::error::{Error, Limit, Message, Result};
use motiondeck_shared::message;
use motiondeck_shared::training::Outcome;

use super::arguments::{Report, Reset, Transfer};
use super::env_arrays::{EnvArray, Playing};
use super::prefetch::{Lane, Prefetcher};
use super::schedule::{Proposal, Schedule};
use super::{Draw, SamplerDeck, SamplerStats};
use crate::cuda::CallerStream;
use crate::pin::{Pin, Pins};

pub struct State {
    /// Dropped first, so that its thread no longer shares the pins when they are dropped.
    pub prefetcher: Prefetcher,
    pub schedule: Schedule,
    /// The environments' pin, which the sampler also reads with no lock.
    pub pin: Arc<Pin>,
    /// Holds the clips that windows come from. The first call for windows makes it.
    pub pool_pin: Option<Arc<Pin>>,
    /// Changes whenever the pool or its pin does.
    pub pool_version: u64,
    /// Reports that have yet to be counted, oldest first.
    pub reports: VecDeque<Transfer>,
    pub env_arrays: Vec<EnvArray>,
    pub stats: SamplerStats,
    /// Whether the first drawn reset, which checks the budget, has been made.
    pub has_drawn: bool,
    /// The warning of the first deferred draw, until the caller takes it.
    pub warning: Option<String>,
    pub deck: Box<dyn SamplerDeck>,
    pub pins: Pins,
}

impl State {
    pub fn propose(&self, reset: &Reset) -> Result<Proposal> {
        self.schedule.propose(reset).map_err(|error| self.suggest_refresh(error))
    }

    /// Carries out the draws that [`Self::propose`] gave.
    pub fn reset(
        &mut self,
        reset: &Reset,
        proposal: Proposal,
        stream: Option<&CallerStream>,
    ) -> Result<Vec<Draw>> {
        self.check_stream("`sampler.reset`", stream)?;
        if reset.envs.is_empty() {
            return Ok(Vec::new());
        }
        let old_clips = self.pin.clips_at(&reset.envs);
        let assigned = self.assign_or_defer(reset, proposal, stream);
        let proposal = assigned.map_err(|error| self.explain(error))?;

        let survivals = self.schedule.begin(reset, &proposal, &old_clips);
        let draws = proposal.draws;
        self.has_drawn |= reset.clips.is_none();
        if !reset.is_evaluation {
            self.stats.episodes += draws.len() as u64;
        }
        self.prefetcher.advance(Lane::Resets, &self.schedule.queue);
        self.record(survivals);
        let dataset = self.schedule.dataset();
        let playing =
            Vec::from_iter(draws.iter().map(|it| Some((it.clip, dataset[it.clip].duration()))));
        for array in &mut self.env_arrays {
            array.write(&reset.envs, &playing, stream)?;
        }
        Ok(draws)
    }

    /// Puts a reset's environments on a proposal's clips.
    pub fn assign_envs(
        &mut self,
        reset: &Reset,
        proposal: &Proposal,
        stream: Option<&CallerStream>,
    ) -> Result<()> {
        let clips = proposal.draws.iter().map(|draw| Some(draw.clip));
        let changes = Vec::from_iter(reset.envs.iter().copied().zip(clips));
        self.assign(&Arc::clone(&self.pin), &changes, stream)
    }

    /// Changes rows of the environments' pin or of the pool's, and counts a stall.
    pub fn assign(
        &mut self,
        pin: &Pin,
        changes: &[(u32, Option<u32>)],
        stream: Option<&CallerStream>,
    ) -> Result<()> {
        let began = Instant::now();
        if pin.assign(self.schedule.dataset(), changes, stream)? {
            self.stats.stalls += 1;
            self.stats.stall_seconds += began.elapsed().as_secs_f64();
        }
        Ok(())
    }

    /// How many rows the pool of windows holds clips for.
    pub fn pooled(&self) -> usize {
        if self.pool_pin.is_some() { self.schedule.sizes.pool } else { 0 }
    }

    /// Adds to a refusal the budget that avoids it.
    pub fn explain(&self, error: Error) -> Error {
        suggest_budget(error, &self.schedule, self.pooled())
    }

    /// Fails unless the call named `what` can use `stream`, so that the call fails before any change.
    pub fn check_stream(&self, what: &str, stream: Option<&CallerStream>) -> Result<()> {
        let Some(stream) = stream else { return Ok(()) };
        let gpu = stream.gpu();
        let device = self.pin.device();
        if device != Device::Cuda(gpu.ordinal()) {
            return Err(Error::query(format!(
                "`stream` is on {gpu} and the deck is on {device}; give a stream of the deck's GPU"
            )));
        }
        stream.refuse_capture(what)
    }

    /// Counts the oldest reports, until only `leave` are pending.
    pub fn count_reports(&mut self, leave: usize) -> Result<()> {
        while self.reports.len() > leave
            && let Some(transfer) = self.reports.pop_front()
        {
            match transfer.into_report().and_then(|report| self.count(&report)) {
                Err(Error::Query(why)) => {
                    return Err(Error::query(message!("an earlier `report` was dropped: {}", why)));
                }
                counted => counted?,
            }
        }
        Ok(())
    }

    pub fn count(&mut self, report: &Report) -> Result<()> {
        let failures = self.schedule.report(report, &self.pin.clips_at(&report.envs))?;
        self.stats.failures += failures.len() as u64;
        self.record(failures);
        Ok(())
    }

    fn record(&self, outcomes: Vec<Outcome>) {
        if !outcomes.is_empty() {
            self.deck.record(outcomes);
        }
    }

    /// Each environment's clip and that clip's duration.
    pub fn playing(&self) -> Vec<Playing> {
        let durations = self.schedule.episodes.iter().map(|it| it.map(|episode| episode.duration));
        self.pin.rows().into_iter().zip(durations).map(|(clip, time)| clip.zip(time)).collect()
    }

    /// Takes up another schedule. The pool's pin goes, since its clips may be old versions.
    pub fn switch_to(&mut self, schedule: Schedule, stream: Option<&CallerStream>) -> Result<()> {
        self.drop_pool_pin();
        self.prefetcher.replace(Lane::Resets, &self.pin, schedule.dataset(), &schedule.queue);
        self.schedule = schedule;
        let envs = Vec::from_iter(0..self.schedule.sizes.envs as u32);
        let playing = self.playing();
        self.env_arrays.iter_mut().try_for_each(|array| array.write(&envs, &playing, stream))
    }

    /// Releases the pool's clips at once, although the prefetcher, uncommitted windows or a Python
    /// traceback may still share their pin.
    pub fn drop_pool_pin(&mut self) {
        if let Some(pin) = self.pool_pin.take() {
            pin.release_unchecked();
        }
        self.pool_version += 1;
    }

    /// Adds a hint to a refusal that may come from a stale dataset.
    pub fn suggest_refresh(&self, error: Error) -> Error {
        let is_stale = !Arc::ptr_eq(self.schedule.dataset(), &self.deck.dataset());
        let hint = |why: Message| {
            message!("{}. The deck's clips have changed: call `sampler.refresh()` first", why)
        };
        match error {
            Error::Query(why) if is_stale => Error::query(hint(why)),
            Error::NotFound(why) if is_stale => Error::not_found(hint(why)),
            other => other,
        }
    }
}

impl Drop for State {
    fn drop(&mut self) {
        // The viewer should still hear of the last failures.
        let _ = self.count_reports(0);
        self.drop_pool_pin();
    }
}

pub fn empty_pin(pins: &Pins, schedule: &Schedule, rows: usize) -> Result<Arc<Pin>> {
    let owner = format!("sampler of process {}", std::process::id());
    let skeleton = schedule.distribution.skeleton;
    pins.environments(schedule.dataset(), skeleton, rows as u32, &owner).map(Arc::new)
}

/// Adds to a refusal the budget that fits the environments' clips and `pooled` more.
pub fn suggest_budget(error: Error, schedule: &Schedule, pooled: usize) -> Error {
    let Error::Budget(why, Limit::Budget) = error else { return error };
    let advice = budget_advice(schedule, pooled);
    Error::budget(message!("{}. {advice}", why))
}

pub fn budget_advice(schedule: &Schedule, pooled: usize) -> String {
    const MIB: u64 = 1 << 20;
    let rows = schedule.sizes.envs + pooled;
    let most = schedule.distribution.most_bytes(rows);
    let tables = MIB / 8 + 128 * rows as u64;
    // A GPU's budget is rounded down to its 2 MiB slabs.
    let enough = (most + tables).next_multiple_of(2 * MIB) / MIB;
    let average = bytesize::ByteSize(schedule.distribution.usual_bytes(rows));
    let pool = match pooled {
        0 => String::new(),
        _ => format!(". {pooled} of those are the pool of `draw`, which `pool_size` sets"),
    };
    format!(
        "On average {rows} draws take {average}; with nothing else held, \
         budget=\"{enough}MiB\" fits any{pool}"
    )
}
