//! What trainers have told a deck, in bounded memory.

use std::collections::{HashMap, VecDeque};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use motiondeck_shared::error::Result;
use motiondeck_shared::training::{News, Outcome, Rollout, Tally};

use super::Deck;
use super::ghost::Ghost;

/// The oldest rollouts go when they pass either of these. The size is about two hours of a G1.
const MAX_ROLLOUT_BYTES: usize = 32 << 20;
const MAX_ROLLOUTS: usize = 256;

#[derive(Default)]
pub struct Journal {
    /// By clip id.
    tallies: Mutex<HashMap<u32, Tally>>,
    /// Oldest first, and one a clip.
    ghosts: Mutex<VecDeque<Arc<Ghost>>>,
    revision: AtomicU64,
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
    pub fn take_news(&self, news: News) -> Result<()> {
        let dataset = self.dataset();
        let journal = self.journal();
        match &news {
            News::Outcomes(outcomes) => {
                let mut tallies = journal.tallies();
                for outcome in outcomes.iter().filter(|outcome| dataset.is_live(outcome.clip)) {
                    let duration = dataset[outcome.clip].duration();
                    tallies.entry(outcome.clip).or_default().count(outcome, duration);
                }
            }
            News::Rollout(rollout) => journal.keep(Ghost::new(rollout, &dataset)?),
        }
        journal.announce();
        self.0.origin.forward(&news);
        Ok(())
    }

    pub fn journal(&self) -> &Journal {
        &self.0.journal
    }
}

impl Journal {
    /// Has the viewers hear of training anew, upon which they fetch their lists again.
    pub fn announce(&self) {
        self.revision.fetch_add(1, SeqCst);
    }

    /// Changes with any news, and with the dataset.
    pub fn revision(&self) -> u64 {
        self.revision.load(SeqCst)
    }

    /// Trainers wait while this is held.
    pub fn tallies(&self) -> MutexGuard<'_, HashMap<u32, Tally>> {
        self.tallies.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn ghost(&self, clip: u32) -> Option<Arc<Ghost>> {
        self.ghosts().iter().find(|ghost| ghost.clip == clip).cloned()
    }

    fn keep(&self, ghost: Ghost) {
        let mut ghosts = self.ghosts();
        ghosts.retain(|kept| kept.clip != ghost.clip);
        ghosts.push_back(Arc::new(ghost));
        while ghosts.len() > MAX_ROLLOUTS
            || ghosts.iter().map(|ghost| ghost.bytes()).sum::<usize>() > MAX_ROLLOUT_BYTES
        {
            ghosts.pop_front();
        }
    }

    fn ghosts(&self) -> MutexGuard<'_, VecDeque<Arc<Ghost>>> {
        self.ghosts.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
