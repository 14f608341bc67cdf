//! Arrays on the device for callers that have no allocator of their own.

#![expect(unsafe_code, reason = "calls the driver")]

use bytemuck::Pod;
use cudarc::driver::{result, sys};
use motiondeck_shared::error::Result;

use super::caller::CallerStream;
use super::driver::Check;
use super::gpu::Gpu;

/// A caller's own array on the device, outside any cache's budget.
///
/// A buffer is allocated and freed in the order of its stream, so it may be dropped with work on that
/// stream pending. Whoever uses it on another stream keeps it until that work is done. Only on a
/// device with no memory pools does dropping it wait.
pub struct DeviceBuffer {
    stream: CallerStream,
    address: u64,
    bytes: usize,
}

impl DeviceBuffer {
    /// Allocates a buffer for work on `stream` to fill.
    pub fn empty(stream: &CallerStream, bytes: usize) -> Result<Self> {
        stream.refuse_capture("allocating an array, as a call without `out=` does,")?;
        let address = stream.gpu.allocator().allocate(stream, bytes)?;
        Ok(Self { stream: stream.for_any_thread(), address, bytes })
    }

    /// Queues a copy of `values` on `stream`. See [`CallerStream::overwrite`].
    pub fn upload<T: Pod>(stream: &CallerStream, values: &[T]) -> Result<Self> {
        stream.refuse_capture("copying an array from the host to the GPU")?;
        let buffer = Self::empty(stream, size_of_val(values))?;
        // SAFETY: the buffer is as long as the values, and is freed in the stream's order.
        unsafe { stream.overwrite(buffer.address, values) }?;
        Ok(buffer)
    }

    /// Copies `values` on the default stream and waits, so that any stream may read them.
    pub fn new<T: Pod>(gpu: &Gpu, values: &[T]) -> Result<Self> {
        // SAFETY: the default stream always exists.
        let stream = unsafe { CallerStream::new(gpu, 0) };
        let buffer = Self::upload(&stream, values)?;
        // SAFETY: the default stream always exists.
        gpu.enter(|| unsafe { sys::cuStreamSynchronize(stream.raw()) }.check("copy to the GPU"))?;
        Ok(buffer)
    }

    /// The buffer's device address.
    pub fn address(&self) -> u64 {
        self.address
    }

    /// The stream that the buffer was made on, which another must [wait for](CallerStream::wait_for).
    pub fn stream(&self) -> &CallerStream {
        &self.stream
    }

    /// Copies the buffer to the host. The caller first waits for the stream that wrote it.
    pub fn copy_to<T: Pod>(&self, values: &mut [T]) -> Result<()> {
        assert_eq!(size_of_val(values), self.bytes);
        self.stream.gpu.enter(|| {
            // SAFETY: both sides are `bytes` long.
            unsafe { result::memcpy_dtoh_sync(values, self.address) }.check("copy from the GPU")
        })
    }
}

impl Drop for DeviceBuffer {
    fn drop(&mut self) {
        // SAFETY: the address is the allocator's, and whoever used it on another stream is done.
        unsafe { self.stream.gpu.allocator().free(&self.stream, self.address) };
    }
}
