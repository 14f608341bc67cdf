//! The automatic store: a folder with one `.deck` for each set of sources, robots and options, and
//! one file for each kind of value that is [`Derived`] from clips.
//!
//! The folder may be anyone's, so a name is never enough to take a file for motiondeck's.

mod derived;
mod slot;

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::fs::{self, Metadata};
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use bytesize::ByteSize;
use motiondeck_cache::{Dataset, deck_file};
use motiondeck_shared::error::{Error, Flag, Result};
use motiondeck_shared::message;
use serde::Serialize;
use xxhash_rust::xxh3::xxh3_128;

pub use self::derived::Derived;
pub(crate) use self::slot::Slot;
use crate::progress;

const LIMIT_VARIABLE: &str = "MOTIONDECK_STORE_LIMIT";
/// Enough for the largest public G1 dataset, several times over.
const DEFAULT_LIMIT: u64 = 32 << 30;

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
    let why = format!("cannot write to the store in {folder}: {error}");
    Error::io(message!("{why}; {fix} another folder with {}", Flag::Store))
}

/// Brings the store's copy of a remote dataset up to date, and gives its path. An import needs a
/// copy to convert such a dataset, or to mix it with others.
pub(crate) fn download(url: &str, dataset: &Dataset, folder: &Path) -> Result<PathBuf> {
    let slot = Slot::of_download(folder, xxh3_128(url.as_bytes()));
    let update = || {
        // With the lock taken first, ranks that start together download once.
        let lock = slot.lock(&[url]);
        let copy = slot.open().ok().and_then(|_| deck_file::open(&slot.deck()).ok());
        if copy.is_some_and(|(copy, _)| is_copy(&copy, dataset)) {
            return Ok(());
        }
        let pending = slot.start(lock?)?;
        let bar = progress::bar("downloading", dataset.live_count(), "clips");
        deck_file::write_counting(dataset, dataset.source_order(), &pending.file, &|| bar.inc(1))?;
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
        && of.labels_of(of.source_order()).is_ok_and(|labels| copy.labels() == Ok(&labels))
}

/// The most bytes that a store keeps, unless more are in use.
pub fn limit() -> Result<u64> {
    let Some(text) = std::env::var_os(LIMIT_VARIABLE).filter(|text| !text.is_empty()) else {
        return Ok(DEFAULT_LIMIT);
    };
    let text = text.to_string_lossy();
    // A bare 100 is likelier to mean gigabytes than to be meant to empty the store.
    let lacks_unit = text.trim().parse::<f64>().is_ok_and(|number| number != 0.0);
    text.parse().ok().filter(|_| !lacks_unit).map(|ByteSize(bytes)| bytes).ok_or_else(|| {
        Error::format(format!("{LIMIT_VARIABLE} is `{text}`; give a size such as 100GiB"))
    })
}

/// One import or file of derived values in a store, as `motiondeck store --json` shows it.
#[derive(Serialize)]
pub struct Entry {
    /// The path of the `.deck`, or of the derived values.
    pub path: String,
    /// The sources that the import was made from, or what the values are. Empty if unknown.
    pub sources: Vec<String>,
    /// The size of the import's files.
    pub bytes: u64,
    /// The seconds since a process last opened the import.
    pub age_s: u64,
    /// Whether a process reads or writes this import, or one that is made from it.
    pub in_use: bool,
    #[serde(skip)]
    pub(crate) slot: Slot,
    #[serde(skip)]
    last_used: SystemTime,
    /// Whether an import began and did not finish.
    #[serde(skip)]
    is_unfinished: bool,
}

/// The imports in a store, the most recently used first. A folder that does not exist has none.
pub fn entries(folder: &Path) -> Result<Vec<Entry>> {
    let files = match fs::read_dir(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        Err(error) => {
            let why = format!("cannot list the store in {}: {error}", folder.display());
            return Err(Error::io(format!("{why}; check --store")));
        }
        Ok(files) => files,
    };
    let slots: BTreeSet<Slot> = files.filter_map(|it| Slot::of_file(&it.ok()?.path())).collect();
    let mut entries: Vec<Entry> = slots.into_iter().filter_map(Entry::of).collect();
    entries.sort_by_key(|entry| Reverse(entry.last_used));
    let sources = entries.iter().filter(|entry| entry.in_use).flat_map(|entry| &entry.sources);
    let needed: BTreeSet<Slot> =
        sources.filter_map(|it| Slot::of_file(&folder.join(Path::new(it).file_name()?))).collect();
    entries.iter_mut().for_each(|entry| entry.in_use |= needed.contains(&entry.slot));
    Ok(entries)
}

/// Removes what killed imports have left, and gives the entries that remain.
pub(crate) fn remove_leftovers(folder: &Path) -> Result<Vec<Entry>> {
    let before = entries(folder)?;
    let unfinished = before.iter().filter(|entry| entry.is_unfinished);
    let tried = unfinished.map(Entry::remove_leftovers).collect::<Vec<_>>();
    if tried.is_empty() { Ok(before) } else { entries(folder) }
}

/// Removes leftovers, and then the least recently used entries until the rest fit. An entry that
/// cannot be removed stays, and is reported after the others have gone.
pub fn trim(folder: &Path, limit: u64) -> Result<()> {
    let entries = remove_leftovers(folder)?;
    let mut bytes: u64 = entries.iter().map(|entry| entry.bytes).sum();
    let mut failure = None;
    for entry in entries.iter().rev().filter(|entry| !entry.in_use) {
        match (bytes > limit || limit == 0).then(|| entry.remove()) {
            Some(Ok(true)) => bytes -= entry.bytes,
            Some(Err(error)) => failure = Some(format!("cannot remove {}: {error}", entry.path)),
            _ => {}
        }
    }
    failure.map_or(Ok(()), |why| Err(Error::io(format!("{why}; check who may write there"))))
}

impl Entry {
    /// `None` if the files are not motiondeck's. Without a label, only a provenance shows that.
    fn of(slot: Slot) -> Option<Self> {
        let [deck, pending, lock] =
            [slot.deck(), slot.pending_path(), slot.lock_path()].map(plain_file);
        let is_an_import = || {
            deck.is_some()
                && lock.as_ref().is_none_or(|lock| lock.len() == 0)
                && deck_file::open(&slot.deck()).is_ok_and(|(_, provenance)| !provenance.is_empty())
        };
        let sources = slot.label().or_else(|| is_an_import().then(Vec::new))?;
        let in_use = (lock.is_some() && matches!(slot.try_lock(false), Ok(None)))
            || (deck.is_some() && matches!(slot.try_lock_deck(), Ok(None)));
        let last_used = lock.as_ref().or(deck.as_ref())?.modified().ok()?;
        Some(Self {
            bytes: [&deck, &pending].into_iter().flatten().map(Metadata::len).sum(),
            path: slot.deck().display().to_string(),
            age_s: last_used.elapsed().unwrap_or_default().as_secs(),
            is_unfinished: deck.is_none() || pending.is_some(),
            last_used,
            slot,
            sources,
            in_use,
        })
    }

    /// Removes the entry unless a process has it open, and says whether it did.
    fn remove(&self) -> io::Result<bool> {
        let slot = &self.slot;
        let Some(_writers) = slot.try_lock(true)? else { return Ok(false) };
        let readers = plain_file(slot.deck()).map(|_| slot.try_lock_deck()).transpose()?;
        if matches!(readers, Some(None)) {
            return Ok(false);
        }
        // The label goes last, so that whatever a crash leaves is still known to be motiondeck's.
        [slot.pending_path(), slot.deck(), slot.lock_path()].into_iter().try_for_each(remove)?;
        Ok(true)
    }

    fn remove_leftovers(&self) -> io::Result<()> {
        let Some(_writers) = self.slot.try_lock(false)? else { return Ok(()) };
        remove(self.slot.pending_path())?;
        if self.slot.deck().exists() { Ok(()) } else { remove(self.slot.lock_path()) }
    }
}

/// The metadata of a regular file. A link or a folder is never motiondeck's.
fn plain_file(path: PathBuf) -> Option<Metadata> {
    path.symlink_metadata().ok().filter(Metadata::is_file)
}

fn remove(path: PathBuf) -> io::Result<()> {
    plain_file(path.clone()).map_or(Ok(()), |_| fs::remove_file(path))
}
