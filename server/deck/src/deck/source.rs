//! Where a deck's dataset comes from.

use std::sync::Arc;

use motiondeck_cache::Dataset;
use motiondeck_import::{Import, ImportSpec, PreviousImport, Variant};
use motiondeck_shared::error::{Error, Result};

use crate::attached::Attachment;
use crate::client::{ConnectOptions, DatasetClient};
use crate::protocol::ImportReport;
use crate::{heap, remote};

/// An import of this many clips leaves about a megabyte of freed memory in the heap.
const MANY_CLIPS: usize = 1000;

pub enum Source {
    /// Files or URLs that this process imports.
    Files(Box<ImportSpec>),
    Server(Connection),
    /// Clips that were made in memory for `stress`, or none for a blank deck.
    Fixed(Arc<Dataset>),
}

/// A server, and how it was reached.
pub struct Connection {
    pub client: DatasetClient,
    /// `None` over HTTP.
    pub attachment: Option<Arc<Attachment>>,
    pub address: String,
    pub options: ConnectOptions,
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

    /// Reads the dataset for the first time, and gives the source in the form to keep.
    pub fn open(self) -> Result<(Self, Contents)> {
        let contents = self.read()?;
        contents.trim_heap();
        match self {
            Self::Files(spec) => Ok((Self::files(spec.absolute()), contents)),
            other => Ok((other, contents)),
        }
    }

    fn read(&self) -> Result<Contents> {
        Ok(match self {
            Self::Files(spec) => Contents::imported(spec.import()?),
            Self::Server(connection) => connection.fetch(false)?,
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
                let fresh = connection.fetch(true)?;
                // An attached deck must use the ids of the server that holds its clips.
                if connection.attachment.is_some() || keeps_ids(&fresh.dataset, &current.dataset) {
                    return Ok(Some(fresh));
                }
                fresh
            }
            _ => self.read()?,
        };
        let dataset = Arc::new(current.dataset.revised(&fresh.dataset)?);
        Ok(Some(Contents { dataset, ..fresh }))
    }

    /// The source that imports the same files another way. A server does that import itself.
    pub fn variant(&self, variant: &Variant) -> Result<Self> {
        match self {
            Self::Files(spec) => Ok(Self::files(spec.with_variant(variant))),
            Self::Server(Connection { client, attachment, address, options }) => {
                Ok(Self::Server(Connection {
                    client: DatasetClient::new(
                        Arc::clone(&client.transport),
                        Some(variant.clone()),
                    ),
                    attachment: attachment.clone(),
                    address: address.clone(),
                    options: options.clone(),
                }))
            }
            Self::Fixed(_) => Err(Error::query("these clips have no files to import another way")),
        }
    }

    pub fn connection(&self) -> Option<&Connection> {
        match self {
            Self::Server(connection) => Some(connection),
            Self::Files(_) | Self::Fixed(_) => None,
        }
    }

    pub fn attachment(&self) -> Option<&Attachment> {
        self.connection()?.attachment.as_deref()
    }
}

impl Connection {
    fn fetch(&self, rescan: bool) -> Result<Contents> {
        let (dataset, mut report) = self.client.fetch(rescan)?;
        if self.attachment.is_none() && self.client.variant.is_none() {
            // A distant server's own files are not this user's to fix, and it has logged these.
            report.warnings.clear();
        }
        Ok(Contents::new(Arc::new(dataset), report))
    }
}

impl Contents {
    fn new(dataset: Arc<Dataset>, report: ImportReport) -> Self {
        Self { dataset, report: Arc::new(report), previous: None }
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
