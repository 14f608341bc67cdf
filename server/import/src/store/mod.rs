//! The automatic store: one `.deck` for each set of sources, robots and options.
//!
//! It is made from the sources alone, so one that is missing or will not open is built again. Clips
//! are checked only as they are read, and a damaged one has the `spare` build it again.

mod inventory;
mod slot;
mod spare;

use std::collections::HashSet;
use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::Arc;

use motiondeck_cache::{Dataset, deck_file};
use motiondeck_shared::codec;
use motiondeck_shared::error::{Error, Result};

pub use self::inventory::{Entry, Inventory, limit};
pub use self::slot::Slot;
pub use self::spare::Mender;
use super::draft::{self, Filled};
use super::outcome::Provenance;
use super::plan::Plan;
use super::stamp::Inode;

const MAX_PROVENANCE_BYTES: usize = 1 << 30;

pub struct Store<'a> {
    plan: &'a Plan,
    slot: Slot,
    occasion: Occasion<'a>,
}

/// Why the store is asked. A file is the one that the asker reads, which may have been deleted.
#[derive(Clone, Copy)]
pub enum Occasion<'a> {
    Opening,
    /// A source that cannot be read now keeps the clips that it had.
    Rescan(&'a Arc<File>),
    Damage(&'a Arc<File>),
}

/// What an import left.
pub struct Stored {
    /// `None` if no clip could be read.
    pub dataset: Option<Dataset>,
    pub provenance: Provenance,
    pub file: Arc<File>,
}

pub fn store_failure(folder: &Path, error: &io::Error) -> Error {
    let fix = match error.kind() {
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => {
            "make room, as `motiondeck store --clear` does, or name"
        }
        _ => "name",
    };
    let folder = folder.display();
    Error::io(format!(
        "cannot write to the store in {folder}: {error}; {fix} another folder with --store"
    ))
}

impl<'a> Store<'a> {
    pub fn new(plan: &'a Plan, occasion: Occasion<'a>) -> Self {
        Self { plan, slot: Slot::of_import(&plan.folder, plan.key), occasion }
    }

    /// What an earlier import left, if it carried out this plan.
    pub fn current(&self) -> Option<Stored> {
        self.open().filter(|stored| self.is_current(stored))
    }

    /// Carries out the plan, unless an earlier import has.
    pub fn update(&self, shows_progress: bool) -> Result<Stored> {
        let own = match self.occasion {
            Occasion::Opening => None,
            Occasion::Rescan(file) | Occasion::Damage(file) => self.read(Arc::clone(file)),
        };
        let own = match own {
            Some(own) if self.is_current(&own) => return Ok(own),
            outdated => outdated,
        };
        let lock = self.slot.lock(&self.plan.sources);
        // Another process may have done the work, perhaps while we waited for the lock.
        let old = match self.open() {
            Some(shared) if self.is_current(&shared) && !self.loses(&shared, own.as_ref()) => {
                return Ok(shared);
            }
            shared => own.or(shared),
        };
        Inventory::of(&self.plan.folder).inspect(Inventory::remove_leftovers).ok();
        let draft = lock.and_then(|lock| lock.draft()).map_err(|error| self.failure(&error));
        let replaced = draft.and_then(|draft| {
            let stored = self.rebuild(draft.file(), old.as_ref(), shows_progress)?;
            if stored.dataset.is_some() {
                draft.commit().map_err(|error| self.failure(&error))?;
            }
            Ok(stored)
        });
        match (replaced, self.occasion) {
            // Readers are waiting, so any disk will do.
            (Err(failure), Occasion::Damage(_)) => tempfile::tempfile()
                .ok()
                .and_then(|file| self.rebuild(&Arc::new(file), old.as_ref(), false).ok())
                .ok_or(failure),
            (replaced, _) => replaced,
        }
    }

    fn open(&self) -> Option<Stored> {
        self.read(Arc::new(self.slot.open().ok()?))
    }

    fn read(&self, file: Arc<File>) -> Option<Stored> {
        let name = self.slot.deck().display().to_string();
        let advice = format!("the store {name} is damaged");
        let (dataset, provenance) = deck_file::open_with(Arc::clone(&file), &name, advice).ok()?;
        let provenance = codec::decode::<_, MAX_PROVENANCE_BYTES>(&provenance).ok()?;
        Some(Stored { dataset: Some(dataset), provenance, file })
    }

    /// A file that the system would not supply is worth another try once it opens.
    fn is_current(&self, Stored { provenance, file, .. }: &Stored) -> bool {
        let is_damaged = matches!(self.occasion, Occasion::Damage(damaged)
            if Inode::of_file(damaged) == Inode::of_file(file));
        !is_damaged
            && provenance.digest == self.plan.digest
            && (self.keeps() || !provenance.findings.iter().any(|findings| findings.is_kept))
            && (self.keeps() || !provenance.keeps_old_options)
            && self.plan.files.iter().zip(&provenance.outcomes).all(|(file, outcome)| {
                !provenance.findings_of(outcome).is_passing || File::open(&file.path).is_err()
            })
    }

    fn keeps(&self) -> bool {
        matches!(self.occasion, Occasion::Rescan(_))
    }

    /// Whether another process's import lacks clips that ours would keep, or would change their rate.
    fn loses(&self, shared: &Stored, own: Option<&Stored>) -> bool {
        let barren = shared.provenance.outcomes.iter().filter(|it| it.clips.is_empty());
        let barren: HashSet<u64> = barren.map(|outcome| outcome.role).collect();
        let differs = own.is_some_and(|own| own.provenance.declines_otherwise(&shared.provenance));
        let mut own = own.iter().flat_map(|own| &own.provenance.outcomes);
        self.keeps() && (differs || own.any(|it| !it.clips.is_empty() && barren.contains(&it.role)))
    }

    /// It is read back through its descriptor, so the store may be deleted meanwhile.
    fn rebuild(
        &self,
        file: &Arc<File>,
        old: Option<&Stored>,
        shows_progress: bool,
    ) -> Result<Stored> {
        let failure = |error| self.failure(&error);
        let to = file.try_clone().map_err(failure)?;
        let Filled { writer, records, provenance } =
            draft::fill(self.plan, to, old, self.keeps(), shows_progress)?;
        if records.is_empty() {
            return Ok(Stored { dataset: None, provenance, file: Arc::clone(file) });
        }
        let encoded = codec::encode(&provenance);
        drop(provenance);
        writer.finish(records, encoded).map_err(failure)?;
        let garbled = || failure(io::Error::other("it does not read back as it was written"));
        self.read(Arc::clone(file)).ok_or_else(garbled)
    }

    fn failure(&self, error: &io::Error) -> Error {
        store_failure(&self.plan.folder, error)
    }
}
