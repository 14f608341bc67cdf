//! Where a deck's dataset comes from: files, or a server to which another process can connect too.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use motiondeck_cache::Dataset;
use motiondeck_import::{Import, ImportSpec, PreviousImport, Variant, store};
use motiondeck_shared::error::{Error, Result};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3;

use super::Deck;
use crate::attached::Attachment;
use crate::client::{ConnectOptions, DatasetClient, Transport};
use crate::device::{Caches, open_cache};
use crate::protocol::ImportReport;
use crate::{heap, remote};

/// An import of this many clips leaves about a megabyte of freed memory in the heap.
const MANY_CLIPS: usize = 1000;

pub enum Source {
    /// Files or URLs that this process imports.
    Files(Box<ImportSpec>),
    Server(Box<Connection>),
    /// Clips with no files to read again: those of a copied or blank deck, or of `stress`. The spec
    /// is that of the deck that they came from, whose files no export may replace.
    Fixed(Arc<Dataset>, Option<Box<ImportSpec>>),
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

    /// The source of a deck that is made from this one's, and has these clips.
    pub fn fixed(&self, dataset: Arc<Dataset>) -> Self {
        Self::Fixed(dataset, self.spec().cloned().map(Box::new))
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
            Self::Fixed(dataset, _) => Contents::new(Arc::clone(dataset), ImportReport::default()),
        })
    }

    /// Reads the dataset again, or gives `None` if nothing has changed. The clips of `current` keep
    /// their ids. A changed file is read once it has stayed the same for one `wait`.
    pub fn refresh(&self, current: &Contents, wait: &dyn Fn()) -> Result<Option<Contents>> {
        let fresh = match (self, &current.previous) {
            (Self::Fixed(..), _) => return Ok(None),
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
            Self::Server(it) => Ok(Self::Server(Box::new(Connection {
                client: DatasetClient::new(Arc::clone(&it.client.transport), Some(variant.clone())),
                attachment: it.attachment.clone(),
                server: it.server.clone(),
                options: it.options.clone(),
            }))),
            Self::Fixed(..) => Err(Error::query("these clips have no files to import another way")),
        }
    }

    /// What this process imported the clips from, if it did.
    pub fn spec(&self) -> Option<&ImportSpec> {
        match self {
            Self::Files(spec) => Some(spec),
            Self::Server(_) => None,
            Self::Fixed(_, spec) => spec.as_deref(),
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

/// A server, and how it was reached.
pub struct Connection {
    pub client: DatasetClient,
    /// `None` over HTTP.
    pub attachment: Option<Arc<Attachment>>,
    server: String,
    options: ConnectOptions,
}

impl Deck {
    /// Attaches to the cache of a server on this machine, given its socket's path; or, given an
    /// `http://` address, fetches that server's clips into a cache of its own.
    pub fn connect(address: &str, options: &ConnectOptions) -> Result<Self> {
        let is_port =
            |(host, port): (&str, &str)| !host.contains('/') && port.parse::<u16>().is_ok();
        let (transport, attachment, caches, warning) = if address.contains("://") {
            let transport = remote::transport(address, options.token.as_deref())?;
            let (cache, fallback) = open_cache(options.device, options.budget)?;
            (transport, None, Caches::new(vec![cache]), fallback)
        } else if address.split_once(':').is_some_and(is_port) && !Path::new(address).exists() {
            return Err(Error::query(format!(
                "`{address}` is no socket's path; for a server's port, give http://{address}"
            )));
        } else {
            let (attachment, caches, warning) = Attachment::connect(address.as_ref(), options)?;
            let transport: Arc<dyn Transport> = Arc::new(Arc::downgrade(&attachment));
            (transport, Some(attachment), caches, warning)
        };
        let client = DatasetClient::new(transport, None);
        let server = attachment.as_ref().map_or(address.into(), |it| it.path.display().to_string());
        let connection = Connection { client, attachment, server, options: options.clone() };
        Self::new(Source::Server(Box::new(connection)), caches, warning)
    }

    /// The socket's path or the URL, if the deck came from [`Self::connect`].
    #[doc(hidden)]
    pub fn server(&self) -> Option<&str> {
        Some(&self.shared.source.connection()?.server)
    }

    /// The store in which to keep what is derived from the clips: that of their import, or for a
    /// connected deck this user's default one.
    pub(crate) fn store_folder(&self) -> Option<PathBuf> {
        let named = self.shared.source.spec().and_then(|spec| spec.options.store.clone());
        named.or_else(|| store::default_folder().ok())
    }

    /// What another process needs in order to connect to the same clips. `None` unless the deck
    /// came from [`Self::connect`].
    pub fn address(&self) -> Option<DeckAddress> {
        let Connection { client, server, options, .. } = self.shared.source.connection()?;
        let dataset = self.dataset();
        Some(DeckAddress {
            server: server.clone(),
            device: self.device().to_string(),
            budget: options.budget,
            token: options.token.clone(),
            variant: client.variant.clone(),
            ids: dataset.id_bound(),
            names: names_digest(&dataset, dataset.id_bound()),
        })
    }
}

/// A connected deck in a form that can be sent to another process. It holds the server's token.
#[derive(Clone, Serialize, Deserialize)]
pub struct DeckAddress {
    /// The socket's path or the URL.
    pub server: String,
    /// Where the deck's cache is: `cpu` or `cuda:N`.
    pub device: String,
    budget: Option<u64>,
    token: Option<String>,
    variant: Option<Variant>,
    /// How many ids the deck had, and a digest of their names.
    ids: u32,
    names: u128,
}

impl DeckAddress {
    /// Connects. It fails if the ids that the first deck knew have come to mean other clips.
    pub fn connect(&self) -> Result<Deck> {
        let device = self.device.parse()?;
        let options = ConnectOptions { device, budget: self.budget, token: self.token.clone() };
        let mut deck = Deck::connect(&self.server, &options)?;
        if let Some(variant) = &self.variant {
            deck = deck.variant(variant)?;
        }
        if names_digest(&deck.dataset(), self.ids) != self.names {
            return Err(Error::io(format!(
                "the server at {} now has other clips under the ids that this deck knew; connect \
                 again, and look the ids up anew",
                self.server
            )));
        }
        Ok(deck)
    }
}

fn names_digest(dataset: &Dataset, ids: u32) -> u128 {
    let mut hasher = Xxh3::new();
    for clip in dataset.records().take(ids as usize) {
        hasher.update(clip.name.as_bytes());
        hasher.update(&[0]);
    }
    hasher.digest128()
}
