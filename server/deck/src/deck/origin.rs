//! Where a deck's dataset comes from.

use std::sync::Arc;

use motiondeck_cache::Dataset;
use motiondeck_import::{Import, ImportSpec, Note, PreviousImport, Skipped, Variant};
use motiondeck_shared::error::{Error, Result};
use motiondeck_shared::report::Stats;
use motiondeck_shared::training::TrainingEvent;

use crate::heap;

/// Their import takes about a megabyte.
const MANY_CLIPS: usize = 1000;

/// Files on this machine, or a server.
pub trait Origin: Send + Sync {
    /// The dataset as it is now. Clips that `current` has keep their ids. Changed files are read
    /// once they have outlasted a `wait`.
    fn refresh(&self, current: &Opened, wait: &dyn Fn()) -> Result<Opened>;

    /// The same sources, imported another way.
    fn variant(&self, variant: &Variant) -> Result<(Arc<dyn Origin>, Opened)>;

    /// Whether ids are this process's to give, so that it may add and remove clips.
    fn is_embedded(&self) -> bool {
        false
    }

    /// A manifest of the clips with these names.
    fn manifest(&self, _names: &[&str]) -> Result<String> {
        let why = "these clips' files are on their server; export the list from its own viewer";
        Err(Error::query(why))
    }

    /// Passes a trainer's news on to its server, if it can do so without waiting.
    fn forward(&self, _news: &TrainingEvent) {}

    /// The stats of the server that keeps the cache, if one does.
    fn server_stats(&self) -> Option<Result<Stats>> {
        None
    }

    /// The HTTP address of that server.
    fn server_url(&self) -> Option<String> {
        None
    }
}

/// A dataset, and what there is to say of how it was read.
#[derive(Clone)]
pub struct Opened {
    pub dataset: Arc<Dataset>,
    pub skipped: Arc<[Skipped]>,
    pub notes: Arc<[Note]>,
    pub warnings: Vec<String>,
    /// If this process imported it.
    pub basis: Option<Arc<PreviousImport>>,
}

impl Opened {
    /// Gives back the memory that making it took, if that is worth a walk of a trainer's whole heap.
    pub(super) fn sweep(&self) {
        if self.dataset.live_count() >= MANY_CLIPS {
            heap::give_back();
        }
    }
}

impl TryFrom<Import> for Opened {
    type Error = Error;

    fn try_from(import: Import) -> Result<Self> {
        Ok(Self {
            notes: import.notes().into(),
            warnings: import.warnings().iter().map(ToString::to_string).collect(),
            dataset: Arc::new(import.dataset),
            skipped: import.skipped.into(),
            basis: Some(Arc::new(import.previous)),
        })
    }
}

pub(super) fn open(mut spec: ImportSpec) -> Result<(ImportSpec, Opened)> {
    spec.open_url = Some(crate::remote::open_url);
    let opened = Opened::try_from(spec.import()?)?;
    opened.sweep();
    Ok((spec.absolute(), opened))
}

/// Sources that this process imports.
impl Origin for ImportSpec {
    fn refresh(&self, current: &Opened, wait: &dyn Fn()) -> Result<Opened> {
        let fresh = match &current.basis {
            Some(basis) => self.rescan(basis, wait)?,
            None => Some(self.import()?),
        };
        let Some(fresh) = fresh.map(Opened::try_from).transpose()? else {
            return Ok(current.clone());
        };
        Ok(Opened { dataset: Arc::new(current.dataset.revised(&fresh.dataset)?), ..fresh })
    }

    fn variant(&self, variant: &Variant) -> Result<(Arc<dyn Origin>, Opened)> {
        let (spec, opened) = open(self.with_variant(variant))?;
        Ok((Arc::new(spec), opened))
    }

    fn manifest(&self, names: &[&str]) -> Result<String> {
        // The plan is too large to keep for this, and the store makes it quick to have again.
        self.import()?.manifest(names.iter().copied())
    }

    fn is_embedded(&self) -> bool {
        true
    }
}
