//! Arrays on the device for callers that have no allocator of their own.

#![expect(unsafe_code, reason = "calls the driver")]

use bytemuck::Pod;
use cudarc::driver::{result, sys};

use super::caller::CallerStream;
use super::driver::{Check, Gpu};
use crate::error::Result;
use crate::sync::lock;

/// A caller's own array on the device, outside any cache's budget.
///
/// It is allocated and freed in the order of its stream, so it may be dropped with work on that
/// stream pending. Whoever uses it on another stream keeps it until that work is done. Only on a
/// device with no memory pools does dropping it wait.
pub struct DeviceBuffer {
    stream: CallerStream,
    address: u64,
    bytes: usize,
}

impl DeviceBuffer {
    /// Room for work on `stream` to fill.
    pub fn empty(stream: &CallerStream, bytes: usize) -> Result<Self> {
        stream.refuse_capture("allocating an array, as a call without `out=` does,")?;
        let (gpu, mut address) = (&stream.gpu, 0);
        let handle = stream.for_any_thread().handle;
        let overdue: Vec<_> = lock(gpu.unfreed()).extract_if(.., |(on, _)| *on == handle).collect();
        overdue.into_iter().for_each(|(_, address)| free(stream.for_any_thread(), address));

        // SAFETY: the stream is alive. The driver refuses to allocate nothing.
        gpu.enter(|| unsafe {
            match gpu.has_pools() {
                true => sys::cuMemAllocAsync(&mut address, bytes.max(1), stream.raw()),
                false => sys::cuMemAlloc_v2(&mut address, bytes.max(1)),
            }
            .check("allocate an array")
        })?;
        Ok(Self { stream: stream.for_any_thread(), address, bytes })
    }

    /// Queues a copy of `values` on `stream`. The driver has taken them when this returns, and for
    /// a small array has not waited for the stream.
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
        // SAFETY: as above.
        gpu.enter(|| unsafe { sys::cuStreamSynchronize(stream.raw()) }.check("copy to the GPU"))?;
        Ok(buffer)
    }

    /// Where a kernel finds it.
    pub fn address(&self) -> u64 {
        self.address
    }

    /// Its stream. For `__dlpack__`, the consumer's stream [waits for](CallerStream::wait_for) it.
    pub fn stream(&self) -> &CallerStream {
        &self.stream
    }

    /// Copies it to the host. The caller first waits for the stream that wrote it.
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
        free(self.stream.clone(), self.address);
    }
}

/// A garbage collector may run during a capture, which freeing would break. The memory then waits
/// for the stream's next allocation.
fn free(stream: CallerStream, address: u64) {
    let gpu = &stream.gpu;
    if stream.is_capturing() == Ok(true) {
        return lock(gpu.unfreed()).push((stream.handle, address));
    }
    // SAFETY: the stream is alive, and the memory is freed once, after the stream's work so far.
    gpu.dispose(|| unsafe {
        if gpu.has_pools() {
            return sys::cuMemFreeAsync(address, stream.raw());
        }
        sys::cuStreamSynchronize(stream.raw());
        sys::cuMemFree_v2(address)
    });
}
