//! Filling a hold's clips from the store: outside the lock, and one load for each clip.

use std::panic::resume_unwind;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use motiondeck_shared::error::Result;

use crate::cancel::Cancel;
use crate::cpu::threads;
use crate::dataset::Dataset;
use crate::hold::Hold;
use crate::ledger::{ClipKey, Fill, Ledger, Want};
use crate::span::{Image, PAGE_BYTES, Page};

/// The batches of one load's threads, together. A remote source fills this with one batch, and
/// overlaps its own requests.
pub const STAGING_BYTES: usize = 4 << 20;
/// What a thread takes on at a time: enough that two seldom fault in the same huge page.
const SHARE_BYTES: usize = 8 << 20;

/// Clips that one thread has claimed, and their pages.
type Batch = Vec<(ClipKey, Vec<Page>)>;

impl Hold {
    /// Returns once every clip is sealed. After an error the caller drops the hold, which passes
    /// its unfinished loads on to any other holder of those clips.
    pub fn load(&self, dataset: &Dataset, clips: &[Want]) -> Result<()> {
        let missing: Vec<Want> = {
            let ledger = &self.cache.state().ledger;
            clips.iter().filter(|want| !ledger.residency(want.key).0).copied().collect()
        };
        let bytes: usize = missing.iter().map(|want| want.pages as usize * PAGE_BYTES).sum();
        let shares = (bytes / SHARE_BYTES).min(missing.len());
        let loaders = shares.min(STAGING_BYTES / dataset.batch_bytes().max(1));
        if loaders > 1 {
            let shares: Vec<_> = missing.chunks(missing.len().div_ceil(shares)).collect();
            // A bad setting is for `sample` to report.
            self.load_together(dataset, &shares, loaders.min(threads().unwrap_or(1)))?;
        }

        let mut pending = stacked(&missing);
        let mut image = Image::default();
        while let Some(batch) = self.claim_or_wait(dataset, &mut pending)? {
            self.fill(dataset, &batch, &mut image)?;
        }
        Ok(())
    }

    /// Loads, on several threads, the clips that no other holder is loading.
    ///
    /// These threads never wait. The claims of one that fails last until the hold is dropped, so
    /// two holds whose other threads were waiting for such claims would never end.
    fn load_together(&self, dataset: &Dataset, shares: &[&[Want]], loaders: usize) -> Result<()> {
        let next = AtomicUsize::new(0);
        let load_shares = || -> Result<()> {
            let mut image = Image::default();
            while let Some(share) = shares.get(next.fetch_add(1, Relaxed)) {
                let mut pending = stacked(share);
                let mut claim =
                    || self.claim(&mut self.cache.state().ledger, dataset, &mut pending);
                while let Some(batch) = claim() {
                    self.fill(dataset, &batch, &mut image)?;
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

    /// It waits for other holders' loads only when it has claimed none, so no two wait for each
    /// other. `None` means that every clip is sealed.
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
    #[expect(unsafe_code)]
    fn fill(&self, dataset: &Dataset, batch: &Batch, image: &mut Image) -> Result<()> {
        let spans = batch.iter().map(|(key, pages)| (&pages[..], dataset[key.id].bytes as usize));
        let ids = batch.iter().map(|(key, _)| key.id);
        dataset.read_many(&mut ids.zip(image.refill(spans)).collect::<Vec<_>>())?;
        Cancel::check()?;
        // SAFETY: a claimed clip has one loader, and no reader until it is sealed.
        unsafe { self.cache.write(image)? };
        self.cache.update(|state| batch.iter().for_each(|(key, _)| state.ledger.seal(*key)));
        Ok(())
    }
}

/// With the first clip on top.
fn stacked(clips: &[Want]) -> Vec<ClipKey> {
    clips.iter().rev().map(|want| want.key).collect()
}
