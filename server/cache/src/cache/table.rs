//! A pin's table in this process's own cache, how its rows change, and the clips loaded ahead for them.
//!
//! New clips usually fit beside the old ones, and are loaded before any row changes. If they fit
//! only in the old ones' room, they are read into host memory first. Either way the source is done
//! with before anything is given up, so a failed load changes nothing.

#![expect(unsafe_code, reason = "writes tables, and vouches for them")]

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;
use std::time::Instant;

use motiondeck_shared::error::{Error, Result};

use super::Cache;
use super::hold::Hold;
use crate::arena::{Arena, Fence};
use crate::backend::{AssignError, PinRequest, PinnedTable, RowChanges, StagedRows};
use crate::cuda::StreamOrder;
use crate::dataset::Dataset;
use crate::ledger::{Admission, ClipKey, ClipRequest, Ledger, Outgoing, Priority, Request, Room};
use crate::span::{Page, Span, pages_for};
use crate::sync::{Mutex, lock};
use crate::table::row_offset;

/// One update loads about this much, so that its caller can soon change course.
const PAGES_PER_UPDATE: u64 = 1024;

pub struct LocalTable {
    hold: Hold,
    owner: String,
    pages: Vec<Page>,
    rows: u32,
    /// Only a table of rows has one.
    prefetched: Option<Mutex<PrefetchQueue>>,
}

impl LocalTable {
    pub fn new(cache: &Cache, dataset: &Dataset, pin: &PinRequest, owner: &str) -> Result<Self> {
        let (clips, layout) = pin.resolve(dataset)?;
        let request = Request { owner, clips: &clips, table_pages: pages_for(layout.bytes) };
        let admit = |ledger: &mut Ledger| ledger.admit_pinned(&request);
        let hold = cache.admit(admit, |ledger| ledger.refuse_pin(&request))?;
        let load = |hold: &Hold| hold.load_table(dataset, &clips, &layout);
        let hold = cache.fill_or_evict(hold, &request, load)?;
        let pages = hold.table_pages();
        let rows = layout.rows;
        let prefetched = (rows > 0).then(|| Mutex::new(PrefetchQueue::new(cache, owner)));
        Ok(Self { hold, owner: owner.into(), pages, rows, prefetched })
    }

    /// Holds incoming clips: all of them if they fit beside the outgoing ones, and otherwise those
    /// that are resident. Also returns the clips that are not held.
    fn admit(
        &self,
        incoming: &[ClipRequest],
        outgoing: Outgoing,
    ) -> Result<(Hold, Vec<ClipRequest>)> {
        let request = self.request(incoming);
        let mut deferred = Vec::new();
        let decide = |ledger: &mut Ledger| {
            if let Some(holder) = ledger.admit_over_prefetch(&request) {
                return Admission::Admitted(holder);
            }
            if outgoing.clips.is_empty() || !ledger.fits_in_exchange(&request, outgoing) {
                return ledger.admit_pinned(&request);
            }
            let resident: Vec<_>;
            (resident, deferred) =
                incoming.iter().partition(|clip| ledger.residency(clip.key).resident);
            let holder = ledger.admit_if_room(&self.request(&resident), Priority::Pinned);
            Admission::Admitted(holder.expect("resident clips have their pages already"))
        };
        let hold = self.hold.cache.admit(decide, |it| it.refuse_exchange(&request, outgoing))?;
        Ok((hold, deferred))
    }

    fn request<'a>(&'a self, clips: &'a [ClipRequest]) -> Request<'a> {
        Request { owner: &self.owner, clips, table_pages: 0 }
    }
}

// SAFETY: `new` writes the table and its clips, and the ledger keeps a holder's pages.
unsafe impl PinnedTable for LocalTable {
    fn arena(&self) -> &dyn Arena {
        self.hold.cache.arena()
    }

    fn span(&self) -> Span {
        Span::on(&self.pages)
    }

    fn has_resident(&self, dataset: &Dataset, clips: &mut dyn Iterator<Item = u32>) -> bool {
        let state = self.hold.cache.state();
        let mut clips = clips.filter_map(|id| ClipRequest::of(dataset, id).ok());
        clips.all(|clip| state.ledger.residency(clip.key).resident)
    }

