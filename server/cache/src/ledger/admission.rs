//! Whether a request fits, decided before anything is evicted, and the message if it does not.

use std::collections::HashSet;

use bytesize::ByteSize;
use motiondeck_shared::error::{Error, Result};
use motiondeck_shared::report::HolderStats;
use serde::{Deserialize, Serialize};

use super::{ClipKey, Entry, Fill, Holder, HolderId, Ledger, Outgoing, Priority, bytes};
use crate::dataset::Dataset;
use crate::span::pages_for;

const HOLDERS_NAMED: usize = 5;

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
    Refused,
}

/// The room that a table of rows has for clips, in bytes. Only pins count against it, since a new
/// pin can take the room of every other holder.
#[derive(Serialize, Deserialize)]
pub struct Room {
    /// If the cache had no other pin.
    pub alone: u64,
    /// Beside the other pins.
    pub beside_others: u64,
    /// Beside the other pins and the table's own clips, once the outgoing ones have gone.
    pub free: u64,
    /// The ids of those clips asked about that are pinned even then, and so need no room.
    pub pinned: Vec<u32>,
    /// How much of the budget the device has yet to give. The sizes above include it.
    pub unmapped: u64,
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
        if !self.fits_beside_pins(request) {
            return Admission::Refused;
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

    /// Whether a request would fit beside every pin if the outgoing clips made room for it.
    pub fn fits_in_exchange(&mut self, request: &Request, outgoing: Outgoing) -> bool {
        let removed = self.remove_clips(outgoing);
        // `fits_beside_pins` walks every pinned clip, so it is left for a request that lacks room now.
        let fits = self.lacking(request) == 0 || self.fits_beside_pins(request);
        self.restore(outgoing.holder, removed);
        fits
    }

    /// The room that a holder would have for some clips in exchange for its outgoing ones.
    pub fn room_in_exchange(&self, outgoing: Outgoing, clips: &[ClipKey]) -> Room {
        let pins = self.holders.iter().filter(|(_, holder)| holder.priority == Priority::Pinned);
        let (own, others): (Vec<_>, Vec<_>) = pins.partition(|&(&id, _)| id == outgoing.holder);
        let tables =
            |pins: &[(_, &Holder)]| pins.iter().map(|it| it.1.table.len() as u64).sum::<u64>();
        let alone = self.pool.capacity() - tables(&own);
        let beside = |pinned: &HashSet<ClipKey>| {
            let pages: u64 = pinned.iter().map(|&key| self.pages(key).len() as u64).sum();
            bytes(alone - tables(&others) - pages)
        };
        let mut pinned = others.iter().flat_map(|(_, holder)| holder.clips()).collect();
        let beside_others = beside(&pinned);
        let leaving: HashSet<_> = outgoing.clips.iter().collect();
        pinned.extend(own.iter().flat_map(|it| it.1.clips()).filter(|key| !leaving.contains(key)));
        Room {
            alone: bytes(alone),
            beside_others,
            free: beside(&pinned),
            pinned: clips.iter().filter(|key| pinned.contains(key)).map(|key| key.id).collect(),
            unmapped: self.pool.unmapped_bytes(),
        }
    }

    /// Admits a request into the room of the outgoing clips, or else changes nothing.
    ///
    /// The caller has the clips' bytes, and must not fail once the outgoing clips are gone. So it
    /// becomes the loader of every clip that is not sealed, and gets only pages of mapped slabs.
    pub fn admit_in_exchange(&mut self, request: &Request, outgoing: Outgoing) -> Admission {
        if request.clips.iter().any(|clip| self.is_loading(clip.key)) {
            return Admission::Wait;
        }
        let removed = self.remove_clips(outgoing);
        let admission = if self.pool.is_fully_mapped() {
            self.admit_pinned(request)
        } else {
            self.admit_without_growing(request)
        };
        match admission {
            Admission::Admitted(id) => {
                request.clips.iter().for_each(|clip| _ = self.claim(id, clip.key));
            }
            Admission::Wait | Admission::Refused => self.restore(outgoing.holder, removed),
        }
        admission
    }

    /// Admits a pin if free, idle and prefetched pages are enough. The clips that were prefetched
    /// last give up their room first.
    pub fn admit_over_prefetch(&mut self, request: &Request) -> Option<HolderId> {
        let mut lacking = self.lacking(request);
        while lacking > 0 {
            let prefetches =
                self.holders.iter().filter(|(_, it)| it.priority == Priority::Prefetch);
            let (&id, longest) = prefetches.max_by_key(|(_, holder)| holder.merged.len())?;
            let (&key, ()) = longest.merged.peek_mru()?;
            self.detach(id, key);
            lacking = lacking.saturating_sub(self.unhold(key));
            if lacking == 0 {
                // Those of the clips that the pin itself wants have made no room.
                lacking = self.lacking(request);
            }
        }
        self.admit_if_room(request, Priority::Pinned)
    }

    /// How many of the first clips fit in free and idle pages. It stops after `most_pages` new ones.
    pub fn count_fitting(&self, clips: &[ClipRequest], most_pages: u64) -> usize {
        let mut pages = 0;
        let fits = |clip: &&ClipRequest| {
            let is_full = pages >= most_pages;
            pages += if self.is_held(clip.key) { 0 } else { u64::from(clip.pages) };
            !is_full && pages <= self.room()
        };
        clips.iter().take_while(fits).count()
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
        self.pool.unbar(barred);
        match holder {
            Some(holder) => Admission::Admitted(holder),
            None if may_wait => Admission::Wait,
            None => Admission::Refused,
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
        self.counts.hits += (request.clips.len() - missing.len()) as u64;
        self.counts.misses += missing.len() as u64;
        let missing_pages: u64 = missing.iter().map(|clip| u64::from(clip.pages)).sum();
        while self.pool.free() < missing_pages + u64::from(request.table_pages) {
            assert!(self.drop_oldest_idle(), "the idle pages were counted");
            self.counts.evictions += 1;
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

    fn fits_beside_pins(&self, request: &Request) -> bool {
        let (_, others) = self.held_beside(&request.keys(), Priority::Pinned);
        request.pages() + others <= self.pool.capacity()
    }

    /// How many more pages than are free or idle the request needs.
    fn lacking(&self, request: &Request) -> u64 {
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

    /// What a refused pin needed, what is free and who holds the rest.
    pub fn refuse_pin(&self, request: &Request) -> Error {
        let (_, pinned) = self.held_beside(&HashSet::new(), Priority::Pinned);
        let (_, others) = self.held_beside(&request.keys(), Priority::Pinned);
        let shared = pinned - others;
        let beyond = match shared {
            0 => String::new(),
            _ => format!(" beyond the {} that it shares with other pins", ByteSize(bytes(shared))),
        };
        let fix = if request.pages() > self.pool.capacity() {
            "pin fewer clips or raise the budget"
        } else {
            "release a pin or lease, pin fewer clips or raise the budget"
        };
        Error::budget(format!(
            "the pin needs {} on {}{beyond}, but {} of the {} budget is free{}; {fix}",
            size(bytes(request.pages() - shared)),
            self.counts.device,
            size(bytes(self.pool.capacity() - pinned)),
            ByteSize(bytes(self.pool.capacity())),
            self.held_by("the rest is", None),
        ))
    }

    pub fn refuse_exchange(&self, request: &Request, outgoing: Outgoing) -> Error {
        let held = outgoing.clips.iter().filter(|&&key| self.has_clip(outgoing.holder, key));
        let freed: usize = held.map(|&key| self.pages(key).len()).sum();
        let pages = self.holders.get(&outgoing.holder).map_or(0, |holder| holder.pages);
        let needed = pages - freed as u64 + request.pages();
        let fix = if needed > self.pool.capacity() {
            "raise the budget, or use fewer environments"
        } else {
            "release a pin or lease, raise the budget, or use fewer environments"
        };
        Error::budget(format!(
            "the environments' clips need {} on {}, and the budget is {}{}; {fix}",
            size(bytes(needed)),
            self.counts.device,
            ByteSize(bytes(self.pool.capacity())),
            self.held_by("some of it is", Some(outgoing.holder)),
        ))
    }

    fn held_by(&self, subject: &str, apart_from: Option<HolderId>) -> String {
        let holders = self.holders(Priority::Pinned, apart_from);
        let describe =
            |holder: &HolderStats| format!("`{}` ({})", holder.owner, ByteSize(holder.bytes));
        let mut named: Vec<_> = holders.iter().take(HOLDERS_NAMED).map(describe).collect();
        if holders.len() > named.len() {
            named.push(format!("{} more", holders.len() - named.len()));
        }
        if named.is_empty() {
            String::new()
        } else {
            format!("; {subject} held by {}", named.join(", "))
        }
    }
}

/// A size for a message. The exact count tells apart sizes that round alike.
fn size(bytes: u64) -> String {
    match bytes {
        0..1024 => format!("{bytes} bytes"),
        _ => format!("{} ({bytes} bytes)", ByteSize(bytes)),
    }
}
