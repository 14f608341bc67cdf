//! Holders whose clips change: a pin's rows, and the clips that are prefetched for them.
//!
//! Each step costs time in the clips that it moves, and none in those that stay.

use super::{Admission, ClipKey, ClipRequest, Holder, HolderId, Ledger, Priority, Request};

/// The clips that a holder no longer needs once its new ones have arrived.
#[derive(Clone, Copy)]
pub struct Outgoing<'a> {
    pub holder: HolderId,
    pub clips: &'a [ClipKey],
}

impl Ledger {
    /// Whether a request would fit beside every pin if the outgoing clips made room for it.
    pub fn fits_in_exchange(&mut self, request: &Request, outgoing: Outgoing) -> bool {
        let removed = self.remove_clips(outgoing);
        // `shortfall` walks every pinned clip, so it is left for a request that lacks room now.
        let fits = self.lacking(request) == 0 || self.shortfall(request).is_none();
        self.restore(outgoing.holder, removed);
        fits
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
            Admission::Wait | Admission::Refused(_) => self.restore(outgoing.holder, removed),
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

    /// Whether a clip has been merged into a holder, and has not left it since.
    pub fn has_clip(&self, id: HolderId, key: ClipKey) -> bool {
        self.holders.get(&id).is_some_and(|holder| holder.merged.contains(&key))
    }

    /// How many clips a holder has.
    pub fn clip_count(&self, id: HolderId) -> usize {
        self.holders.get(&id).map_or(0, |holder| holder.admitted.len() + holder.merged.len())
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
}
