//! The cache's decisions: what is where, who holds it, and what goes next.
//!
//! The ledger is plain and single-threaded. It deals in keys and page numbers, and never touches a device.

mod admission;
mod exchange;
mod pool;
#[cfg(test)]
mod recount;

use std::collections::{BTreeMap, HashMap};
use std::time::Instant;

use lru::LruCache;
use motiondeck_shared::report::{CacheStats, HolderStats};
use serde::{Deserialize, Serialize};

pub use self::admission::{Admission, ClipRequest, Request, Shortfall};
pub use self::exchange::Outgoing;
pub use self::pool::Geometry;
use self::pool::Pool;
use crate::span::{PAGE_BYTES, Page};

/// One version of one clip.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ClipKey {
    /// The clip's id in its dataset.
    pub id: u32,
    /// The checksum of the encoded clip.
    pub checksum: u64,
}

/// Names a holder. An id is never reused.
pub type HolderId = u64;

/// What a holder does when a new pin needs its room. Eviction and trim never take a held clip.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    /// A read in progress, or released clips that a stream may still read. The new pin waits.
    Transient,
    /// A sampler's upcoming clips. The new pin takes as many as it needs.
    Prefetch,
    /// A viewer, which is released only if the new pin would otherwise fail.
    Viewer,
    /// Another pin. The new pin is refused.
    Pinned,
}

/// A clip's pages are reserved, then filled by one holder, then sealed and never changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fill {
    Reserved,
    Loading(HolderId),
    Sealed,
}

struct Entry {
    pages: Vec<Page>,
    fill: Fill,
    holds: u32,
}

struct Holder {
    priority: Priority,
    owner: String,
    /// The clips that the holder was admitted with. Most holders never change, and a list is quick.
    admitted: Vec<ClipKey>,
    /// The clips of a holder that has changed, from which any one can be removed. The latest is first.
    merged: LruCache<ClipKey, ()>,
    table: Vec<Page>,
    /// The pages of the clips and the table together.
    pages: u64,
    since: Instant,
}

impl Holder {
    fn new(owner: &str, priority: Priority) -> Self {
        Self {
            priority,
            owner: owner.into(),
            admitted: Vec::new(),
            merged: LruCache::unbounded(),
            table: Vec::new(),
            pages: 0,
            since: Instant::now(),
        }
    }

    /// The clips, in the order in which they came.
    fn clips(&self) -> impl Iterator<Item = ClipKey> + Clone {
        self.admitted.iter().chain(self.merged.iter().rev().map(|(key, ())| key)).copied()
    }
}

pub struct Ledger {
    pub pool: Pool,
    /// Not under SipHash: a read with no lease looks each of its clips up five times.
    entries: HashMap<ClipKey, Entry, lru::DefaultHasher>,
    holders: BTreeMap<HolderId, Holder>,
    /// Sealed clips with no holder. Eviction draws from here alone, so it cannot reach a held one.
    idle: LruCache<ClipKey, ()>,
    idle_pages: u64,
    next_holder: HolderId,
    hits: u64,
    misses: u64,
    evictions: u64,
    stalls: u64,
    stall_seconds: f64,
}

pub fn bytes(pages: u64) -> u64 {
    pages * PAGE_BYTES as u64
}

impl Ledger {
    pub fn new(geometry: Geometry) -> Self {
        Self {
            pool: Pool::new(geometry),
            entries: HashMap::default(),
            holders: BTreeMap::new(),
            idle: LruCache::unbounded(),
            idle_pages: 0,
            next_holder: 1,
            hits: 0,
            misses: 0,
            evictions: 0,
            stalls: 0,
            stall_seconds: 0.0,
        }
    }

    /// Makes `holder` the loader of a clip that it holds, if the clip has none and needs one.
    /// Returns the state that it found.
    pub fn claim(&mut self, holder: HolderId, key: ClipKey) -> Fill {
        let entry = self.held(key);
        let found = entry.fill;
        if found == Fill::Reserved {
            entry.fill = Fill::Loading(holder);
        }
        found
    }

    /// Marks a claimed clip as written.
    pub fn seal(&mut self, key: ClipKey) {
        self.held(key).fill = Fill::Sealed;
    }

    /// Ends a hold, unless a pin has ended it already. Loads that it had claimed fall to the clips'
    /// other holders.
    pub fn release(&mut self, id: HolderId) {
        let Some(holder) = self.holders.remove(&id) else { return };
        self.pool.give_back(&holder.table);
        for key in holder.clips() {
            let entry = self.held(key);
            if entry.fill == Fill::Loading(id) {
                entry.fill = Fill::Reserved;
            }
            self.unhold(key);
        }
    }

    pub fn set_priority(&mut self, id: HolderId, priority: Priority) {
        if let Some(holder) = self.holders.get_mut(&id) {
            holder.priority = priority;
        }
    }

    /// Drops every unheld clip, and returns the slabs that can go back to the device.
    pub fn trim(&mut self) -> Vec<usize> {
        while self.drop_oldest_idle() {}
        self.pool.empty_slabs()
    }

    /// Counts clips that were read from the store without entering the cache.
    pub fn count_misses(&mut self, clips: usize) {
        self.misses += clips as u64;
    }

