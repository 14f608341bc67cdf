//! From source files to a dataset: find the files, bring the store up to date, and report.

mod names;
mod reader;
mod report;
mod scan;
mod store;

use std::path::Path;

use motiondeck_cache::Dataset;

use self::reader::Reader;
use self::report::Report;
pub use self::report::Skipped;
use self::store::Store;
pub use self::store::store_failure;
use crate::error::{Error, Result};
use crate::options::OpenOptions;

pub struct Import {
    pub dataset: Dataset,
    pub skipped: Vec<Skipped>,
    /// Assumptions and skipped files, with those that read alike on one line.
    pub warnings: Vec<String>,
}

pub fn import(sources: &[impl AsRef<Path>], options: &OpenOptions) -> Result<Import> {
    let sources: Vec<&Path> = sources.iter().map(AsRef::as_ref).collect();
    if sources.is_empty() {
        return Err(Error::Format("no source was given; name a motion file or a folder".into()));
    }
    let folder = options.store_folder()?;
    let scan = scan::scan(&sources, &folder)?;
    let reader = Reader::new(options)?;
    let (dataset, outcomes) = Store::new(folder, &scan.roots, &reader).update(&scan.files)?;

    let report = Report::new(scan, &outcomes)?;
    match dataset {
        Some(_) if options.strict && !report.skipped.is_empty() => Err(report.strict_refusal()),
        Some(dataset) => {
            Ok(Import { dataset, warnings: report.warnings(), skipped: report.skipped })
        }
        None => Err(report.nothing_left(&sources)),
    }
}

/// A dataset's hash as clients see it.
pub fn hash_text(dataset: &Dataset) -> String {
    format!("{:032x}", dataset.hash())
}
