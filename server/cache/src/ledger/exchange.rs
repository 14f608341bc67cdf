//! Holders whose clips change: a sampler's environments, and its look-ahead.

use std::collections::HashSet;

use super::{Admission, ClipKey, Grip, HolderId, Ledger, Request, Want};

/// Sealed clips that a holder no longer needs once its new ones have come.
pub struct Leaving<'a> {
    pub holder: HolderId,
    /// Sorted.
    pub clips: &'a [ClipKey],
}

impl Ledger {
    /// Admits a holder's new clips. Its old ones go at once only if their room is needed, so that a
    /// failed load usually costs it nothing.
    pub fn admit_in_exchange(&mut self, request: &Request, leaving: &Leaving) -> Admission {
        if let Some(holder) = self.admit_over_look_ahead(request) {
            return Admission::Admitted(holder);
        }
        self.let_go(leaving.holder, |key| leaving.clips.binary_search(key).is_ok());
        let admission = self.admit_firm(request);
        if !matches!(admission, Admission::Admitted(_)) {
            // Only an admission evicts, so they are all still here.
            leaving.clips.iter().for_each(|&key| assert!(self.hold(key)));
            self.attach(leaving.holder, leaving.clips.to_vec());
        }
        admission
    }

    pub fn still_holds(&self, leaving: &Leaving) -> bool {
        let clips = &self.holders[&leaving.holder].clips;
        leaving.clips.first().is_none_or(|key| clips.contains(key))
    }

    /// Admits a pin if free and idle pages and look-aheads have room for it. Look-aheads give up
    /// their farthest clips first, and get them back later if the pin is refused.
    pub(super) fn admit_over_look_ahead(&mut self, request: &Request) -> Option<HolderId> {
        let mut lacking = self.lacking(request);
        while lacking > 0 {
            let aheads = self.holders.iter_mut().filter(|(_, it)| it.grip == Grip::Ahead);
            let (_, longest) = aheads.max_by_key(|(_, holder)| holder.clips.len())?;
            let key = longest.clips.pop()?;
            longest.pages -= self.entries[&key].pages.len() as u64;
            lacking = lacking.saturating_sub(self.unhold(key));
            if lacking == 0 {
                // The pin may want some of those itself, and then they made no room.
                lacking = self.lacking(request);
            }
        }
        self.admit_if_room(request, Grip::Firm)
    }

    /// Has a look-ahead let go of what is not `upcoming`, whose keys are `keys`. Returns the next
    /// clips that it lacks and that there is room for, until they pass `most_pages`.
    pub fn look_ahead(
        &mut self,
        holder: HolderId,
        upcoming: &[Want],
        mut keys: HashSet<ClipKey>,
        most_pages: u64,
    ) -> Vec<Want> {
        self.let_go(holder, |key| !keys.remove(key));
        let mut batch = Vec::new();
        let mut pages = 0;
        for want in upcoming.iter().filter(|want| keys.contains(&want.key)) {
            let more = if self.is_held(want.key) { 0 } else { u64::from(want.pages) };
            if pages >= most_pages || pages + more > self.room() {
                break;
            }
            pages += more;
            batch.push(*want);
        }
        batch
    }

    /// Ends a holder's hold on each of its sealed clips that `goes`.
    pub fn let_go(&mut self, id: HolderId, mut goes: impl FnMut(&ClipKey) -> bool) {
        let holder = self.holders.get_mut(&id).expect("only viewers lose their place");
        let gone: Vec<ClipKey> = holder.clips.extract_if(.., |key| goes(key)).collect();
        holder.pages -= gone.iter().map(|key| self.entries[key].pages.len() as u64).sum::<u64>();
        for key in gone {
            self.unhold(key);
        }
    }

    /// Passes all of one holder's clips, which are sealed, to another that has none of them.
    pub fn transfer(&mut self, from: HolderId, to: HolderId) {
        let giver = self.holders.remove(&from).expect("only viewers lose their place");
        assert!(giver.table.is_empty());
        self.attach(to, giver.clips);
    }

    fn attach(&mut self, id: HolderId, clips: Vec<ClipKey>) {
        let pages: usize = clips.iter().map(|&key| self.pages(key).len()).sum();
        let holder = self.holders.get_mut(&id).expect("only viewers lose their place");
        holder.pages += pages as u64;
        holder.clips.extend(clips);
    }
}
