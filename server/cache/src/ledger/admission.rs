//! Whether a request fits, decided before anything is evicted.

use std::collections::HashSet;
use std::time::Instant;

use motiondeck_shared::error::Result;

use super::{ClipKey, Entry, Fill, Grip, Holder, HolderId, Ledger};
use crate::dataset::Dataset;
use crate::span::pages_for;

#[derive(Clone, Copy, Debug)]
pub struct Want {
    pub key: ClipKey,
    pub pages: u32,
}

impl Want {
    pub fn of(dataset: &Dataset, id: u32) -> Result<Self> {
        let clip = dataset.clip(id)?;
        let key = ClipKey { id, checksum: clip.checksum };
        Ok(Self { key, pages: pages_for(clip.bytes as usize) })
    }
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
    pub fn pages(&self) -> u64 {
        let clips = self.clips.iter().map(|want| u64::from(want.pages));
        clips.sum::<u64>() + u64::from(self.table_pages)
    }
}

impl Ledger {
    /// Admits a pin, taking room from look-aheads, and from viewers if nothing else would make it fit.
    pub fn admit_firm(&mut self, request: &Request) -> Admission {
        if let Some(holder) = self.admit_over_look_ahead(request) {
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

    /// Admits a pin into the slabs that are mapped already, for when the device will give no more.
    pub fn admit_without_growing(&mut self, request: &Request) -> Admission {
        let may_wait = self.holders.values().any(|holder| holder.grip == Grip::Brief);
        // A load in flight may have put some of its clips in a slab that it will not get.
        let is_loading = |want: &Want| self.is_held(want.key) && !self.residency(want.key).0;
        if may_wait && request.clips.iter().any(is_loading) {
            return Admission::Wait;
        }
        let barred = self.pool.bar_unmapped();
        let holder = self.admit_over_look_ahead(request);
        let free = self.room();
        self.pool.unbar(barred);
        match holder {
            Some(holder) => Admission::Admitted(holder),
            None if may_wait => Admission::Wait,
            None => Admission::Refused(Shortfall { needed: request.pages(), shared: 0, free }),
        }
    }

    /// Reserves a request's clips and table in one step, if free and idle pages are enough.
    pub fn admit_if_room(&mut self, request: &Request, grip: Grip) -> Option<HolderId> {
        if self.lacking(request) > 0 {
            return None;
        }

        // Hits are held first, so that making room for the misses cannot evict them.
        let missing: Vec<&Want> =
            request.clips.iter().filter(|want| !self.hold(want.key)).collect();
        self.hits += (request.clips.len() - missing.len()) as u64;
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

    /// How many more pages than are free or idle the request needs.
    pub(super) fn lacking(&self, request: &Request) -> u64 {
        if request.pages() <= self.room() {
            return 0;
        }
        let shared = request.clips.iter().filter(|want| self.is_held(want.key));
        let shared: u64 = shared.map(|want| u64::from(want.pages)).sum();
        (request.pages() - shared).saturating_sub(self.room())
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
