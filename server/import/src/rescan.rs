//! Importing the same sources again.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use motiondeck_shared::error::Result;

use super::store::Occasion;
use super::survey::{Found, Guide, Survey};
use super::{Import, carry_out, is_url};
use crate::options::OpenOptions;

/// Sources and options that mean the same in any working folder, since a trainer may change its
/// own, as Hydra does.
#[derive(Clone)]
pub struct Recipe {
    pub sources: Vec<PathBuf>,
    pub options: OpenOptions,
}

/// The little that a rescan needs to know of the import before it.
pub enum Basis {
    InPlace(Vec<Guide>),
    Stored {
        file: Arc<File>,
        /// Of the survey.
        signature: u128,
        /// Files that are worth another try once they open, even if they have not changed.
        failed: Vec<PathBuf>,
    },
}

impl Recipe {
    pub fn new(sources: &[impl AsRef<Path>], options: &OpenOptions) -> Self {
        let mut sources: Vec<PathBuf> = sources.iter().map(|it| it.as_ref().into()).collect();
        let mut options = options.clone();
        let OpenOptions { robots, root, store, .. } = &mut options;
        for path in sources.iter_mut().chain(robots).chain(root).chain(store) {
            if !is_url(path)
                && let Ok(absolute) = std::path::absolute(&path)
            {
                *path = absolute;
            }
        }
        Self { sources, options }
    }

    /// `None` if nothing has changed. A change counts once it has outlasted a `wait`.
    pub fn rescan(&self, basis: &Basis, wait: &dyn Fn()) -> Result<Option<Import>> {
        let Self { sources, options } = self;
        let (occasion, signature) = match basis {
            Basis::InPlace(guides) if guides.iter().all(Guide::is_unchanged) => return Ok(None),
            Basis::InPlace(_) => (Occasion::Opening, None),
            Basis::Stored { file, signature, failed } => {
                let is_final = failed.iter().all(|path| File::open(path).is_err());
                (Occasion::Rescan(file), is_final.then_some(*signature))
            }
        };
        let is_news = |survey: &Survey| Some(survey.signature()) != signature;
        let mut survey = Survey::take(sources, options)?;
        // What a URL gives is whole.
        if is_news(&survey) && !sources.iter().all(|source| is_url(source)) {
            survey = survey.settled(sources, options, wait)?;
        }
        if let Found::Files(plan) = &survey.found
            && let Some(outage) = &plan.outage
        {
            return Err(outage.clone());
        }
        is_news(&survey).then(|| carry_out(survey, None, occasion, self)).transpose()
    }
}
