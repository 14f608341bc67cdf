//! One connection, with its mapping of the cache. Any number of threads may call on it at once.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::sync::{Arc, Mutex, Weak};
use std::thread::{self, Builder};
use std::time::Duration;

use motiondeck_cache::fork::CloseOnFork;
use motiondeck_cache::sync::lock;
use motiondeck_cache::{Arena, AssignError, Cancel, Fence};
use motiondeck_shared::codec;
use motiondeck_shared::error::{Error, Limit};
use serde::de::DeserializeOwned;

use crate::attached::Peer;
use crate::attached::protocol::{Answer, MAX_CALL_BYTES, Message, Request, TableId, Welcome};
use crate::attached::wire::{self, Frame, FrameQueue, with_short_path};
use crate::protocol::MAX_ANSWER_BYTES;

/// A release is acknowledged, so that other processes find the room free once it returns. If the
/// server is suspended, the release still takes effect when the server resumes.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(2);

/// A connection whose cache has yet to be chosen.
pub struct Handshake {
    socket: CloseOnFork<UnixStream>,
    pub welcome: Welcome,
    pub memory_file: Option<OwnedFd>,
}

/// A connection. Dropping it has the server release all that it holds for it, so each table keeps
/// its link.
pub struct Link {
    path: PathBuf,
    pub welcome: Welcome,
    /// `None` if this process keeps a cache of its own.
    pub arena: Option<Box<dyn Arena>>,
    /// How many releases are waiting for this process's streams. The server is not told, since it
    /// would have other processes wait as well, and for ever if this one were suspended.
    releasing: AtomicUsize,
    frames: Arc<FrameQueue>,
    /// By number: where to send the answers of the calls in progress. Or else why the link ended.
    calls: Mutex<Result<HashMap<u64, SyncSender<Answer>>, Error>>,
}

impl Handshake {
    /// Connects, exchanges greetings, and waits for the server to offer its caches.
    pub fn begin(path: &Path) -> io::Result<Self> {
        let socket = CloseOnFork::new(with_short_path(path, |path| UnixStream::connect(path))?);
        Peer::greet(&socket)?;
        let (welcome, memory_file) = wire::receive::<_, MAX_ANSWER_BYTES>(&socket)?;
        Ok(Self { socket, welcome, memory_file })
    }

    /// Takes the cache at `index`. `on_end` runs on the link's thread, once the link is down.
    pub fn finish(
        self,
        path: &Path,
        index: usize,
        arena: Option<Box<dyn Arena>>,
        on_end: impl FnOnce() + Send + 'static,
    ) -> Result<Arc<Link>, Error> {
        let Self { socket, welcome, .. } = self;
        let start = || {
            Frame::new(&index, MAX_CALL_BYTES)?.send(&socket)?;
            let frames = FrameQueue::open(socket)?;
            let calls = Ok(HashMap::new()).into();
            let path = path.into();
            let link = Arc::new(Link { path, welcome, arena, releasing: 0.into(), frames, calls });
            let frames = Arc::clone(&link.frames);
            let weak_link = Arc::downgrade(&link);
            Builder::new().name("motiondeck-link".into()).spawn(move || {
                listen(&frames.socket, &weak_link);
                on_end();
            })?;
            Ok(link)
        };
        start().map_err(|error| lost_server_error(path, &error))
    }
}

impl Link {
    pub fn is_up(&self) -> bool {
        lock(&self.calls).is_ok()
    }

    pub fn call<T: DeserializeOwned>(&self, request: &Request) -> Result<T, AssignError> {
        let answer = codec::decode::<T, MAX_ANSWER_BYTES>(&self.call_encoded(request)?);
        answer.map_err(|why| AssignError::Invalidated(self.end(&wire::invalid(why))))
    }

    /// Ctrl-C does not end the wait, since only the answer tells whether rows have changed.
    pub fn call_encoded(&self, request: &Request) -> Answer {
        let ended = |_| AssignError::Invalidated(self.end(&ErrorKind::BrokenPipe.into()));
        self.begin(request)?.recv().map_err(ended)?
    }

    /// Makes a request that needs room, and repeats it after any pending releases if it is refused.
    pub fn call_for_room<T: DeserializeOwned>(&self, request: &Request) -> Result<T, AssignError> {
        let was_releasing = self.releasing.load(SeqCst) > 0;
        match self.call(request) {
            Err(AssignError::Unchanged(Error::Budget(_, Limit::Budget))) if was_releasing => {}
            answer => return answer,
        }
        while self.releasing.load(SeqCst) > 0 {
            Cancel::check()?;
            thread::sleep(Duration::from_millis(1));
        }
        self.call(request)
    }

    /// Releases a table once the fences have passed, and does not wait for them.
    pub fn release(self: &Arc<Self>, table: TableId, fences: Vec<Arc<dyn Fence>>) {
        let has_passed = fences.iter().all(|fence| fence.passed());
        let link = Arc::clone(self);
        self.releasing.fetch_add(1, SeqCst);
        let release = move || {
            // If a wait fails, the pages may still be read, so they stay until the link closes.
            if has_passed || fences.iter().all(|fence| fence.wait().is_ok()) {
                match link.begin(&Request::Release(table)) {
                    Ok(acknowledged) => drop(acknowledged.recv_timeout(RELEASE_TIMEOUT)),
                    Err(_) => link.post(&Request::Release(table)),
                }
            }
            link.releasing.fetch_sub(1, SeqCst);
        };
        // Other processes need the room even while this one is idle, so a thread does the waiting.
        let thread = Builder::new().name("motiondeck-drain".into());
        if has_passed || thread.spawn(release.clone()).is_err() {
            release();
        }
    }

