//! What trainers have told a deck, in bounded memory.

use std::collections::{HashMap, VecDeque};
use std::sync::{Mutex, MutexGuard, PoisonError};

use motiondeck_cache::Dataset;
use motiondeck_shared::motion::Motion;
use motiondeck_shared::training::{News, Outcome, Rollout};

use super::Deck;
use crate::error::{Error, Result};

/// The oldest rollouts go when they pass this together. It is about an hour of a G1 at 50 Hz.
const MAX_ROLLOUT_BYTES: usize = 32 << 20;
const MAX_ROLLOUTS: usize = 256;
/// Each clip's failures are counted in this many equal parts of it.
pub const HEAT_BINS: usize = 32;

#[derive(Default)]
pub(super) struct Journal {
    tallies: Mutex<HashMap<u32, Tally>>,
    /// Oldest first, and one a clip.
    rollouts: Mutex<VecDeque<Rollout>>,
}

#[derive(Clone, Copy, Default)]
pub struct Tally {
    pub episodes: u64,
    pub failures: [u32; HEAT_BINS],
}

impl Deck {
    /// Counts how episodes ended. Outcomes of unknown clips are dropped.
    #[doc(hidden)]
    pub fn record_failures(&self, outcomes: Vec<Outcome>) {
        let _ = self.take_news(News::Outcomes(outcomes));
    }

    /// Keeps what a policy did, in place of the clip's earlier rollout.
    #[doc(hidden)]
    pub fn log_rollout(&self, rollout: Rollout) -> Result<()> {
        self.take_news(News::Rollout(rollout))
    }

    /// From this process's trainer, or from a client.
    pub(crate) fn take_news(&self, news: News) -> Result<()> {
        let (dataset, journal) = (self.dataset(), &self.0.journal);
        if let News::Rollout(rollout) = &news {
            check(rollout, &dataset)?;
        }
        self.0.origin.forward(&news);
        match news {
            News::Outcomes(outcomes) => journal.count(&outcomes, &dataset),
            News::Rollout(rollout) => journal.keep(rollout),
        }
        Ok(())
    }
}

impl Journal {
    fn count(&self, outcomes: &[Outcome], dataset: &Dataset) {
        let mut tallies = lock(&self.tallies);
        for outcome in outcomes.iter().filter(|outcome| dataset.is_live(outcome.clip)) {
            let tally = tallies.entry(outcome.clip).or_default();
            let share = f64::from(outcome.time) / dataset[outcome.clip].duration();
            let bin = &mut tally.failures[((share * HEAT_BINS as f64) as usize).min(HEAT_BINS - 1)];
            *bin = bin.saturating_add(outcome.failed.into());
            tally.episodes += 1;
        }
    }

    fn keep(&self, rollout: Rollout) {
        let mut rollouts = lock(&self.rollouts);
        rollouts.retain(|kept| kept.clip != rollout.clip);
        rollouts.push_back(rollout);
        while rollouts.len() > MAX_ROLLOUTS
            || rollouts.iter().map(bytes).sum::<usize>() > MAX_ROLLOUT_BYTES
        {
            rollouts.pop_front();
        }
    }
}

fn check(rollout: &Rollout, dataset: &Dataset) -> Result<()> {
    let Rollout { clip, start, dt, .. } = *rollout;
    let skeleton = dataset.skeleton_of(clip)?;
    let refuse = |why: &dyn std::fmt::Display| {
        Error::Query(format!("cannot log a rollout of `{}`: {why}", dataset[clip].name))
    };
    if !(start.is_finite() && dt.is_finite() && dt > 0.0) {
        return Err(refuse(&format!("`start` is {start} and `dt` is {dt}; give both in seconds")));
    }
    if bytes(rollout) > MAX_ROLLOUT_BYTES / 8 {
        return Err(refuse(&"it takes over 4 MiB; log fewer steps"));
    }
    let Rollout { root_pos, root_rot, dof_pos, .. } = rollout.clone();
    let motion = Motion { fps: 1.0 / dt, root_pos, root_rot, dof_pos, ..Motion::default() };
    motion.check(skeleton).map_err(|why| refuse(&why))
}

fn bytes(Rollout { root_pos, root_rot, dof_pos, .. }: &Rollout) -> usize {
    size_of_val(&root_pos[..]) + size_of_val(&root_rot[..]) + size_of_val(&dof_pos[..])
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
