//! Device memory for callers' results, taken and freed in the order of a stream.

#![expect(unsafe_code, reason = "calls the driver")]

use std::ptr::null_mut;

use cudarc::driver::sys::{self, CUdevice_attribute, CUmemPool_attribute};
use motiondeck_shared::error::Result;

use super::caller::CallerStream;
use super::driver::{Check, Context, Handle, attribute};
use crate::sync::{Mutex, lock};

/// How much freed memory the pool keeps. The driver's default pool keeps none past a sync, and so
/// would map a step's results anew on every step.
const RELEASE_THRESHOLD: u64 = 128 << 20;

/// One GPU's memory pool, or plain allocations on a GPU that has no pools.
pub(super) struct Allocator {
    context: Context,
    pool: Option<Handle<sys::CUmemPoolHandle_st>>,
    /// The stream and address of each array that was dropped while its stream was capturing.
    deferred: Mutex<Vec<(usize, u64)>>,
}

impl Allocator {
    /// Makes the pool, which takes no memory yet.
    pub fn new(context: &Context, ordinal: u32) -> Result<Self> {
        let mut allocator =
            Self { context: context.clone(), pool: None, deferred: Mutex::default() };
        let has_pools = CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED;
        if attribute(context.device(), has_pools)? == 0 {
            return Ok(allocator);
        }
        // SAFETY: zero is a valid value of each field, and means "unset" to the driver.
        let mut properties: sys::CUmemPoolProps = unsafe { std::mem::zeroed() };
        properties.allocType = sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED;
        properties.location.type_ = sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE;
        properties.location.id = ordinal as i32;
        let mut pool = null_mut();
        let mut threshold = RELEASE_THRESHOLD;
        // SAFETY: the pointers are to locals, and this attribute's value is 64 bits wide.
        context.enter(|| unsafe {
            sys::cuMemPoolCreate(&mut pool, &properties).check("make a memory pool")?;
            allocator.pool = Some(Handle(pool));
            let name = CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;
            sys::cuMemPoolSetAttribute(pool, name, (&raw mut threshold).cast())
                .check("set up a memory pool")
        })?;
        Ok(allocator)
    }

    /// Room for later work on a stream that is not capturing.
    pub fn allocate(&self, stream: &CallerStream, bytes: usize) -> Result<u64> {
        let owner = stream.for_any_thread();
        let overdue: Vec<_> =
            lock(&self.deferred).extract_if(.., |(on, _)| *on == owner.handle).collect();
        for (_, address) in overdue {
            // SAFETY: the array's owner had finished with it when it was deferred.
            unsafe { self.free(&owner, address) };
        }
        // The driver refuses to allocate nothing.
        let bytes = bytes.max(1);
        let mut address = 0;
        // SAFETY: the stream and the pool are alive.
        self.context.enter(|| unsafe {
            match &self.pool {
                Some(pool) => {
                    sys::cuMemAllocFromPoolAsync(&mut address, bytes, pool.0, stream.raw())
                }
                None => sys::cuMemAlloc_v2(&mut address, bytes),
            }
            .check("allocate an array")
        })?;
        Ok(address)
    }

    /// Frees an array after the stream's work so far. A garbage collector may run during a capture,
    /// which freeing would break, so the memory then waits for the stream's next allocation.
    ///
    /// # Safety
    /// `address` came from [`Self::allocate`], and no later work uses it.
    pub unsafe fn free(&self, stream: &CallerStream, address: u64) {
        if stream.is_capturing() == Ok(true) {
            return lock(&self.deferred).push((stream.handle, address));
        }
        // SAFETY: the stream is alive, and the caller vouches for the address.
        self.context.dispose(|| unsafe {
            if self.pool.is_some() {
                return sys::cuMemFreeAsync(address, stream.raw());
            }
            sys::cuStreamSynchronize(stream.raw());
            sys::cuMemFree_v2(address)
        });
    }
}

impl Drop for Allocator {
    fn drop(&mut self) {
        if let Some(pool) = &self.pool {
            // SAFETY: the pool is destroyed once. The driver keeps it until pending frees have run.
            self.context.dispose(|| unsafe { sys::cuMemPoolDestroy(pool.0) });
        }
    }
}
