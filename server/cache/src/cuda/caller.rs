//! A stream that belongs to the caller.

#![expect(unsafe_code, reason = "calls the driver")]

use bytemuck::Pod;
use cudarc::driver::result;
use cudarc::driver::sys::{self, CUresult, CUstreamCaptureStatus};

use super::driver::{Check, Gpu};
use super::event::Event;
use crate::error::{Error, Result};

/// The driver and DLPack number the default streams alike, except that DLPack has no 0.
const LEGACY: usize = 1;
pub(super) const PER_THREAD: usize = 2;

/// Someone else's stream, borrowed. Everything queued through it is ordered on it.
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

    /// For [`Reader::launch`](crate::Reader::launch).
    pub fn raw(&self) -> sys::CUstream {
        std::ptr::without_provenance_mut(self.handle)
    }

    /// Whether its work is being recorded in a CUDA graph, and not run. The legacy stream counts
    /// while a capture has put it out of use.
    pub fn is_capturing(&self) -> Result<bool> {
        // SAFETY: the stream is alive.
        self.gpu.enter(|| unsafe { is_capturing(self.raw()) })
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

    /// Queues a copy of `values`, which the driver has taken when this returns.
    ///
    /// # Safety
    /// `address` has room for them on this GPU, and stays allocated until the stream has passed.
    pub unsafe fn overwrite<T: Pod>(&self, address: u64, values: &[T]) -> Result<()> {
        if values.is_empty() {
            return Ok(());
        }
        // A copy from page-locked memory, which `values` may be, would read it only later.
        let pageable = values.to_vec();
        // SAFETY: the caller vouches for the address, and the stream is alive.
        let copy = || unsafe { result::memcpy_htod_async(address, &pageable, self.raw()) };
        self.gpu.enter(|| copy().check("copy to the GPU"))
    }

    /// Makes its later work wait for the work that is now on `earlier`. The host does not wait.
    ///
    /// With a capture on either side nothing is needed, or possible: a capture records no work
    /// outside its own stream, and whoever replays it orders the replay.
    pub fn wait_for(&self, earlier: &Self) -> Result<()> {
        if self.handle == earlier.handle || self.is_capturing()? || earlier.is_capturing()? {
            return Ok(());
        }
        let event = Event::new(&earlier.gpu)?;
        // SAFETY: both streams are alive, and each is used in its own context.
        unsafe {
            earlier.gpu.enter(|| event.record(earlier.raw()))?;
            self.gpu.enter(|| event.delay(self.raw()))
        }
    }

    /// The same order of work, for use from any thread. A thread's own default stream has no such
    /// name, but the legacy stream waits for it.
    pub(super) fn for_any_thread(&self) -> Self {
        let handle = if self.handle == PER_THREAD { LEGACY } else { self.handle };
        Self { gpu: self.gpu.clone(), handle }
    }
}

/// # Safety
/// The stream is alive, and its context is current.
pub(super) unsafe fn is_capturing(stream: sys::CUstream) -> Result<bool> {
    let mut status = CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
    // SAFETY: the caller vouches for the stream.
    match unsafe { sys::cuStreamIsCapturing(stream, &mut status) } {
        CUresult::CUDA_ERROR_STREAM_CAPTURE_IMPLICIT => Ok(true),
        answer => answer
            .check("tell whether a stream is capturing")
            .map(|()| status != CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE),
    }
}
