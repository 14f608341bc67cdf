//! The client's end. It blocks, and needs no tokio, so it works in a forked worker too.

mod absence;
mod backend;
mod choice;
mod link;
mod origin;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError, RwLock, RwLockWriteGuard, Weak};

use motiondeck_cache::Error;
use motiondeck_cache::fork::PerProcess;

use self::backend::Attached;
use self::choice::CacheChoice;
use self::link::{Link, Reception};
use self::origin::{Served, Source};
use crate::deck::Home;
use crate::{ConnectOptions, Deck};

type Slot = RwLock<Option<Arc<Link>>>;

/// A server, by the path that it or its successor listens on.
struct Client {
    path: PathBuf,
    cache: CacheChoice,
    /// Where the first server had its HTTP API.
    url: String,
    /// `None` until it is needed again, after a fork or the server's end.
    link: PerProcess<Arc<Slot>>,
    /// By hash: the datasets that are in use here.
    sources: Mutex<HashMap<u128, Weak<Source>>>,
}

/// Attaches to the server whose socket is at `path`. Waits while that is still importing.
pub fn connect(path: &Path, options: &ConnectOptions) -> motiondeck_shared::error::Result<Deck> {
    // A trainer may have changed its working folder by the time it connects again.
    let path = std::path::absolute(path).unwrap_or_else(|_| path.into());
    let reception = Reception::at(&path, absence::at_first)?;
    let (cache, warnings) = CacheChoice::choose(&reception.welcome.caches, options)?;
    let own_cache = cache.own_cache(options)?;

    let url = reception.welcome.url.clone();
    let link = PerProcess::new();
    let sources = Mutex::default();
    let client = Arc::new(Client { path, cache, url, link, sources });
    client.enter(reception, &mut write(client.link.get()))?;
    let home = own_cache
        .map_or_else(|| Home::new(Arc::new(Attached(Arc::clone(&client))), Vec::new()), Home::own);
    let origin = Served { client, variant: None };
    let mut opened = origin.describe(false)?;
    opened.warnings.extend(warnings);
    Ok(Deck::assemble(home, Arc::new(origin), opened))
}

impl Client {
    /// This process's connection, made anew if it has none that works.
    fn link(&self) -> Result<Arc<Link>, Error> {
        if let Some(link) = self.link_if_any() {
            return Ok(link);
        }
        let mut slot = write(self.link.get());
        match slot.as_ref().filter(|link| link.is_up()) {
            Some(link) => Ok(Arc::clone(link)),
            None => self.enter(Reception::at(&self.path, absence::later)?, &mut slot),
        }
    }

    /// The same, for what is not worth connecting or waiting for.
    fn link_if_any(&self) -> Option<Arc<Link>> {
        self.link.get().try_read().ok()?.clone().filter(|link| link.is_up())
    }

    fn enter(
        &self,
        reception: Reception,
        slot: &mut Option<Arc<Link>>,
    ) -> Result<Arc<Link>, Error> {
        // A dead server's memory lasts as long as its link, so an idle deck must not keep that.
        let weak_slot = Arc::downgrade(self.link.get());
        let link = reception.enter(&self.cache, move || {
            weak_slot.upgrade().map(|slot| write(&slot).take_if(|link| !link.is_up()));
        })?;
        Ok(Arc::clone(slot.insert(link)))
    }
}

fn write(slot: &Slot) -> RwLockWriteGuard<'_, Option<Arc<Link>>> {
    slot.write().unwrap_or_else(PoisonError::into_inner)
}
