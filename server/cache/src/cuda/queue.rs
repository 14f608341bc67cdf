//! Streams, and the events that mark a point in one.

#![expect(unsafe_code, reason = "calls the driver")]

use std::thread::{self, ThreadId};

use cudarc::driver::result;
use cudarc::driver::sys::{self, CUresult, CUstreamCaptureStatus};
use motiondeck_shared::error::{Error, Result};

use super::driver::{Check, Owned};
use super::gpu::Gpu;
use crate::arena::Fence;

/// The driver and DLPack number the default streams alike, except that DLPack has no 0.
const LEGACY: usize = 1;
const PER_THREAD: usize = 2;

/// A borrowed CUDA stream. All work that is queued through this value runs in that stream's order.
#[derive(Clone)]
pub struct CallerStream {
    pub(super) gpu: Gpu,
    pub(super) handle: usize,
}

impl CallerStream {
    /// `handle` is a `CUstream`: 0 and 1 are the legacy default stream, and 2 is the thread's own.
    ///
    /// # Safety
    /// The stream is of this GPU. It outlives this value, its clones, and the buffers made on it.
    pub unsafe fn new(gpu: &Gpu, handle: usize) -> Self {
        Self { gpu: gpu.clone(), handle: handle.max(LEGACY) }
    }

    /// The stream's GPU.
    pub fn gpu(&self) -> &Gpu {
        &self.gpu
    }

    /// The stream as the driver knows it.
    pub fn raw(&self) -> sys::CUstream {
        std::ptr::without_provenance_mut(self.handle)
    }

    /// Whether the stream's work is being recorded in a CUDA graph, and not run. The legacy stream counts
    /// while another stream's capture has put it out of use.
    pub fn is_capturing(&self) -> Result<bool> {
        Ok(self.enter(Queue::capture)? != Capture::None)
    }

    /// Fails if any work on the stream would break another stream's capture.
    pub fn check_usable(&self) -> Result<()> {
        self.enter(Queue::records_work).map(drop)
    }

    /// Fails if the stream is capturing, and leaves the capture intact. `what` names the call.
    pub fn refuse_capture(&self, what: &str) -> Result<()> {
        if !self.is_capturing()? {
            return Ok(());
        }
        Err(Error::query(format!(
            "{what} cannot be captured in a CUDA graph; do that outside the capture"
        )))
    }

    /// Makes this stream's later work wait for the work that is now on `earlier`. The host does not wait.
    ///
    /// If both are being captured, the graph gets that edge. If only one is, nothing can order
    /// them, and whoever replays the graph orders the replay.
    pub fn wait_for(&self, earlier: &Self) -> Result<()> {
        if self.handle == earlier.handle {
            return Ok(());
        }
        let capture = self.enter(Queue::capture)?;
        if capture == Capture::Implicit || capture != earlier.enter(Queue::capture)? {
            return Ok(());
        }
        let event = Event::new(&earlier.gpu)?;
        earlier.enter(|queue| queue.record(&event))?;
        self.enter(|queue| queue.wait_for(&event))
    }

    /// A stream that keeps this one's order and that any thread can use. A per-thread default
    /// stream becomes the legacy stream, which is ordered with it in both directions.
    pub fn for_any_thread(&self) -> Self {
        let handle = if self.handle == PER_THREAD { LEGACY } else { self.handle };
        Self { gpu: self.gpu.clone(), handle }
    }

    /// Makes the stream's context current for one call.
    pub(super) fn enter<T>(&self, call: impl FnOnce(&Queue) -> Result<T>) -> Result<T> {
        self.gpu.enter(|| call(&Queue(self.raw())))
    }
}

/// A stream of our own, which does not wait for the default one. Dropping it lets its work run on.
pub struct Stream {
    pub(super) borrowed: CallerStream,
    _owned: Owned<sys::CUstream_st>,
}

impl Stream {
    /// A new, idle stream.
    pub fn new(gpu: &Gpu) -> Result<Self> {
        let kind = result::stream::StreamKind::NonBlocking;
        let create = || result::stream::create(kind).check("make a stream");
        // SAFETY: the stream is new.
        let owned = unsafe { gpu.context().own(create, sys::cuStreamDestroy_v2) }?;
        let borrowed = CallerStream { gpu: gpu.clone(), handle: owned.raw.addr() };
        Ok(Self { borrowed, _owned: owned })
    }

