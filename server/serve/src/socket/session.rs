//! One client's connection, from the offer of the caches until the client has gone.
//!
//! Whatever blocks on the client blocks only these threads, and under no lock that others need.

use std::collections::HashMap;
use std::io;
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::thread::{Builder, Scope};

use motiondeck_cache::cuda::StreamOrder;
use motiondeck_cache::fork::CloseOnFork;
use motiondeck_cache::sync::lock;
use motiondeck_cache::{
    AssignError, Cache, CacheBackend, Cancel, Error, Importer, PinnedTable, SlabEvent, StagedRows,
};
use motiondeck_deck::DatasetRef;
use motiondeck_deck::attached::Peer;
use motiondeck_deck::attached::protocol::{
    Answer, Call, MAX_CALL_BYTES, Message, Request, TableId,
};
use motiondeck_deck::attached::wire::{self, Frame, FrameQueue};
use motiondeck_deck::protocol::{DatasetKey, DatasetRequest, MAX_ANSWER_BYTES, Verb};
use motiondeck_shared::codec::encode;

use super::Service;

/// A client has one request in progress for each of its threads. Any beyond these wait.
const MOST_WORKERS: usize = 64;

struct Session<'a> {
    service: &'a Service,
    /// By handle: the versions of datasets that the client has.
    datasets: Mutex<HashMap<u64, DatasetRef>>,
    /// `None` once the client has gone.
    tables: Mutex<Option<HashMap<TableId, Arc<Table>>>>,
    importer: Importer,
    cancel: Cancel,
    frames: Arc<FrameQueue>,
    /// Held by the worker that reads the next call. False once there will be none.
    is_open: Mutex<bool>,
    workers: AtomicUsize,
    idle_workers: AtomicUsize,
}

struct Table {
    staged: Mutex<Option<Box<dyn StagedRows>>>,
    pinned: Arc<dyn PinnedTable>,
    /// Locked during a commit, so that no request can free the pages that it writes.
    is_released: Mutex<bool>,
}

/// Serves a client, and returns once the client has gone and holds nothing.
pub fn run(socket: UnixStream, peer: &Peer, service: &Service) -> io::Result<()> {
    let cache = welcome(&socket, service)?;
    let frames = FrameQueue::open(CloseOnFork::new(socket))?;
    let events = Arc::clone(&frames);
    let importer = Importer::new(cache, move |event| {
        events.post(match event {
            SlabEvent::Map(slab, memory) => frame(&Message::Map(slab)).carrying(Some(memory)),
            SlabEvent::Unmap(slab) => frame(&Message::Unmap(slab)),
        });
    });
    let session = Session {
        service,
        datasets: Mutex::default(),
        tables: Some(HashMap::new()).into(),
        importer,
        cancel: Cancel::default(),
        frames,
        is_open: Mutex::new(true),
        workers: 0.into(),
        idle_workers: 0.into(),
    };
    std::thread::scope(|scope| {
        let started = session.add_worker(scope);
        if started.is_ok() {
            peer.await_exit(&session.frames.socket);
        }
        session.cancel.cancel();
        lock(&session.tables).take();
        let _ = session.frames.socket.shutdown(Shutdown::Both);
        started
    })
}

/// Offers the caches, and gives the one that the client picks.
fn welcome<'a>(socket: &UnixStream, service: &'a Service) -> io::Result<&'a Cache> {
    let caches = service.deck.caches();
    let file = caches.iter().find_map(Cache::memory_file).map(|file| file.try_clone_to_owned());
    Frame::new(&service.welcome, MAX_ANSWER_BYTES)?.carrying(file.transpose()?).send(socket)?;
    let (index, _) = wire::receive::<usize, MAX_CALL_BYTES>(socket)?;
    caches.get(index).ok_or_else(|| wire::invalid("it chose a cache that was not offered"))
}

impl Session<'_> {
    fn add_worker<'s>(&'s self, scope: &'s Scope<'s, '_>) -> io::Result<()> {
        Builder::new().name("motiondeck-work".into()).spawn_scoped(scope, || self.work(scope))?;
        self.workers.fetch_add(1, SeqCst);
        Ok(())
    }

    /// Workers take turns to read. Each answers the call that it read, while the next reads on.
    fn work<'s>(&'s self, scope: &'s Scope<'s, '_>) {
        loop {
            self.idle_workers.fetch_add(1, SeqCst);
            let Some(call) = self.next_unordered_call() else { return };
            let was_last = self.idle_workers.fetch_sub(1, SeqCst) == 1;
            if was_last && self.workers.load(SeqCst) < MOST_WORKERS {
                // If this fails, the next call only waits for this one.
                let _ = self.add_worker(scope);
            }
            self.answer(call);
        }
    }

    fn next_unordered_call(&self) -> Option<Call> {
        let mut is_open = lock(&self.is_open);
        let mut socket = &*self.frames.socket;
        while *is_open {
            match wire::receive::<Call, MAX_CALL_BYTES>(socket) {
                Ok((call, _)) if call.1.is_ordered() => self.answer(call),
                Ok((call, _)) => return Some(call),
                Err(error) => {
                    if error.kind() == io::ErrorKind::InvalidData {
                        log::warn!("an attached client sent nonsense: {error}");
                        let _ = socket.shutdown(Shutdown::Write);
                    }
                    // The client's holds stay until it hangs up, since it may still be reading them.
                    *is_open = false;
                    let _ = io::copy(&mut socket, &mut io::sink());
                }
            }
        }
        None
    }

    fn answer(&self, (number, request): Call) {
        let _in_progress =
            (!self.service.is_closed.load(SeqCst)).then(|| self.service.calls.subscribe());
        let failure = |why: String| AssignError::Invalidated(Error::Internal(why.into()));
        let carry_out = AssertUnwindSafe(|| self.cancel.watch(|| self.carry_out(request)));
        let answer = catch_unwind(carry_out)
            .unwrap_or_else(|_| Err(failure("the server met a bug; see its log".into())));
        let Some(number) = number else { return };
        let framed = answer.and_then(|body| {
            let framed = frame(&Message::Answer(number)).followed_by(body, MAX_ANSWER_BYTES);
            framed.map_err(|error| failure(format!("the server cannot answer: {error}")))
        });
        self.frames.send(framed.unwrap_or_else(|why| frame(&Message::Failed(number, why))));
    }
}

fn frame(message: &Message) -> Frame {
    Frame::new(message, MAX_ANSWER_BYTES).expect("only an answer's body can be large")
}

/// What each request does.
impl Session<'_> {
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
            Request::Room { table, outgoing, clips } => {
                encode(&self.table(table)?.pinned.room(outgoing, clips)?)
            }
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
            Request::Stats => encode(&self.service.deck.stats()?),
            Request::Trim => encode(&self.service.deck.trim()?),
        })
    }

    fn answer_about_dataset(&self, request: DatasetRequest) -> Result<Vec<u8>, Error> {
        let DatasetRequest { key, verb } = request;
        match verb {
            Verb::Events(events) => Ok(encode(&self.service.deck.record_events(events))),
            Verb::Index { rescan } => self
                .keep(&key, self.service.deck.checkout(key.variant.as_ref(), rescan)?)
                .answer(&verb),
            Verb::Clips(_) | Verb::Visuals(..) | Verb::Labels => self.version(&key)?.answer(&verb),
        }
    }

    fn version(&self, key: &DatasetKey) -> Result<DatasetRef, Error> {
        let kept = lock(&self.datasets).get(&key.handle).cloned();
        kept.map_or_else(|| Ok(self.keep(key, self.service.deck.recover(key)?)), Ok)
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
