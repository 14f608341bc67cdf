//! Bad rows in launches on callers' streams, of which the host learns only after the launch.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use motiondeck_shared::error::{Error, Result};

use super::event::Event;
use super::launch::FaultMark;
use super::pinned::Pinned;
use crate::arena::Fence;

/// Readers share the words by their number, so only readers this far apart can hide each other's
/// fault.
pub(super) const FAULT_WORDS: usize = 4096;

/// The word of pinned memory in which the kernel marks one reader's bad rows.
#[derive(Clone)]
pub(super) struct FaultWord {
    words: Arc<Pinned>,
    reader: u32,
}

impl FaultWord {
    pub fn new(words: &Arc<Pinned>, reader: u32) -> Self {
        Self { words: Arc::clone(words), reader }
    }

    pub fn mark(&self) -> FaultMark {
        let address = self.words.address + (size_of::<u32>() * self.index()) as u64;
        FaultMark { address, tag: self.reader | 1 << 31 }
    }

    /// Fails, once, if a launch has met a bad row.
    pub fn check(&self) -> Result<()> {
        let word = self.words.word(self.index());
        if word.compare_exchange(self.mark().tag, 0, Relaxed, Relaxed).is_err() {
            return Ok(());
        }
        Err(Error::query(
            "an earlier sample gave NaN rows: each clip must be held, be of one skeleton and have \
             the channels, and each time, yaw and offset must be finite",
        ))
    }

    fn index(&self) -> usize {
        self.reader as usize % FAULT_WORDS
    }
}

/// A reader's launches so far. It outlives the reader, so that a bad row in the last is reported.
pub struct Launches {
    pub(super) fault: FaultWord,
    pub(super) ends: Vec<Arc<Event>>,
}

impl Launches {
    /// Blocks until they have ended.
    pub fn wait(&self) -> Result<()> {
        self.ends.iter().filter(|end| !end.passed()).try_for_each(|end| end.wait())
    }

    /// Whether they have ended. Fails, once, if one has met a bad row.
    pub fn poll(&self) -> Result<bool> {
        let have_ended = self.ends.iter().all(|end| end.passed());
        self.fault.check().map(|()| have_ended)
    }
}