    /// Counts an assignment that has been waiting for a load.
    pub fn count_stall(&mut self, since: Instant) {
        self.stalls += 1;
        self.stall_seconds += since.elapsed().as_secs_f64();
    }

    pub fn is_holding(&self, id: HolderId) -> bool {
        self.holders.contains_key(&id)
    }

    /// The pages of a held clip.
    pub fn pages(&self, key: ClipKey) -> &[Page] {
        &self.entries[&key].pages
    }

    /// How many pages a holder's clips and table take.
    pub fn pages_of(&self, id: HolderId) -> u64 {
        self.holders.get(&id).map_or(0, |holder| holder.pages)
    }

    pub fn table_pages(&self, id: HolderId) -> &[Page] {
        &self.holders[&id].table
    }

    /// Whether a clip is sealed, and how many hold it.
    pub fn residency(&self, key: ClipKey) -> (bool, u32) {
        self.entries.get(&key).map_or((false, 0), |entry| (entry.fill == Fill::Sealed, entry.holds))
    }

    /// Every clip that has an entry, whether it is sealed, and how many hold it.
    pub fn residencies(&self) -> impl Iterator<Item = (ClipKey, bool, u32)> {
        self.entries.iter().map(|(&key, entry)| (key, entry.fill == Fill::Sealed, entry.holds))
    }

    pub fn stats(&self, device: String) -> CacheStats {
        let mut stats = CacheStats::default();
        stats.device = device;
        stats.budget_bytes = bytes(self.pool.capacity());
        stats.allocated_bytes = self.pool.charged_bytes();
        stats.peak_allocated_bytes = self.pool.peak_charged_bytes();
        stats.resident_bytes = bytes(self.pool.used());
        stats.held_bytes = bytes(self.pool.used() - self.idle_pages);
        stats.resident_clips = self.entries.len() as u64;
        stats.held_clips = (self.entries.len() - self.idle.len()) as u64;
        stats.hits = self.hits;
        stats.misses = self.misses;
        stats.evictions = self.evictions;
        stats.stalls = self.stalls;
        stats.stall_seconds = self.stall_seconds;
        stats
    }

    /// The holders with at least this priority, apart from one, largest first.
    pub fn holders(
        &self,
        priority: Priority,
        but: Option<HolderId>,
        device: &str,
    ) -> Vec<HolderStats> {
        let report = |holder: &Holder| {
            let mut stats = HolderStats::default();
            stats.owner.clone_from(&holder.owner);
            stats.device = device.into();
            stats.clips = (holder.admitted.len() + holder.merged.len()) as u64;
            stats.bytes = bytes(holder.pages);
            stats.age_s = holder.since.elapsed().as_secs_f64();
            stats
        };
        let others = self.holders.iter().filter(|&(&id, _)| Some(id) != but);
        let listed = others.map(|(_, holder)| holder).filter(|holder| holder.priority >= priority);
        let mut holders: Vec<_> = listed.map(report).collect();
        holders.sort_by_key(|holder| std::cmp::Reverse(holder.bytes));
        holders
    }

    fn insert(&mut self, holder: Holder) -> HolderId {
        let id = self.next_holder;
        self.next_holder += 1;
        self.holders.insert(id, holder);
        id
    }

    fn is_loading(&self, key: ClipKey) -> bool {
        self.entries.get(&key).is_some_and(|entry| entry.fill != Fill::Sealed)
    }

    fn held(&mut self, key: ClipKey) -> &mut Entry {
        self.entries.get_mut(&key).expect("a held clip has an entry")
    }

    fn is_held(&self, key: ClipKey) -> bool {
        self.entries.get(&key).is_some_and(|entry| entry.holds > 0)
    }

    /// The pages that no one holds.
    fn room(&self) -> u64 {
        self.pool.free() + self.idle_pages
    }

    /// Adds a hold on a clip, if it has an entry.
    fn hold(&mut self, key: ClipKey) -> bool {
        let Some(entry) = self.entries.get_mut(&key) else { return false };
        if entry.holds == 0 && self.idle.pop(&key).is_some() {
            self.idle_pages -= entry.pages.len() as u64;
        }
        entry.holds += 1;
        true
    }

    /// Takes a hold off a clip, and returns how much room that made.
    fn unhold(&mut self, key: ClipKey) -> u64 {
        let entry = self.held(key);
        entry.holds -= 1;
        match (entry.holds, entry.fill, entry.pages.len() as u64) {
            (0, Fill::Sealed, pages) => {
                self.idle_pages += pages;
                self.idle.put(key, ());
                pages
            }
            (0, ..) => self.forget(key),
            _ => 0,
        }
    }

    /// False if every clip is held.
    fn drop_oldest_idle(&mut self) -> bool {
        let Some((key, ())) = self.idle.pop_lru() else { return false };
        self.idle_pages -= self.forget(key);
        true
    }

    /// Frees an unheld clip's pages, and returns how many they were.
    fn forget(&mut self, key: ClipKey) -> u64 {
        let entry = self.entries.remove(&key).expect("only entries are forgotten");
        assert_eq!(entry.holds, 0, "held frames are never deleted");
        self.pool.give_back(&entry.pages);
        entry.pages.len() as u64
    }
}
