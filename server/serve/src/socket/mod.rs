//! The server's end of attached mode: its socket's file, a thread that accepts, and threads of its own
//! for each client.

mod session;

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::thread::{self, Builder};
use std::time::Duration;

use motiondeck_cache::Cache;
use motiondeck_cache::cuda::Gpu;
use motiondeck_deck::ServedDeck;
use motiondeck_deck::attached::Peer;
use motiondeck_deck::attached::protocol::{Offer, Welcome};
use motiondeck_deck::attached::wire::with_short_path;
use motiondeck_shared::error::{Error, Flag, Result};
use motiondeck_shared::message;
use rustix::fs::{Mode, fchmod};
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use tokio::sync::watch;

use crate::connections::{ConnectionLimit, ConnectionPermit};

/// Every rank and worker of a machine may connect at once.
const BACKLOG: i32 = 1024;
const LOCK_TRIES: usize = 100;
const LOCK_PAUSE: Duration = Duration::from_millis(10);

/// A listening socket. Dropping it only removes the file: clients' holds last until the process
/// ends, since any that were released could be overwritten while those clients still read them.
pub struct Socket {
    file: SocketFile,
    service: Arc<OnceLock<Service>>,
}

struct Service {
    deck: ServedDeck,
    welcome: Welcome,
    /// The calls in progress that began before the socket was closed.
    calls: watch::Sender<()>,
    is_closed: AtomicBool,
}

impl Socket {
    /// Greets clients from now on, and has them wait for [`Self::serve`].
    pub fn listen(path: &Path) -> Result<Self> {
        let (file, listener) = SocketFile::claim(path)?;
        let service = Arc::default();
        let socket = Self { file, service: Arc::clone(&service) };
        let thread = Builder::new().name("motiondeck-accept".into());
        let started = thread.spawn(move || accept(&listener, &service));
        started.map_err(|why| Error::io(format!("cannot listen on {}: {why}", path.display())))?;
        Ok(socket)
    }

    /// Starts serving a deck, which is served over HTTP at `url`.
    pub fn serve(&self, deck: &ServedDeck, url: &str) -> Result<()> {
        let offer = |cache: &Cache| {
            let accounts = cache.accounts();
            Ok(Offer {
                device: accounts.device,
                uuid: cache.gpu().map(Gpu::uuid).transpose()?,
                bytes: accounts.budget_bytes,
                is_shared: cache.is_shared(),
            })
        };
        let caches = deck.caches().iter().map(offer).collect::<Result<_>>()?;
        self.service.get_or_init(|| Service {
            deck: deck.clone(),
            welcome: Welcome { url: url.into(), caches, has_remote_source: deck.is_remote() },
            calls: watch::Sender::default(),
            is_closed: AtomicBool::new(false),
        });
        Ok(())
    }

    /// Takes no new client. Clients that are connected are served until the process ends.
    pub fn close(&self) {
        self.file.remove();
        self.service.get().inspect(|service| service.is_closed.store(true, Relaxed));
    }

    /// Waits for the calls that were in progress at [`Self::close`].
    pub async fn answered(&self) {
        if let Some(service) = self.service.get() {
            service.calls.closed().await;
        }
    }
}

fn accept(listener: &UnixListener, service: &Arc<OnceLock<Service>>) {
    // A client takes a socket and a pidfd, and a descriptor for each slab on its way to it.
    let clients = ConnectionLimit::new("attached processes", 1024, 8);
    let receive = |socket: UnixStream| {
        let admitted = clients.admit().inspect_err(|why| Peer::reject(&socket, why));
        let Ok(permit) = admitted else { return Ok(()) };
        let service = Arc::clone(service);
        let builder = Builder::new().name("motiondeck-client".into());
        builder.spawn(move || admit(socket, &service, permit)).map(drop)
    };
    for socket in listener.incoming() {
        if let Err(error) = socket.and_then(receive) {
            log::warn!("cannot accept an attached client: {error}");
            thread::sleep(Duration::from_secs(1));
        }
    }
}

