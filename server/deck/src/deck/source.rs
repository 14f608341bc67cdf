//! Where a deck's dataset comes from.

use std::sync::Arc;

use motiondeck_cache::Dataset;
use motiondeck_import::{Import, ImportSpec, PreviousImport, Variant};
use motiondeck_shared::error::{Error, Result};

use super::connection::Connection;
use crate::attached::Attachment;
use crate::protocol::ImportReport;
use crate::{heap, remote};

/// An import of this many clips leaves about a megabyte of freed memory in the heap.
const MANY_CLIPS: usize = 1000;

pub enum Source {
    /// Files or URLs that this process imports.
    Files(Box<ImportSpec>),
    Server(Box<Connection>),
    /// Clips that were made in memory for `stress`, or none for a blank deck.
    Fixed(Arc<Dataset>),
}

/// A deck's clips at one instant, and the report of their import.
#[derive(Clone)]
pub struct Contents {
    pub dataset: Arc<Dataset>,
    pub report: Arc<ImportReport>,
    /// What a rescan compares the files with, if this process imported them.
    previous: Option<Arc<PreviousImport>>,
}

impl Source {
    pub fn files(spec: ImportSpec) -> Self {
        Self::Files(Box::new(ImportSpec { open_url: Some(remote::open_url), ..spec }))
    }

    /// Reads the dataset for the first time. From then on, paths do not depend on the working folder.
    pub fn open(&mut self) -> Result<Contents> {
        Ok(match self {
            Self::Files(spec) => {
                let contents = Contents::imported(spec.import()?);
                contents.trim_heap();
                **spec = spec.clone().absolute();
                contents
            }
            Self::Server(connection) => Contents::fetched(connection, false)?,
            Self::Fixed(dataset) => Contents::new(Arc::clone(dataset), ImportReport::default()),
        })
    }

    /// Reads the dataset again, or gives `None` if nothing has changed. The clips of `current` keep
    /// their ids. A changed file is read once it has stayed the same for one `wait`.
    pub fn refresh(&self, current: &Contents, wait: &dyn Fn()) -> Result<Option<Contents>> {
        let fresh = match (self, &current.previous) {
            (Self::Fixed(_), _) => return Ok(None),
            (Self::Files(spec), Some(previous)) => match spec.rescan(previous, wait)? {
                Some(import) => Contents::imported(import),
                None => return Ok(None),
            },
            (Self::Server(connection), _) => {
                let fresh = Contents::fetched(connection, true)?;
                // An attached deck must use the ids of the server that holds its clips.
                if connection.attachment.is_some() || keeps_ids(&fresh.dataset, &current.dataset) {
                    return Ok(Some(fresh));
                }
                fresh
            }
            (Self::Files(_), None) => unreachable!("an import is kept with its contents"),
        };
        let dataset = Arc::new(current.dataset.revised(&fresh.dataset)?);
        Ok(Some(Contents { dataset, ..fresh }))
    }

    /// The source that imports the same files another way. A server does that import itself.
    pub fn variant(&self, variant: &Variant) -> Result<Self> {
        match self {
            Self::Files(spec) => Ok(Self::files(spec.with_variant(variant))),
            Self::Server(connection) => Ok(Self::Server(connection.to_variant(variant))),
            Self::Fixed(_) => Err(Error::query("these clips have no files to import another way")),
        }
    }

    pub fn connection(&self) -> Option<&Connection> {
        if let Self::Server(connection) = self { Some(connection) } else { None }
    }

    pub fn attachment(&self) -> Option<&Attachment> {
        self.connection()?.attachment.as_deref()
    }
}

impl Contents {
    fn new(dataset: Arc<Dataset>, report: ImportReport) -> Self {
        Self { dataset, report: Arc::new(report), previous: None }
    }

    fn fetched(connection: &Connection, rescan: bool) -> Result<Self> {
        let (dataset, mut report) = connection.client.fetch(rescan)?;
        if connection.attachment.is_none() && connection.client.variant.is_none() {
            // A distant server's own files are not this user's to fix, and it has logged these.
            report.warnings.clear();
        }
        Ok(Self::new(Arc::new(dataset), report))
    }

    fn imported(import: Import) -> Self {
        let notes = import.report.notes();
        let warnings = import.report.warnings();
        let report = ImportReport { skipped: import.report.skipped(), notes, warnings };
        let previous = Some(Arc::new(import.previous));
        Self { dataset: Arc::new(import.dataset), report: Arc::new(report), previous }
    }

    pub fn with_dataset(&self, dataset: Dataset) -> Self {
        Self { dataset: Arc::new(dataset), ..self.clone() }
    }

    /// Returns freed memory to the system, if the import was large enough to be worth a walk of a
    /// trainer's whole heap.
    pub fn trim_heap(&self) {
        if self.dataset.live_count() >= MANY_CLIPS {
            heap::trim();
        }
    }
}

/// Whether every id still means what it did, which may not be so once a server has restarted.
fn keeps_ids(fresh: &Dataset, old: &Dataset) -> bool {
    fresh.layout() == old.layout()
        && fresh.skeletons().starts_with(old.skeletons())
        && fresh.listing().catalog.channel_sets.starts_with(&old.listing().catalog.channel_sets)
        && fresh.id_bound() >= old.id_bound()
        && old.records().zip(fresh.records()).all(|(old, fresh)| old.name == fresh.name)
}
