//! A server's dataset: its listing, and its bytes for whatever does not come from the shared cache.

use std::io;
use std::sync::{Arc, Weak};

use motiondeck_cache::{ClipRead, ClipSource, Dataset};
use motiondeck_import::Variant;
use motiondeck_shared::error::Result;
use motiondeck_shared::report::Stats;
use motiondeck_shared::shape::Visuals;
use motiondeck_shared::training::TrainingEvent;

use super::Client;
use super::link::Link;
use crate::attached::protocol::{Description, Edition, Failure, Request};
use crate::attached::{lock, wire};
use crate::deck::{Opened, Origin};

/// News is for the viewer, so a trainer drops it and goes on if the server is this far behind.
const MOST_UNSENT: usize = 16;

pub struct Served {
    pub client: Arc<Client>,
    pub variant: Option<Variant>,
}

impl Served {
    pub fn describe(&self, rescan: bool) -> Result<Opened> {
        let request = Request::Describe { variant: self.variant.clone(), rescan };
        let Description { hash, listing, skipped, notes, warnings }: Description =
            self.client.link()?.call(request)?;
        let source = self.client.source(Edition { hash, variant: self.variant.clone() });
        let dataset = Arc::new(Dataset::from_listing(listing, source)?);
        Ok(Opened { dataset, skipped: skipped.into(), notes: notes.into(), warnings, basis: None })
    }
}

impl Origin for Served {
    fn refresh(&self, _current: &Opened, _wait: &dyn Fn()) -> Result<Opened> {
        self.describe(true)
    }

    fn variant(&self, variant: &Variant) -> Result<(Arc<dyn Origin>, Opened)> {
        let served = Self { client: Arc::clone(&self.client), variant: Some(variant.clone()) };
        served.describe(false).map(|opened| (Arc::new(served) as _, opened))
    }

    fn forward(&self, news: &TrainingEvent) {
        if let Some(link) = self.client.link_if_any().filter(|link| link.backlog() < MOST_UNSENT) {
            link.post(Request::Tell { variant: self.variant.clone(), news: news.clone() });
        }
    }

    fn server_stats(&self) -> Option<Result<Stats>> {
        self.client.cache.is_shared.then(|| Ok(self.client.link()?.call(Request::Stats)?))
    }

    fn server_url(&self) -> Option<String> {
        Some(self.client.link().map_or_else(|_| self.client.url.clone(), |link| link.url.clone()))
    }
}

impl Client {
    /// What the server knows one of its datasets by.
    pub fn edition(&self, dataset: &Dataset) -> Edition {
        let hash = dataset.hash();
        let source = lock(&self.sources).get(&hash).and_then(Weak::upgrade);
        source.map_or(Edition { hash, variant: None }, |source| source.edition.clone())
    }

    fn source(self: &Arc<Self>, edition: Edition) -> Arc<Source> {
        let mut sources = lock(&self.sources);
        sources.retain(|_, source| source.strong_count() > 0);
        sources.get(&edition.hash).and_then(Weak::upgrade).unwrap_or_else(|| {
            let source = Arc::new(Source { client: Arc::downgrade(self), edition });
            sources.insert(source.edition.hash, Arc::downgrade(&source));
            source
        })
    }
}

/// The server keeps an edition for as long as this lives.
pub struct Source {
    /// A dataset outlasts its deck's closing, and the connection must not.
    client: Weak<Client>,
    edition: Edition,
}

impl Source {
    fn link(&self) -> io::Result<Arc<Link>> {
        let client = self.client.upgrade().ok_or_else(|| io::Error::other("its deck is closed"))?;
        client.link().map_err(io::Error::other)
    }

    fn fetch(&self, reads: &mut [ClipRead]) -> io::Result<()> {
        let names = reads.iter().map(|(clip, _)| clip.name.clone()).collect();
        let request = Request::Read { edition: self.edition.clone(), names };
        let bytes = self.link()?.call_encoded(request).map_err(wrapped)?;
        let mut rest = bytes.as_slice();
        reads.iter_mut().try_for_each(|(_, into)| io::Read::read_exact(&mut rest, into))?;
        rest.is_empty().then_some(()).ok_or_else(|| wire::invalid("the server sent too much"))
    }
}

impl ClipSource for Source {
    fn read(&self, reads: &mut [ClipRead]) -> Result<(), (usize, io::Error)> {
        self.fetch(reads).map_err(|error| (0, error))
    }

    fn visuals(&self, skeleton: u32) -> io::Result<Visuals> {
        let request = Request::Visuals { edition: self.edition.clone(), skeleton };
        self.link()?.call(request).map_err(wrapped)
    }

    fn advice(&self) -> String {
        self.client.upgrade().map_or("connect again".into(), |client| {
            format!("see the log of the server at {}", client.path.display())
        })
    }
}

impl Drop for Source {
    fn drop(&mut self) {
        if let Some(link) = self.client.upgrade().and_then(|client| client.link_if_any()) {
            link.post(Request::Forget { hash: self.edition.hash });
        }
    }
}

fn wrapped(failure: Failure) -> io::Error {
    io::Error::other(motiondeck_cache::Error::from(failure))
}
