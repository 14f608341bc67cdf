//! Clips that are loaded before a pin's rows need them.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet, VecDeque};

use motiondeck_shared::error::Result;

use super::Cache;
use super::hold::Hold;
use crate::dataset::Dataset;
use crate::ledger::{ClipKey, ClipRequest, Outgoing, Priority, Request};

/// One update loads about this much, so that its caller can soon change course.
const PAGES_PER_UPDATE: u64 = 1024;

/// A window on the caller's sequence of upcoming clips, which are held until a pin needs the room.
pub struct PrefetchQueue {
    hold: Hold,
    owner: String,
    /// The position of the front of `clips` in the caller's sequence.
    first: u64,
    /// `None` stands for a clip that is not in the dataset.
    clips: VecDeque<Option<ClipKey>>,
    /// How often each clip is in `clips`.
    counts: HashMap<ClipKey, u32>,
}

impl PrefetchQueue {
    pub fn new(cache: &Cache, owner: &str) -> Self {
        let owner = format!("{owner} (look-ahead)");
        let nothing = Request { owner: &owner, clips: &[], table_pages: 0 };
        let holder = cache.state().ledger.admit_if_room(&nothing, Priority::Prefetch);
        let hold = Hold::new(cache, holder.expect("an empty request always fits"));
        Self { hold, owner, first: 0, clips: VecDeque::new(), counts: HashMap::new() }
    }

    /// See [`Pin::prefetch`](crate::Pin::prefetch).
    pub fn update(&mut self, dataset: &Dataset, first: u64, from: u64, ids: &[u32]) -> Result<u64> {
        self.keep_only(first, from);
        if self.end() != from {
            return Ok(self.end());
        }
        let cache = &self.hold.cache;
        let clips: Vec<_> = ids.iter().map(|&id| ClipRequest::of(dataset, id).ok()).collect();
        let mut seen = HashSet::new();
        let is_new =
            |clip: &ClipRequest| !self.counts.contains_key(&clip.key) && seen.insert(clip.key);
        let new: Vec<_> = clips.iter().flatten().copied().filter(is_new).collect();
        let fitting = cache.settled_state().ledger.count_fitting(&new, PAGES_PER_UPDATE);
        let (batch, rest) = new.split_at(fitting);
        if !batch.is_empty() {
            let request = Request { owner: &self.owner, clips: batch, table_pages: 0 };
            let Some(loaded) = cache.load_if_room(dataset, &request)? else { return Ok(from) };
            self.hold.merge(loaded);
        }
        let first_left_out = rest.first().map(|clip| clip.key);
        let keys = clips.into_iter().map(|clip| Some(clip?.key));
        for key in keys.take_while(|key| key.is_none() || *key != first_left_out) {
            self.clips.push_back(key);
            key.inspect(|&key| *self.counts.entry(key).or_default() += 1);
        }
        Ok(self.end())
    }

    fn end(&self) -> u64 {
        self.first.saturating_add(self.clips.len() as u64)
    }

    /// Shrinks the window to the positions `first..end`, and to before any clip that a pin took.
    fn keep_only(&mut self, first: u64, end: u64) {
        let Self { hold, clips, counts, .. } = self;
        let passed = first.checked_sub(self.first).unwrap_or(u64::MAX).min(clips.len() as u64);
        let mut dropped: Vec<_> = clips.drain(..passed as usize).collect();
        self.first = first;
        hold.cache.update(|state| {
            let mut kept = end.saturating_sub(first).min(clips.len() as u64) as usize;
            if state.ledger.clip_count(hold.id) < counts.len() {
                let is_held = |key| state.ledger.has_clip(hold.id, key);
                kept = clips.iter().take(kept).take_while(|key| key.is_none_or(is_held)).count();
            }
            dropped.extend(clips.drain(kept..));
            let is_last = |&key: &ClipKey| match counts.entry(key).and_modify(|count| *count -= 1) {
                Entry::Occupied(count) if *count.get() == 0 => count.remove() == 0,
                _ => false,
            };
            let unwanted: Vec<_> = dropped.into_iter().flatten().filter(is_last).collect();
            state.ledger.remove_clips(Outgoing { holder: hold.id, clips: &unwanted });
        });
    }
}
