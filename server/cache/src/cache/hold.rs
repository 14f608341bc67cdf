//! Holds: owning a holder in the ledger, and filling its clips from the store, outside the lock and
//! with one load for each clip. Also the reads that need no pin.

use std::panic::resume_unwind;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread;

use motiondeck_shared::error::{Error, Limit, Result};
use motiondeck_shared::plan::Plan;
use motiondeck_shared::query::{Query, Rows, SampleOptions};
use motiondeck_shared::sample::Outputs;

use super::{Cache, Draining};
use crate::arena::{Call, Fence};
use crate::backend::PinRequest;
use crate::cancel::Cancel;
use crate::cpu::threads;
use crate::dataset::Dataset;
use crate::ledger::{ClipKey, ClipRequest, Fill, HolderId, Ledger, Priority, Request};
use crate::span::{PAGE_BYTES, Page, Span, StagingBuffer, pages_for};
use crate::table::TableLayout;

/// The most host memory that the batches of one load's threads take together. A remote source
/// fills it with one batch, and overlaps its own requests.
pub const STAGING_BYTES: usize = 4 << 20;
/// What a thread takes on at a time: enough that two seldom fault in the same huge page.
const SHARE_BYTES: usize = 8 << 20;

/// Clips that one thread has claimed, and their pages.
type Batch = Vec<(ClipKey, Vec<Page>)>;

/// A holder in a cache's ledger, which is released when this is dropped.
pub struct Hold {
    pub cache: Cache,
    pub id: HolderId,
    is_released: AtomicBool,
}

impl Hold {
    pub fn new(cache: &Cache, id: HolderId) -> Self {
        Self { cache: cache.clone(), id, is_released: false.into() }
    }

    pub fn set_priority(&self, priority: Priority) {
        self.cache.update(|state| state.ledger.set_priority(self.id, priority));
    }

    pub fn table_pages(&self) -> Vec<Page> {
        self.cache.state().ledger.table_pages(self.id).to_vec()
    }

    /// Loads the clips that the holder was admitted with, and writes their table.
    #[expect(unsafe_code)]
    pub fn load_table(
        &self,
        dataset: &Dataset,
        clips: &[ClipRequest],
        layout: &TableLayout,
    ) -> Result<()> {
        self.load(dataset, clips)?;
        let state = self.cache.state();
        let locate = |clip: &ClipRequest| (clip.key.id, Span::on(state.ledger.pages(clip.key)));
        let spans: Vec<_> = clips.iter().map(locate).collect();
        drop(state);
        let staged = layout.stage(dataset, &self.table_pages(), spans.into_iter());
        // SAFETY: a table's pages belong to its holder, and nothing reads them yet.
        unsafe { self.cache.write(&staged) }
    }

    /// Takes over the loaded clips of a hold that has no table.
    pub fn merge(&self, mut other: Self) {
        *other.is_released.get_mut() = true;
        self.cache.update(|state| state.ledger.merge(other.id, self.id));
    }

    /// Releases the holder once every fence has passed. Until then, a pin that needs its room waits.
    /// Later calls do nothing.
    pub fn release_after(&self, mut fences: Vec<Arc<dyn Fence>>) {
        if self.is_released.swap(true, Relaxed) {
            return;
        }
        fences.retain(|fence| !fence.passed());
        self.cache.update(|state| {
            if fences.is_empty() {
                state.ledger.release(self.id);
            } else {
                state.ledger.set_priority(self.id, Priority::Transient);
                state.draining.push(Arc::new(Draining { holder: self.id, fences }));
            }
        });
    }

    /// Reads clips from the store into host memory, for [`Self::write_clips`]. Takes no pages.
    pub fn read_clips(dataset: &Dataset, clips: &[ClipRequest]) -> Result<Vec<Vec<u8>>> {
        let size = |clip: &ClipRequest| dataset[clip.key.id].bytes as usize;
        crate::host::check_room(clips.iter().map(size).sum())?;
        let ids: Vec<u32> = clips.iter().map(|clip| clip.key.id).collect();
        let mut encoded = Vec::with_capacity(ids.len());
        dataset.read_each(&ids, |_, _, bytes| {
            encoded.push(bytes.to_vec());
            Cancel::check()
        })?;
        Ok(encoded)
    }

