//! A deck of a server's dataset: connecting, and connecting again in another process.

use std::path::Path;
use std::sync::Arc;

use motiondeck_cache::Dataset;
use motiondeck_import::Variant;
use motiondeck_shared::error::{Error, Result};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3;

use super::{Deck, Source};
use crate::attached::Attachment;
use crate::client::{ConnectOptions, DatasetClient, Transport};
use crate::device::{Caches, open_cache};
use crate::remote;

/// A server, and how it was reached.
pub struct Connection {
    pub client: DatasetClient,
    /// `None` over HTTP.
    pub attachment: Option<Arc<Attachment>>,
    server: String,
    options: ConnectOptions,
}

impl Connection {
    pub fn to_variant(&self, variant: &Variant) -> Box<Self> {
        Box::new(Self {
            client: DatasetClient::new(Arc::clone(&self.client.transport), Some(variant.clone())),
            attachment: self.attachment.clone(),
            server: self.server.clone(),
            options: self.options.clone(),
        })
    }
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
