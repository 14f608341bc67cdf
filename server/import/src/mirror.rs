//! A local copy of a remote dataset, for an import that has to convert it or mix it with others.

use std::io;
use std::path::{Path, PathBuf};

use motiondeck_cache::{Dataset, deck_file};
use motiondeck_shared::error::Result;
use xxhash_rust::xxh3::xxh3_128;

use crate::store::{Slot, store_failure};

/// Brings the copy in the store's folder up to date, and gives its path.
pub fn mirror(url: &str, dataset: &Dataset, store: &Path) -> Result<PathBuf> {
    let slot = Slot::of_mirror(store, xxh3_128(url.as_bytes()));
    match update(&slot, dataset, url).map_err(io::Error::downcast::<motiondeck_cache::Error>) {
        Ok(()) => Ok(slot.deck()),
        Err(Ok(unreadable)) => Err(unreadable),
        Err(Err(unwritable)) => Err(store_failure(store, &unwritable)),
    }
}

fn update(slot: &Slot, dataset: &Dataset, url: &str) -> io::Result<()> {
    // Ranks that start together download once.
    let lock = slot.lock(&[url]);
    if slot.open().is_ok()
        && deck_file::open(&slot.deck()).is_ok_and(|(copy, _)| is_copy(&copy, dataset))
    {
        return Ok(());
    }
    let draft = lock?.draft()?;
    deck_file::write(dataset, dataset.source_order(), draft.file().try_clone()?)?;
    draft.commit()
}

fn is_copy(copy: &Dataset, of: &Dataset) -> bool {
    let is_alike = |id| {
        copy[id].weight == of[id].weight
            && copy.form(id).skeleton == of.form(id).skeleton
            && copy.form(id).channels == of.form(id).channels
    };
    copy.hash() == of.hash()
        && copy.source_order() == of.source_order()
        && of.live_ids().all(is_alike)
}
