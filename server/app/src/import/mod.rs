//! From source files to a dataset.
//!
//! `scan` turns the sources into a `plan`: which files to read, how, and what to pick from each.
//! The `store` says whether it has that already. If not, a `draft` of a new one is filled by
//! threads that each take a file through the `reader`, and its clips through any `profile`. The
//! `report` says what came of it.

mod draft;
mod edit;
mod listing;
mod names;
mod outcome;
mod plan;
pub mod pool;
mod profile;
mod progress;
mod reader;
mod replay;
mod report;
mod robots;
mod scan;
mod selection;
mod source;
mod stamp;
mod store;

use std::path::{Path, PathBuf};

use motiondeck_cache::Dataset;
use motiondeck_formats::{Model, companions};
use motiondeck_shared::clip::Layout;

use self::edit::Edit;
use self::outcome::Provenance;
use self::plan::Plan;
pub use self::profile::{ExtraBody, Profile, Variant};
pub use self::replay::each_motion;
use self::report::Report;
pub use self::report::{Note, Skipped};
use self::robots::Robots;
pub(crate) use self::selection::is_url;
use self::source::{Kind, Source, common_layout};
pub use self::store::store_failure;
use self::store::{Store, Stored};
use crate::error::{Error, Result};
use crate::options::{OpenOptions, Velocities};

pub struct Import {
    pub dataset: Dataset,
    pub skipped: Vec<Skipped>,
    /// Assumptions and warnings, with those that read alike on one line.
    pub notes: Vec<String>,
    /// What was skipped, likewise grouped.
    pub skips: Vec<String>,
    /// How the dataset was made. `None` for a `.deck` that was opened in place.
    making: Option<(Plan, Provenance)>,
}

impl Import {
    /// All that the user should hear of.
    pub fn warnings(&self) -> Vec<String> {
        [&self.notes[..], &self.skips].concat()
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
        return Err(Error::Format("no source was given; name a motion file or a folder".into()));
    }
    options.check()?;
    let sources = sources.iter().map(|path| Source::open(path.as_ref()));
    let mut sources = sources.collect::<Result<Vec<_>>>()?;
    let layout = options.layout.or(common_layout(&sources)).unwrap_or_default();
    let is_alone = sources.len() == 1;
    let mut import = match sources.pop() {
        Some(Source { kind: Kind::Deck(dataset), .. })
            if is_alone && is_as_wanted(&dataset, layout, options) =>
        {
            let (skipped, notes, skips) = Default::default();
            Import { dataset, skipped, notes, skips, making: None }
        }
        last => through_store(sources.into_iter().chain(last).collect(), layout, options)?,
    };
    if (options.velocities, layout) == (Some(Velocities::File), Layout::Joints) {
        let note = "--velocities file has no effect in the joints layout; add --layout bodies";
        import.notes.push(note.into());
    }
    Ok(import)
}

/// A dataset's hash as clients see it.
pub fn hash_text(dataset: &Dataset) -> String {
    format!("{:032x}", dataset.hash())
}

fn is_as_wanted(deck: &Dataset, layout: Layout, options: &OpenOptions) -> bool {
    let edit = Edit::new(options, layout);
    deck.layout() == layout
        && Variant::new(options, layout).is_plain()
        && deck.clips().iter().all(|clip| edit.keeps(clip.fps))
}

fn through_store(sources: Vec<Source>, layout: Layout, options: &OpenOptions) -> Result<Import> {
    let local: Vec<_> = sources.iter().map(|it| it.local_path(options)).collect::<Result<_>>()?;
    let paths: Vec<&Path> = local.iter().map(PathBuf::as_path).collect();
    let sources = sources.into_iter().zip(&paths).map(|(it, path)| Source { path, kind: it.kind });
    let sources = sources.collect();
    let plan = scan::scan(sources, layout, options)?;
    let Stored { dataset, provenance } = Store::new(&plan).update(options.shows_progress)?;
    let report = Report::new(&plan, &provenance)?;
    match dataset {
        None => Err(report.nothing_left(&paths)),
        Some(_) if options.strict && report.has_skips() => Err(report.strict_refusal()),
        Some(dataset) => Ok(Import {
            dataset,
            skipped: report.skipped(),
            notes: report.note_lines(),
            skips: report.skip_lines(),
            making: Some((plan, provenance)),
        }),
    }
}
