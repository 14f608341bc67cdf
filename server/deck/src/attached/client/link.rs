//! One connection, with its mapping of the cache. Any number of threads may call on it at once.

use std::collections::HashMap;
use std::io;
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::sync::{Arc, Mutex, Weak};

use motiondeck_cache::fork::CloseOnFork;
use motiondeck_cache::{Error, ImportedArena};
use motiondeck_shared::codec;
use serde::de::DeserializeOwned;

use super::absence;
use super::backend::PendingReleases;
use super::choice::CacheChoice;
use crate::attached::address::with_short_path;
use crate::attached::outbox::Outbox;
use crate::attached::peer::Peer;
use crate::attached::protocol::{
    Call, Failure, MAX_CALL_BYTES, MAX_MESSAGE_BYTES, Message, Request, Welcome,
};
use crate::attached::wire::Frame;
use crate::attached::{lock, wire};

type Answer = Result<Vec<u8>, Failure>;

/// A connection whose cache has yet to be chosen.
pub struct Reception {
    path: PathBuf,
    socket: CloseOnFork<UnixStream>,
    pub welcome: Welcome,
    memory_file: Option<OwnedFd>,
}

/// The server releases what it holds for a link when that is dropped, so each table keeps its own.
pub struct Link {
    path: PathBuf,
    pub url: String,
    /// `None` if this process keeps a cache of its own.
    pub arena: Option<ImportedArena>,
    pub releases: PendingReleases,
    outbox: Arc<Outbox>,
    /// Why it ended, once it has.
    calls: Mutex<Result<Calls, Error>>,
}

#[derive(Default)]
struct Calls {
    waiting: HashMap<u64, SyncSender<Answer>>,
    latest: u64,
}

impl Reception {
    pub fn at(path: &Path, explain: fn(&Path, &io::Error) -> Error) -> Result<Self, Error> {
        let knock = || {
            let socket = CloseOnFork::new(with_short_path(path, |path| UnixStream::connect(path))?);
            Peer::greet(&socket)?;
            let (welcome, memory_file) = wire::receive::<_, MAX_MESSAGE_BYTES>(&socket)?;
            Ok(Self { path: path.into(), socket, welcome, memory_file })
        };
        knock().map_err(|error| explain(path, &error))
    }

    /// Takes the chosen cache. `on_end` runs on the link's thread, once the link is down.
    pub fn enter(
        self,
        cache: &CacheChoice,
        on_end: impl FnOnce() + Send + 'static,
    ) -> Result<Arc<Link>, Error> {
        let Self { path, socket, welcome: Welcome { url, caches }, memory_file } = self;
        let (index, arena) = cache.map(&caches, memory_file)?;
        let start = || {
            Frame::new(&index, MAX_CALL_BYTES)?.send(&socket)?;
            let outbox = Outbox::open(socket)?;
            let calls = Ok(Calls::default()).into();
            let path = path.clone();
            let releases = PendingReleases::default();
            let link = Arc::new(Link { path, url, arena, releases, outbox, calls });
            let outbox = Arc::clone(&link.outbox);
            let weak_link = Arc::downgrade(&link);
            std::thread::Builder::new().name("motiondeck-link".into()).spawn(move || {
                listen(&outbox.socket, &weak_link);
                on_end();
            })?;
            Ok(link)
        };
        start().map_err(|error| absence::later(&path, &error))
    }
}

impl Link {
    pub fn is_up(&self) -> bool {
        lock(&self.calls).is_ok()
    }

    pub fn call<T: DeserializeOwned>(&self, request: Request) -> Result<T, Failure> {
        codec::decode::<T, MAX_MESSAGE_BYTES>(&self.call_encoded(request)?)
            .map_err(|why| Failure::Interrupted(absence::later(&self.path, &wire::invalid(why))))
    }

    pub fn call_encoded(&self, request: Request) -> Answer {
        self.begin(request)?.recv().expect("a link fails its calls as it ends")
    }