    /// Copies in and seals those of the clips that are not sealed yet, which this hold has claimed.
    pub fn write_clips(&self, clips: &[ClipRequest], encoded: &[Vec<u8>]) -> Result<()> {
        let mut staged = StagingBuffer::default();
        for (&ClipRequest { key, .. }, bytes) in clips.iter().zip(encoded) {
            let state = self.cache.state();
            if !state.ledger.residency(key).resident {
                let batch = vec![(key, state.ledger.pages(key).to_vec())];
                drop(state);
                let span = [(&batch[0].1[..], bytes.len())].into_iter();
                staged.refill(span).for_each(|payload| payload.copy_from_slice(bytes));
                self.write_and_seal(&batch, &staged)?;
            }
        }
        Ok(())
    }

    /// Returns once every clip is sealed. After an error the caller drops the hold, which passes
    /// its unfinished loads on to any other holder of those clips.
    pub fn load(&self, dataset: &Dataset, clips: &[ClipRequest]) -> Result<()> {
        let missing: Vec<ClipRequest> = {
            let ledger = &self.cache.state().ledger;
            clips.iter().filter(|clip| !ledger.residency(clip.key).resident).copied().collect()
        };
        let bytes: usize = missing.iter().map(|clip| clip.pages as usize * PAGE_BYTES).sum();
        let shares = (bytes / SHARE_BYTES).min(missing.len());
        let loaders = shares.min(STAGING_BYTES / dataset.source().batch_bytes().max(1));
        if loaders > 1 {
            let shares: Vec<_> = missing.chunks(missing.len().div_ceil(shares)).collect();
            // A bad setting is for `sample` to report.
            self.load_together(dataset, &shares, loaders.min(threads().unwrap_or(1)))?;
        }

        let mut pending = stacked(&missing);
        let mut staged = StagingBuffer::default();
        while !pending.is_empty() {
            let mut state = self.cache.state();
            if let Some(batch) = self.claim(&mut state.ledger, dataset, &mut pending) {
                drop(state);
                self.fill(dataset, &batch, &mut staged)?;
            } else if !pending.is_empty() {
                // A hold waits for others' loads only while it has no claim, so no two wait for
                // each other.
                drop(Cancel::wait(&self.cache.0.changed, state)?);
            }
        }
        Ok(())
    }

    /// Loads, on several threads, the clips that no other holder is loading.
    ///
    /// These threads never wait. The claims of one that fails last until the hold is dropped, so
    /// two holds whose other threads were waiting for such claims would never end.
    fn load_together(
        &self,
        dataset: &Dataset,
        shares: &[&[ClipRequest]],
        loaders: usize,
    ) -> Result<()> {
        let next = AtomicUsize::new(0);
        let load_shares = || -> Result<()> {
            let mut staged = StagingBuffer::default();
            while let Some(share) = shares.get(next.fetch_add(1, Relaxed)) {
                let mut pending = stacked(share);
                let mut claim =
                    || self.claim(&mut self.cache.state().ledger, dataset, &mut pending);
                while let Some(batch) = claim() {
                    self.fill(dataset, &batch, &mut staged)?;
                }
            }
            Ok(())
        };
        let cancel = Cancel::current();
        let work = || cancel.watch(load_shares).inspect_err(|_| next.store(shares.len(), Relaxed));
        thread::scope(|scope| {
            // If the system refuses a thread, the others take its shares.
            let start =
                |_| thread::Builder::new().name("deck-load".into()).spawn_scoped(scope, work);
            let helpers: Vec<_> = (1..loaders).flat_map(start).collect();
            let ours = work();
            let theirs =
                helpers.into_iter().map(|it| it.join().unwrap_or_else(|e| resume_unwind(e)));
            theirs.fold(ours, Result::and)
        })
    }