    /// Blocks until the stream's work is done.
    pub fn synchronize(&self) -> Result<()> {
        self.borrowed.enter(Queue::synchronize)
    }

    /// The `CUstream`, for [`CallerStream::new`].
    pub fn handle(&self) -> usize {
        self.borrowed.handle
    }
}

/// A live stream whose context is current, as only [`CallerStream::enter`] gives one.
pub(super) struct Queue(sys::CUstream);

/// How a graph capture bears on a stream.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Capture {
    None,
    /// The stream is being captured.
    Own,
    /// The stream is the legacy one, which is unusable while a blocking stream is being captured.
    Implicit,
}

impl Queue {
    /// Blocks until the stream's work is done.
    pub fn synchronize(&self) -> Result<()> {
        // SAFETY: the stream is alive.
        unsafe { sys::cuStreamSynchronize(self.0) }.check("finish its work")
    }

    /// Makes the stream's later work wait for an event's point as it is now.
    pub fn wait_for(&self, event: &Event) -> Result<()> {
        // SAFETY: the stream and the event are alive.
        unsafe { sys::cuStreamWaitEvent(self.0, event.0.raw, 0) }.check("order two streams")
    }

    /// Queues `work`, and moves `end` to the point after it. After a failure no event guards the
    /// memory that the work uses, so this waits for the stream.
    pub fn guard(&self, end: &Event, work: impl FnOnce() -> Result<()>) -> Result<()> {
        work().and_then(|()| self.record(end)).inspect_err(|_| _ = self.synchronize())
    }

    /// Whether work on the stream would go into a graph. Fails if it would break one.
    pub fn records_work(&self) -> Result<bool> {
        match self.capture()? {
            Capture::Implicit => Err(Error::query(
                "the default stream cannot be used while another stream is being captured in a \
                 CUDA graph; pass the capturing stream as `stream=`",
            )),
            capture => Ok(capture == Capture::Own),
        }
    }

    /// Tells the stream from every other, although a destroyed stream's handle can come back while
    /// its work still runs.
    pub fn id(&self) -> Result<StreamId> {
        let mut id = 0;
        // SAFETY: the stream is alive.
        unsafe { sys::cuStreamGetId(self.0, &mut id) }.check("identify the stream")?;
        Ok((id, (self.0.addr() == PER_THREAD).then(|| thread::current().id())))
    }

    fn record(&self, event: &Event) -> Result<()> {
        // SAFETY: the stream and the event are alive.
        unsafe { sys::cuEventRecord(event.0.raw, self.0) }.check("mark a stream")
    }

    fn capture(&self) -> Result<Capture> {
        let none = CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
        let mut status = none;
        // SAFETY: the stream is alive.
        let answer = unsafe { sys::cuStreamIsCapturing(self.0, &mut status) };
        if answer == CUresult::CUDA_ERROR_STREAM_CAPTURE_IMPLICIT {
            return Ok(Capture::Implicit);
        }
        answer.check("tell whether a stream is capturing")?;
        Ok(if status == none { Capture::None } else { Capture::Own })
    }
}

/// The driver's id of a stream. A default stream that is a thread's own goes by that thread too.
pub(super) type StreamId = (u64, Option<ThreadId>);

/// A point in a stream, which stays valid after the stream is destroyed.
pub(super) struct Event(Owned<sys::CUevent_st>);

impl Event {
    pub fn new(gpu: &Gpu) -> Result<Self> {
        let flags = sys::CUevent_flags::CU_EVENT_DISABLE_TIMING;
        let create = || result::event::create(flags).check("make an event");
        // SAFETY: the event is new.
        unsafe { gpu.context().own(create, sys::cuEventDestroy_v2) }.map(Self)
    }
}

impl Fence for Event {
    fn passed(&self) -> bool {
        // SAFETY: the event lives as long as `self`.
        let query = || Ok(unsafe { sys::cuEventQuery(self.0.raw) });
        self.0.context.enter(query) == Ok(CUresult::CUDA_SUCCESS)
    }

    /// If the stream is past the point already, the driver sees no sync.
    fn wait(&self) -> Result<()> {
        // SAFETY: the event lives as long as `self`.
        let wait = || unsafe { sys::cuEventSynchronize(self.0.raw) }.check("wait for a stream");
        if self.passed() { Ok(()) } else { self.0.context.enter(wait) }
    }
}
