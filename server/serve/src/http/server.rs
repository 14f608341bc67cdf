//! The port, and the server that answers on it in the background.

use std::io::ErrorKind;
use std::net::{SocketAddr, TcpListener, ToSocketAddrs};
use std::os::fd::{AsRawFd, RawFd};
use std::sync::{Mutex, mpsc};

use motiondeck_cache::fork::{CloseOnFork, ForkGuard};
use motiondeck_cache::sync::lock;
use motiondeck_deck::{Deck, ServedDeck, runtime};
use motiondeck_shared::error::{Error, Flag, Result};
use motiondeck_shared::message;
use tokio_util::sync::CancellationToken;

use super::access::Access;
use super::limits::{MAX_CONNECTIONS, Timeouts};
use super::{App, connection};

/// A bound port, and who may use it. Clients wait in its backlog until [`Self::serve`].
pub struct Listener {
    socket: TcpListener,
    address: SocketAddr,
    access: Access,
    /// The time limits on clients.
    pub timeouts: Timeouts,
    /// Whether clients may ask for a rescan. A trainer's deck must change only at its own `refresh`.
    pub allows_rescans: bool,
}

impl Listener {
    /// Binds a port. A host other than loopback needs a token or `no_auth`.
    pub fn bind(host: &str, port: u16, token: Option<&str>, no_auth: bool) -> Result<Self> {
        let access = Access::new(token, no_auth)?;
        let addresses =
            (host.trim_matches(['[', ']']), port).to_socket_addrs().map_err(|error| {
                Error::io(message!("cannot find the host `{host}`: {error}; check {}", Flag::Host))
            })?;
        access.check_host(host, addresses.as_slice())?;
        let socket = TcpListener::bind(addresses.as_slice()).map_err(|error| {
            let fix = match error.kind() {
                ErrorKind::AddrInUse => {
                    message!("stop what uses it, or choose another with {}", Flag::Port)
                }
                _ => message!("check {} and {}", Flag::Host, Flag::Port),
            };
            Error::io(message!("cannot listen on {host} port {port}: {error}; {}", fix))
        })?;
        // The default backlog is 128, and a client that finds it full waits a second to try again.
        rustix::net::listen(&socket, MAX_CONNECTIONS as i32).map_err(cannot_serve)?;
        socket.set_nonblocking(true).map_err(cannot_serve)?;
        let address = socket.local_addr().map_err(cannot_serve)?;
        let access = access.or_new_token(&socket)?;
        Ok(Self { socket, address, access, timeouts: Timeouts::default(), allows_rescans: false })
    }

    /// The address, such as `http://127.0.0.1:8642`.
    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// The secret is in the fragment, which browsers send to no one.
    fn viewer_link(&self) -> String {
        match &self.access {
            Access::Token(secrets) => format!("{}/#token={}", self.url(), secrets.for_link()),
            _ => self.url(),
        }
    }

    /// Logs the viewer's link if it holds a secret, and why if the user chose no token.
    pub fn log_viewer_link(&self, level: log::Level) {
        let Access::Token(secrets) = &self.access else { return };
        if let Some(why) = &secrets.made_because {
            log::log!(
                level,
                "note: the server cannot tell its own user from others here ({why}), so it has made \
                 a token, which ends the viewer's link; set MOTIONDECK_TOKEN to choose one"
            );
        }
        log::log!(level, "viewer: {}", self.viewer_link());
    }

    /// Starts serving.
    pub fn serve(self, deck: ServedDeck) -> Result<Server> {
        let url = self.url();
        let viewer_link = self.viewer_link();
        let runtime = runtime::handle().map_err(cannot_serve)?;
        let _inside = runtime.enter();
        let socket = tokio::net::TcpListener::from_std(self.socket).map_err(cannot_serve)?;
        let (running, ended) = mpsc::channel();
        let stop = CancellationToken::new();
        let port = Some(CloseOnFork::new(socket.as_raw_fd()));
        let task = ForkGuard::new(Task { port, stop: stop.clone(), ended: ended.into() });

        let on_loopback = self.address.ip().to_canonical().is_loopback();
        let app = App::new(deck, self.access, on_loopback, self.timeouts, self.allows_rescans);
        runtime.spawn(async move {
            let _running = running;
            connection::serve_all(socket, app, stop).await;
        });
        Ok(Server { url, viewer_link, _task: Some(task) })
    }
}

fn cannot_serve(why: impl std::fmt::Display) -> Error {
    Error::io(format!("cannot serve: {why}"))
}

/// Serves until it is dropped, which waits a bounded time for the requests in progress. In a forked
/// child, dropping it does nothing.
pub struct Server {
    url: String,
    viewer_link: String,
    _task: Option<ForkGuard<Task>>,
}

struct Task {
    /// The listener's descriptor, so that a forked child does not keep the port.
    port: Option<CloseOnFork<RawFd>>,
    stop: CancellationToken,
    /// Disconnects once the task has ended.
    ended: Mutex<mpsc::Receiver<()>>,
}

impl Server {
    /// Starts serving. For an attached deck it starts nothing, and has the address of that deck's
    /// server.
    pub fn start(
        deck: &Deck,
        host: &str,
        port: u16,
        token: Option<&str>,
        no_auth: bool,
    ) -> Result<Self> {
        let deck = ServedDeck::new(deck)?;
        if let Some(url) = deck.attached_url().transpose()? {
            return Ok(Self { viewer_link: url.clone(), url, _task: None });
        }
        let listener = Listener::bind(host, port, token, no_auth)?;
        // A caller that chose no token would not think to print the link, which holds the new one.
        if matches!(&listener.access, Access::Token(secrets) if secrets.made_because.is_some()) {
            listener.log_viewer_link(log::Level::Warn);
        }
        listener.serve(deck)
    }

    /// The address, such as `http://127.0.0.1:8642`.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// What to open in a browser: the address, with a secret if the server asks for a token.
    pub fn viewer_link(&self) -> &str {
        &self.viewer_link
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.port = None;
        self.stop.cancel();
        let _ = lock(&self.ended).recv();
    }
}
