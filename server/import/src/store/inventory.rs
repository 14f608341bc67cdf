//! Listing the imports in a store's folder, and keeping them within a size limit.
//!
//! The folder may be anyone's, so a name is never enough to take a file for motiondeck's.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashSet};
use std::fs::{self, Metadata};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use bytesize::ByteSize;
use motiondeck_cache::deck_file;
use motiondeck_shared::error::{Error, Result};
use serde::{Serialize, Serializer};

use super::slot::Slot;

const LIMIT_VARIABLE: &str = "MOTIONDECK_STORE_LIMIT";
/// Enough for the largest public G1 dataset, several times over.
const DEFAULT_LIMIT: u64 = 32 << 30;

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

/// The imports in a store.
pub struct Inventory {
    /// The least recently used entry is first.
    pub entries: Vec<Entry>,
}

/// One import in a store, as `motiondeck store --json` shows it.
#[derive(Serialize)]
pub struct Entry {
    /// The path of the `.deck`.
    pub path: String,
    /// The sources that the import was made from. Empty if they are unknown.
    pub sources: Vec<String>,
    /// The size of the import's files.
    pub bytes: u64,
    /// The time since a process last opened the import.
    #[serde(rename = "age_s", serialize_with = "seconds")]
    pub age: Duration,
    /// Whether a process reads or writes this import, or one that is made from it.
    pub in_use: bool,
    #[serde(skip)]
    pub(crate) slot: Slot,
    /// Whether an import began and did not finish.
    #[serde(skip)]
    is_unfinished: bool,
}

impl Inventory {
    /// Lists a store. A folder that does not exist is an empty store.
    pub fn of(folder: &Path) -> io::Result<Self> {
        let files = match fs::read_dir(folder) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                return Ok(Self { entries: Vec::new() });
            }
            files => files?,
        };
        let slots: BTreeSet<Slot> =
            files.filter_map(|it| Slot::of_file(&it.ok()?.path())).collect();
        let now = SystemTime::now();
        let mut entries: Vec<Entry> =
            slots.into_iter().filter_map(|it| Entry::of(it, now)).collect();
        entries.sort_by_key(|entry| Reverse(entry.age));
        let sources = entries.iter().filter(|entry| entry.in_use).flat_map(|entry| &entry.sources);
        let needed: HashSet<_> =
            sources.filter_map(|it| Some(Path::new(it).file_stem()?.to_owned())).collect();
        entries.iter_mut().for_each(|entry| entry.in_use |= needed.contains(entry.slot.name()));
        Ok(Self { entries })
    }

    /// The size of all the entries.
    pub fn bytes(&self) -> u64 {
        self.entries.iter().map(|entry| entry.bytes).sum()
    }

    /// Removes what killed imports have left.
    pub fn remove_leftovers(&self) {
        for entry in self.entries.iter().filter(|entry| entry.is_unfinished) {
            let _ = entry.remove_leftovers();
        }
    }

    /// Removes leftovers, and then entries until the rest fit. Entries that cannot be removed stay.
    pub(crate) fn trim(folder: &Path, limit: u64) -> io::Result<()> {
        let mut inventory = Self::of(folder)?;
        if inventory.entries.iter().any(|entry| entry.is_unfinished) {
            inventory.remove_leftovers();
            inventory = Self::of(folder)?;
        }
        let mut bytes = inventory.bytes();
        for entry in &inventory.entries {
            if bytes > limit && entry.remove().unwrap_or(false) {
                bytes -= entry.bytes;
            }
        }
        Ok(())
    }
}

impl Entry {
    /// `None` if the files are not motiondeck's. Without a label, only a provenance shows that.
    fn of(slot: Slot, now: SystemTime) -> Option<Self> {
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
            age: now.duration_since(last_used).unwrap_or_default(),
            is_unfinished: deck.is_none() || pending.is_some(),
            slot,
            sources,
            in_use,
        })
    }

    /// Removes the entry unless it is in use, and says whether it did.
    pub fn remove(&self) -> io::Result<bool> {
        let slot = &self.slot;
        if self.in_use {
            return Ok(false);
        }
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

fn seconds<S: Serializer>(time: &Duration, to: S) -> Result<S::Ok, S::Error> {
    to.serialize_u64(time.as_secs())
}

/// The metadata of a regular file. A link or a folder is never motiondeck's.
fn plain_file(path: PathBuf) -> Option<Metadata> {
    path.symlink_metadata().ok().filter(Metadata::is_file)
}

fn remove(path: PathBuf) -> io::Result<()> {
    plain_file(path.clone()).map_or(Ok(()), |_| fs::remove_file(path))
}
