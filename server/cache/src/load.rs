//! Filling a hold's clips from the store: outside the lock, and one load for each clip.

use crate::cancel::Cancel;
use crate::dataset::Dataset;
use crate::error::Result;
use crate::hold::Hold;
use crate::ledger::{ClipKey, Fill, Want};
use crate::span::{Image, PAGE_BYTES, Page};

impl Hold {
    /// Returns once every clip is sealed. After an error the caller drops the hold, which passes
    /// its unfinished loads on to any other holder of those clips.
    #[expect(unsafe_code)]
    pub fn load(&self, dataset: &Dataset, clips: &[Want]) -> Result<()> {
        let mut pending: Vec<ClipKey> = clips.iter().rev().map(|want| want.key).collect();
        let mut image = Image::default();
        while let batch = self.claim_batch(&mut pending, dataset.batch_bytes() / PAGE_BYTES)?
            && !batch.is_empty()
        {
            image.clear();
            let sized = |(key, pages): &(ClipKey, Vec<Page>)| (pages.len(), dataset[key.id].bytes);
            batch.iter().for_each(|(_, pages)| _ = image.push(pages, 0));
            let ids = batch.iter().map(|(key, _)| key.id);
            dataset.read_many(
                &mut ids.zip(image.payloads(batch.iter().map(sized))).collect::<Vec<_>>(),
            )?;
            Cancel::check()?;
            // SAFETY: a claimed clip has one loader, and no reader until it is sealed.
            unsafe { self.cache.write(&image)? };
            self.cache.update(|state| batch.iter().for_each(|(key, _)| state.ledger.seal(*key)));
        }
        Ok(())
    }

    /// Takes clips off `pending` that are sealed or now ours to load, and returns the latter,
    /// which end with the first clip to reach `most_pages`.
    ///
    /// It waits for other holders' loads only when it has claimed none, so no two wait for each
    /// other. An empty batch means that every clip is sealed.
    fn claim_batch(
        &self,
        pending: &mut Vec<ClipKey>,
        most_pages: usize,
    ) -> Result<Vec<(ClipKey, Vec<Page>)>> {
        let (mut batch, mut batch_pages) = (Vec::new(), 0);
        let mut state = self.cache.state();
        loop {
            let mut others_are_loading = Vec::new();
            while batch_pages < most_pages.max(1)
                && let Some(key) = pending.pop()
            {
                match state.ledger.claim(self.id, key) {
                    Fill::Sealed => {}
                    Fill::Loading(_) => others_are_loading.push(key),
                    Fill::Reserved => {
                        batch_pages += state.ledger.pages(key).len();
                        batch.push((key, state.ledger.pages(key).to_vec()));
                    }
                }
            }
            pending.append(&mut others_are_loading);
            if !batch.is_empty() || pending.is_empty() {
                return Ok(batch);
            }
            Cancel::check()?;
            state = self.cache.await_update(state);
        }
    }
}
