//! What one client holds, and what each of its requests does.

use std::collections::HashMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use motiondeck_cache::cuda::StreamOrder;
use motiondeck_cache::sync::lock;
use motiondeck_cache::{
    AssignError, CacheBackend, Cancel, Error, Importer, PinnedTable, StagedRows,
};
use motiondeck_deck::attached::protocol::{Answer, Request, TableId};
use motiondeck_deck::protocol::{DatasetKey, DatasetRequest, Verb};
use motiondeck_deck::{DatasetRef, ServedDeck};
use motiondeck_shared::codec::encode;

pub struct ClientState<'a> {
    deck: &'a ServedDeck,
    /// By handle: the versions of datasets that the client has.
    datasets: Mutex<HashMap<u64, DatasetRef>>,
    /// `None` once the client has gone.
    tables: Mutex<Option<HashMap<TableId, Arc<Table>>>>,
    importer: Importer,
    cancel: Cancel,
}

struct Table {
    staged: Mutex<Option<Box<dyn StagedRows>>>,
    pinned: Arc<dyn PinnedTable>,
    /// Locked during a commit, so that no request can free the pages that it writes.
    is_released: Mutex<bool>,
}

impl<'a> ClientState<'a> {
    pub fn new(deck: &'a ServedDeck, importer: Importer) -> Self {
        let tables = Some(HashMap::new()).into();
        Self { deck, datasets: Mutex::default(), tables, importer, cancel: Cancel::default() }
    }

    /// Releases everything, and stops the loads in progress.
    pub fn clear(&self) {
        self.cancel.cancel();
        lock(&self.tables).take();
    }

    pub fn answer(&self, request: Request) -> Answer {
        self.cancel.watch(|| self.carry_out(request))
    }

    fn carry_out(&self, request: Request) -> Answer {
        let cache = &self.importer.cache;
        Ok(match request {
            Request::Dataset(request) => self.answer_about_dataset(request)?,
            Request::Forget { handle } => {
                let forgotten = lock(&self.datasets).remove(&handle);
                encode(&drop(forgotten))
            }
            Request::Hold { dataset, request, owner } => {
                let pinned = cache.hold(self.version(&dataset)?.dataset(), &request, &owner)?;
                self.importer.export_slabs()?;
                encode(&(self.insert(Arc::clone(&pinned)), pinned.span()))
            }
            Request::Stage { table, dataset, changes, commits } => {
                let table = self.table(table)?;
                let version = self.version(&dataset)?;
                let staged = Arc::clone(&table.pinned).stage(version.dataset(), changes)?;
                self.importer.export_slabs()?;
                *lock(&table.staged) = Some(staged);
                if commits { encode(&self.commit(&table)?) } else { Vec::new() }
            }
            Request::Commit(table) => encode(&self.commit(&*self.table(table)?)?),
            Request::Abandon(table) => encode(&drop(lock(&self.table(table)?.staged).take())),
            Request::Prefetch { table, dataset, first, from, clips } => {
                let version = self.version(&dataset)?;
                let table = self.table(table)?;
                let end = table.pinned.prefetch(version.dataset(), first, from, &clips)?;
                // Exported now, so that the reset that needs these clips does not wait for slabs.
                self.importer.export_slabs()?;
                encode(&end)
            }
            Request::Release(id) => encode(&self.release(id)),
            Request::Unmapped => encode(&self.importer.confirm_unmap()?),
            Request::Locate { dataset, clip } => {
                encode(&cache.locate(self.version(&dataset)?.dataset(), clip)?)
            }
            Request::Stats => encode(&self.deck.stats()?),
            Request::Trim => encode(&self.deck.trim()?),
        })
    }

    fn answer_about_dataset(&self, request: DatasetRequest) -> Result<Vec<u8>, Error> {
        let DatasetRequest { key, verb } = request;
        match verb {
            Verb::Events(events) => Ok(encode(&self.deck.record_events(events))),
            Verb::Index { rescan } => {
                self.keep(&key, self.deck.checkout(key.variant.as_ref(), rescan)?).answer(&verb)
            }
            Verb::Clips(_) | Verb::Visuals(..) => self.version(&key)?.answer(&verb),
        }
    }

    fn version(&self, key: &DatasetKey) -> Result<DatasetRef, Error> {
        let kept = lock(&self.datasets).get(&key.handle).cloned();
        kept.map_or_else(|| Ok(self.keep(key, self.deck.recover(key)?)), Ok)
    }

    fn keep(&self, key: &DatasetKey, version: DatasetRef) -> DatasetRef {
        lock(&self.datasets).insert(key.handle, version.clone());
        version
    }

    fn insert(&self, pinned: Arc<dyn PinnedTable>) -> TableId {
        static IDS: AtomicU64 = AtomicU64::new(0);
        let id = IDS.fetch_add(1, Relaxed);
        let table = Arc::new(Table { staged: None.into(), pinned, is_released: false.into() });
        lock(&self.tables).as_mut().map(|tables| tables.insert(id, table));
        id
    }

    fn table(&self, id: TableId) -> Result<Arc<Table>, Error> {
        let table = lock(&self.tables).as_ref().and_then(|tables| tables.get(&id).cloned());
        table.ok_or_else(no_such_rows)
    }

    #[expect(unsafe_code)]
    fn commit(&self, table: &Table) -> Result<bool, AssignError> {
        let is_released = lock(&table.is_released);
        let staged = lock(&table.staged).take().filter(|_| !*is_released);
        // SAFETY: the lock keeps the table from being released, and this process never reads it.
        let stalled = unsafe { staged.ok_or_else(no_such_rows)?.commit(&StreamOrder::default()) }?;
        self.importer.export_slabs().map_err(AssignError::Invalidated)?;
        Ok(stalled)
    }

    /// Frees a table's room at once, even if a prefetch is still in progress on it.
    fn release(&self, id: TableId) {
        let table = lock(&self.tables).as_mut().and_then(|tables| tables.remove(&id));
        if let Some(table) = table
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
