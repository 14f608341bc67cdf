//! Filling a hold's clips from the store: outside the lock, and one load for each clip.

use std::panic::resume_unwind;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use motiondeck_shared::error::Result;

use super::hold::Hold;
use crate::cancel::Cancel;
use crate::cpu::threads;
use crate::dataset::Dataset;
use crate::ledger::{ClipKey, ClipRequest, Fill, Ledger};
use crate::span::{PAGE_BYTES, Page, StagingBuffer};

/// The most host memory that the batches of one load's threads take together. A remote source
/// fills it with one batch, and overlaps its own requests.
pub const STAGING_BYTES: usize = 4 << 20;
/// What a thread takes on at a time: enough that two seldom fault in the same huge page.
const SHARE_BYTES: usize = 8 << 20;

/// Clips that one thread has claimed, and their pages.
type Batch = Vec<(ClipKey, Vec<Page>)>;

impl Hold {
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
            if !state.ledger.residency(key).0 {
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
            clips.iter().filter(|clip| !ledger.residency(clip.key).0).copied().collect()
        };
        let bytes: usize = missing.iter().map(|clip| clip.pages as usize * PAGE_BYTES).sum();
        let shares = (bytes / SHARE_BYTES).min(missing.len());
        let loaders = shares.min(STAGING_BYTES / dataset.batch_bytes().max(1));
        if loaders > 1 {
            let shares: Vec<_> = missing.chunks(missing.len().div_ceil(shares)).collect();
            // A bad setting is for `sample` to report.
            self.load_together(dataset, &shares, loaders.min(threads().unwrap_or(1)))?;
        }

        let mut pending = stacked(&missing);
        let mut staged = StagingBuffer::default();
        while let Some(batch) = self.claim_or_wait(dataset, &mut pending)? {
            self.fill(dataset, &batch, &mut staged)?;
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
        let mut room = (dataset.batch_bytes() / PAGE_BYTES).max(1);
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

    /// Claims a batch, or gives `None` once every clip is sealed. A hold waits for other holders'
    /// loads only while it has no claim, so no two wait for each other.
    fn claim_or_wait(
        &self,
        dataset: &Dataset,
        pending: &mut Vec<ClipKey>,
    ) -> Result<Option<Batch>> {
        let mut state = self.cache.state();
        loop {
            let batch = self.claim(&mut state.ledger, dataset, pending);
            if batch.is_some() || pending.is_empty() {
                return Ok(batch);
            }
            state = self.cache.await_update(state)?;
        }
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
