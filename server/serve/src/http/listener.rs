//! The port: accepting connections, rejecting those over the limit, and shutting down.
//!
//! `axum::serve` is not enough here. It sets no limit on connections, headers or slow readers, and
//! cannot tell a client why it is cut off.

use std::convert::Infallible;
use std::io::{self, ErrorKind, IoSlice};
use std::net::{SocketAddr, ToSocketAddrs};
use std::os::fd::{AsRawFd, RawFd};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use axum::Router;
use hyper::Request;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use motiondeck_deck::ServedDeck;
use motiondeck_shared::error::{Error, Flag, Result};
use motiondeck_shared::message;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::access::Access;
use super::failure::{Code, Failure};
use super::limits::{MAX_CONNECTIONS, MAX_HEAD_BYTES, MinThroughput, Timeouts};
use super::peer::Peer;
use super::{App, router};
use crate::connections::{ConnectionLimit, ConnectionPermit};

/// A rejection takes a descriptor while it is sent. Further clients wait in the listener's backlog.
const MAX_REJECTIONS: usize = 32;
/// How long a rejected client gets to send its request, and then to hang up.
const LINGER: Duration = Duration::from_secs(1);

/// A bound port, and who may use it. Clients wait in its backlog until [`Self::serve`].
pub struct Listener {
    socket: std::net::TcpListener,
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
        let socket = std::net::TcpListener::bind(addresses.as_slice()).map_err(|error| {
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

    /// A link that opens the viewer, if the address alone does not. The secret is in the fragment,
    /// which browsers send to no one.
    pub(crate) fn viewer_link(&self) -> Option<String> {
        Some(format!("{}/#token={}", self.url(), self.access.viewer_secret()?))
    }

    /// Whether the server made a token of its own, which only the viewer's link can tell its user.
    pub(crate) fn has_new_token(&self) -> bool {
        self.access.new_token_reason().is_some()
    }

    /// Logs the viewer's link if it holds a secret, and why if the user chose no token.
    pub fn log_viewer_link(&self, level: log::Level) {
        if let Some(why) = self.access.new_token_reason() {
            log::log!(
                level,
                "note: the server cannot tell its own user from others here ({why}), so it has made \
                 a token, which ends the viewer's link; set MOTIONDECK_TOKEN to choose one"
            );
        }
        if let Some(link) = self.viewer_link() {
            log::log!(level, "viewer: {link}");
        }
    }

    /// Serves until `stop`, and then gives the requests in progress a bounded time to finish.
    pub async fn serve(self, deck: ServedDeck, stop: impl Future<Output = ()>) -> Result<()> {
        let socket = TcpListener::from_std(self.socket).map_err(cannot_serve)?;
        let app = App::new(deck, self.timeouts, self.allows_rescans);
        let on_loopback = self.address.ip().to_canonical().is_loopback();
        let mut connections = Connections {
            app: Arc::clone(&app),
            needs_peers: matches!(self.access, Access::Owner),
            router: router(Arc::clone(&app), self.access, on_loopback),
            limit: ConnectionLimit::new("connections", MAX_CONNECTIONS, 4),
            tasks: JoinSet::new(),
        };
        tokio::select! {
            () = stop => app.shutdown.cancel(),
            never = connections.accept_forever(socket) => match never {},
            never = app.sweep_forever() => match never {},
        }
        if timeout(self.timeouts.grace(), connections.limit.all_closed()).await.is_err() {
            log::warn!("cut off the requests that were still in progress");
        }
        connections.tasks.shutdown().await;
        app.leases.release_all();
        Ok(())
    }
}

impl AsRawFd for Listener {
    fn as_raw_fd(&self) -> RawFd {
        self.socket.as_raw_fd()
    }
}

pub fn cannot_serve(why: impl std::fmt::Display) -> Error {
    Error::io(format!("cannot serve: {why}"))
}

struct Connections {
    app: Arc<App>,
    router: Router,
    /// Whether the router needs to know which user has connected.
    needs_peers: bool,
    limit: ConnectionLimit,
    tasks: JoinSet<()>,
}

impl Connections {
    async fn accept_forever(&mut self, socket: TcpListener) -> Infallible {
        let mut rejections = JoinSet::new();
        loop {
            let accepted = tokio::select! {
                accepted = socket.accept(), if rejections.len() < MAX_REJECTIONS => accepted,
                Some(_) = self.tasks.join_next() => continue,
                Some(_) = rejections.join_next() => continue,
            };
            match accepted {
                Ok((stream, _)) => match self.limit.admit() {
                    Ok(permit) => self.spawn(stream, permit),
                    Err(why) => drop(rejections.spawn(reject(stream, Code::Busy.because(why)))),
                },
                Err(error) if error.kind() == ErrorKind::ConnectionAborted => {}
                Err(error) if error.kind() == ErrorKind::ConnectionReset => {}
                Err(error) => {
                    log::warn!("cannot accept a connection: {error}");
                    sleep(Duration::from_secs(1)).await;
                }
            }
        }
    }

    fn spawn(&mut self, stream: TcpStream, _permit: ConnectionPermit) {
        let _ = stream.set_nodelay(true);
        let peer = if self.needs_peers { Peer::of(&stream) } else { Peer::Unknown };
        let writes = MinThroughput::new(self.app.timeouts);
        let stream = LimitedStream { stream, writes, _permit };
        self.tasks.spawn(serve_connection(stream, peer, self.router.clone(), self.app.clone()));
    }
}

async fn serve_connection(stream: LimitedStream, peer: Peer, router: Router, app: Arc<App>) {
    let limit = app.timeouts.client;
    let router = TowerToHyperService::new(router);
    let service = service_fn(move |mut request: Request<Incoming>| {
        request.extensions_mut().insert(peer);
        router.call(request)
    });
    let mut connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(limit)
        .max_header_size(MAX_HEAD_BYTES)
        .max_buf_size(2 * MAX_HEAD_BYTES)
        .serve_connection(TokioIo::new(stream), service)
        .with_upgrades();
    let outcome = tokio::select! {
        biased;
        outcome = &mut connection => outcome,
        () = app.shutdown.cancelled() => {
            Pin::new(&mut connection).graceful_shutdown();
            return drop(connection.await);
        }
    };
    // There are no parts if the connection has become a WebSocket.
    let Some(mut parts) = connection.into_parts() else { return };
    let final_response = match outcome {
        Err(error) if error.is_timeout() && !parts.read_buf.is_empty() => {
            Some(Code::TooSlow.because(format!(
                "the request's headers took over {limit:?}; send them at once, and end them with \
                 an empty line"
            )))
        }
        Err(error) if !error.is_parse() => return,
        _ => None,
    };
    let closing = timeout(limit, close(&mut parts.io.inner_mut().stream, final_response));
    app.shutdown.run_until_cancelled(closing).await;
}

async fn reject(mut stream: TcpStream, why: Failure) {
    // Some clients take a response that comes before their request for a broken connection.
    let _ = timeout(LINGER, stream.readable()).await;
    let _ = timeout(LINGER, close(&mut stream, Some(why))).await;
}

/// Ends our half of a connection, and discards what the client is still sending. Closing with unread
/// bytes would reset the connection, and the client would never see why it was refused.
async fn close(stream: &mut TcpStream, final_response: Option<Failure>) -> io::Result<()> {
    if let Some(failure) = final_response {
        stream.write_all(failure.to_final_response().as_bytes()).await?;
    }
    stream.shutdown().await?;
    let mut discarded = vec![0; MAX_HEAD_BYTES];
    while timeout(2 * LINGER, stream.read(&mut discarded)).await?? > 0 {}
    Ok(())
}

/// A connection whose writes fail if the client reads too slowly. It counts against the limit on
/// connections for as long as it is open, as a WebSocket too.
struct LimitedStream {
    stream: TcpStream,
    writes: MinThroughput,
    _permit: ConnectionPermit,
}

impl AsyncRead for LimitedStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        into: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, into)
    }
}

impl AsyncWrite for LimitedStream {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        pieces: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        let attempt = Pin::new(&mut self.stream).poll_write_vectored(context, pieces);
        let sent = ready!(self.writes.poll(context, attempt, |sent| *sent.as_ref().unwrap_or(&0)));
        Poll::Ready(sent.unwrap_or_else(|| {
            // With a linger, the kernel would keep the unsent bytes for as long as the client lives.
            self.stream.set_zero_linger()?;
            Err(ErrorKind::TimedOut.into())
        }))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
