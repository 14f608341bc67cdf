//! Connections: letting them in, turning them away, and seeing them out.

use std::convert::Infallible;
use std::io::{self, ErrorKind};
use std::time::Duration;

use axum::Router;
use hyper::Request;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::App;
use super::failure::{Code, Failure};
use super::limits::{CONNECTIONS, MAX_HEAD_BYTES};
use super::pace::Paced;
use super::peer::Peer;
use crate::headcount::Headcount;

/// Each takes a descriptor until it has heard why. The rest wait in the listener's backlog.
const MOST_BEING_REFUSED: usize = 32;
/// How long a client that is being turned away gets to speak, and then to hang up.
const MOMENT: Duration = Duration::from_secs(1);

/// Dropping it cuts every connection.
pub struct Door {
    app: App,
    router: Router,
    /// Whether the router needs to know which user has connected.
    identifies_peers: bool,
    open: Headcount,
    conversations: JoinSet<()>,
    refusals: JoinSet<()>,
}

impl Door {
    pub fn new(app: App, router: Router, identifies_peers: bool) -> Self {
        let (open, conversations, refusals) = Default::default();
        Self { app, router, identifies_peers, open, conversations, refusals }
    }

    pub async fn accept_forever(&mut self, listener: TcpListener) -> Infallible {
        loop {
            tokio::select! {
                accepted = listener.accept(), if self.refusals.len() < MOST_BEING_REFUSED => {
                    match accepted {
                        Ok((stream, _)) => self.receive(stream),
                        Err(error) => recover(error).await,
                    }
                }
                Some(_) = self.conversations.join_next() => {}
                Some(_) = self.refusals.join_next() => {}
            }
        }
    }

    /// Once the serving has ended, gives the requests in progress their time to finish.
    pub async fn close(mut self) {
        if timeout(self.app.patience.grace(), self.open.all_gone()).await.is_err() {
            log::warn!("cut off the requests that were still in progress");
        }
        self.conversations.shutdown().await;
    }

    fn receive(&mut self, stream: TcpStream) {
        let _ = stream.set_nodelay(true);
        match self.open.admit(CONNECTIONS.now()) {
            Some(place) => {
                let peer = if self.identifies_peers { Peer::of(&stream) } else { Peer::Unknown };
                let stream = Paced::new(stream, self.app.patience, place);
                let conversation = converse(stream, peer, self.router.clone(), self.app.clone());
                self.conversations.spawn(conversation)
            }
            None => self.refusals.spawn(turn_away(stream)),
        };
    }
}

async fn recover(error: io::Error) {
    if !matches!(error.kind(), ErrorKind::ConnectionAborted | ErrorKind::ConnectionReset) {
        log::warn!("cannot accept a connection: {error}");
        sleep(MOMENT).await;
    }
}

async fn converse(stream: Paced, peer: Peer, router: Router, app: App) {
    let patience = app.patience.0;
    let router = TowerToHyperService::new(router);
    let service = service_fn(move |mut request: Request<Incoming>| {
        request.extensions_mut().insert(peer);
        router.call(request)
    });
    let mut connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(patience)
        .max_header_size(MAX_HEAD_BYTES)
        .max_buf_size(2 * MAX_HEAD_BYTES)
        .serve_connection(TokioIo::new(stream), service)
        .with_upgrades();
    let outcome = tokio::select! {
        biased;
        outcome = &mut connection => outcome,
        () = app.ended() => {
            std::pin::Pin::new(&mut connection).graceful_shutdown();
            return drop(connection.await);
        }
    };
    // A WebSocket has taken them.
    let Some(parts) = connection.into_parts() else { return };
    let mut paced = parts.io.into_inner();
    let has_begun = !parts.read_buf.is_empty();
    let last_word = match outcome {
        Err(error) if error.is_timeout() && has_begun => Some(Code::TooSlow.because(format!(
            "the request's headers took over {patience:?}; send them at once, and end them with \
             an empty line"
        ))),
        Err(error) if !error.is_parse() => return,
        _ => None,
    };
    tokio::select! {
        _ = timeout(patience, part(&mut paced.stream, last_word)) => {}
        () = app.ended() => {}
    }
}

async fn turn_away(mut stream: TcpStream) {
    // Some clients take an answer that comes before their request for a broken connection.
    let _ = timeout(MOMENT, stream.readable()).await;
    let refusal = Code::Busy.because(CONNECTIONS.refusal("connections"));
    let _ = timeout(MOMENT, part(&mut stream, Some(refusal))).await;
}

/// Hangs up, and lets the client finish what it was sending. To close on unread bytes would reset
/// the connection, and the client would never see why it was refused.
async fn part(stream: &mut TcpStream, last_word: Option<Failure>) -> io::Result<()> {
    if let Some(failure) = last_word {
        stream.write_all(failure.as_last_response().as_bytes()).await?;
    }
    stream.shutdown().await?;
    let mut unwanted = vec![0; MAX_HEAD_BYTES];
    while timeout(2 * MOMENT, stream.read(&mut unwanted)).await?? > 0 {}
    Ok(())
}
