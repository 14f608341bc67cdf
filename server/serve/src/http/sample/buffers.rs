//! The memory that samples are written to and sent from.
//!
//! The page faults of a fresh buffer cost more than sampling into it, so buffers are reused. They
//! are mapped, and not taken from the heap, so that the system gets them back soon after their use.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use memmap2::{Advice, MmapMut};
use motiondeck_cache::sync::lock;

use crate::http::failure::{Code, Failure};
use crate::http::limits::{ByteLimiter, BytePermit, SAMPLES_BYTES, Timeouts};

const KEPT_FOR: Duration = Duration::from_secs(2);

/// The buffers in use and the spare ones together stay within the limit on samples.
pub struct BufferPool {
    limiter: ByteLimiter,
    /// Each spare buffer with the time of its return, the latest last.
    spare: Mutex<Vec<(MmapMut, Instant)>>,
}

/// Page-aligned bytes, which still hold what an earlier response wrote.
pub struct Buffer {
    /// `None` only during the drop.
    memory: Option<MmapMut>,
    length: usize,
    pool: Arc<BufferPool>,
}

impl BufferPool {
    pub fn new(timeouts: Timeouts) -> Arc<Self> {
        let limiter = ByteLimiter::new(SAMPLES_BYTES, "samples being made or sent", timeouts);
        Arc::new(Self { limiter, spare: Mutex::default() })
    }

    /// Waits for a buffer of `length` bytes. The permit covers it and `heap_bytes` more.
    pub async fn take(
        self: &Arc<Self>,
        length: usize,
        heap_bytes: usize,
    ) -> Result<(Buffer, BytePermit), Failure> {
        // Rounding up by at most an eighth lets responses of nearly one size share their buffers.
        let size = length.max(1).next_multiple_of((length.next_power_of_two() / 16).max(4096));
        let permit = self.limiter.acquire(size + heap_bytes).await?;
        let memory = self.reuse(size).map_or_else(|| map(size), Ok)?;
        Ok((Buffer { memory: Some(memory), length, pool: Arc::clone(self) }, permit))
    }

    /// Unmaps the buffers that have gone unused, and returns their total size.
    pub fn expire(&self, now: Instant) -> usize {
        let is_stale = |(_, since): &mut (_, Instant)| now.duration_since(*since) >= KEPT_FOR;
        // Unmapping is slow, so it happens outside the lock.
        let stale: Vec<_> = lock(&self.spare).extract_if(.., is_stale).collect();
        stale.into_iter().map(|(memory, _)| memory.len()).sum()
    }

    /// Takes the latest buffer of this size, which the processor's cache is likeliest to hold. Unmaps
    /// the oldest of the others until the rest fit in the limit.
    fn reuse(&self, size: usize) -> Option<MmapMut> {
        let mut spare = lock(&self.spare);
        let found = spare.iter().rposition(|(memory, _)| memory.len() == size);
        let found = found.map(|at| spare.remove(at).0);
        let free = self.limiter.free_bytes();
        let mut kept = 0;
        let last_too_many = spare.iter().rposition(|(memory, _)| {
            kept += memory.len();
            kept > free
        });
        let excess: Vec<_> = spare.drain(..last_too_many.map_or(0, |at| at + 1)).collect();
        drop((spare, excess));
        found
    }
}

fn map(size: usize) -> Result<MmapMut, Failure> {
    let memory = MmapMut::map_anon(size).map_err(|error| {
        Code::Busy.because(format!("there is no memory for the answer: {error}; ask for less"))
    })?;
    let _ = memory.advise(Advice::HugePage);
    Ok(memory)
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        &self.memory.as_deref().unwrap_or_default()[..self.length]
    }
}

impl AsMut<[u8]> for Buffer {
    fn as_mut(&mut self) -> &mut [u8] {
        &mut self.memory.as_deref_mut().unwrap_or_default()[..self.length]
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        lock(&self.pool.spare).extend(self.memory.take().map(|memory| (memory, Instant::now())));
    }
}
