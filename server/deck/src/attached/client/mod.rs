//! The client's end. It blocks, and needs no tokio, so it works in a forked worker too.

mod backend;
mod choice;
mod link;

use std::path::{Path, PathBuf};
use std::sync::{Arc, RwLock, Weak};

use motiondeck_cache::fork::PerProcess;
use motiondeck_cache::sync::write;
use motiondeck_shared::error::{Error, Message, Result};
use motiondeck_shared::report::Stats;

use self::backend::Attached;
use self::choice::CacheChoice;
use self::link::{Handshake, Link, connect_error, lost_server_error};
use super::protocol::Request;
use crate::client::{Call, ConnectOptions, REQUEST_BYTES, Transport};
use crate::device::Caches;
use crate::protocol::DatasetRequest;

type Slot = RwLock<Option<Arc<Link>>>;

/// A deck's tie to whichever server listens on a socket, now or after a restart.
pub struct Attachment {
    pub path: PathBuf,
    cache: CacheChoice,
    /// Where the first server had its HTTP API.
    first_url: String,
    /// This process's connection. After a fork or the server's end it is `None` until it is needed.
    link: PerProcess<Arc<Slot>>,
}

impl Attachment {
    /// Connects, and waits while the server is still importing. Also gives the cache to use, and
    /// warnings.
    pub fn connect(
        path: &Path,
        options: &ConnectOptions,
    ) -> Result<(Arc<Self>, Caches, Vec<Message>)> {
        let handshake = Handshake::begin(path).map_err(|error| connect_error(path, &error))?;
        let (cache, warnings) = CacheChoice::choose(&handshake.welcome.caches, options)?;
        let own_cache = cache.own_cache(options)?;
        let attachment = Arc::new(Self {
            // A trainer may have changed its working folder by the time that it connects again.
            path: std::path::absolute(path).unwrap_or_else(|_| path.into()),
            cache,
            first_url: handshake.welcome.url.clone(),
            link: PerProcess::new(),
        });
        attachment.finish(handshake, &mut write(attachment.link.get()))?;
        let caches = match own_cache {
            Some(cache) => Caches::new(vec![cache]),
            None => Caches::of_server(Arc::new(Attached(Arc::clone(&attachment)))),
        };
        Ok((attachment, caches, warnings))
    }

    /// The dataset protocol over this socket.
    pub fn transport(self: &Arc<Self>) -> Arc<dyn Transport> {
        Arc::new(SocketTransport(Arc::downgrade(self)))
    }

    pub fn stats(&self) -> Result<Stats> {
        Ok(self.link()?.call(Request::Stats)?)
    }

    /// Where the server has its HTTP API.
    pub fn url(&self) -> String {
        self.link().map_or_else(|_| self.first_url.clone(), |link| link.url.clone())
    }

    /// This process's connection, which is made anew if there is none that works.
    fn link(&self) -> Result<Arc<Link>> {
        if let Some(link) = self.link_if_up() {
            return Ok(link);
        }
        let mut slot = write(self.link.get());
        if let Some(link) = slot.as_ref().filter(|link| link.is_up()) {
            return Ok(Arc::clone(link));
        }
        let handshake = Handshake::begin(&self.path);
        self.finish(handshake.map_err(|error| lost_server_error(&self.path, &error))?, &mut slot)
    }

    /// This process's connection if it has one that works. It never connects or waits.
    fn link_if_up(&self) -> Option<Arc<Link>> {
        self.link.get().try_read().ok()?.clone().filter(|link| link.is_up())
    }

    fn finish(&self, handshake: Handshake, slot: &mut Option<Arc<Link>>) -> Result<Arc<Link>> {
        // A dead server's memory lasts as long as its link, so an idle deck must not keep the link.
        let weak_slot = Arc::downgrade(self.link.get());
        let link = handshake.finish(&self.path, &self.cache, move || {
            weak_slot.upgrade().map(|slot| write(&slot).take_if(|link| !link.is_up()));
        })?;
        Ok(Arc::clone(slot.insert(link)))
    }
}

/// The reference is weak because a dataset may outlive its deck, and the connection must not.
struct SocketTransport(Weak<Attachment>);

impl SocketTransport {
    fn link_if_up(&self) -> Option<Arc<Link>> {
        self.0.upgrade()?.link_if_up()
    }
}

impl Transport for SocketTransport {
    fn exchange(&self, calls: Vec<Call>) -> Result<()> {
        let closed = || Error::Released("these clips' deck is closed; connect again".into());
        let link = self.0.upgrade().ok_or_else(closed)?.link()?;
        calls.into_iter().try_for_each(|Call { request, mut accept, .. }| {
            accept(&link.call_encoded(Request::Dataset(request))?).map_err(Error::io)
        })
    }

    fn post(&self, request: DatasetRequest) {
        let _ = self.link_if_up().map(|link| link.call_encoded(Request::Dataset(request)));
    }

    fn forget(&self, handle: u64) {
        if let Some(link) = self.link_if_up() {
            link.post(Request::Forget { handle });
        }
    }

    fn batch_bytes(&self) -> usize {
        REQUEST_BYTES
    }

    fn advice(&self) -> String {
        "see the log of the server that this deck is attached to".into()
    }
}