    /// Sends a request that has no answer, and never waits.
    pub fn post(&self, request: &Request) {
        let _ = frame(None, request).map(|frame| self.frames.post(frame));
    }

    /// Sends a request, and gives where its answer will come.
    fn begin(&self, request: &Request) -> Result<Receiver<Answer>, Error> {
        static NUMBERS: AtomicU64 = AtomicU64::new(0);
        let number = NUMBERS.fetch_add(1, SeqCst);
        let frame = frame(Some(number), request)?;
        let (answer, answered) = mpsc::sync_channel(1);
        lock(&self.calls).as_mut().map_err(|why| why.clone())?.insert(number, answer);
        if !self.frames.send(frame) {
            return Err(self.end(&ErrorKind::BrokenPipe.into()));
        }
        Ok(answered)
    }

    #[expect(unsafe_code)]
    fn handle(&self, message: Message, memory: Option<OwnedFd>) -> io::Result<()> {
        match (message, &self.arena, memory) {
            (Message::Answer(number), ..) => {
                let (body, _) = wire::receive_encoded(&self.frames.socket, MAX_ANSWER_BYTES)?;
                self.complete(number, Ok(body));
            }
            (Message::Failed(number, failure), ..) => self.complete(number, Err(failure)),
            (Message::Map(slab), Some(arena), Some(memory)) => {
                // SAFETY: this thread alone takes the slab events, in the order that they come.
                unsafe { arena.import(slab, memory) }.map_err(io::Error::other)?;
            }
            (Message::Unmap(slab), Some(arena), _) => {
                // SAFETY: this thread alone takes the slab events, in the order that they come.
                unsafe { arena.unmap(slab) }.map_err(io::Error::other)?;
                self.post(&Request::Unmapped);
            }
            _ => return Err(io::Error::other("a slab did not arrive; raise `ulimit -n`")),
        }
        Ok(())
    }

    fn complete(&self, number: u64, answer: Answer) {
        if let Ok(calls) = &mut *lock(&self.calls)
            && let Some(caller) = calls.remove(&number)
        {
            let _ = caller.send(answer);
        }
    }

    /// Fails every call, now and later, and gives the first cause. The socket stays open, since a
    /// server that is still alive must keep this link's clips while they are read.
    fn end(&self, cause: &io::Error) -> Error {
        let mut calls = lock(&self.calls);
        let why =
            calls.as_ref().err().cloned().unwrap_or_else(|| lost_server_error(&self.path, cause));
        *calls = Err(why.clone());
        why
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        // The server takes a hang-up to mean that its slabs are unmapped.
        self.arena = None;
        let _ = self.frames.socket.shutdown(Shutdown::Both);
    }
}

fn frame(number: Option<u64>, request: &Request) -> Result<Frame, Error> {
    let too_large = |why| Error::io(format!("cannot ask the server: {why}; ask for less at once"));
    Frame::new(&(number, request), MAX_CALL_BYTES).map_err(too_large)
}

/// Takes the server's messages, even while the trainer is idle, so that a trim gets its slabs back.
fn listen(socket: &UnixStream, link: &Weak<Link>) {
    loop {
        let received = wire::receive::<Message, MAX_ANSWER_BYTES>(socket);
        let Some(link) = link.upgrade() else { return };
        if let Err(error) = received.and_then(|(message, memory)| link.handle(message, memory)) {
            link.end(&error);
            return;
        }
    }
}

const KILLED: &str = "was killed or has crashed, most likely by `kill -9` or the out-of-memory \
                      killer (`dmesg` tells; a smaller `--budget` helps)";

/// Explains why a new deck cannot reach its server. A server that stops removes its socket, and one
/// that is killed cannot.
pub fn connect_error(path: &Path, error: &io::Error) -> Error {
    let shown = path.display();
    let start = format!("start one with `motiondeck serve SOURCE --socket {shown}`");
    Error::server_gone(match (unusable(path, error), is_socket(path)) {
        (Some(why), _) => why,
        (None, true) => format!("the server at {shown} {KILLED}; {start}"),
        _ if path.exists() => format!("{shown} is not a socket; to read files, use `open`"),
        _ => format!("no server is at {shown}; {start}"),
    })
}

/// Explains why a deck can no longer reach its server.
pub fn lost_server_error(path: &Path, error: &io::Error) -> Error {
    let fate = if is_socket(path) { KILLED } else { "was stopped, as by Ctrl-C or SIGTERM" };
    Error::server_gone(unusable(path, error).unwrap_or(format!(
        "the server at {} {fate}; pins that are held still work, and new ones will once it is \
         restarted with the same sources",
        path.display()
    )))
}

/// Explains an error, unless it means that no server is there.
fn unusable(path: &Path, error: &io::Error) -> Option<String> {
    use ErrorKind::{BrokenPipe, ConnectionRefused, ConnectionReset, NotFound, UnexpectedEof};
    let fix = match error.kind() {
        NotFound | ConnectionRefused | ConnectionReset | BrokenPipe | UnexpectedEof => return None,
        ErrorKind::PermissionDenied => "; a socket serves only the user who started the server",
        _ => "",
    };
    Some(format!("cannot use the server at {}: {error}{fix}", path.display()))
}

fn is_socket(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| file.file_type().is_socket())
}
