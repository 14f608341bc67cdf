//! The cache's decisions: what is where, who holds it, and what goes next.
//!
//! The ledger is plain and single-threaded. It deals in keys and page numbers, and never touches a device.
//! Changing a holder costs time in the clips that move, and none in those that stay.

mod admission;
mod pool;
#[cfg(test)]
mod recount;

use std::collections::{BTreeMap, HashMap};
use std::time::Instant;

use lru::LruCache;
use motiondeck_shared::report::{CacheStats, HolderStats};
use serde::{Deserialize, Serialize};

pub use self::admission::{Admission, ClipRequest, Request, Room};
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

/// A clip's state in a cache.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Residency {
    /// Whether the clip's frames are in the cache.
    pub resident: bool,
    /// How many pins, viewers and reads hold the clip.
    pub holds: u32,
}

/// Names a holder. An id is never reused.
pub type HolderId = u64;

/// The clips that a holder no longer needs once its new ones have arrived.
#[derive(Clone, Copy)]
pub struct Outgoing<'a> {
    pub holder: HolderId,
    pub clips: &'a [ClipKey],
}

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

impl Entry {
    fn residency(&self) -> Residency {
        Residency { resident: self.fill == Fill::Sealed, holds: self.holds }
    }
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
    /// The device, and the running counts. [`Self::stats`] fills in the rest.
    pub counts: CacheStats,
    /// Not under SipHash: a read with no lease looks each of its clips up five times.
    entries: HashMap<ClipKey, Entry, lru::DefaultHasher>,
    holders: BTreeMap<HolderId, Holder>,
    /// Sealed clips with no holder. Eviction draws from here alone, so it cannot reach a held one.
    idle: LruCache<ClipKey, ()>,
    idle_pages: u64,
    next_holder: HolderId,
}

pub fn bytes(pages: u64) -> u64 {
    pages * PAGE_BYTES as u64
}

impl Ledger {
    pub fn new(geometry: Geometry, device: String) -> Self {
        let mut counts = CacheStats::default();
        counts.device = device;
        Self {
            pool: Pool::new(geometry),
            counts,
            entries: HashMap::default(),
            holders: BTreeMap::new(),
            idle: LruCache::unbounded(),
            idle_pages: 0,
            next_holder: 1,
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
        self.pool.mapped_slabs(false)
    }

    /// Gives `to` a hold on every clip of `from`, which are sealed, and releases `from`.
    pub fn merge(&mut self, from: HolderId, to: HolderId) {
        let clips = self.holders.get(&from).map(|holder| holder.clips().collect());
        self.restore(to, clips.unwrap_or_default());
        self.release(from);
    }

    /// Ends the holder's hold on each outgoing clip that it has, and returns those clips.
    pub fn remove_clips(&mut self, Outgoing { holder, clips }: Outgoing) -> Vec<ClipKey> {
        let removed: Vec<_> =
            clips.iter().copied().filter(|&key| self.detach(holder, key)).collect();
        removed.iter().for_each(|&key| _ = self.unhold(key));
        removed
    }

    /// Moves the outgoing clips to a new, transient holder, which can be released later.
    pub fn split_off(&mut self, outgoing: Outgoing) -> HolderId {
        let owner = self.holders.get(&outgoing.holder).map_or("", |holder| &holder.owner);
        let id = self.insert(Holder::new(owner, Priority::Transient));
        let removed = self.remove_clips(outgoing);
        self.restore(id, removed);
        id
    }

    pub fn is_holding(&self, id: HolderId) -> bool {
        self.holders.contains_key(&id)
    }

    /// Whether a clip has been merged into a holder, and has not left it since.
    pub fn has_clip(&self, id: HolderId, key: ClipKey) -> bool {
        self.holders.get(&id).is_some_and(|holder| holder.merged.contains(&key))
    }

    /// How many clips a holder has.
    pub fn clip_count(&self, id: HolderId) -> usize {
        self.holders.get(&id).map_or(0, |holder| holder.admitted.len() + holder.merged.len())
    }

    /// The pages of a held clip.
    pub fn pages(&self, key: ClipKey) -> &[Page] {
        &self.entries[&key].pages
    }

    pub fn table_pages(&self, id: HolderId) -> &[Page] {
        &self.holders[&id].table
    }

    pub fn residency(&self, key: ClipKey) -> Residency {
        self.entries.get(&key).map(Entry::residency).unwrap_or_default()
    }

    /// Every clip that has an entry.
    pub fn residencies(&self) -> impl Iterator<Item = (ClipKey, Residency)> {
        self.entries.iter().map(|(&key, entry)| (key, entry.residency()))
    }

    pub fn stats(&self) -> CacheStats {
        let mut stats = self.counts.clone();
        stats.budget_bytes = bytes(self.pool.capacity());
        stats.allocated_bytes = self.pool.charged_bytes;
        stats.peak_allocated_bytes = self.pool.peak_charged_bytes;
        stats.resident_bytes = bytes(self.pool.used());
        stats.held_bytes = bytes(self.pool.used() - self.idle_pages);
        stats.resident_clips = self.entries.len() as u64;
        stats.held_clips = (self.entries.len() - self.idle.len()) as u64;
        stats
    }

    /// The holders with at least this priority, apart from one, largest first.
    pub fn holders(&self, priority: Priority, but: Option<HolderId>) -> Vec<HolderStats> {
        let report = |holder: &Holder| {
            let mut stats = HolderStats::default();
            stats.owner.clone_from(&holder.owner);
            stats.device.clone_from(&self.counts.device);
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

    /// Adds sealed clips to a holder. Only an admission or a trim evicts, so clips that were just
    /// removed are still there.
    fn restore(&mut self, id: HolderId, clips: Vec<ClipKey>) {
        for key in clips {
            let Some(holder) = self.holders.get_mut(&id) else { return };
            if holder.merged.put(key, ()).is_none() {
                holder.pages += self.entries[&key].pages.len() as u64;
                self.hold(key);
            }
        }
    }

    /// Takes a clip off a holder's list, if it is there. The caller then unholds the clip.
    fn detach(&mut self, id: HolderId, key: ClipKey) -> bool {
        let Some(holder) = self.holders.get_mut(&id) else { return false };
        holder.admitted.drain(..).for_each(|key| _ = holder.merged.put(key, ()));
        let pages = holder.merged.pop(&key).map(|()| self.entries[&key].pages.len() as u64);
        holder.pages -= pages.unwrap_or(0);
        pages.is_some()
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
