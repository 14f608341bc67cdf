//! Rebuilding a store that turns out to be damaged while it is read.

use std::fs::File;
use std::sync::{Arc, Mutex, PoisonError};

use motiondeck_cache::fork::PerProcess;
use motiondeck_cache::{Dataset, Repair};
use motiondeck_shared::error::Result;

use super::{Occasion, Store, Stored};
use crate::Recipe;
use crate::survey::{Found, Survey};

/// Readers keep their dataset, and take from the new store only the clips that fail in the old.
pub struct Mender {
    recipe: Recipe,
    original: Arc<File>,
    rebuilt: PerProcess<Mutex<Option<Rebuilt>>>,
}

struct Rebuilt {
    dataset: Arc<Dataset>,
    file: Arc<File>,
}

impl Mender {
    pub fn new(recipe: Recipe, original: Arc<File>) -> Self {
        Self { recipe, original, rebuilt: PerProcess::new() }
    }

    /// Sound clips are copied, so only the damaged ones' sources are read.
    fn rebuild(&self, damaged: &Arc<File>) -> Result<Option<Rebuilt>> {
        let survey = Survey::take(&self.recipe.sources, &self.recipe.options)?;
        let Found::Files(plan) = survey.without_unfinished().found else { return Ok(None) };
        let store = Store::new(&plan, Occasion::Damage(damaged));
        let Stored { dataset, file, .. } = store.update(false)?;
        Ok(dataset.map(|dataset| {
            let name = store.slot.deck();
            let news = format!("{} was damaged, and was rebuilt from its sources", name.display());
            log::warn!("{news}");
            Rebuilt { dataset: Arc::new(dataset), file }
        }))
    }
}

impl Repair for Mender {
    fn copy(&self, failed: Option<&Arc<Dataset>>) -> Result<Arc<Dataset>, String> {
        let mut rebuilt = self.rebuilt.get().lock().unwrap_or_else(PoisonError::into_inner);
        let damaged = match &*rebuilt {
            None => &self.original,
            Some(it) if failed.is_some_and(|failed| Arc::ptr_eq(failed, &it.dataset)) => &it.file,
            Some(it) => return Ok(Arc::clone(&it.dataset)),
        };
        let fresh = self.rebuild(damaged).map_err(|why| why.to_string())?;
        let fresh = fresh.ok_or("its sources no longer give a clip; put them back")?;
        Ok(Arc::clone(&rebuilt.insert(fresh).dataset))
    }
}
