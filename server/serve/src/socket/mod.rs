//! The server's end of attached mode: a thread that accepts, and threads of its own for each client.

mod answers;
mod session;
mod socket_file;

use std::io;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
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
use motiondeck_shared::error::{Error, Result};
use tokio::sync::watch;

use self::socket_file::SocketFile;
use crate::connections::{ConnectionLimit, ConnectionPermit};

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