    fn stage(
        self: Arc<Self>,
        dataset: &Arc<Dataset>,
        RowChanges { rows: changes, mut outgoing }: RowChanges,
    ) -> Result<Box<dyn StagedRows>> {
        let cache = &self.hold.cache;
        let began = Instant::now();
        let mut rows = Vec::with_capacity(changes.len());
        let mut keys = HashSet::with_capacity(changes.len());
        let mut incoming = Vec::new();
        for (row, clip) in changes {
            if row >= self.rows {
                return Err(Error::query(format!("the pin has no row {row}")));
            }
            let clip = clip.map(|id| ClipRequest::of(dataset, id)).transpose()?;
            incoming.extend(clip.filter(|clip| keys.insert(clip.key)));
            rows.push((row, clip.map(|clip| clip.key)));
        }
        outgoing.retain(|key| !keys.contains(key));
        let state = cache.state();
        incoming.retain(|clip| !state.ledger.has_clip(self.hold.id, clip.key));
        let stalled = incoming.iter().any(|clip| !state.ledger.residency(clip.key).resident);
        drop(state);

        let (mut hold, deferred) =
            self.admit(&incoming, Outgoing { holder: self.hold.id, clips: &outgoing })?;
        if deferred.is_empty() {
            let load = |hold: &Hold| hold.load(dataset, &incoming);
            hold = cache.fill_or_evict(hold, &self.request(&incoming), load)?;
        }
        let encoded = Hold::read_clips(dataset, &deferred)?;
        if stalled {
            let counts = &mut cache.state().ledger.counts;
            counts.stalls += 1;
            counts.stall_seconds += began.elapsed().as_secs_f64();
        }
        Ok(Box::new(Staged { table: self, rows, outgoing, hold, deferred, encoded, stalled }))
    }

    fn room(&self, outgoing: Vec<ClipKey>, clips: Vec<ClipKey>) -> Result<Room> {
        let outgoing = Outgoing { holder: self.hold.id, clips: &outgoing };
        Ok(self.hold.cache.state().ledger.room_in_exchange(outgoing, &clips))
    }

    fn prefetch(
        &self,
        dataset: &Arc<Dataset>,
        first: u64,
        from: u64,
        clips: &[u32],
    ) -> Result<u64> {
        let queue = self.prefetched.as_ref();
        queue.map_or(Ok(first), |queue| lock(queue).update(dataset, first, from, clips))
    }

    fn begin_release(&self) {
        self.hold.set_priority(Priority::Transient);
    }

    fn release(&self, fences: Vec<Arc<dyn Fence>>) {
        self.hold.release_after(fences);
    }
}

struct Staged {
    table: Arc<LocalTable>,
    rows: Vec<(u32, Option<ClipKey>)>,
    outgoing: Vec<ClipKey>,
    /// The incoming clips that are in the cache already.
    hold: Hold,
    /// The incoming clips that need the outgoing ones' room, and their bytes.
    deferred: Vec<ClipRequest>,
    encoded: Vec<Vec<u8>>,
    stalled: bool,
}

impl StagedRows for Staged {
    unsafe fn commit(self: Box<Self>, order: &StreamOrder) -> Result<bool, AssignError> {
        let Self { table, rows, outgoing, hold, deferred, encoded, stalled } = *self;
        let cache = &table.hold.cache;
        let outgoing = Outgoing { holder: table.hold.id, clips: &outgoing };
        if !deferred.is_empty() || !order.can_queue() {
            order.wait_for_readers()?;
        }
        if !deferred.is_empty() {
            let exchanged = cache.admit_in_exchange(&table.request(&deferred), outgoing)?;
            past_no_return(|| exchanged.write_clips(&deferred, &encoded))?;
            table.hold.merge(exchanged);
        }
        table.hold.merge(hold);

        let state = cache.state();
        let locate = |&(row, key): &(u32, Option<ClipKey>)| {
            let held = key.filter(|&key| state.ledger.has_clip(table.hold.id, key));
            let span = held.map_or_else(Span::default, |key| Span::on(state.ledger.pages(key)));
            (row_offset(&table.pages, row), span)
        };
        let rows: Vec<_> = rows.iter().map(locate).collect();
        drop(state);
        // SAFETY: the rows are the table's, and the caller says that `order` covers its readers.
        let fence = past_no_return(|| unsafe { order.write_rows(cache.arena(), &rows) })?;

        if !outgoing.clips.is_empty() {
            let holder = cache.state().ledger.split_off(outgoing);
            Hold::new(cache, holder).release_after(Vec::from_iter(fence));
        }
        Ok(stalled)
    }
}

/// Runs a write that cannot be undone but can be repeated, so only a device that keeps failing
/// leaves a table half changed.
fn past_no_return<T>(write: impl Fn() -> Result<T>) -> Result<T, AssignError> {
    write().or_else(|_| write()).map_err(AssignError::Invalidated)
}

/// A window on the caller's sequence of upcoming clips, which are held until a pin needs the room.
struct PrefetchQueue {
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
    fn new(cache: &Cache, owner: &str) -> Self {
        let owner = format!("{owner} (look-ahead)");
        let nothing = Request { owner: &owner, clips: &[], table_pages: 0 };
        let holder = cache.state().ledger.admit_if_room(&nothing, Priority::Prefetch);
        let hold = Hold::new(cache, holder.expect("an empty request always fits"));
        Self { hold, owner, first: 0, clips: VecDeque::new(), counts: HashMap::new() }
    }

    /// See [`Pin::prefetch`](crate::Pin::prefetch).
    fn update(&mut self, dataset: &Dataset, first: u64, from: u64, ids: &[u32]) -> Result<u64> {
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
