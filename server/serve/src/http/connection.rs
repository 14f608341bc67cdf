//! Accepting connections, rejecting those over the limit, and shutting down.
//!
//! `axum::serve` is not enough here. It sets no limit on connections, headers or slow readers, and
//! cannot tell a client why it is cut off.

use std::io::ErrorKind::{ConnectionAborted, ConnectionReset, TimedOut};
use std::io::{self, IoSlice};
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
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::access::Access;
use super::failure::{Code, Failure};
use super::limits::{MAX_CONNECTIONS, MAX_HEAD_BYTES, MinThroughput};
use super::peer::Peer;
use super::{App, router};
use crate::connections::{ConnectionLimit, ConnectionPermit};

/// A rejection takes a descriptor while it is sent. Further clients wait in the listener's backlog.
const MAX_REJECTIONS: usize = 32;
/// How long a rejected client gets to send its request, and then to hang up.
const LINGER: Duration = Duration::from_secs(1);

/// Serves until `stop`, and then gives the requests in progress a bounded time to finish.
pub async fn serve_all(socket: TcpListener, app: Arc<App>, stop: CancellationToken) {
    let router = router(app.clone());
    let limit = ConnectionLimit::new("connections", MAX_CONNECTIONS, 4);
    let mut tasks = JoinSet::new();
    let mut rejections = JoinSet::new();
    tasks.spawn(app.clone().sweep_forever());
    loop {
        let accepted = tokio::select! {
            accepted = socket.accept(), if rejections.len() < MAX_REJECTIONS => accepted,
            Some(_) = tasks.join_next() => continue,
            Some(_) = rejections.join_next() => continue,
            () = stop.cancelled() => break,
        };
        match accepted.map(|(stream, _)| (stream, limit.admit())) {
            Ok((stream, Ok(_permit))) => {
                let _ = stream.set_nodelay(true);
                let needs_peer = matches!(app.access, Access::Owner);
                let peer = if needs_peer { Peer::of(&stream) } else { Peer::Unknown };
                let writes = MinThroughput::new(app.timeouts);
                let stream = LimitedStream { stream, writes, _permit };
                tasks.spawn(serve_connection(stream, peer, router.clone(), app.clone()));
            }
            Ok((stream, Err(why))) => _ = rejections.spawn(reject(stream, Code::Busy.because(why))),
            Err(error) if matches!(error.kind(), ConnectionAborted | ConnectionReset) => {}
            Err(error) => {
                log::warn!("cannot accept a connection: {error}");
                stop.run_until_cancelled(sleep(Duration::from_secs(1))).await;
            }
        }
    }
    drop((socket, rejections));
    app.shutdown.cancel();
    if timeout(app.timeouts.grace(), limit.all_closed()).await.is_err() {
        log::warn!("cut off the requests that were still in progress");
    }
    tasks.shutdown().await;
    app.leases.release_all();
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
            Err(TimedOut.into())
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
