//! Whether a request fits, decided before anything is evicted.

use std::collections::HashSet;

use motiondeck_shared::error::Result;

use super::{ClipKey, Entry, Fill, Holder, HolderId, Ledger, Priority};
use crate::dataset::Dataset;
use crate::span::pages_for;

/// A clip to hold, and the pages that it takes.
#[derive(Clone, Copy, Debug)]
pub struct ClipRequest {
    pub key: ClipKey,
    pub pages: u32,
}

impl ClipRequest {
    pub fn of(dataset: &Dataset, id: u32) -> Result<Self> {
        let clip = dataset.clip(id)?;
        let key = ClipKey { id, checksum: clip.checksum };
        Ok(Self { key, pages: pages_for(clip.bytes as usize) })
    }
}

pub struct Request<'a> {
    pub owner: &'a str,
    /// Distinct. On release they become idle in this order, so the first is evicted first.
    pub clips: &'a [ClipRequest],
    pub table_pages: u32,
}

#[derive(Debug, PartialEq)]
pub enum Admission {
    Admitted(HolderId),
    /// The request will fit once the transient holders have gone.
    Wait,
    /// Nothing has changed.
    Refused(Shortfall),
}

/// Why other pins leave too little room, in pages.
#[derive(Debug, PartialEq)]
pub struct Shortfall {
    /// The request's clips and table, less what is `shared`.
    pub needed: u64,
    /// The request's clips that other pins hold already.
    pub shared: u64,
    /// What no pin holds.
    pub free: u64,
}

impl Request<'_> {
    pub fn pages(&self) -> u64 {
        let clips = self.clips.iter().map(|clip| u64::from(clip.pages));
        clips.sum::<u64>() + u64::from(self.table_pages)
    }

    fn keys(&self) -> HashSet<ClipKey> {
        self.clips.iter().map(|clip| clip.key).collect()
    }
}

impl Ledger {
    /// Admits a pin, taking room from prefetches, and from viewers if nothing else would make it fit.
    pub fn admit_pinned(&mut self, request: &Request) -> Admission {
        if let Some(holder) = self.admit_over_prefetch(request) {
            return Admission::Admitted(holder);
        }
        if let Some(shortfall) = self.shortfall(request) {
            return Admission::Refused(shortfall);
        }
        let wanted = request.keys();
        let (pinned, _) = self.held_beside(&wanted, Priority::Pinned);
        let needed_pages = request.pages();
        let (viewed, mut kept_pages) = self.held_beside(&wanted, Priority::Viewer);
        let mut in_the_way: Vec<ClipKey> = viewed.difference(&pinned).copied().collect();
        // The largest go first, so that the fewest viewers are disturbed.
        in_the_way.sort_by_key(|&key| (self.pages(key).len(), key));
        while needed_pages + kept_pages > self.pool.capacity() {
            let key = in_the_way.pop().expect("it fits beside the pins alone");
            kept_pages -= self.pages(key).len() as u64;
            self.release_viewers_of(key);
        }
        self.admit_if_room(request, Priority::Pinned).map_or(Admission::Wait, Admission::Admitted)
    }

    /// Why a request cannot fit beside the other pins, if it cannot.
    pub(super) fn shortfall(&self, request: &Request) -> Option<Shortfall> {
        let (_, others) = self.held_beside(&request.keys(), Priority::Pinned);
        (request.pages() + others > self.pool.capacity()).then(|| {
            let (_, pinned) = self.held_beside(&HashSet::new(), Priority::Pinned);
            let shared = pinned - others;
            Shortfall {
                needed: request.pages() - shared,
                shared,
                free: self.pool.capacity() - pinned,
            }
        })
    }

    /// Admits a pin into the slabs that are mapped already, for when the device will give no more.
    pub fn admit_without_growing(&mut self, request: &Request) -> Admission {
        let may_wait = self.holders.values().any(|holder| holder.priority == Priority::Transient);
        // A load in flight may have put some of its clips in a slab that it will not get.
        if may_wait && request.clips.iter().any(|clip| self.is_loading(clip.key)) {
            return Admission::Wait;
        }
        let barred = self.pool.bar_unmapped();
        let holder = self.admit_over_prefetch(request);
        let free = self.room();
        self.pool.unbar(barred);
        match holder {
            Some(holder) => Admission::Admitted(holder),
            None if may_wait => Admission::Wait,
            None => Admission::Refused(Shortfall { needed: request.pages(), shared: 0, free }),
        }
    }

    /// Reserves a request's clips and table in one step, if free and idle pages are enough.
    pub fn admit_if_room(&mut self, request: &Request, priority: Priority) -> Option<HolderId> {
        if self.lacking(request) > 0 {
            return None;
        }

        // Hits are held first, so that making room for the misses cannot evict them.
        let missing: Vec<&ClipRequest> =
            request.clips.iter().filter(|clip| !self.hold(clip.key)).collect();
        self.hits += (request.clips.len() - missing.len()) as u64;
        self.count_misses(missing.len());
        let missing_pages: u64 = missing.iter().map(|clip| u64::from(clip.pages)).sum();
        while self.pool.free() < missing_pages + u64::from(request.table_pages) {
            assert!(self.drop_oldest_idle(), "the idle pages were counted");
            self.evictions += 1;
        }
        for clip in missing {
            let pages = self.pool.take(clip.pages);
            self.entries.insert(clip.key, Entry { pages, fill: Fill::Reserved, holds: 1 });
        }

        let holder = Holder {
            admitted: request.clips.iter().map(|clip| clip.key).collect(),
            table: self.pool.take(request.table_pages),
            pages: request.pages(),
            ..Holder::new(request.owner, priority)
        };
        Some(self.insert(holder))
    }

    /// How many more pages than are free or idle the request needs.
    pub(super) fn lacking(&self, request: &Request) -> u64 {
        if request.pages() <= self.room() {
            return 0;
        }
        let shared = request.clips.iter().filter(|clip| self.is_held(clip.key));
        let shared: u64 = shared.map(|clip| u64::from(clip.pages)).sum();
        (request.pages() - shared).saturating_sub(self.room())
    }

    /// The clips outside `wanted` that are held with at least `priority`, and the pages of those clips
    /// and of their holders' tables.
    fn held_beside(
        &self,
        wanted: &HashSet<ClipKey>,
        priority: Priority,
    ) -> (HashSet<ClipKey>, u64) {
        let holders = self.holders.values().filter(|holder| holder.priority >= priority);
        let held = holders.clone().flat_map(Holder::clips);
        let clips: HashSet<ClipKey> = held.filter(|key| !wanted.contains(key)).collect();
        let clip_pages = clips.iter().map(|&key| self.pages(key).len());
        let pages: usize = clip_pages.chain(holders.map(|holder| holder.table.len())).sum();
        (clips, pages as u64)
    }

    /// A viewer holds one clip and has no table, so nothing reads through its hold.
    fn release_viewers_of(&mut self, key: ClipKey) {
        let views =
            |holder: &Holder| holder.priority == Priority::Viewer && holder.admitted == [key];
        let viewers = self.holders.iter().filter(|(_, holder)| views(holder));
        for id in viewers.map(|(&id, _)| id).collect::<Vec<_>>() {
            self.release(id);
        }
    }
}
