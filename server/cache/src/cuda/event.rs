//! Streams of our own, and events, which mark a point in any stream.

#![expect(unsafe_code, reason = "calls the driver")]

use cudarc::driver::result;
use cudarc::driver::sys::{self, CUresult};
use motiondeck_shared::error::Result;

use super::driver::{Check, Context, Handle};
use super::gpu::Gpu;
use crate::arena::Fence;

/// A stream that does not wait for the default one.
pub struct Stream {
    gpu: Gpu,
    raw: Handle<sys::CUstream_st>,
}

impl Stream {
    /// A new, idle stream.
    pub fn new(gpu: &Gpu) -> Result<Self> {
        let kind = result::stream::StreamKind::NonBlocking;
        let raw = gpu.enter(|| result::stream::create(kind).check("make a stream"))?;
        Ok(Self { gpu: gpu.clone(), raw: Handle(raw) })
    }

    /// Blocks until the stream's work is done.
    pub fn synchronize(&self) -> Result<()> {
        // SAFETY: the stream lives as long as `self`.
        self.gpu.enter(|| unsafe { sys::cuStreamSynchronize(self.raw()) }.check("finish its work"))
    }

    /// The `CUstream`, for [`CallerStream::new`](super::CallerStream::new).
    pub fn handle(&self) -> usize {
        self.raw().addr()
    }

    pub(super) fn raw(&self) -> sys::CUstream {
        self.raw.0
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        // SAFETY: the stream is destroyed once. Work still on it runs to its end.
        self.gpu.dispose(|| unsafe { sys::cuStreamDestroy_v2(self.raw()) });
    }
}

/// A point in a stream, which stays valid after the stream is destroyed.
pub(super) struct Event {
    context: Context,
    raw: Handle<sys::CUevent_st>,
}

impl Event {
    pub fn new(context: &Context) -> Result<Self> {
        let flags = sys::CUevent_flags::CU_EVENT_DISABLE_TIMING;
        let raw = context.enter(|| result::event::create(flags).check("make an event"))?;
        Ok(Self { context: context.clone(), raw: Handle(raw) })
    }

    /// Blocks until the stream is past the point. If it already is, the driver sees no sync.
    pub fn wait_if_pending(&self) -> Result<()> {
        if self.passed() { Ok(()) } else { self.wait() }
    }

    /// Moves the point to the end of the stream's work so far.
    ///
    /// # Safety
    /// The stream is alive and of this event's context, which is current.
    pub unsafe fn record(&self, stream: sys::CUstream) -> Result<()> {
        // SAFETY: the caller vouches for the stream.
        unsafe { sys::cuEventRecord(self.raw.0, stream) }.check("mark a stream")
    }

    /// Makes a stream's later work wait for the point as it is now.
    ///
    /// # Safety
    /// The stream is alive, and its context is current.
    pub unsafe fn delay(&self, stream: sys::CUstream) -> Result<()> {
        // SAFETY: the caller vouches for the stream.
        unsafe { sys::cuStreamWaitEvent(stream, self.raw.0, 0) }.check("order two streams")
    }
}

impl Fence for Event {
    fn passed(&self) -> bool {
        // SAFETY: the event lives as long as `self`.
        let query = || Ok(unsafe { sys::cuEventQuery(self.raw.0) });
        self.context.enter(query) == Ok(CUresult::CUDA_SUCCESS)
    }

    fn wait(&self) -> Result<()> {
        // SAFETY: the event lives as long as `self`.
        self.context
            .enter(|| unsafe { sys::cuEventSynchronize(self.raw.0) }.check("wait for a stream"))
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: the event is destroyed once.
        self.context.dispose(|| unsafe { sys::cuEventDestroy_v2(self.raw.0) });
    }
}
