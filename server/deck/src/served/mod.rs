//! [`ServedDeck`]: what a server needs of a deck beyond its public interface.

mod datasets;

use std::cell::Cell;
use std::ops::Deref;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use motiondeck_cache::{Cache, Dataset, Pin, ViewerHold};
use motiondeck_import::ImportSpec;
use motiondeck_shared::error::{Error, Message, Result};

use self::datasets::DatasetRegistry;
pub use self::datasets::{DatasetRef, OpenVariant};
use crate::deck::{Deck, Journal, Source, refresh_debounce};
use crate::device::Caches;

/// How long a changed file must stay the same when nobody has said that it is finished.
const WATCH_DEBOUNCE: Duration = Duration::from_secs(2);
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
const LONGEST_RETRY: Duration = Duration::from_secs(3600);
/// Pausing for this many times as long as a rescan took keeps watching to a tenth of the time.
const PAUSE_PER_WORK: u32 = 9;

/// A deck that is being served, with the variants and versions of it that clients are using.
#[derive(Clone)]
pub struct ServedDeck {
    deck: Deck,
    registry: Arc<DatasetRegistry>,
}

impl Deref for ServedDeck {
    type Target = Deck;

    fn deref(&self) -> &Deck {
        &self.deck
    }
}

impl ServedDeck {
    /// Prepares to serve a deck. It fails in a forked child that cannot use the deck's device.
    pub fn new(deck: &Deck) -> Result<Self> {
        deck.pins()?;
        Ok(Self { deck: deck.clone(), registry: Arc::default() })
    }

    /// Imports sources for a cache on each of some devices. `warnings` are shown after the
    /// import's. With `watches`, a thread rescans the sources until the process ends.
    pub fn open(
        mut spec: ImportSpec,
        caches: Vec<Cache>,
        warnings: Vec<Message>,
        watches: bool,
    ) -> Result<Self> {
        spec.debounce = watches.then_some(WATCH_DEBOUNCE);
        let served = Self::new(&Deck::new(Source::files(spec), Caches::new(caches), warnings)?)?;
        if watches {
            let watched = served.clone();
            let thread = thread::Builder::new().name("motiondeck-watch".into());
            let started = thread.spawn(move || watched.watch());
            started.map_err(|error| Error::io(format!("cannot watch the sources: {error}")))?;
        }
        Ok(served)
    }

    /// Serves clips that are in no file. A refresh makes a new dataset of the same clips.
    pub fn of_dataset(dataset: Arc<Dataset>, cache: Cache) -> Result<Self> {
        Self::new(&Deck::new(Source::Fixed(dataset, None), Caches::new(vec![cache]), [])?)
    }

    /// A deck that keeps the dataset as it is now, and shares all else with this one.
    pub fn frozen(&self) -> Self {
        Self { deck: self.deck.frozen(), registry: Arc::clone(&self.registry) }
    }

    /// This process's caches, one for each device. HTTP and the viewer use the first.
    pub fn caches(&self) -> &[Cache] {
        self.deck.shared.caches.own().unwrap_or_default()
    }

    /// What trainers have reported, for the viewer.
    pub fn journal(&self) -> &Journal {
        self.deck.journal()
    }

    /// The HTTP address of the server that the deck is attached to, if it is attached.
    pub fn attached_url(&self) -> Option<Result<String>> {
        Some(self.deck.shared.source.attachment()?.url())
    }

    /// Whether the clips come over a network. Only such a source asks for batches this large.
    pub fn is_remote(&self) -> bool {
        self.dataset().source().batch_bytes() >= crate::remote::network::LOAD_BYTES
    }

    /// [`Deck::pin`] on behalf of a client, which the cache lists as the holder.
    pub fn pin_for(&self, owner: &str, clips: &[u32]) -> Result<Pin> {
        self.pins()?.clips(&self.dataset(), clips, owner)
    }

    /// Holds a clip for a viewer. `None` if pins leave no room for it.
    pub fn view(&self, clip: u32) -> Result<Option<ViewerHold>> {
        let Some(cache) = self.caches().first() else { return Ok(None) };
        cache.view(&self.dataset(), clip, "viewer")
    }

    /// The text of a manifest of some live clips, in this order.
    pub fn manifest(&self, clips: &[u32]) -> Result<String> {
        let Source::Files(spec) = &self.deck.shared.source else {
            let why = "these clips' files are on their server; export the list from its own viewer";
            return Err(Error::query(why));
        };
        let dataset = self.dataset();
        // An import's plan is too large to keep for this, and the store makes it quick to redo.
        spec.import()?.manifest(clips.iter().map(|&id| dataset[id].name.as_str()))
    }

    /// Refreshes the deck because a client has asked, and logs what that changed.
    pub fn rescan(&self) -> Result<()> {
        self.rescan_with(&refresh_debounce)
    }

    fn rescan_with(&self, wait: &dyn Fn()) -> Result<()> {
        let Some([before, after]) = self.refresh_with(wait)? else { return Ok(()) };
        let is_new =
            |new: &&Message| before.report.warnings.iter().all(|old| gist(old) != gist(new));
        after.report.warnings.iter().filter(is_new).for_each(|warning| log::warn!("{warning}"));
        if before.dataset.hash() != after.dataset.hash() {
            log::info!("rescan: {}", changes(&before.dataset, &after.dataset));
        }
        drop(before);
        after.trim_heap();
        Ok(())
    }

    /// Rescans for ever. It polls, because network file systems send no events.
    fn watch(&self) {
        let mut pause = SHORTEST_PAUSE;
        let mut last = None;
        let mut logged = None;
        loop {
            thread::sleep(pause);
            let start = Instant::now();
            let waited = Cell::new(Duration::ZERO);
            let wait = || {
                thread::sleep(WATCH_DEBOUNCE);
                waited.update(|waited| waited + WATCH_DEBOUNCE);
            };
            let failure = self.rescan_with(&wait).err();
            let work = start.elapsed().saturating_sub(waited.get());
            pause = match failure {
                // Each try may fill the disk again, and checkpoints may go to the same disk.
                Some(Error::Io(_)) => (2 * pause).max(work * PAUSE_PER_WORK).min(LONGEST_RETRY),
                _ => (work * PAUSE_PER_WORK).clamp(SHORTEST_PAUSE, LONGEST_PAUSE),
            };
            // A rescan may catch a manifest half saved, so only a failure that repeats is logged.
            if failure == last && failure != logged {
                failure.iter().for_each(|why| log::error!("{}", rescan_failure(why)));
                logged.clone_from(&failure);
            }
            last = failure;
        }
    }
}

/// What to tell the user about a rescan that failed.
pub fn rescan_failure(why: &Error) -> String {
    format!("the rescan failed, and the clips are as they were: {why}")
}

/// A warning without its list of files, so that an assumption is not logged again for each new file.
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
