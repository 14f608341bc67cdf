//! Where a deck's dataset comes from.

use std::path::PathBuf;
use std::sync::Arc;

use motiondeck_cache::Dataset;
use motiondeck_shared::training::News;

use crate::error::{Error, Result};
use crate::import::{self, Import, Skipped};
use crate::{OpenOptions, Stats, Variant};

/// Files on this machine, or a server.
pub(crate) trait Origin: Send + Sync {
    /// The dataset as it is now. Clips that `current` has keep their ids.
    fn refresh(&self, current: &Arc<Dataset>) -> Result<Opened>;

    /// The same sources, imported another way.
    fn variant(&self, variant: &Variant) -> Result<(Arc<dyn Origin>, Opened)>;

    /// Whether ids are this process's to give, so that it may add and remove clips.
    fn is_embedded(&self) -> bool {
        false
    }

    /// A manifest of the clips with these names.
    fn manifest(&self, _names: &[&str]) -> Result<String> {
        let why = "these clips' files are on their server; export the list from its own viewer";
        Err(Error::Query(why.into()))
    }

    /// Passes a trainer's news on to its server, if it can do so without waiting.
    fn forward(&self, _news: &News) {}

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
pub(crate) struct Opened {
    pub dataset: Arc<Dataset>,
    pub skipped: Arc<[Skipped]>,
    pub warnings: Vec<String>,
}

impl From<Import> for Opened {
    fn from(import: Import) -> Self {
        let warnings = import.warnings();
        Self { dataset: Arc::new(import.dataset), skipped: import.skipped.into(), warnings }
    }
}

/// Sources that this process imports.
pub(super) struct Files {
    sources: Vec<PathBuf>,
    options: OpenOptions,
}

impl Files {
    pub fn open(sources: Vec<PathBuf>, mut options: OpenOptions) -> Result<(Self, Opened)> {
        let opened = Opened::from(import::import(&sources, &options)?);
        // A trainer may have changed its working folder by the next import, as Hydra does.
        let anchor = |path: &mut PathBuf| {
            if !import::is_url(path)
                && let Ok(absolute) = std::path::absolute(&path)
            {
                *path = absolute;
            }
        };
        let (mut sources, OpenOptions { robots, root, store, .. }) = (sources, &mut options);
        sources.iter_mut().chain(robots).chain(root).chain(store).for_each(anchor);
        Ok((Self { sources, options }, opened))
    }
}

impl Origin for Files {
    fn refresh(&self, current: &Arc<Dataset>) -> Result<Opened> {
        let fresh = Opened::from(import::import(&self.sources, &self.options)?);
        Ok(Opened { dataset: Arc::new(current.revised(&fresh.dataset)?), ..fresh })
    }

    fn variant(&self, variant: &Variant) -> Result<(Arc<dyn Origin>, Opened)> {
        let (files, opened) = Self::open(self.sources.clone(), variant.options(&self.options))?;
        Ok((Arc::new(files), opened))
    }

    fn manifest(&self, names: &[&str]) -> Result<String> {
        // The plan is too large to keep for this, and the store makes it quick to have again.
        import::import(&self.sources, &self.options)?.manifest(&self.sources, names.iter().copied())
    }

    fn is_embedded(&self) -> bool {
        true
    }
}
