//! What clients may take of the server: the numbers of docs/http.md, and the types that enforce them.

use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};
use std::time::Duration;

use axum::body::Bytes;
use bytesize::ByteSize;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, Sleep, sleep, timeout};

use super::failure::{Code, Failure};

/// Viewers count as connections too.
pub const MAX_CONNECTIONS: usize = 4096;
pub const MAX_VIEWERS: usize = 256;
pub const MAX_LEASES: usize = 16_384;

pub const MAX_HEAD_BYTES: usize = 64 << 10;
/// About two million queries with a yaw and an offset each.
pub const MAX_BODY_BYTES: usize = 64 << 20;
/// Parsing JSON can take twenty times its size in memory.
pub const MAX_JSON_BYTES: usize = 8 << 20;
pub const MAX_ROWS: usize = 4 << 20;
pub const MAX_BINARY_FLOATS: usize = 64 << 20;
pub const MAX_JSON_FLOATS: usize = 20 << 20;

// The bytes that all requests in progress may take together. Each kind has its own limit, so that a
// cluster that fetches clips delays no sample, and neither delays the stats.
pub const BODIES_BYTES: usize = 256 << 20;
pub const SAMPLES_BYTES: usize = 512 << 20;
pub const CLIPS_BYTES: usize = 256 << 20;
pub const REPORTS_BYTES: usize = 64 << 20;
/// A body or response this small is not counted, so that it always gets through. A connection has
/// only one at a time.
const UNCOUNTED_BYTES: usize = 16 << 10;

/// A client that sends or reads more slowly than this falls behind, and is cut off in the end.
pub const MIN_BYTES_PER_SECOND: u64 = 16 << 10;

/// The server's time limits. They all follow from one, so that a test can shorten them together.
#[derive(Clone, Copy, Debug)]
pub struct Timeouts {
    /// How long a client may keep the server waiting.
    pub client: Duration,
}

impl Default for Timeouts {
    fn default() -> Self {
        Self { client: Duration::from_secs(30) }
    }
}

impl Timeouts {
    /// How long requests get to finish, at a shutdown or while others wait for their memory. The
    /// default is under the ten seconds after which a remote client or `docker stop` gives up.
    pub fn grace(self) -> Duration {
        self.client / 6
    }
}

/// Bounds the bytes that requests in progress take, however many and however slow they are.
pub struct ByteLimiter {
    pub free: Arc<Semaphore>,
    capacity: usize,
    /// What the bytes are for, as a refusal words it.
    purpose: &'static str,
    timeouts: Timeouts,
    /// Counts the permits granted, from which a waiter can tell that the queue still moves.
    granted: AtomicU64,
}

/// Bytes of a [`ByteLimiter`], which go back when this is dropped.
#[derive(Default)]
pub struct BytePermit(Option<OwnedSemaphorePermit>);

impl ByteLimiter {
    pub fn new(capacity: usize, purpose: &'static str, timeouts: Timeouts) -> Self {
        let free = Arc::new(Semaphore::new(capacity));
        Self { free, capacity, purpose, timeouts, granted: AtomicU64::new(0) }
    }

    /// Waits for `bytes`, and fails if no waiter is served for a whole grace period. A request for
    /// more than the capacity takes all of it.
    pub async fn acquire(&self, bytes: usize) -> Result<BytePermit, Failure> {
        if bytes <= UNCOUNTED_BYTES {
            return Ok(BytePermit::default());
        }
        let bytes = bytes.min(self.capacity) as u32;
        let mut acquiring = pin!(Arc::clone(&self.free).acquire_many_owned(bytes));
        loop {
            let granted = self.granted.load(Relaxed);
            if let Ok(permit) = timeout(self.timeouts.grace(), &mut acquiring).await {
                self.granted.fetch_add(1, Relaxed);
                return Ok(BytePermit(permit.ok()));
            }
            if self.granted.load(Relaxed) == granted {
                return Err(self.refusal());
            }
        }
    }

    /// Grows `permit` to `bytes` without waiting, for bytes that are in memory already.
    pub fn try_grow(&self, permit: &mut BytePermit, bytes: usize) -> Result<(), Failure> {
        if bytes <= UNCOUNTED_BYTES {
            return Ok(());
        }
        let held = permit.0.as_ref().map_or(0, OwnedSemaphorePermit::num_permits);
        let more = (bytes.min(self.capacity) - held) as u32;
        let more =
            Arc::clone(&self.free).try_acquire_many_owned(more).map_err(|_| self.refusal())?;
        match &mut permit.0 {
            Some(held) => held.merge(more),
            None => permit.0 = Some(more),
        }
        Ok(())
    }

    fn refusal(&self) -> Failure {
        let size = ByteSize(self.capacity as u64);
        Code::Busy.because(format!("the server's {size} for {} are taken; try again", self.purpose))
    }
}

impl BytePermit {
    /// Ties the permit to `bytes`, so that it lasts until the connection has sent them.
    pub fn attach(self, bytes: impl AsRef<[u8]> + Send + 'static) -> Bytes {
        Bytes::from_owner(WithPermit { bytes, _permit: self })
    }
}

struct WithPermit<T> {
    bytes: T,
    _permit: BytePermit,
}

impl<T: AsRef<[u8]>> AsRef<[u8]> for WithPermit<T> {
    fn as_ref(&self) -> &[u8] {
        self.bytes.as_ref()
    }
}

/// Gives up on a client that stalls or trickles, but never on one that is only far away.
///
/// Waiting for the client spends its credit, and the bytes that it moves earn credit back. A timeout
/// between reads would let a client trickle for ever, and a deadline would cut off a large transfer.
pub struct MinThroughput {
    max_credit: Duration,
    credit: Duration,
    waiting: Option<Pin<Box<Sleep>>>,
}

impl MinThroughput {
    pub fn new(timeouts: Timeouts) -> Self {
        Self { max_credit: timeouts.client, credit: timeouts.client, waiting: None }
    }

    /// Passes on an `attempt` to move bytes, or gives `None` once the credit has run out.
    pub fn poll<T>(
        &mut self,
        context: &mut Context,
        attempt: Poll<T>,
        count_bytes: impl FnOnce(&T) -> usize,
    ) -> Poll<Option<T>> {
        let Poll::Ready(moved) = attempt else {
            let waiting = self.waiting.get_or_insert_with(|| Box::pin(sleep(self.credit)));
            return waiting.as_mut().poll(context).map(|()| None);
        };
        if let Some(waited) = self.waiting.take() {
            self.credit = waited.deadline().saturating_duration_since(Instant::now());
        }
        let earned = count_bytes(&moved) as f64 / MIN_BYTES_PER_SECOND as f64;
        self.credit = self.max_credit.min(self.credit + Duration::from_secs_f64(earned));
        Poll::Ready(Some(moved))
    }
}