    /// Sends a request, and gives where its answer will come.
    pub fn begin(&self, request: Request) -> Result<Receiver<Answer>, Error> {
        let (answer, answered) = mpsc::sync_channel(1);
        let number = {
            let mut calls = lock(&self.calls);
            let Calls { waiting, latest } = calls.as_mut().map_err(|why| why.clone())?;
            *latest += 1;
            waiting.insert(*latest, answer);
            *latest
        };
        match frame(&(Some(number), request)).map(|frame| self.outbox.send(frame)) {
            Ok(true) => Ok(answered),
            Ok(false) => Err(self.end(&io::ErrorKind::BrokenPipe.into())),
            Err(too_large) => {
                self.settle(number, Err(too_large.clone().into()));
                Err(too_large)
            }
        }
    }

    /// Sends a request that has no answer, and never waits.
    pub fn post(&self, request: Request) {
        if let Ok(frame) = frame(&(None, request)) {
            self.outbox.post(frame);
        }
    }

    /// How many requests have yet to go out.
    pub fn backlog(&self) -> usize {
        self.outbox.backlog()
    }

    #[expect(unsafe_code)]
    fn take(&self, message: Message, memory: Option<OwnedFd>) -> io::Result<()> {
        match (message, &self.arena, memory) {
            (Message::Answer(number), ..) => {
                let (body, _) = wire::receive_encoded(&self.outbox.socket, MAX_MESSAGE_BYTES)?;
                self.settle(number, Ok(body));
            }
            (Message::Failed(number, failure), ..) => self.settle(number, Err(failure)),
            (Message::Map(slab), Some(arena), Some(memory)) => {
                // SAFETY: this thread alone takes the slab events, in the order that they come.
                unsafe { arena.map(slab, memory) }.map_err(io::Error::other)?;
            }
            (Message::Unmap(slab), Some(arena), _) => {
                // SAFETY: as above.
                unsafe { arena.unmap(slab) }.map_err(io::Error::other)?;
                self.post(Request::Unmapped);
            }
            _ => return Err(io::Error::other("a slab did not arrive; raise `ulimit -n`")),
        }
        Ok(())
    }

    fn settle(&self, number: u64, answer: Answer) {
        if let Ok(calls) = &mut *lock(&self.calls)
            && let Some(caller) = calls.waiting.remove(&number)
        {
            let _ = caller.send(answer);
        }
    }

    /// Fails every call, now and later. The socket stays open, since a server that is still alive
    /// must keep this link's clips for as long as they are read.
    fn end(&self, cause: &io::Error) -> Error {
        let mut calls = lock(&self.calls);
        let waiting = match &mut *calls {
            Ok(calls) => std::mem::take(&mut calls.waiting),
            Err(why) => return why.clone(),
        };
        let why = absence::later(&self.path, cause);
        for caller in waiting.into_values() {
            let _ = caller.send(Err(Failure::Interrupted(why.clone())));
        }
        *calls = Err(why.clone());
        why
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.outbox.linger();
        // The server takes a hang-up to mean that its slabs are unmapped.
        self.arena = None;
        self.outbox.close(Shutdown::Both);
    }
}

fn frame(call: &Call) -> Result<Frame, Error> {
    let too_large = |why| Error::io(format!("cannot ask the server: {why}; ask for less at once"));
    Frame::new(call, MAX_CALL_BYTES).map_err(too_large)
}

/// Runs while the trainer is idle too, which is how a trim gets its slabs back.
fn listen(socket: &UnixStream, link: &Weak<Link>) {
    loop {
        let received = wire::receive::<Message, MAX_MESSAGE_BYTES>(socket);
        let Some(link) = link.upgrade() else { return };
        if let Err(error) = received.and_then(|(message, memory)| link.take(message, memory)) {
            link.end(&error);
            return;
        }
    }
}
