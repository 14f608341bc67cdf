//! What one client holds, and what each of its requests does.

use std::collections::HashMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use motiondeck_cache::cuda::StreamOrder;
use motiondeck_cache::sync::lock;
use motiondeck_cache::{Cache, CacheBackend, Dataset, Error, Importer, PinnedTable, StagedRows};
use motiondeck_deck::attached::protocol::{Failure, HoldId, Request};
use motiondeck_deck::protocol::{DatasetKey, DatasetRequest, Verb};
use motiondeck_deck::{DatasetRef, ServedDeck};
use motiondeck_shared::codec::encode;

/// An encoded answer.
type Answer = Result<Vec<u8>, Failure>;

pub struct ClientState<'a> {
    deck: &'a ServedDeck,
    /// By handle: the versions of datasets that the client has.
    datasets: Mutex<HashMap<u64, DatasetRef>>,
    /// `None` once the client has gone.
    holds: Mutex<Option<HashMap<HoldId, ClientHold>>>,
    next_hold: AtomicU64,
    importer: Importer,
}

enum ClientHold {
    Table(Arc<Table>),
    Staged(Arc<Table>, Box<dyn StagedRows>),
}

struct Table {
    pinned: Arc<dyn PinnedTable>,
    /// Locked during a commit, so that no request can free the pages that it writes.
    is_released: Mutex<bool>,
}

impl<'a> ClientState<'a> {
    pub fn new(deck: &'a ServedDeck, importer: Importer) -> Self {
        let holds = Some(HashMap::new()).into();
        Self { deck, datasets: Mutex::default(), holds, next_hold: 0.into(), importer }
    }

    /// Releases everything, and stops the loads in progress.
    pub fn clear(&self) {
        self.importer.abandon();
        lock(&self.holds).take();
    }

    pub fn answer(&self, request: Request) -> Answer {
        self.importer.serve(|cache| self.carry_out(request, cache))
    }

    fn carry_out(&self, request: Request, cache: &Cache) -> Answer {
        Ok(match request {
            Request::Dataset(request) => self.answer_about_dataset(request)?,
            Request::Forget { handle } => {
                let forgotten = lock(&self.datasets).remove(&handle);
                encode(&drop(forgotten))
            }
            Request::Hold { dataset, request, owner } => {
                let pinned = cache.hold(&self.dataset(&dataset)?, &request, &owner)?;
                let span = pinned.span();
                let table = Arc::new(Table { pinned, is_released: false.into() });
                encode(&(self.insert(ClientHold::Table(table))?, span))
            }
            Request::Stage { table, dataset, changes } => {
                let table = self.table(table)?;
                let staged = Arc::clone(&table.pinned).stage(&self.dataset(&dataset)?, changes)?;
                let stalled = staged.stalled();
                encode(&(self.insert(ClientHold::Staged(table, staged))?, stalled))
            }
            Request::Commit(id) => encode(&self.commit(id)?),
            Request::Prefetch { table, dataset, first, from, clips } => {
                let dataset = self.dataset(&dataset)?;
                let end = self.table(table)?.pinned.prefetch(&dataset, first, from, &clips)?;
                // Exported now, so that the reset that needs these clips does not wait for slabs.
                self.importer.export_slabs()?;
                encode(&end)
            }
            Request::Release(id) => encode(&self.release(id)),
            Request::Unmapped => encode(&self.importer.confirm_unmap()?),
            Request::Locate { dataset, clip } => {
                encode(&cache.locate(&self.dataset(&dataset)?, clip)?)
            }
            Request::Stats => encode(&self.deck.stats()?),
            Request::Trim => encode(&self.deck.trim()?),
        })
    }

    fn answer_about_dataset(&self, request: DatasetRequest) -> Result<Vec<u8>, Error> {
        let DatasetRequest { key, verb } = request;
        let version = match verb {
            Verb::Events(events) => return Ok(encode(&self.deck.record_events(events))),
            Verb::Index { rescan } => {
                let latest = self.deck.checkout(key.variant.as_ref(), rescan);
                self.keep(&key, latest.map_err(Error::format)?)
            }
            Verb::Clips(_) | Verb::Visuals(_) => self.version(&key)?,
        };
        self.deck.answer(&version, verb)
    }

    fn dataset(&self, key: &DatasetKey) -> Result<Arc<Dataset>, Error> {
        Ok(Arc::clone(self.version(key)?.dataset()))
    }

    fn version(&self, key: &DatasetKey) -> Result<DatasetRef, Error> {
        let kept = lock(&self.datasets).get(&key.handle).cloned();
        kept.map_or_else(|| Ok(self.keep(key, self.deck.recover(key)?)), Ok)
    }

    fn keep(&self, key: &DatasetKey, version: DatasetRef) -> DatasetRef {
        lock(&self.datasets).insert(key.handle, version.clone());
        version
    }

    /// Keeps something for the client, once the client has been sent the slabs that it is on.
    fn insert(&self, hold: ClientHold) -> Result<HoldId, Error> {
        self.importer.export_slabs()?;
        let id = self.next_hold.fetch_add(1, Relaxed);
        if let Some(holds) = &mut *lock(&self.holds) {
            holds.insert(id, hold);
        }
        Ok(id)
    }

    fn remove(&self, id: HoldId) -> Option<ClientHold> {
        lock(&self.holds).as_mut()?.remove(&id)
    }

    fn table(&self, id: HoldId) -> Result<Arc<Table>, Error> {
        match lock(&self.holds).as_ref().and_then(|holds| holds.get(&id)) {
            Some(ClientHold::Table(table)) => Ok(Arc::clone(table)),
            _ => Err(no_such_rows()),
        }
    }

    #[expect(unsafe_code)]
    fn commit(&self, id: HoldId) -> Result<(), Failure> {
        let Some(ClientHold::Staged(table, staged)) = self.remove(id) else {
            return Err(no_such_rows().into());
        };
        let is_released = lock(&table.is_released);
        if *is_released {
            return Err(no_such_rows().into());
        }
        // SAFETY: the lock keeps the table from being released, and this process never reads it.
        unsafe { staged.commit(&StreamOrder::default()) }?;
        self.importer.export_slabs().map_err(Failure::Interrupted)
    }

    /// Frees a table's room at once, even if a prefetch is still in progress on it.
    fn release(&self, id: HoldId) {
        if let Some(ClientHold::Table(table)) = self.remove(id)
            && let Ok(mut is_released) = table.is_released.try_lock()
        {
            *is_released = true;
            table.pinned.release(Vec::new());
        }
    }
}

fn no_such_rows() -> Error {
    Error::not_found("the server holds no such environments")
}
