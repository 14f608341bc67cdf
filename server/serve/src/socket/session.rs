//! One client's connection, from its welcome to its departure.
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
use motiondeck_cache::{Cache, Error, Importer, SlabEvent};
use motiondeck_deck::attached::outbox::Outbox;
use motiondeck_deck::attached::peer::Peer;
use motiondeck_deck::attached::protocol::{
    Call, Failure, MAX_CALL_BYTES, MAX_MESSAGE_BYTES, Message, Welcome,
};
use motiondeck_deck::attached::wire::Frame;
use motiondeck_deck::attached::{lock, wire};

use super::Service;
use super::answers::ClientState;

/// A client has one request in progress for each of its threads. Any beyond these wait.
const MOST_WORKERS: usize = 64;

struct Session<'a> {
    service: &'a Service,
    client: ClientState<'a>,
    outbox: Arc<Outbox>,
    /// Held by the worker that reads the next call. False once there will be none.
    is_open: Mutex<bool>,
    workers: AtomicUsize,
    idle_workers: AtomicUsize,
}

/// Returns once the client has gone and holds nothing.
pub fn run(socket: UnixStream, peer: &Peer, service: &Service) -> io::Result<()> {
    let cache = welcome(&socket, service)?;
    let outbox = Outbox::open(CloseOnFork::new(socket))?;
    let events = Arc::clone(&outbox);
    let importer = Importer::new(cache, move |event| {
        events.post(match event {
            SlabEvent::Map(slab, memory) => frame(&Message::Map(slab)).carrying(Some(memory)),
            SlabEvent::Unmap(slab) => frame(&Message::Unmap(slab)),
        });
    });
    let client = ClientState::new(&service.library, importer);
    let (workers, idle_workers) = Default::default();
    let session =
        Session { service, client, outbox, is_open: Mutex::new(true), workers, idle_workers };
    std::thread::scope(|scope| {
        let started = session.add_worker(scope);
        if started.is_ok() {
            peer.await_departure(&session.outbox.socket);
        }
        session.client.clear();
        session.outbox.close(Shutdown::Both);
        started
    })
}

/// Offers the caches, and gives the one that the client picks.
fn welcome<'a>(socket: &UnixStream, service: &'a Service) -> io::Result<&'a Cache> {
    let caches = service.library.deck.caches();
    let file = caches.iter().find_map(Cache::memory_file).map(|file| file.try_clone_to_owned());
    let welcome = Welcome { url: service.url.clone(), caches: service.offers.clone() };
    Frame::new(&welcome, MAX_MESSAGE_BYTES)?.carrying(file.transpose()?).send(socket)?;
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
            let Some(call) = self.next_slow_call() else { return };
            let was_last = self.idle_workers.fetch_sub(1, SeqCst) == 1;
            if was_last && self.workers.load(SeqCst) < MOST_WORKERS {
                // If this fails, the next call only waits for this one.
                let _ = self.add_worker(scope);
            }
            self.answer(call);
        }
    }

    fn next_slow_call(&self) -> Option<Call> {
        let mut is_open = lock(&self.is_open);
        let mut socket = &*self.outbox.socket;
        while *is_open {
            match wire::receive::<Call, MAX_CALL_BYTES>(socket) {
                Ok((call, _)) if call.1.keeps_its_place() => self.answer(call),
                Ok((call, _)) => return Some(call),
                Err(error) => {
                    if error.kind() == io::ErrorKind::InvalidData {
                        log::warn!("an attached client sent nonsense: {error}");
                        self.outbox.close(Shutdown::Write);
                    }
                    // Its holds stay until it hangs up, since it may still be reading them.
                    *is_open = false;
                    let _ = io::copy(&mut socket, &mut io::sink());
                }
            }
        }
        None
    }

    fn answer(&self, (number, request): Call) {
        let _in_progress = self.service.begin_call();
        let failure = |why: String| Failure::Interrupted(Error::Internal(why.into()));
        let answer = catch_unwind(AssertUnwindSafe(|| self.client.answer(request)))
            .unwrap_or_else(|_| Err(failure("the server met a bug; see its log".into())));
        let Some(number) = number else { return };
        let framed = answer.and_then(|body| {
            let framed = frame(&Message::Answer(number)).followed_by(&body, MAX_MESSAGE_BYTES);
            framed.map_err(|error| failure(format!("the server cannot answer: {error}")))
        });
        self.outbox.send(framed.unwrap_or_else(|why| frame(&Message::Failed(number, why))));
    }
}

fn frame(message: &Message) -> Frame {
    Frame::new(message, MAX_MESSAGE_BYTES).expect("only an answer's body can be large")
}
