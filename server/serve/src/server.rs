//! The viewer and the HTTP API, served in the background of a trainer's process.

use std::os::fd::{AsRawFd, RawFd};
use std::sync::{Mutex, mpsc};

use motiondeck_cache::fork::{CloseOnFork, ForkGuard};
use motiondeck_cache::sync::lock;
use motiondeck_deck::{Deck, ServedDeck, runtime};
use motiondeck_shared::error::Result;
use tokio_util::sync::CancellationToken;

use crate::http::{Listener, cannot_serve};

/// Serves until it is dropped, which waits a bounded time for the requests in progress. In a forked
/// child, dropping it does nothing.
pub struct Server {
    url: String,
    viewer_link: Option<String>,
    task: Option<ForkGuard<Task>>,
}

struct Task {
    /// The listener's descriptor, so that a forked child does not keep the port.
    port: CloseOnFork<RawFd>,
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
        if let Some(url) = deck.attached_url() {
            return Ok(Self { url, viewer_link: None, task: None });
        }
        let listener = Listener::bind(host, port, token, no_auth)?;
        // A caller that chose no token would not think to print the link, which holds the new one.
        if listener.has_new_token() {
            listener.log_viewer_link(log::Level::Warn);
        }
        let url = listener.url();
        let viewer_link = listener.viewer_link();
        let port = CloseOnFork::new(listener.as_raw_fd());
        let stop = CancellationToken::new();
        let serving = listener.serve(deck, stop.clone().cancelled_owned());
        let (running, ended) = mpsc::channel();
        runtime::handle().map_err(cannot_serve)?.spawn(async move {
            let _running = running;
            serving.await.unwrap_or_else(|error| log::error!("{error}"));
        });
        Ok(Self {
            url,
            viewer_link,
            task: Some(ForkGuard::new(Task { port, stop, ended: ended.into() })),
        })
    }

    /// The address, such as `http://127.0.0.1:8642`.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// What to open in a browser: the address, with a secret if the server asks for a token.
    pub fn viewer_link(&self) -> &str {
        self.viewer_link.as_ref().unwrap_or(&self.url)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if let Some(Task { port, stop, ended }) = self.task.take().and_then(ForkGuard::into_inner) {
            drop(port);
            stop.cancel();
            let _ = lock(&ended).recv();
        }
    }
}
