//! The server's end: a thread that accepts, and threads of its own for each client.

mod answers;
mod library;
mod session;
mod socket_file;

use std::io;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::thread::{self, Builder};
use std::time::Duration;

use motiondeck_cache::Cache;
use motiondeck_cache::cuda::Gpu;
use rustix::process::{Resource, getrlimit, setrlimit};

use self::library::Library;
use self::socket_file::SocketFile;
use super::peer::Peer;
use super::protocol::Offer;
use crate::Deck;
use crate::cli::log;
use crate::error::{Error, Result};

/// A listening socket. Dropping it only removes the file: clients' holds last until the process
/// ends, since any that were released could be overwritten while those clients still read them.
pub struct Socket {
    _file: SocketFile,
    service: Arc<OnceLock<Service>>,
}

struct Service {
    library: Library,
    offers: Vec<Offer>,
    url: String,
}

impl Socket {
    /// Greets clients from now on, and has them wait for [`Self::serve`].
    pub fn listen(path: &Path) -> Result<Self> {
        // Each slab on its way to a client is a descriptor, and the usual limit is 1,024.
        let mut files = getrlimit(Resource::Nofile);
        files.current = files.maximum;
        let _ = setrlimit(Resource::Nofile, files);

        let ((file, listener), service) = (SocketFile::claim(path)?, Arc::default());
        let socket = Self { _file: file, service: Arc::clone(&service) };
        (Builder::new().name("motiondeck-door".into()).spawn(move || accept(&listener, &service)))
            .map_err(|error| Error::Io(format!("cannot listen on {}: {error}", path.display())))?;
        Ok(socket)
    }

    /// `url` is where the deck is served over HTTP.
    pub fn serve(&self, deck: &Deck, url: &str) -> Result<()> {
        let offer = |cache: &Cache| {
            let accounts = cache.accounts();
            Ok(Offer {
                device: accounts.device,
                uuid: cache.gpu().map(Gpu::uuid).transpose()?,
                bytes: accounts.budget_bytes,
                is_shared: cache.is_shared(),
            })
        };
        let offers: Vec<Offer> = deck.caches().iter().map(offer).collect::<Result<_>>()?;
        self.service.get_or_init(|| Service {
            library: Library::new(deck),
            offers,
            url: url.into(),
        });
        Ok(())
    }
}

fn accept(listener: &UnixListener, service: &Arc<OnceLock<Service>>) {
    for socket in listener.incoming() {
        let (service, builder) =
            (Arc::clone(service), Builder::new().name("motiondeck-client".into()));
        let started = socket.and_then(|socket| builder.spawn(move || admit(socket, &service)));
        if let Err(error) = started {
            log("warning", format_args!("cannot accept an attached client: {error}"));
            thread::sleep(Duration::from_secs(1));
        }
    }
}

fn admit(socket: UnixStream, service: &OnceLock<Service>) {
    use io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
    let ended = match Peer::greet(&socket) {
        Ok(peer) => session::run(socket, &peer, service.wait()),
        Err(error) => Err(error),
    };
    match ended {
        Err(error) if !matches!(error.kind(), BrokenPipe | ConnectionReset | UnexpectedEof) => {
            log("warning", format_args!("turned away a process on the socket: {error}"));
        }
        _ => {}
    }
}
