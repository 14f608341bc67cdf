//! What a store's folder holds of ours, and keeping that within a limit.
//!
//! The folder may be anyone's, so a name is never enough to take a file for ours.

use std::collections::{BTreeSet, HashSet};
use std::fs::{self, Metadata};
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use bytesize::ByteSize;
use motiondeck_cache::deck_file;
use motiondeck_shared::error::{Error, Result};

use super::slot::Slot;

const LIMIT_VARIABLE: &str = "MOTIONDECK_STORE_LIMIT";
/// The largest public dataset for the G1, several times over.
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

/// The least recently used first.
pub struct Inventory(pub Vec<Entry>);

pub struct Entry {
    pub slot: Slot,
    pub sources: Vec<String>,
    pub bytes: u64,
    pub last_used: SystemTime,
    /// Whether a process reads or writes it, or one that is made from it.
    pub in_use: bool,
    /// Whether an import began and did not finish.
    is_unfinished: bool,
}

impl Inventory {
    pub fn of(folder: &Path) -> io::Result<Self> {
        let files = match fs::read_dir(folder) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Self(Vec::new())),
            files => files?,
        };
        let slots: BTreeSet<Slot> =
            files.filter_map(|it| Slot::of_file(&it.ok()?.path())).collect();
        let mut entries: Vec<Entry> = slots.into_iter().filter_map(Entry::of).collect();
        entries.sort_by_key(|entry| entry.last_used);
        let sources = entries.iter().filter(|entry| entry.in_use).flat_map(|entry| &entry.sources);
        let needed: HashSet<_> =
            sources.filter_map(|it| Some(Path::new(it).file_stem()?.to_owned())).collect();
        entries.iter_mut().for_each(|entry| entry.in_use |= needed.contains(entry.slot.name()));
        Ok(Self(entries))
    }

    pub fn bytes(&self) -> u64 {
        self.0.iter().map(|entry| entry.bytes).sum()
    }

    /// Removes what killed imports have left.
    pub fn remove_leftovers(&self) {
        for entry in self.0.iter().filter(|entry| entry.is_unfinished) {
            let _ = entry.remove_leftovers();
        }
    }

    /// Removes leftovers, and then entries until the rest fit. Any that it cannot remove stay.
    pub fn tidy(folder: &Path, limit: u64) -> io::Result<()> {
        let mut inventory = Self::of(folder)?;
        if inventory.0.iter().any(|entry| entry.is_unfinished) {
            inventory.remove_leftovers();
            inventory = Self::of(folder)?;
        }
        let mut bytes = inventory.bytes();
        for entry in &inventory.0 {
            if bytes > limit && entry.remove().unwrap_or(false) {
                bytes -= entry.bytes;
            }
        }
        Ok(())
    }
}

impl Entry {
    /// `None` if it is not ours. Without a label, only an import's provenance shows that it is.
    fn of(slot: Slot) -> Option<Self> {
        let [deck, draft, lock] =
            [slot.deck(), slot.draft_path(), slot.lock_path()].map(plain_file);
        let is_an_import = || {
            deck.is_some()
                && lock.as_ref().is_none_or(|lock| lock.len() == 0)
                && deck_file::open(&slot.deck()).is_ok_and(|(_, provenance)| !provenance.is_empty())
        };
        let sources = slot.label().or_else(|| is_an_import().then(Vec::new))?;
        let in_use = (lock.is_some() && matches!(slot.try_lock(false), Ok(None)))
            || (deck.is_some() && matches!(slot.try_lock_deck(), Ok(None)));
        Some(Self {
            bytes: [&deck, &draft].into_iter().flatten().map(Metadata::len).sum(),
            last_used: lock.as_ref().or(deck.as_ref())?.modified().ok()?,
            is_unfinished: deck.is_none() || draft.is_some(),
            slot,
            sources,
            in_use,
        })
    }

    /// Says whether it did, which it does not if the entry is in use.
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
        // The label goes last, so that whatever a crash leaves is still known to be ours.
        [slot.draft_path(), slot.deck(), slot.lock_path()].into_iter().try_for_each(remove)?;
        Ok(true)
    }

    fn remove_leftovers(&self) -> io::Result<()> {
        let Some(_writers) = self.slot.try_lock(false)? else { return Ok(()) };
        remove(self.slot.draft_path())?;
        if self.slot.deck().exists() { Ok(()) } else { remove(self.slot.lock_path()) }
    }
}

/// We make no links or folders under these names.
fn plain_file(path: PathBuf) -> Option<Metadata> {
    path.symlink_metadata().ok().filter(Metadata::is_file)
}

fn remove(path: PathBuf) -> io::Result<()> {
    plain_file(path.clone()).map_or(Ok(()), |_| fs::remove_file(path))
}
