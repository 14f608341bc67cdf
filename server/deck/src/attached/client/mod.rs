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

use self::choice::CacheChoice;
use self::link::{Handshake, Link, connect_error, lost_server_error};
use super::protocol::Request;
use crate::client::{ConnectOptions, Transport};
use crate::device::{Caches, open_cache};
use crate::protocol::DatasetRequest;

type Slot = Option<Arc<Link>>;

/// A deck's tie to whichever server listens on a socket, now or after a restart.
pub struct Attachment {
    pub path: PathBuf,
    cache: CacheChoice,
    /// This process's connection. After a fork or the server's end it is `None` until it is needed.
    link: PerProcess<Arc<RwLock<Slot>>>,
}

impl Attachment {
    /// Connects, and waits while the server is still importing. Also gives the cache to use, and
    /// any warning.
    pub fn connect(
        path: &Path,
        options: &ConnectOptions,
    ) -> Result<(Arc<Self>, Caches, Option<Message>)> {
        let handshake = Handshake::begin(path).map_err(|error| connect_error(path, &error))?;
        let (cache, warning) = CacheChoice::choose(&handshake.welcome.caches, options)?;
        // A trainer may have changed its working folder by the time that it connects again.
        let path = std::path::absolute(path).unwrap_or_else(|_| path.into());
        let attachment = Arc::new(Self { path, cache, link: PerProcess::new() });
        attachment.finish(handshake, &mut write(attachment.link.get()))?;
        let cache = &attachment.cache;
        let caches = if cache.offer.is_shared {
            Caches::of(cache.device(), Vec::new(), Some(attachment.clone()))
        } else {
            let budget = options.budget.or(Some(cache.offer.bytes));
            Caches::new(vec![open_cache(cache.device(), budget)?.0])
        };
        Ok((attachment, caches, warning))
    }

    pub fn stats(&self) -> Result<Stats> {
        Ok(self.link()?.call(&Request::Stats)?)
    }

    /// Where the server has its HTTP API.
    pub fn url(&self) -> Result<String> {
        Ok(self.link()?.welcome.url.clone())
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

    fn finish(&self, handshake: Handshake, slot: &mut Slot) -> Result<Arc<Link>> {
        // A dead server's memory lasts as long as its link, so an idle deck must not keep the link.
        let weak_slot = Arc::downgrade(self.link.get());
        let link = handshake.finish(&self.path, &self.cache, move || {
            weak_slot.upgrade().map(|slot| write(&slot).take_if(|link| !link.is_up()));
        })?;
        Ok(Arc::clone(slot.insert(link)))
    }
}

/// The reference is weak because a dataset may outlive its deck, and the connection must not.
impl Transport for Weak<Attachment> {
    fn ask(&self, request: DatasetRequest) -> Result<Vec<u8>> {
        let closed = || Error::Released("these clips' deck is closed; connect again".into());
        Ok(self.upgrade().ok_or_else(closed)?.link()?.call_encoded(&Request::Dataset(request))?)
    }

    fn post(&self, request: DatasetRequest) {
        if let Some(link) = self.upgrade().and_then(|it| it.link_if_up()) {
            let _ = link.call_encoded(&Request::Dataset(request));
        }
    }

    fn forget(&self, handle: u64) {
        if let Some(link) = self.upgrade().and_then(|it| it.link_if_up()) {
            link.post(&Request::Forget { handle });
        }
    }

    fn advice(&self) -> String {
        "see the log of the server that this deck is attached to".into()
    }
}
