//! The automatic store: one `.deck` for each set of sources, robots and options.
//!
//! It holds nothing that the sources do not, so one that is missing or will not open is built
//! again. Clips are checked only as they are read, and the error then says to delete the file.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use motiondeck_cache::{Dataset, deck_file};
use motiondeck_shared::codec;

use super::draft::{self, Filled};
use super::outcome::Provenance;
use super::plan::Plan;
use crate::error::{Error, Result};
use crate::fork::Uninherited;

const MAX_PROVENANCE_BYTES: usize = 1 << 30;

pub struct Store<'a> {
    plan: &'a Plan,
    path: PathBuf,
}

/// What an import left.
pub struct Stored {
    /// `None` if no clip could be read.
    pub dataset: Option<Dataset>,
    pub provenance: Provenance,
}

pub fn store_failure(folder: &Path, error: &io::Error) -> Error {
    Error::Io(format!(
        "cannot write to the store in {}: {error}; make room, or name another folder with --store",
        folder.display()
    ))
}

impl<'a> Store<'a> {
    pub fn new(plan: &'a Plan) -> Self {
        Self { plan, path: plan.folder.join(format!("{:032x}.deck", plan.key)) }
    }

    /// Carries out the plan, unless an earlier import has.
    pub fn update(&self, shows_progress: bool) -> Result<Stored> {
        if let Some(stored) = self.open().filter(|stored| self.is_current(stored)) {
            return Ok(stored);
        }
        let _lock = self.lock().map_err(|error| self.failure(&error))?;
        // Another process may have done the work while we waited for the lock.
        match self.open() {
            Some(stored) if self.is_current(&stored) => Ok(stored),
            old => {
                // The draft has a fixed name, so a crash leaves at most one.
                let draft = self.path.with_extension("draft");
                let stored = self.rebuild(&draft, old, shows_progress);
                let _ = fs::remove_file(&draft);
                stored
            }
        }
    }

    fn open(&self) -> Option<Stored> {
        let (dataset, provenance) = deck_file::open_store(&self.path).ok()?;
        let provenance = codec::decode::<_, MAX_PROVENANCE_BYTES>(&provenance).ok()?;
        Some(Stored { dataset: Some(dataset), provenance })
    }

    /// A file that the system would not supply is worth another try once it opens.
    fn is_current(&self, Stored { provenance, .. }: &Stored) -> bool {
        provenance.digest == self.plan.digest()
            && self.plan.files.iter().zip(&provenance.outcomes).all(|(file, outcome)| {
                !provenance.findings_of(outcome).is_passing || File::open(&file.path).is_err()
            })
    }

    /// Held until the file is dropped or the process dies, whatever it has forked.
    fn lock(&self) -> io::Result<Uninherited<File>> {
        fs::create_dir_all(&self.plan.folder)?;
        let file = Uninherited::new(File::create(self.path.with_extension("lock"))?);
        file.lock()?;
        Ok(file)
    }

    /// Replaces the store in one step.
    fn rebuild(&self, draft: &Path, old: Option<Stored>, shows_progress: bool) -> Result<Stored> {
        let failure = |error| self.failure(&error);
        let file = File::create(draft).map_err(failure)?;
        let Filled { writer, records, provenance } =
            draft::fill(self.plan, file, old.as_ref(), shows_progress)?;
        drop(old);
        if records.is_empty() {
            return Ok(Stored { dataset: None, provenance });
        }
        writer.finish(records, codec::encode(&provenance)).map_err(failure)?;
        fs::rename(draft, &self.path).map_err(failure)?;
        Ok(Stored { dataset: Some(deck_file::open_store(&self.path)?.0), provenance })
    }

    fn failure(&self, error: &io::Error) -> Error {
        store_failure(&self.plan.folder, error)
    }
}
