//! From source files to a dataset.
//!
//! A `survey` has `scan` turn the sources into a `plan`: which files to read, how, and what to pick.
//! The `store` says whether it has that already. If not, a `draft` of a new one is filled by
//! threads that each take a file through the `reader`, and its clips through any `profile`. The
//! `report` says what came of it.

#![allow(missing_docs, reason = "the crate is internal")]

pub mod check;
pub mod demo;
mod draft;
mod edit;
pub mod export;
mod listing;
mod mirror;
mod names;
mod option_use;
pub mod options;
mod outcome;
mod plan;
pub mod pool;
mod profile;
mod progress;
mod reader;
mod replay;
mod report;
mod rescan;
mod robots;
mod scan;
mod selection;
mod source;
mod stamp;
pub mod store;
mod survey;
mod writers;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;

use motiondeck_cache::Dataset;
use motiondeck_formats::{Model, companions};
use motiondeck_shared::error::{Error, Result};

use self::outcome::Provenance;
use self::plan::{Dialect, Plan};
pub use self::profile::{ExtraBody, Profile, Variant};
pub use self::replay::each_motion;
use self::report::Report;
pub use self::report::{Note, Skipped};
pub use self::rescan::{Basis, Recipe};
use self::robots::Robots;
pub use self::selection::is_url;
pub use self::store::store_failure;
use self::store::{Inventory, Mender, Occasion, Store, Stored};
use self::survey::{Found, Survey};
use crate::options::{OpenOptions, Velocities};

pub struct Import {
    pub dataset: Dataset,
    pub skipped: Vec<Skipped>,
    /// Assumptions and warnings, with those that read alike on one line.
    pub notes: Vec<String>,
    /// What was skipped, likewise grouped.
    pub skips: Vec<String>,
    pub basis: Basis,
    /// How the dataset was made. `None` for a `.deck` that was opened in place.
    making: Option<(Plan, Provenance)>,
}

impl Import {
    fn from_store(plan: Plan, stored: Stored, signature: u128, recipe: &Recipe) -> Result<Self> {
        let Stored { dataset, provenance, file } = stored;
        let report = Report::new(&plan, &provenance)?;
        let files = plan.files.iter().zip(&provenance.outcomes);
        // If all that is left was kept, the fault is likelier the robot's than every file's.
        let is_sound = files.clone().any(|(file, outcome)| {
            !outcome.clips.is_empty()
                && (file.is_unfinished || !provenance.findings_of(outcome).is_kept)
        });
        let dataset =
            dataset.filter(|_| is_sound).ok_or_else(|| report.nothing_left(&plan.sources))?;
        if recipe.options.strict && report.has_skips() {
            return Err(report.strict_refusal());
        }
        let failed = files.filter(|(_, outcome)| provenance.findings_of(outcome).is_passing);
        let failed = failed.filter_map(|(file, _)| std::path::absolute(&file.path).ok()).collect();
        Ok(Self {
            dataset: dataset.with_repair(Arc::new(Mender::new(recipe.clone(), Arc::clone(&file)))),
            skipped: report.skipped(),
            notes: report.note_lines(),
            skips: report.skip_lines(),
            basis: Basis::Stored { file, signature, failed },
            making: Some((plan, provenance)),
        })
    }

    /// All that the user should hear of.
    pub fn warnings(&self) -> Vec<String> {
        [&self.notes[..], &self.skips].concat()
    }

    /// Why each option that no file takes is of no use.
    fn unused_options(&self, options: &OpenOptions) -> Result<Vec<String>> {
        let Some((plan, provenance)) = &self.making else {
            let robots = self.robots(options)?;
            let dialect = Dialect::new(options, robots.len())?;
            let option_use = option_use::of_deck(&self.dataset, &dialect, &robots);
            return Ok(option_use::unused([(&dialect, &option_use)].into_iter()));
        };
        let files = plan.files.iter().zip(&provenance.outcomes);
        let files = files.filter(|(_, outcome)| !outcome.clips.is_empty());
        Ok(option_use::unused(
            files.map(|(file, outcome)| {
                (&*file.dialect, &provenance.findings_of(outcome).option_use)
            }),
        ))
    }

    /// The notes file by file, for sorting out the files that a line of `notes` only counts.
    pub fn each_note(&self) -> Result<Vec<Note>> {
        let Some((plan, provenance)) = &self.making else { return Ok(Vec::new()) };
        Ok(Report::new(plan, provenance)?.each_note())
    }

