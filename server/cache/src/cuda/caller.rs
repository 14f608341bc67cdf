//! A stream that belongs to the caller.

#![expect(unsafe_code, reason = "calls the driver")]

use bytemuck::Pod;
use cudarc::driver::sys::{self, CUresult, CUstreamCaptureStatus};
use motiondeck_shared::error::{Error, Result};

use super::driver::Check;
use super::event::Event;
use super::gpu::Gpu;

/// The driver and DLPack number the default streams alike, except that DLPack has no 0.
const LEGACY: usize = 1;
pub(super) const PER_THREAD: usize = 2;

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
        Ok(self.capture()? != Capture::None)
    }

    /// Fails if any work on the stream would break another stream's capture.
    pub fn check_usable(&self) -> Result<()> {
        self.capture()?.records_work().map(drop)
    }

    fn capture(&self) -> Result<Capture> {
        // SAFETY: the stream is alive.
        self.gpu.enter(|| unsafe { Capture::of(self.raw()) })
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

    /// Queues a copy of `values`, which the caller may change as soon as this returns. The host
    /// waits only if the GPU is 64 such copies behind, counting one for each 32 KiB.
    ///
    /// # Safety
    /// `address` has room for them on this GPU, and stays allocated until the stream has passed.
    pub unsafe fn overwrite<T: Pod>(&self, address: u64, values: &[T]) -> Result<()> {
        self.refuse_capture("copying an array from the host to the GPU")?;
        // SAFETY: the caller vouches for the address, and the stream is alive.
        unsafe { self.gpu.uploader().copy(self.raw(), address, bytemuck::cast_slice(values)) }
    }

    /// Makes this stream's later work wait for the work that is now on `earlier`. The host does not wait.
    ///
    /// If both are being captured, the graph gets that edge. If only one is, nothing can order
    /// them, and whoever replays the graph orders the replay.
    pub fn wait_for(&self, earlier: &Self) -> Result<()> {
        if self.handle == earlier.handle {
            return Ok(());
        }
        let capture = self.capture()?;
        if capture == Capture::Implicit || capture != earlier.capture()? {
            return Ok(());
        }
        let event = Event::new(earlier.gpu.context())?;
        // SAFETY: both streams are alive, and each is used in its own context.
        unsafe {
            earlier.gpu.enter(|| event.record(earlier.raw()))?;
            self.gpu.enter(|| event.delay(self.raw()))
        }
    }

    /// A stream that keeps this one's order and that any thread can use. A per-thread default
    /// stream becomes the legacy stream, which is ordered with it in both directions.
    pub fn for_any_thread(&self) -> Self {
        let handle = if self.handle == PER_THREAD { LEGACY } else { self.handle };
        Self { gpu: self.gpu.clone(), handle }
    }
}

/// How a graph capture bears on a stream.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Capture {
    None,
    /// The stream is being captured.
    Own,
    /// The stream is the legacy one, which is unusable while a blocking stream is being captured.
    Implicit,
}

impl Capture {
    /// # Safety
    /// The stream is alive, and its context is current.
    pub unsafe fn of(stream: sys::CUstream) -> Result<Self> {
        let none = CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
        let mut status = none;
        // SAFETY: the caller vouches for the stream.
        let answer = unsafe { sys::cuStreamIsCapturing(stream, &mut status) };
        if answer == CUresult::CUDA_ERROR_STREAM_CAPTURE_IMPLICIT {
            return Ok(Self::Implicit);
        }
        answer.check("tell whether a stream is capturing")?;
        Ok(if status == none { Self::None } else { Self::Own })
    }

    /// Whether work on the stream would go into a graph. Fails if it would break one.
    pub fn records_work(self) -> Result<bool> {
        match self {
            Self::None => Ok(false),
            Self::Own => Ok(true),
            Self::Implicit => Err(Error::query(
                "the default stream cannot be used while another stream is being captured in a \
                 CUDA graph; pass the capturing stream as `stream=`",
            )),
        }
    }
}
