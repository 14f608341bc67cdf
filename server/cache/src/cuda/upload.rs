//! Small copies to a caller's arrays, for which the host does not wait.
//!
//! The driver may wait for the stream when it copies from pageable memory. So the values go through
//! a ring of pinned slots, and the host waits only if the GPU is a whole ring behind.

#![expect(unsafe_code, reason = "queues copies on the caller's stream")]

use std::collections::VecDeque;

use cudarc::driver::{result, sys};
use motiondeck_shared::error::Result;

use super::driver::{Check, Context};
use super::event::Event;
use super::pinned::Pinned;
use crate::arena::Fence;
use crate::sync::{Mutex, lock};

/// A slot holds the ids or the times of 4,096 environments.
const SLOT_BYTES: usize = 32 << 10;
const SLOTS: usize = 64;

/// One GPU's ring, which takes no memory until its first copy.
pub(super) struct Uploader {
    context: Context,
    ring: Mutex<Option<Ring>>,
}

struct Ring {
    memory: Pinned,
    /// The ends of the copies that may be pending, oldest first: one for each slot before `next`.
    copies: VecDeque<Event>,
    next: usize,
}

impl Uploader {
    pub fn new(context: &Context) -> Self {
        Self { context: context.clone(), ring: Mutex::new(None) }
    }

    /// Queues a copy of `bytes`, which the caller may change as soon as this returns.
    ///
    /// # Safety
    /// The stream is alive, of this GPU and not capturing. `address` has room for the bytes, and
    /// stays allocated until the stream has passed.
    pub unsafe fn copy(&self, stream: sys::CUstream, address: u64, bytes: &[u8]) -> Result<()> {
        let mut ring = lock(&self.ring);
        for (to, piece) in (address..).step_by(SLOT_BYTES).zip(bytes.chunks(SLOT_BYTES)) {
            let ring = match &mut *ring {
                Some(ring) => ring,
                none => none.insert(Ring::new(&self.context)?),
            };
            let (slot, end) = ring.next_slot(&self.context, piece.len())?;
            slot.copy_from_slice(piece);
            // SAFETY: the caller vouches for the stream and the address. The slot is left alone
            // until the event has been passed or, after a failure, the stream has been waited for.
            self.context.enter(|| unsafe {
                result::memcpy_htod_async(to, slot, stream).check("copy to the GPU")?;
                end.record(stream).inspect_err(|_| {
                    sys::cuStreamSynchronize(stream);
                })
            })?;
        }
        Ok(())
    }
}

impl Ring {
    fn new(context: &Context) -> Result<Self> {
        let memory = Pinned::zeroed(context, SLOTS * SLOT_BYTES)?;
        Ok(Self { memory, copies: VecDeque::new(), next: 0 })
    }

    /// The start of the oldest slot, once the GPU has read it, and the slot's event.
    fn next_slot(&mut self, context: &Context, bytes: usize) -> Result<(&mut [u8], &Event)> {
        while self.copies.pop_front_if(|copy| copy.passed()).is_some() {}
        if self.copies.len() == SLOTS {
            self.copies[0].wait()?;
            self.copies.pop_front();
        }
        let end = self.copies.push_back_mut(Event::new(context)?);
        let start = self.next * SLOT_BYTES;
        self.next = (self.next + 1) % SLOTS;
        // SAFETY: the slot's latest copy has ended.
        Ok((unsafe { self.memory.part_mut(start..start + bytes) }, end))
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        for copy in self.copies.iter().filter(|copy| !copy.passed()) {
            let _ = copy.wait();
        }
    }
}
