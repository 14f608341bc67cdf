//! What one client holds, and what each of its requests does.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use motiondeck_cache::cuda::StreamOrder;
use motiondeck_cache::{Cache, CacheBackend, Dataset, Error, Importer, PinnedTable, StagedRows};
use motiondeck_deck::attached::lock;
use motiondeck_deck::attached::protocol::{Edition, Failure, HoldId, MAX_MESSAGE_BYTES, Request};
use motiondeck_import::Variant;
use motiondeck_shared::codec::encode;

use super::library::{Library, Loan};

/// An encoded answer.
type Answer = Result<Vec<u8>, Failure>;

pub struct ClientState<'a> {
    library: &'a Library,
    /// By hash: the datasets that the client has.
    editions: Mutex<HashMap<u128, Loan>>,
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
    pub fn new(library: &'a Library, importer: Importer) -> Self {
        let holds = Some(HashMap::new()).into();
        Self { library, editions: Mutex::default(), holds, next_hold: 0.into(), importer }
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
        let deck = &self.library.deck;
        Ok(match request {
            Request::Describe { variant, rescan } => self.describe(variant.as_ref(), rescan)?,
            Request::Forget { hash } => nothing(lock(&self.editions).remove(&hash)),
            Request::Hold { edition, request, owner } => {
                let pinned = cache.hold(&self.dataset(&edition)?, &request, &owner)?;
                let span = pinned.span();
                let table = Arc::new(Table { pinned, is_released: false.into() });
                encode(&(self.insert(ClientHold::Table(table))?, span))
            }
            Request::Stage { table, edition, changes } => {
                let table = self.table(table)?;
                let staged = Arc::clone(&table.pinned).stage(&self.dataset(&edition)?, changes)?;
                let stalled = staged.stalled();
                encode(&(self.insert(ClientHold::Staged(table, staged))?, stalled))
            }
            Request::Commit(id) => encode(&self.commit(id)?),
            Request::Prefetch { table, edition, first, from, clips } => {
                let dataset = self.dataset(&edition)?;
                let end = self.table(table)?.pinned.prefetch(&dataset, first, from, &clips)?;
                // Exported now, so that the reset that needs these clips does not wait for slabs.
                self.importer.export_slabs()?;
                encode(&end)
            }
            Request::Release(id) => encode(&self.release(id)),
            Request::Unmapped => encode(&self.importer.confirm_unmap()?),
            Request::Locate { edition, clip } => {
                encode(&cache.locate(&self.dataset(&edition)?, clip)?)
            }
            Request::Read { edition, names } => read(&*self.dataset(&edition)?, &names)?,
            Request::Visuals { edition, skeleton } => {
                let dataset = self.dataset(&edition)?;
                let unknown = || Error::not_found(format!("there is no skeleton {skeleton}"));
                dataset.skeletons().get(skeleton as usize).ok_or_else(unknown)?;
                encode(&dataset.visuals(skeleton)?)
            }
            Request::Report => encode(&cache.stats()),
            Request::Stats => encode(&deck.stats()?),
            Request::Trim => encode(&deck.trim()?),
            Request::Tell { variant, news } => {
                nothing(self.library.record_event(variant.as_ref(), news))
            }
        })
    }

    fn describe(&self, variant: Option<&Variant>, rescan: bool) -> Answer {
        let (loan, description) = self.library.describe(variant, rescan)?;
        self.keep(loan);
        Ok(description)
    }

    fn dataset(&self, edition: &Edition) -> Result<Arc<Dataset>, Failure> {
        if let Some(loan) = lock(&self.editions).get(&edition.hash) {
            return Ok(Arc::clone(&loan.dataset));
        }
        Ok(self.keep(self.library.recover(edition)?))
    }

    fn keep(&self, loan: Loan) -> Arc<Dataset> {
        let dataset = Arc::clone(&loan.dataset);
        match lock(&self.editions).entry(dataset.hash()) {
            Entry::Occupied(mut kept) => kept.get_mut().absorb(loan),
            Entry::Vacant(place) => drop(place.insert(loan)),
        }
        dataset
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

fn nothing(_done: impl Sized) -> Vec<u8> {
    Vec::new()
}

fn read(dataset: &Dataset, names: &[String]) -> Result<Vec<u8>, Error> {
    let ids = names.iter().map(|name| dataset.id(name)).collect::<Result<Vec<_>, _>>()?;
    let size = |id: u32| dataset[id].bytes as usize;
    let total = ids.iter().copied().map(size).sum();
    if total > MAX_MESSAGE_BYTES {
        return Err(Error::io(format!("{total} bytes of clips are too many for one message")));
    }
    let mut bytes = vec![0; total];
    let mut rest = bytes.as_mut_slice();
    let room = |&id: &u32| (id, rest.split_off_mut(..size(id)).expect("they were summed"));
    dataset.read_many(&mut ids.iter().map(room).collect::<Vec<_>>())?;
    Ok(bytes)
}
