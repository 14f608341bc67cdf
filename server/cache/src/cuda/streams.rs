//! Launching on callers' streams, and knowing when those launches have ended.

#![expect(unsafe_code, reason = "queues work on the caller's stream")]

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, OnceLock};
use std::thread::{self, ThreadId};

use bytemuck::bytes_of;
use cudarc::driver::sys;
use motiondeck_shared::error::{Error, Result};
use motiondeck_shared::plan::Plan;

use super::caller::{Capture, PER_THREAD};
use super::driver::Check;
use super::event::Event;
use super::fault::{FaultWord, Launches};
use super::gpu::Gpu;
use super::launch::{DeviceArrays, Launch};
use crate::arena::{Arena, Fence};
use crate::sync::{Mutex, lock};
use crate::table::TableView;

/// The streams that one pin or roster has launched on.
pub struct Streams {
    marks: Mutex<Vec<Mark>>,
    /// The GPU, once a launch has been captured in a graph.
    captured: OnceLock<Gpu>,
    /// Tells this reader's rejected rows from others'.
    number: u32,
    /// Set by the first launch.
    fault: OnceLock<FaultWord>,
}

impl Default for Streams {
    fn default() -> Self {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        let number = NEXT.fetch_add(1, Relaxed);
        Self {
            marks: Mutex::new(Vec::new()),
            captured: OnceLock::new(),
            number,
            fault: OnceLock::new(),
        }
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
        let on_host = || Error::query("the cache is on the CPU; pass arrays in host memory");
        let arena = arena.as_cuda().ok_or_else(on_host)?;
        let fault = self.fault.get_or_init(|| FaultWord::new(&arena.faults, self.number));
        fault.check()?;
        let launch = Launch::new(arena.addresses.base, table, plan, arrays, fault.mark())?;
        if launch.grid().0 == 0 {
            return Ok(());
        }
        // SAFETY: the caller vouches for the stream, the arrays and the table.
        arena.gpu.enter(|| unsafe {
            let queue = || arena.kernel.launch(stream, launch.grid(), bytes_of(&launch));
            if Capture::of(stream)?.records_work()? {
                // A mark made now would belong to the capture, and could never be waited for.
                queue()?;
                self.captured.get_or_init(|| arena.gpu.clone());
                return Ok(());
            }
            // Locked until the mark has moved, so that no other launch drops it as passed.
            let mut marks = lock(&self.marks);
            let event = event_for(&mut marks, &arena.gpu, stream)?;
            queue()?;
            event.record(stream).inspect_err(|_| {
                // With no fence to guard the pages, the launch must end before the pin can.
                sys::cuStreamSynchronize(stream);
            })
        })
    }

    /// Whether a launch has been captured in a CUDA graph.
    pub(crate) fn was_captured(&self) -> bool {
        self.captured.get().is_some()
    }

    /// Once all of these are passed, no launch or replay so far reads the table.
    ///
    /// After a capture this waits for the whole GPU. That would break any capture in progress, so it
    /// happens now, when the caller chose, and is not left to a background load.
    pub(crate) fn fences(&self) -> Vec<Arc<dyn Fence>> {
        let Some(gpu) = self.captured.get() else { return self.events() };
        let have_ended = gpu.synchronize().is_ok().into();
        vec![Arc::new(Replays { gpu: gpu.clone(), have_ended })]
    }

    /// Blocks until every launch and replay so far has ended.
    pub(crate) fn wait(&self) -> Result<()> {
        if let Some(gpu) = self.captured.get() {
            return gpu.synchronize();
        }
        self.events().iter().filter(|event| !event.passed()).try_for_each(|event| event.wait())
    }

    fn events(&self) -> Vec<Arc<dyn Fence>> {
        lock(&self.marks).iter().map(|mark| mark.event.clone() as _).collect()
    }

    /// The launches so far, if there were any.
    pub fn launches(&self) -> Option<Launches> {
        let fault = self.fault.get()?.clone();
        let ends = lock(&self.marks).iter().map(|mark| Arc::clone(&mark.event)).collect();
        Some(Launches { fault, ends })
    }
}

/// The point after a reader's latest launch on one stream.
struct Mark {
    /// The stream's id, since a destroyed stream's handle can come back while its work still runs.
    /// A default stream that is a thread's own goes by that thread too.
    stream: (u64, Option<ThreadId>),
    event: Arc<Event>,
}

/// Finds a stream's mark, or else replaces those that have been passed with a new one.
///
/// # Safety
/// The stream is alive and not capturing, and its context is current.
unsafe fn event_for<'a>(
    marks: &'a mut Vec<Mark>,
    gpu: &Gpu,
    stream: sys::CUstream,
) -> Result<&'a Event> {
    let mut id = 0;
    // SAFETY: the caller vouches for the stream.
    unsafe { sys::cuStreamGetId(stream, &mut id) }.check("identify the stream")?;
    let stream = (id, (stream.addr() == PER_THREAD).then(|| thread::current().id()));
    if let Some(found) = marks.iter().position(|mark| mark.stream == stream) {
        return Ok(&marks[found].event);
    }
    marks.retain(|mark| !mark.event.passed());
    Ok(&marks.push_mut(Mark { stream, event: Arc::new(Event::new(gpu.context())?) }).event)
}

/// The end of all work on a GPU. Nothing less is known to come after a graph's replays, which may
/// be on any stream and leave no mark.
struct Replays {
    gpu: Gpu,
    have_ended: AtomicBool,
}

impl Fence for Replays {
    fn passed(&self) -> bool {
        self.have_ended.load(Relaxed)
    }

    fn wait(&self) -> Result<()> {
        if !self.passed() {
            self.gpu.synchronize()?;
            self.have_ended.store(true, Relaxed);
        }
        Ok(())
    }
}
