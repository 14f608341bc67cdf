//! What trainers have reported to a deck, kept in bounded memory for the viewer.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use motiondeck_cache::sync::{Mutex, MutexGuard, lock};
use motiondeck_shared::error::Result;
use motiondeck_shared::training::{Rollout, Tally, TrainingEvent};

use super::Deck;
use super::ghost::Ghost;

/// The oldest rollouts are dropped beyond this size, which is about two hours of a G1.
const MAX_ROLLOUT_BYTES: usize = 32 << 20;
const MAX_ROLLOUTS: usize = 256;

/// Each clip's failure counts and latest rollout.
#[derive(Default)]
pub struct Journal {
    /// By clip id.
    tallies: Mutex<HashMap<u32, Tally>>,
    /// Oldest first, and at most one for each clip.
    ghosts: Mutex<VecDeque<Arc<Ghost>>>,
    revision: AtomicU64,
}

impl Deck {
    /// Shows what a policy did as a ghost in the viewer, in place of the clip's earlier rollout.
    pub fn log_rollout(&self, rollout: Rollout) -> Result<()> {
        self.record_event(TrainingEvent::Rollout(rollout))
    }

    /// Records an event from this process's trainer or from a client, and forwards it to the
    /// deck's server if there is one. Outcomes of unknown clips are dropped.
    pub(crate) fn record_event(&self, event: TrainingEvent) -> Result<()> {
        let dataset = self.dataset();
        let journal = self.journal();
        match &event {
            TrainingEvent::Outcomes(outcomes) => {
                let mut tallies = journal.tallies();
                for outcome in outcomes.iter().filter(|outcome| dataset.is_live(outcome.clip)) {
                    let duration = dataset[outcome.clip].duration();
                    tallies.entry(outcome.clip).or_default().count(outcome, duration);
                }
            }
            TrainingEvent::Rollout(rollout) => journal.keep(Ghost::new(rollout, &dataset)?),
        }
        journal.announce();
        if let Some(connection) = self.shared.source.connection() {
            connection.client.send_event(event, dataset);
        }
        Ok(())
    }
}

impl Journal {
    /// Raises the revision, which makes each viewer fetch its lists again.
    pub fn announce(&self) {
        self.revision.fetch_add(1, SeqCst);
    }

    /// A number that changes with every event, and with the dataset.
    pub fn revision(&self) -> u64 {
        self.revision.load(SeqCst)
    }

    /// Failure counts by clip id. Drop the guard soon, because resets and reports wait for it.
    pub fn tallies(&self) -> MutexGuard<'_, HashMap<u32, Tally>> {
        lock(&self.tallies)
    }

    /// The clip's latest rollout, if it is still kept.
    pub fn ghost(&self, clip: u32) -> Option<Arc<Ghost>> {
        lock(&self.ghosts).iter().find(|ghost| ghost.clip == clip).cloned()
    }

    fn keep(&self, ghost: Ghost) {
        let mut ghosts = lock(&self.ghosts);
        ghosts.retain(|kept| kept.clip != ghost.clip);
        ghosts.push_back(Arc::new(ghost));
        while ghosts.len() > MAX_ROLLOUTS
            || ghosts.iter().map(|ghost| ghost.bytes()).sum::<usize>() > MAX_ROLLOUT_BYTES
        {
            ghosts.pop_front();
        }
    }
}
