//! The viewer and the HTTP API, served in the background of a trainer's process.

use std::io;
use std::net::{SocketAddr, TcpListener, ToSocketAddrs};
use std::os::fd::{AsRawFd, RawFd};
use std::sync::mpsc;

use motiondeck_cache::fork::CloseOnFork;
use motiondeck_deck::{Deck, runtime};
use motiondeck_shared::error::{Error, Result};
use tokio::sync::oneshot;

use crate::http;
use crate::http::{Access, Patience, Rescans};

/// Serves until it is dropped, which waits a bounded time for the requests in progress. In a forked
/// child it must be forgotten instead.
pub struct Server {
    url: String,
    viewer_link: Option<String>,
    /// The listener's descriptor, so that a forked child does not keep the port.
    port: Option<CloseOnFork<RawFd>>,
    /// A channel whose closing stops the task, and one that closes once it has stopped.
    task: Option<(oneshot::Sender<()>, std::sync::Mutex<mpsc::Receiver<()>>)>,
}

impl Server {
    /// Starts serving. An attached deck gives its server's address, and starts nothing.
    pub fn start(
        deck: &Deck,
        host: &str,
        port: u16,
        token: Option<&str>,
        no_auth: bool,
    ) -> Result<Server> {
        if let Some(url) = deck.server_url() {
            return Ok(Server { url, viewer_link: None, port: None, task: None });
        }
        let failure = |error: io::Error| Error::io(format!("cannot serve: {error}"));
        let access = Access::new(token, no_auth)?;
        let listener = listen(host, port, &access)?;
        let access = access.or_new_token(&listener)?;
        let url = format!("http://{}", listener.local_addr().map_err(failure)?);
        let viewer_link = access.viewer_link(&url);
        // The caller expects no token, and so would not think to print the link.
        if let Some((note, link)) = access.new_token_note().zip(viewer_link.as_ref()) {
            log::info!("note: {note}");
            log::info!("viewer: {link}");
        }
        let port = Some(CloseOnFork::new(listener.as_raw_fd()));
        let deck = deck.clone();
        let (running, ended) = mpsc::channel();
        let (keep_on, stop) = oneshot::channel();
        runtime::handle().map_err(failure)?.spawn(async move {
            let _running = running;
            let stop = async { drop(stop.await) };
            let patience = Patience::default();
            let rescans = Rescans::Refused;
            if let Err(error) = http::serve(deck, listener, access, patience, rescans, stop).await {
                log::error!("{}", failure(error));
            }
        });
        Ok(Server { url, viewer_link, port, task: Some((keep_on, ended.into())) })
    }

    /// Such as `http://127.0.0.1:8642`.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// What to open in a browser: the address, with a secret if a token is asked for.
    pub fn viewer_link(&self) -> &str {
        self.viewer_link.as_ref().unwrap_or(&self.url)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.port = None;
        if let Some((keep_on, ended)) = self.task.take() {
            drop(keep_on);
            let _ = ended.into_inner().map(|ended| ended.recv());
        }
    }
}

/// Takes a port, if `access` allows that host.
pub fn listen(host: &str, port: u16, access: &Access) -> Result<TcpListener> {
    let unknown =
        |error| Error::io(format!("cannot find the host `{host}`: {error}; check --host"));
    let addresses: Vec<SocketAddr> =
        (host.trim_matches(['[', ']']), port).to_socket_addrs().map_err(unknown)?.collect();
    access.check(host, &addresses)?;
    TcpListener::bind(addresses.as_slice()).map_err(|error| {
        let fix = match error.kind() {
            io::ErrorKind::AddrInUse => "stop what uses it, or choose another with --port",
            _ => "check --host and --port",
        };
        Error::io(format!("cannot listen on {host} port {port}: {error}; {fix}"))
    })
}
