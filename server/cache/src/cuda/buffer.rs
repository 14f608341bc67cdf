//! Arrays on the device for callers that have no allocator of their own.

#![expect(unsafe_code, reason = "calls the driver")]

use std::sync::Arc;

use bytemuck::Pod;
use cudarc::driver::result;
use cudarc::driver::sys::{self, CUdevice_attribute, CUmemPool_attribute};
use motiondeck_shared::error::Result;

use super::driver::{Check, Context, Owned, attribute};
use super::gpu::Gpu;
use super::queue::{CallerStream, Queue};
use crate::sync::{Mutex, lock};

/// How much freed memory the pool keeps. The driver's default pool keeps none past a sync, and so
/// would map a step's results anew on every step.
const RELEASE_THRESHOLD: u64 = 128 << 20;

/// Where one GPU's buffers come from.
#[derive(Default)]
pub(super) struct Allocator {
    /// `None` on a GPU that has no pools. The driver keeps a pool until its pending frees have run.
    pool: Option<Owned<sys::CUmemPoolHandle_st>>,
    /// The stream and address of each buffer that was dropped while its stream was capturing.
    deferred: Mutex<Vec<(usize, u64)>>,
}

impl Allocator {
    /// Makes the pool, which takes no memory yet.
    pub fn new(context: &Arc<Context>, ordinal: u32) -> Result<Self> {
        let has_pools = CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED;
        if attribute(context.device, has_pools)? == 0 {
            return Ok(Self::default());
        }
        // SAFETY: zero is a valid value of each field, and means "unset" to the driver.
        let mut properties: sys::CUmemPoolProps = unsafe { std::mem::zeroed() };
        properties.allocType = sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED;
        properties.location.type_ = sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE;
        properties.location.id = ordinal as i32;
        // SAFETY: the properties are a local, and the pool is new.
        let pool = unsafe {
            let create = || result::mem_pool::create(&properties).check("make a memory pool");
            context.own(create, sys::cuMemPoolDestroy)?
        };
        let name = CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;
        let mut threshold = RELEASE_THRESHOLD;
        // SAFETY: this attribute's value is 64 bits wide.
        context.enter(|| unsafe {
            sys::cuMemPoolSetAttribute(pool.raw, name, (&raw mut threshold).cast())
                .check("set up a memory pool")
        })?;
        Ok(Self { pool: Some(pool), deferred: Mutex::default() })
    }
}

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
        let Allocator { pool, deferred } = &stream.gpu.shared.allocator;
        let owner = stream.for_any_thread();
        let overdue: Vec<_> =
            lock(deferred).extract_if(.., |(on, _)| *on == owner.handle).collect();
        for (_, address) in overdue {
            drop(Self { stream: owner.clone(), address, bytes: 0 });
        }
        // The driver refuses to allocate nothing.
        let size = bytes.max(1);
        let mut address = 0;
        // SAFETY: the stream and the pool are alive.
        stream.gpu.enter(|| unsafe {
            match pool {
                Some(pool) => {
                    sys::cuMemAllocFromPoolAsync(&mut address, size, pool.raw, stream.raw())
                }
                None => sys::cuMemAlloc_v2(&mut address, size),
            }
            .check("allocate an array")
        })?;
        Ok(Self { stream: owner, address, bytes })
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
        stream.enter(Queue::synchronize)?;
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
        let Self { stream, address, .. } = self;
        let Allocator { pool, deferred } = &stream.gpu.shared.allocator;
        // A garbage collector may run during a capture, which freeing would break. The memory then
        // waits for the stream's next allocation.
        if stream.is_capturing() == Ok(true) {
            return lock(deferred).push((stream.handle, *address));
        }
        // SAFETY: the stream is alive, and whoever used the buffer on another stream is done.
        let _ = stream.enter(|queue| unsafe {
            if pool.is_some() {
                return Ok(sys::cuMemFreeAsync(*address, stream.raw()));
            }
            let _ = queue.synchronize();
            Ok(sys::cuMemFree_v2(*address))
        });
    }
}