    /// The user's robots and the manifests'.
    pub fn robots(&self, options: &OpenOptions) -> Result<Vec<Model>> {
        match &self.making {
            Some((plan, _)) => Ok(plan.robots.models().into()),
            None => Ok(Robots::read(&options.robots)?.models().into()),
        }
    }

    /// The files that the sources led to: motions and their companions, and robots.
    pub fn files(&self) -> Vec<PathBuf> {
        let Some((Plan { files, robots, .. }, _)) = &self.making else { return Vec::new() };
        let mut paths = robots.paths().to_vec();
        for file in files {
            paths.push(file.path.clone());
            paths.extend(companions(&file.path));
        }
        paths
    }

    /// The folders that were scanned: those among the sources, and each that a file was found in.
    pub fn folders(&self) -> Vec<PathBuf> {
        let Some((Plan { files, sources, .. }, _)) = &self.making else { return Vec::new() };
        let found = files.iter().filter(|file| file.origin == plan::Origin::Found);
        let parents: BTreeSet<_> = found.filter_map(|file| file.path.parent()).collect();
        let named = sources.iter().filter(|source| source.is_dir()).cloned();
        named.chain(parents.into_iter().map(PathBuf::from)).collect()
    }

    /// By clip id: the format of its file.
    pub fn formats(&self) -> Vec<&str> {
        let mut formats = vec![reader::DECK_FORMAT; self.dataset.clips().len()];
        if let Some((_, provenance)) = &self.making {
            for outcome in &provenance.outcomes {
                let ids =
                    outcome.clips.iter().map(|(_, place)| self.dataset.source_order()[*place]);
                ids.for_each(|id| formats[id as usize] = &provenance.findings_of(outcome).format);
            }
        }
        formats
    }
}

pub fn import(sources: &[impl AsRef<Path>], options: &OpenOptions) -> Result<Import> {
    if sources.is_empty() {
        return Err(Error::format("no source was given; name a motion file or a folder"));
    }
    options.check()?;
    let survey = Survey::take(sources, options)?;
    let stored = match &survey.found {
        Found::Deck(_) => None,
        Found::Files(plan) => Store::new(plan, Occasion::Opening).current(),
    };
    let survey = match (&survey.found, options.rest) {
        (Found::Deck(_), _) => survey,
        _ if stored.is_some() => survey,
        (_, Some(rest)) => survey.settled(sources, options, &|| thread::sleep(rest))?,
        (_, None) => survey.without_unfinished(),
    };
    carry_out(survey, stored, Occasion::Opening, &Recipe::new(sources, options))
}

/// A dataset's hash as clients see it.
pub fn hash_text(dataset: &Dataset) -> String {
    format!("{:032x}", dataset.hash())
}

/// `stored` is the store, if that is known to be current.
fn carry_out(
    survey: Survey,
    stored: Option<Stored>,
    occasion: Occasion,
    recipe: &Recipe,
) -> Result<Import> {
    let signature = survey.signature();
    let options = &recipe.options;
    let mut import = match survey.found {
        Found::Deck(dataset) => {
            let (skipped, notes, skips) = Default::default();
            let basis = Basis::InPlace(survey.guides);
            Import { dataset: *dataset, skipped, notes, skips, basis, making: None }
        }
        Found::Files(plan) => {
            let limit = store::limit()?;
            let update = || Store::new(&plan, occasion).update(options.shows_progress);
            let stored = stored.map_or_else(update, Ok)?;
            // A store that cannot be tidied can still be read.
            let _ = Inventory::tidy(&plan.folder, limit);
            Import::from_store(*plan, stored, signature, recipe)?
        }
    };
    // A drop-in class passes its trainer's robot, whatever its files need.
    if options.profile.is_none() {
        let unused = import.unused_options(options)?;
        // An option may be meant for a file that was skipped, or that has since been removed.
        if let (Occasion::Opening, [], [why, ..]) = (occasion, &import.skipped[..], &unused[..]) {
            return Err(Error::format(why.clone()));
        }
        import.notes.extend(unused);
    }
    if options.velocities == Some(Velocities::File) && !import.dataset.layout().keeps_velocities() {
        let note = "--velocities file has no effect in the joints layout; add --layout bodies";
        import.notes.push(note.into());
    }
    Ok(import)
}
