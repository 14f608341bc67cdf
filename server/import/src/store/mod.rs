//! The automatic store: a folder with one `.deck` for each set of sources, robots and options.

mod inventory;
mod slot;

use std::io;
use std::path::{Path, PathBuf};

use motiondeck_cache::{Dataset, deck_file};
use motiondeck_shared::error::{Error, Flag, Result};
use motiondeck_shared::message;
use xxhash_rust::xxh3::xxh3_128;

pub use self::inventory::{Entry, Inventory, limit};
pub(crate) use self::slot::Slot;

/// The store of a user who names no other.
pub fn default_folder() -> Result<PathBuf> {
    let none =
        || Error::io(message!("this user has no cache folder; name one with {}", Flag::Store));
    Ok(dirs::cache_dir().ok_or_else(none)?.join("motiondeck").join("store"))
}

pub(crate) fn write_error(folder: &Path, error: &io::Error) -> Error {
    let fix = match error.kind() {
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => {
            "make room, as `motiondeck store --clear` does, or name"
        }
        _ => "name",
    };
    let folder = folder.display();
    Error::io(message!(
        "cannot write to the store in {folder}: {error}; {fix} another folder with {}",
        Flag::Store
    ))
}

/// Brings the store's copy of a remote dataset up to date, and gives its path. An import needs a
/// copy to convert such a dataset, or to mix it with others.
pub(crate) fn mirror(url: &str, dataset: &Dataset, folder: &Path) -> Result<PathBuf> {
    let slot = Slot::of_mirror(folder, xxh3_128(url.as_bytes()));
    let update = || {
        // With the lock taken first, ranks that start together download once.
        let lock = slot.lock(&[url]);
        let copy = slot.open().ok().and_then(|_| deck_file::open(&slot.deck()).ok());
        if copy.is_some_and(|(copy, _)| is_copy(&copy, dataset)) {
            return Ok(());
        }
        let pending = lock?.start()?;
        deck_file::write(dataset, dataset.source_order(), pending.file().try_clone()?)?;
        pending.commit()
    };
    match update().map_err(io::Error::downcast::<Error>) {
        Ok(()) => Ok(slot.deck()),
        Err(Ok(unreadable)) => Err(unreadable),
        Err(Err(unwritable)) => Err(write_error(folder, &unwritable)),
    }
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
