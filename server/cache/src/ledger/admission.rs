//! Whether a request fits, decided before anything is evicted.

use std::collections::HashSet;
use std::time::Instant;

use super::{ClipKey, Entry, Fill, Grip, Holder, HolderId, Ledger};

#[derive(Clone, Copy, Debug)]
pub struct Want {
    pub key: ClipKey,
    pub pages: u32,
}

pub struct Request<'a> {
    pub owner: &'a str,
    /// Distinct. On release they become idle in this order, so the first is evicted first.
    pub clips: &'a [Want],
    pub table_pages: u32,
}

#[derive(Debug, PartialEq)]
pub enum Admission {
    Admitted(HolderId),
    /// It will fit once the brief holders have gone.
    Wait,
    /// Nothing has changed.
    Refused(Shortfall),
}

/// Why other pins leave too little room, in pages.
#[derive(Debug, PartialEq)]
pub struct Shortfall {
    /// Of the request's clips and table, less what is `shared`.
    pub needed: u64,
    /// Of the request's clips that other pins hold already.
    pub shared: u64,
    /// What no pin holds.
    pub free: u64,
}

impl Request<'_> {
    fn pages(&self) -> u64 {
        let clips = self.clips.iter().map(|want| u64::from(want.pages));
        clips.sum::<u64>() + u64::from(self.table_pages)
    }
}

impl Ledger {
    /// Admits a pin, taking room from viewers if nothing else would make it fit.
    pub fn admit_firm(&mut self, request: &Request) -> Admission {
        if let Some(holder) = self.admit_if_room(request, Grip::Firm) {
            return Admission::Admitted(holder);
        }
        let wanted: HashSet<ClipKey> = request.clips.iter().map(|want| want.key).collect();
        let needed_pages = request.pages();
        let (pinned, pinned_pages) = self.held_beside(&wanted, Grip::Firm);
        if needed_pages + pinned_pages > self.pool.capacity() {
            let (_, all_pinned_pages) = self.held_beside(&HashSet::new(), Grip::Firm);
            let shared = all_pinned_pages - pinned_pages;
            let free = self.pool.capacity() - all_pinned_pages;
            return Admission::Refused(Shortfall { needed: needed_pages - shared, shared, free });
        }

        let (viewed, mut kept_pages) = self.held_beside(&wanted, Grip::Yielding);
        let mut in_the_way: Vec<ClipKey> = viewed.difference(&pinned).copied().collect();
        // The largest go first, so that the fewest viewers are disturbed.
        in_the_way.sort_by_key(|&key| (self.pages(key).len(), key));
        while needed_pages + kept_pages > self.pool.capacity() {
            let key = in_the_way.pop().expect("it fits beside the pins alone");
            kept_pages -= self.pages(key).len() as u64;
            self.release_viewers_of(key);
        }
        self.admit_if_room(request, Grip::Firm).map_or(Admission::Wait, Admission::Admitted)
    }

    /// Reserves a request's clips and table in one step, if free and idle pages are enough.
    pub fn admit_if_room(&mut self, request: &Request, grip: Grip) -> Option<HolderId> {
        let is_held = |want: &&Want| self.entries.get(&want.key).is_some_and(|e| e.holds > 0);
        let shared: u64 = request.clips.iter().filter(is_held).map(|w| u64::from(w.pages)).sum();
        if request.pages() - shared > self.pool.free() + self.idle_pages {
            return None;
        }

        // Hits are held first, so that making room for the misses cannot evict them.
        let missing: Vec<&Want> = request.clips.iter().filter(|want| !self.hit(want.key)).collect();
        self.count_misses(missing.len());
        let missing_pages: u64 = missing.iter().map(|want| u64::from(want.pages)).sum();
        while self.pool.free() < missing_pages + u64::from(request.table_pages) {
            assert!(self.drop_oldest_idle(), "the idle pages were counted");
            self.evictions += 1;
        }
        for want in missing {
            let pages = self.pool.take(want.pages);
            self.entries.insert(want.key, Entry { pages, fill: Fill::Reserved, holds: 1 });
        }

        let holder = Holder {
            grip,
            owner: request.owner.into(),
            clips: request.clips.iter().map(|want| want.key).collect(),
            table: self.pool.take(request.table_pages),
            pages: request.pages(),
            since: Instant::now(),
        };
        let id = self.next_holder;
        self.next_holder += 1;
        self.holders.insert(id, holder);
        Some(id)
    }

    /// Adds a hold on a clip, if it has an entry.
    fn hit(&mut self, key: ClipKey) -> bool {
        let Some(entry) = self.entries.get_mut(&key) else { return false };
        if self.idle.pop(&key).is_some() {
            self.idle_pages -= entry.pages.len() as u64;
        }
        entry.holds += 1;
        self.hits += 1;
        true
    }

    /// The clips outside `wanted` that are held with at least `grip`, and the pages of those clips
    /// and of their holders' tables.
    fn held_beside(&self, wanted: &HashSet<ClipKey>, grip: Grip) -> (HashSet<ClipKey>, u64) {
        let holders = self.holders.values().filter(|holder| holder.grip >= grip);
        let held = holders.clone().flat_map(|holder| &holder.clips);
        let clips: HashSet<ClipKey> = held.filter(|key| !wanted.contains(key)).copied().collect();
        let clip_pages = clips.iter().map(|&key| self.pages(key).len());
        let pages: usize = clip_pages.chain(holders.map(|holder| holder.table.len())).sum();
        (clips, pages as u64)
    }

    /// A viewer holds one clip and has no table, so nothing reads through its hold.
    fn release_viewers_of(&mut self, key: ClipKey) {
        let views = |holder: &Holder| holder.grip == Grip::Yielding && holder.clips == [key];
        let viewers = self.holders.iter().filter(|(_, holder)| views(holder));
        for id in viewers.map(|(&id, _)| id).collect::<Vec<_>>() {
            self.release(id);
        }
    }
}
