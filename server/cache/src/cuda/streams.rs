//! Launching on callers' streams, and knowing when those launches have ended.

#![expect(unsafe_code, reason = "queues work on the caller's stream")]

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use bytemuck::bytes_of;
use cudarc::driver::sys;
use motiondeck_shared::plan::Plan;

use super::arena::{CudaArena, FAULT_WORDS};
use super::driver::{Check, Event, Gpu};
use super::launch::{DeviceArrays, FaultMark, Launch};
use crate::arena::{Arena, Fence};
use crate::error::{Error, Result};
use crate::sync::{Mutex, lock};
use crate::table::TableView;

/// The streams that one pin or roster has launched on.
pub struct Streams {
    /// For each, by its id, the point after the latest launch.
    marks: Mutex<Vec<(u64, Arc<Event>)>>,
    /// Tells this reader's rejected rows from others'.
    number: u32,
}

impl Default for Streams {
    fn default() -> Self {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        Self { marks: Mutex::new(Vec::new()), number: NEXT.fetch_add(1, Relaxed) }
    }
}

impl Streams {
    /// # Safety
    /// As for [`Reader::launch`](crate::Reader::launch). The table and its clips stay until
    /// [`Self::fences`] are passed.
    pub(crate) unsafe fn launch(
        &self,
        arena: &dyn Arena,
        stream: sys::CUstream,
        table: &TableView,
        plan: &Plan,
        arrays: &DeviceArrays,
    ) -> Result<()> {
        let on_host = || Error::query("the cache is on the CPU; pass arrays in host memory".into());
        let arena = arena.as_cuda().ok_or_else(on_host)?;
        let fault = self.take_fault(arena)?;
        let launch = Launch::new(arena.addresses.base, table, plan, arrays, fault)?;
        if launch.grid().0 == 0 {
            return Ok(());
        }
        // SAFETY: the caller vouches for the stream, the arrays and the table.
        arena.gpu.enter(|| unsafe {
            let event = self.event_for(&arena.gpu, stream)?;
            arena.kernel.launch(stream, launch.grid(), bytes_of(&launch))?;
            event.record(stream).inspect_err(|_| {
                // With no fence to guard the pages, the launch must end before the pin can.
                sys::cuStreamSynchronize(stream);
            })
        })
    }

    /// Once all of these are passed, no launch so far reads the table.
    pub(crate) fn fences(&self) -> Vec<Arc<dyn Fence>> {
        lock(&self.marks).iter().map(|(_, event)| event.clone() as _).collect()
    }

    /// Blocks until every launch so far has ended.
    pub(crate) fn wait(&self) -> Result<()> {
        self.fences().iter().filter(|fence| !fence.passed()).try_for_each(|fence| fence.wait())
    }

    /// Reports a row that an earlier launch rejected, or returns the mark for the next launch.
    fn take_fault(&self, arena: &CudaArena) -> Result<FaultMark> {
        let (index, tag) = (self.number as usize % FAULT_WORDS, self.number | 1 << 31);
        if arena.faults.word(index).compare_exchange(tag, 0, Relaxed, Relaxed).is_ok() {
            return Err(Error::query(
                "an earlier sample gave NaN rows: each clip must be held, be of one skeleton and \
                 have the channels, and each time, yaw and offset must be finite"
                    .into(),
            ));
        }
        Ok(FaultMark { address: arena.faults.address + 4 * index as u64, tag })
    }

    /// # Safety
    /// The stream is alive, and its context is current.
    unsafe fn event_for(&self, gpu: &Gpu, stream: sys::CUstream) -> Result<Arc<Event>> {
        // A destroyed stream's handle can come back while its work still runs; its id cannot.
        let mut id = 0;
        // SAFETY: the caller vouches for the stream.
        unsafe { sys::cuStreamGetId(stream, &mut id) }.check("identify the stream")?;
        let mut marks = lock(&self.marks);
        if let Some((_, event)) = marks.iter().find(|(marked, _)| *marked == id) {
            return Ok(Arc::clone(event));
        }
        let event = Arc::new(Event::new(gpu)?);
        marks.push((id, Arc::clone(&event)));
        Ok(event)
    }
}
