//! A server's rescans: when a client asks, and for `--watch`.
//!
//! Watching is polling, because network file systems send no events.

use std::cell::Cell;
use std::sync::{Arc, PoisonError, Weak};
use std::thread;
use std::time::{Duration, Instant};

use motiondeck_cache::Dataset;
use motiondeck_shared::error::{Error, Result};

use super::{Deck, Opened, Parts};

/// How long a changed file must rest when nobody has said that it is finished.
pub const WATCHED_REST: Duration = Duration::from_secs(2);
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
const LONGEST_RETRY: Duration = Duration::from_secs(3600);
/// So that watching a large or distant folder takes a tenth of the time.
const PAUSE_PER_WORK: u32 = 9;

impl Deck {
    /// Refreshes it and its variants, and logs what that changed.
    pub fn rescan(&self, wait: &dyn Fn()) -> Result<()> {
        let before = self.refresh_after(wait)?;
        let after = self.opened(Opened::clone);
        if Arc::ptr_eq(&before.dataset, &after.dataset) {
            return Ok(());
        }
        let is_new = |it: &&String| !before.warnings.iter().any(|known| gist(known) == gist(it));
        after.warnings.iter().filter(is_new).for_each(|warning| log::warn!("{warning}"));
        if before.dataset.hash() != after.dataset.hash() {
            log::info!("rescan: {}", changes(&before.dataset, &after.dataset));
        }
        drop(before);
        after.sweep();
        let variants = self.0.variants.lock().unwrap_or_else(PoisonError::into_inner).clone();
        for variant in variants.iter().filter_map(Weak::upgrade) {
            if let Err(why) = Self(variant).refresh_after(wait) {
                log::warn!("a drop-in class's clips are as they were: {why}");
            }
        }
        Ok(())
    }

    /// Rescans for as long as the deck lasts.
    pub fn watch(&self) -> Result<()> {
        let deck = Arc::downgrade(&self.0);
        let thread = thread::Builder::new().name("motiondeck-watch".into());
        let started = thread.spawn(move || poll(&deck));
        started.map(drop).map_err(|error| Error::io(format!("cannot watch the sources: {error}")))
    }
}

fn poll(deck: &Weak<Parts>) -> Option<()> {
    let mut pause = SHORTEST_PAUSE;
    let mut last = None;
    let mut told = None;
    loop {
        thread::sleep(pause);
        let start = Instant::now();
        let waited = Cell::new(Duration::ZERO);
        let wait = || {
            thread::sleep(WATCHED_REST);
            waited.update(|waited| waited + WATCHED_REST);
        };
        let failure = Deck(deck.upgrade()?).rescan(&wait).err();
        let work = start.elapsed().saturating_sub(waited.get());
        pause = match failure {
            // Each try may fill the disk once more, and it may be the one that checkpoints go to.
            Some(Error::Io(_)) => (2 * pause).max(work * PAUSE_PER_WORK).min(LONGEST_RETRY),
            _ => (work * PAUSE_PER_WORK).clamp(SHORTEST_PAUSE, LONGEST_PAUSE),
        };
        // A failure is told once, and only if it lasts: a look may catch a manifest half saved.
        if failure == last && failure != told {
            failure.iter().for_each(|why| log::error!("{}", unchanged(why)));
            told.clone_from(&failure);
        }
        last = failure;
    }
}

/// What to say of a rescan that failed.
pub fn unchanged(why: &Error) -> String {
    format!("the rescan failed, and the clips are as they were: {why}")
}

/// An assumption is news once, and not again for each file that it is made of.
fn gist(warning: &str) -> &str {
    let assumption = warning.split_once(": ").filter(|_| !warning.starts_with("skipped"));
    assumption.map_or(warning, |(_, text)| text)
}

fn changes(before: &Dataset, after: &Dataset) -> String {
    let stayed = before.live_ids().filter(|&id| after.is_live(id));
    let changed = stayed.clone().filter(|&id| before[id].version() != after[id].version()).count();
    let stayed = stayed.count();
    let clips = after.live_count();
    let added = clips - stayed;
    let removed = before.live_count() - stayed;
    format!("{clips} clips: {added} added, {changed} changed, {removed} removed")
}
