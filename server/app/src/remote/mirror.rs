//! A local copy of a remote dataset, for an import that has to convert it or mix it with others.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use motiondeck_cache::{Dataset, deck_file};
use xxhash_rust::xxh3::xxh3_128;

use super::Address;
use crate::error::{Error, Result};
use crate::import::store_failure;

/// Brings the copy in the store's folder up to date, and gives its path.
pub fn mirror(address: &Address, dataset: &Dataset, store: &Path) -> Result<PathBuf> {
    let path = store.join(format!("remote-{:032x}.deck", xxh3_128(address.to_string().as_bytes())));
    match update(&path, dataset, store).map_err(io::Error::downcast::<motiondeck_cache::Error>) {
        Ok(()) => Ok(path),
        Err(Ok(unreadable)) => Err(Error::from(unreadable)),
        Err(Err(unwritable)) => Err(store_failure(store, &unwritable)),
    }
}

fn update(path: &Path, dataset: &Dataset, store: &Path) -> io::Result<()> {
    fs::create_dir_all(store)?;
    // Ranks that start together download once.
    let lock = File::create(path.with_extension("lock"))?;
    lock.lock()?;
    if deck_file::open(path).is_ok_and(|(copy, _)| is_copy(&copy, dataset)) {
        return Ok(());
    }
    let draft = path.with_extension("draft");
    let written = deck_file::write(dataset, dataset.source_order(), File::create(&draft)?);
    written.and_then(|()| fs::rename(&draft, path)).inspect_err(|_| _ = fs::remove_file(&draft))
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