fn admit(socket: UnixStream, service: &OnceLock<Service>, _permit: ConnectionPermit) {
    use io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
    let ended = Peer::greet(&socket).and_then(|peer| session::run(socket, &peer, service.wait()));
    if let Err(error) = ended
        && !matches!(error.kind(), BrokenPipe | ConnectionReset | UnexpectedEof)
    {
        log::warn!("rejected a process on the socket: {error}");
    }
}

/// The file of a listening socket. Dropping it removes the file, so one that is left with no
/// listener tells clients that their server was killed.
struct SocketFile {
    path: PathBuf,
    identity: (u64, u64),
}

impl SocketFile {
    /// Listens at `path`, for this user alone. Replaces only a socket that nothing listens on.
    fn claim(path: &Path) -> Result<(Self, UnixListener)> {
        let claim = |path: &Path| with_short_path(path, |short| Self::try_claim(path, short));
        std::path::absolute(path).and_then(|path| claim(&path)).map_err(|error| {
            let fix = match error.kind() {
                io::ErrorKind::AddrInUse => {
                    message!("stop it, or choose another path with {}", Flag::Socket)
                }
                io::ErrorKind::InvalidFilename => "give the socket a shorter name".into(),
                io::ErrorKind::NotFound => "make its folder first".into(),
                _ => message!("choose another path with {}", Flag::Socket),
            };
            Error::io(message!("cannot listen on {}: {error}; {}", path.display(), fix))
        })
    }

    fn try_claim(path: &Path, short_path: &Path) -> io::Result<(Self, UnixListener)> {
        let address = SocketAddrUnix::new(short_path)?;
        let _lock = lock_folder(path);
        remove_if_stale(path, &address)?;

        let socket = unix_socket(SocketFlags::empty())?;
        // The file is created with the socket's mode, so no one else ever has access.
        fchmod(&socket, Mode::RUSR | Mode::WUSR)?;
        net::bind(&socket, &address)?;
        let file = Self { path: path.into(), identity: identity(path)? };
        net::listen(&socket, BACKLOG)?;
        Ok((file, socket.into()))
    }

    fn remove(&self) {
        // Someone may have removed it, and another server taken the path.
        if identity(&self.path).is_ok_and(|found| found == self.identity) {
            let _ = fs::remove_file(&self.path);
        }
    }
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        self.remove();
    }
}

fn identity(path: &Path) -> io::Result<(u64, u64)> {
    fs::symlink_metadata(path).map(|file| (file.dev(), file.ino()))
}

fn unix_socket(flags: SocketFlags) -> rustix::io::Result<std::os::fd::OwnedFd> {
    net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags | SocketFlags::CLOEXEC, None)
}

/// Locks the socket's folder, so that of two servers that start together, one finds the other.
/// Anyone may lock a folder such as /tmp, so it gives up after a second and goes on without the lock.
fn lock_folder(path: &Path) -> Option<File> {
    let folder = File::open(path.parent()?).ok()?;
    for _ in 0..LOCK_TRIES {
        match folder.try_lock() {
            Err(TryLockError::WouldBlock) => std::thread::sleep(LOCK_PAUSE),
            locked => return locked.ok().map(|()| folder),
        }
    }
    None
}

fn remove_if_stale(path: &Path, address: &SocketAddrUnix) -> io::Result<()> {
    match fs::symlink_metadata(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        Ok(file) if !file.file_type().is_socket() => {
            return Err(io::Error::other("a file that is not a socket is there"));
        }
        found => found?,
    };
    match net::connect(unix_socket(SocketFlags::NONBLOCK)?, address) {
        Err(Errno::CONNREFUSED) => fs::remove_file(path),
        // `AGAIN` comes from a listener whose backlog is full.
        Ok(()) | Err(Errno::AGAIN) => {
            Err(io::Error::new(io::ErrorKind::AddrInUse, "another server is listening there"))
        }
        Err(error) => Err(error.into()),
    }
}