    /// Takes clips off `pending` that are sealed or now ours to load, and returns the latter,
    /// which end with the first clip to fill a batch.
    fn claim(
        &self,
        ledger: &mut Ledger,
        dataset: &Dataset,
        pending: &mut Vec<ClipKey>,
    ) -> Option<Batch> {
        let mut batch = Batch::new();
        let mut room = (dataset.source().batch_bytes() / PAGE_BYTES).max(1);
        let mut others_are_loading = Vec::new();
        while room > 0
            && let Some(key) = pending.pop()
        {
            match ledger.claim(self.id, key) {
                Fill::Sealed => {}
                Fill::Loading(_) => others_are_loading.push(key),
                Fill::Reserved => {
                    let pages = ledger.pages(key).to_vec();
                    room = room.saturating_sub(pages.len());
                    batch.push((key, pages));
                }
            }
        }
        pending.append(&mut others_are_loading);
        (!batch.is_empty()).then_some(batch)
    }

    /// Reads claimed clips, copies them into the arena and seals them.
    fn fill(&self, dataset: &Dataset, batch: &Batch, staged: &mut StagingBuffer) -> Result<()> {
        let spans = batch.iter().map(|(key, pages)| (&pages[..], dataset[key.id].bytes as usize));
        let ids = batch.iter().map(|(key, _)| key.id);
        dataset.read_many(&mut ids.zip(staged.refill(spans)).collect::<Vec<_>>())?;
        Cancel::check()?;
        self.write_and_seal(batch, staged)
    }

    #[expect(unsafe_code)]
    fn write_and_seal(&self, batch: &Batch, staged: &StagingBuffer) -> Result<()> {
        // SAFETY: a claimed clip has one loader, and no reader until it is sealed.
        unsafe { self.cache.write(staged)? };
        self.cache.update(|state| batch.iter().for_each(|(key, _)| state.ledger.seal(*key)));
        Ok(())
    }
}

/// The clips as a stack, with the first on top.
fn stacked(clips: &[ClipRequest]) -> Vec<ClipKey> {
    clips.iter().rev().map(|clip| clip.key).collect()
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.release_after(Vec::new());
    }
}

/// Keeps one clip resident through every eviction and trim, but never costs a trainer a pin.
///
/// A viewer's hold has no table. Its frames are read with [`fill_unpinned`], so a pin can take the
/// clip's room at any instant.
pub struct ViewerHold(pub(super) Hold);

impl ViewerHold {
    /// False once a pin has needed the room.
    pub fn is_holding(&self) -> bool {
        self.0.cache.state().ledger.is_holding(self.0.id)
    }
}

/// Samples clips that no pin holds into the arrays that `outputs` gives. The clips are held in
/// `cache` for the call if it has room to spare, and are otherwise read from the store.
#[expect(unsafe_code)]
pub fn fill_unpinned<'o>(
    cache: Option<&Cache>,
    dataset: &Dataset,
    query: &Query,
    options: &SampleOptions,
    outputs: impl FnOnce(&Plan, &Rows) -> Outputs<'o>,
) -> Result<()> {
    // A bad request is refused before it can evict anything.
    let rows = Rows::new(query)?;
    let plan = dataset.plan(query.clips, options)?;
    dataset.check_alike(query.clips, &plan)?;
    let mut out = outputs(&plan, &rows);
    let Some(cache) = cache.filter(|_| rows.count() > 0) else {
        return dataset.read_through(&plan, &rows, &mut out);
    };

    let (clips, layout) = PinRequest::clips(query.clips).resolve(dataset)?;
    let request = Request { owner: "read", clips: &clips, table_pages: pages_for(layout.bytes) };
    match cache.admit_transient(&request) {
        None => cache.state().ledger.counts.misses += clips.len() as u64,
        Some(hold) => match hold.load_table(dataset, &clips, &layout) {
            Err(Error::Budget(_, Limit::Device)) => {}
            Err(error) => return Err(error),
            Ok(()) => {
                let skeleton = dataset[query.clips[0]].skeleton;
                let table = layout.view(Span::on(&hold.table_pages()), skeleton);
                let table = table.expect("the table has its first clip's skeleton");
                // SAFETY: `hold` keeps the table and its clips, and the plan is for their skeleton.
                let filled =
                    unsafe { cache.arena().sample(&Call { table, plan: &plan, rows: &rows }, out) };
                return filled.map_err(|failure| failure.into_error(|| None));
            }
        },
    }
    dataset.read_through(&plan, &rows, &mut out)
}
