//! The memory that samples are written to and sent from.
//!
//! The page faults of a fresh buffer cost more than sampling into it, so buffers are used again.
//! They are mapped, and not taken from the heap, so that the system has them back soon after.

use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use memmap2::{Advice, MmapMut};

use super::allowance::{Allowance, Room};
use super::failure::{Code, Failure};
use super::limits::{Patience, SAMPLES_BYTES};

const KEPT_FOR: Duration = Duration::from_secs(2);
const SMALLEST_BYTES: usize = 4096;

/// Those in use and those kept spare fit in the allowance together.
pub struct Buffers {
    allowance: Allowance,
    /// Each with when it came back, the latest last.
    spare: Mutex<Vec<(MmapMut, Instant)>>,
}

/// Page-aligned bytes, left as an earlier answer wrote them.
pub struct Buffer {
    /// `None` only while it is dropped.
    memory: Option<MmapMut>,
    length: usize,
    home: Arc<Buffers>,
}

impl Default for Buffers {
    fn default() -> Self {
        let allowance = Allowance::new(SAMPLES_BYTES, "samples being made or sent");
        Self { allowance, spare: Mutex::default() }
    }
}

impl Buffers {
    /// A buffer of `length` bytes, and room for it and for `more` on the heap.
    pub async fn take(
        self: &Arc<Self>,
        length: usize,
        more: usize,
        patience: Patience,
    ) -> Result<(Buffer, Room), Failure> {
        let size = size_for(length);
        let room = self.allowance.wait_for(size + more, patience).await?;
        let memory = self.reuse(size).map_or_else(|| map(size), Ok)?;
        Ok((Buffer { memory: Some(memory), length, home: Arc::clone(self) }, room))
    }

    /// Returns how many bytes have gone back to the system.
    pub fn expire(&self, now: Instant) -> usize {
        let is_stale = |(_, since): &mut (_, Instant)| now.duration_since(*since) >= KEPT_FOR;
        let stale: Vec<_> = self.lock().extract_if(.., is_stale).collect();
        // Unmapping takes a while, so it happens once the lock is let go.
        stale.into_iter().map(|(memory, _)| memory.len()).sum()
    }

    /// Takes the latest of this size, which the processor's cache is likeliest to hold. Of the rest
    /// it keeps the latest that the allowance still has room for.
    fn reuse(&self, size: usize) -> Option<MmapMut> {
        let mut spare = self.lock();
        let found = spare.iter().rposition(|(memory, _)| memory.len() == size);
        let found = found.map(|at| spare.remove(at).0);
        let free = self.allowance.free_bytes();
        let mut kept = 0;
        let last_too_many = spare.iter().rposition(|(memory, _)| {
            kept += memory.len();
            kept > free
        });
        let excess: Vec<_> = spare.drain(..last_too_many.map_or(0, |at| at + 1)).collect();
        drop((spare, excess));
        found
    }

    fn lock(&self) -> MutexGuard<'_, Vec<(MmapMut, Instant)>> {
        self.spare.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Rounds up by at most an eighth, so that answers of nearly one size share their buffers.
fn size_for(length: usize) -> usize {
    length.max(1).next_multiple_of((length.next_power_of_two() / 16).max(SMALLEST_BYTES))
}

fn map(size: usize) -> Result<MmapMut, Failure> {
    let memory = MmapMut::map_anon(size).map_err(|error| {
        Code::Busy.because(format!("there is no memory for the answer: {error}; ask for less"))
    })?;
    let _ = memory.advise(Advice::HugePage);
    Ok(memory)
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.memory.as_deref().unwrap_or_default()[..self.length]
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.memory.as_deref_mut().unwrap_or_default()[..self.length]
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        self.home.lock().extend(self.memory.take().map(|memory| (memory, Instant::now())));
    }
}
