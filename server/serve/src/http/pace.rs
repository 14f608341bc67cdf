//! Giving up on a client that stalls or trickles, and never on one that is only far away.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::{Instant, Sleep, sleep};

use super::limits::{Patience, SLOWEST_BYTES_A_SECOND};
use crate::headcount::Place;

/// Waiting for the client spends its credit, and the bytes that it moves earn that back.
pub struct Pace {
    patience: Patience,
    credit: Duration,
    waiting: Option<Pin<Box<Sleep>>>,
}

pub struct TooSlow;

impl Pace {
    pub fn new(patience: Patience) -> Self {
        Self { patience, credit: patience.0, waiting: None }
    }

    /// Passes on an attempt to move bytes, unless the credit has run out.
    pub fn watch<T>(
        &mut self,
        context: &mut Context,
        attempt: Poll<T>,
        bytes: impl FnOnce(&T) -> usize,
    ) -> Poll<Result<T, TooSlow>> {
        let Poll::Ready(moved) = attempt else {
            let waiting = self.waiting.get_or_insert_with(|| Box::pin(sleep(self.credit)));
            return waiting.as_mut().poll(context).map(|()| Err(TooSlow));
        };
        if let Some(waited) = self.waiting.take() {
            self.credit = waited.deadline().saturating_duration_since(Instant::now());
        }
        let earned = Duration::from_secs_f64(bytes(&moved) as f64 / SLOWEST_BYTES_A_SECOND);
        self.credit = self.patience.0.min(self.credit + earned);
        Poll::Ready(Ok(moved))
    }
}

/// A connection whose writes fail if the client does not read them. It keeps its place for as long
/// as it is open, as a WebSocket too.
pub struct Paced {
    pub stream: TcpStream,
    pace: Pace,
    _place: Place,
}

impl Paced {
    pub fn new(stream: TcpStream, patience: Patience, place: Place) -> Self {
        Self { stream, pace: Pace::new(patience), _place: place }
    }
}

impl AsyncRead for Paced {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        into: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, into)
    }
}

impl AsyncWrite for Paced {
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
        let watched = self.pace.watch(context, attempt, |sent| *sent.as_ref().unwrap_or(&0));
        watched.map(|sent| {
            sent.unwrap_or_else(|TooSlow| {
                // Or the kernel would keep the unsent bytes for as long as the client lives.
                self.stream.set_zero_linger()?;
                Err(io::ErrorKind::TimedOut.into())
            })
        })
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
