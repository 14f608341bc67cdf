//! One client's connection, from the offer of the caches until the client has gone.
//!
//! Whatever blocks on the client blocks only these threads, and under no lock that others need.

use std::io;
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::thread::{Builder, Scope};

use motiondeck_cache::fork::CloseOnFork;
use motiondeck_cache::sync::lock;
use motiondeck_cache::{AssignError, Cache, Error, Importer, SlabEvent};
use motiondeck_deck::attached::protocol::{Call, MAX_CALL_BYTES, Message};
use motiondeck_deck::attached::wire::{self, Frame};
use motiondeck_deck::attached::{FrameQueue, Peer};
use motiondeck_deck::protocol::MAX_ANSWER_BYTES;

use super::Service;
use super::answers::ClientState;

/// A client has one request in progress for each of its threads. Any beyond these wait.
const MOST_WORKERS: usize = 64;

struct Session<'a> {
    service: &'a Service,
    client: ClientState<'a>,
    frames: Arc<FrameQueue>,
    /// Held by the worker that reads the next call. False once there will be none.
    is_open: Mutex<bool>,
    workers: AtomicUsize,
    idle_workers: AtomicUsize,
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
        client: ClientState::new(&service.deck, importer),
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
        session.client.clear();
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
        let answer = catch_unwind(AssertUnwindSafe(|| self.client.answer(request)))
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
