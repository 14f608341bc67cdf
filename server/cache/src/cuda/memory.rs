//! Owning wrappers for device memory and for pinned host memory.

#![expect(unsafe_code, reason = "calls the driver")]

use std::collections::BTreeSet;
use std::ops::Range;
use std::ptr::null_mut;

use bytemuck::Pod;
use cudarc::driver::{result, sys};

use super::driver::{Check, Gpu};
use crate::error::Result;
use crate::sync::{Mutex, lock};

impl Gpu {
    /// The unit in which the device maps memory, usually 2 MiB.
    pub fn granularity(&self) -> Result<u64> {
        let (mut bytes, properties) = (0, self.slab_properties());
        let minimum = sys::CUmemAllocationGranularity_flags::CU_MEM_ALLOC_GRANULARITY_MINIMUM;
        self.enter(|| {
            // SAFETY: it reads the properties and writes one integer.
            unsafe { sys::cuMemGetAllocationGranularity(&mut bytes, &properties, minimum) }
                .check("tell its allocation unit")
        })?;
        Ok(bytes as u64)
    }

    fn location(&self) -> sys::CUmemLocation {
        let type_ = sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE;
        sys::CUmemLocation { type_, id: self.device() }
    }

    fn slab_properties(&self) -> sys::CUmemAllocationProp {
        sys::CUmemAllocationProp {
            type_: sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
            requestedHandleTypes: sys::CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_NONE,
            location: self.location(),
            win32HandleMetaData: null_mut(),
            allocFlags: sys::CUmemAllocationProp_st__bindgen_ty_1 {
                compressionType: 0,
                // WSL2 refuses to map memory that has this set.
                gpuDirectRDMACapable: 0,
                usage: 0,
                reserved: [0; 4],
            },
        }
    }
}

/// Device addresses that stay put while slabs of memory are mapped behind them and taken away.
pub(super) struct AddressRange {
    gpu: Gpu,
    pub base: u64,
    bytes: usize,
    /// The start and end of each slab, for the destructor.
    mapped: Mutex<BTreeSet<(usize, usize)>>,
}

impl AddressRange {
    pub fn reserve(gpu: &Gpu, bytes: usize) -> Result<Self> {
        let mut base = 0;
        gpu.enter(|| {
            // SAFETY: it writes one address.
            unsafe { sys::cuMemAddressReserve(&mut base, bytes, 0, 0, 0) }
                .check("reserve addresses")
        })?;
        Ok(Self { gpu: gpu.clone(), base, bytes, mapped: Mutex::new(BTreeSet::new()) })
    }

    /// Leaves nothing behind if it fails.
    ///
    /// # Safety
    /// The slab is within the range and is not mapped.
    pub unsafe fn map(&self, slab: Range<usize>) -> Result<()> {
        let (start, bytes) = (self.base + slab.start as u64, slab.len());
        let flags = sys::CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
        let access = sys::CUmemAccessDesc { location: self.gpu.location(), flags };
        // SAFETY: the addresses are ours and unused, and the handle is released exactly once.
        self.gpu.enter(|| unsafe {
            let mut memory = 0;
            sys::cuMemCreate(&mut memory, bytes, &self.gpu.slab_properties(), 0)
                .check("allocate memory for the cache")?;
            let mapped = sys::cuMemMap(start, bytes, 0, memory, 0).check("map the cache's memory");
            // From here the mapping alone keeps the memory, so unmapping frees it.
            sys::cuMemRelease(memory);
            mapped?;
            sys::cuMemSetAccess(start, bytes, &access, 1)
                .check("open the cache's memory")
                .inspect_err(|_| {
                    sys::cuMemUnmap(start, bytes);
                })
        })?;
        lock(&self.mapped).insert((slab.start, slab.end));
        Ok(())
    }

    /// # Safety
    /// The slab is mapped, and no work on any stream uses it.
    pub unsafe fn unmap(&self, slab: Range<usize>) -> Result<()> {
        self.gpu.enter(|| {
            // SAFETY: the caller vouches for the slab.
            unsafe { sys::cuMemUnmap(self.base + slab.start as u64, slab.len()) }
                .check("give memory back")
        })?;
        lock(&self.mapped).remove(&(slab.start, slab.end));
        Ok(())
    }
}

impl Drop for AddressRange {
    fn drop(&mut self) {
        let mapped = lock(&self.mapped).clone();
        for (start, end) in mapped {
            // SAFETY: the cache waits for every stream before it drops its arena.
            let _ = unsafe { self.unmap(start..end) };
        }
        // SAFETY: this is the range that `reserve` took.
        self.gpu.dispose(|| unsafe { sys::cuMemAddressFree(self.base, self.bytes) });
    }
}

/// Page-locked host memory, which copies and kernels reach directly.
pub(super) struct Pinned {
    gpu: Gpu,
    host: *mut u8,
    /// The same memory, as a kernel addresses it.
    pub address: u64,
    bytes: usize,
}

// SAFETY: it owns its memory, and lends it out under the usual borrowing rules.
unsafe impl Send for Pinned {}
// SAFETY: as above.
unsafe impl Sync for Pinned {}

impl Pinned {
    pub fn zeroed(gpu: &Gpu, bytes: usize) -> Result<Self> {
        let flags = sys::CU_MEMHOSTALLOC_DEVICEMAP;
        // SAFETY: the memory is zeroed below, before anything reads it.
        let host =
            gpu.enter(|| unsafe { result::malloc_host(bytes, flags) }.check("pin host memory"))?;
        let mut pinned = Self { gpu: gpu.clone(), host: host.cast(), address: 0, bytes };
        // SAFETY: `host` is a fresh mapped allocation of `bytes` bytes.
        gpu.enter(|| unsafe {
            pinned.host.write_bytes(0, bytes);
            sys::cuMemHostGetDevicePointer_v2(&mut pinned.address, host, 0).check("map host memory")
        })?;
        Ok(pinned)
    }

    /// # Safety
    /// No work on any stream uses the memory while the slice lives.
    pub unsafe fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: the allocation is ours and initialised, and the caller keeps the device out.
        unsafe { std::slice::from_raw_parts_mut(self.host, self.bytes) }
    }

    /// One word, which the device may write at any time.
    pub fn word(&self, index: usize) -> &std::sync::atomic::AtomicU32 {
        assert!(index < self.bytes / 4);
        // SAFETY: it is within the allocation and aligned, and only `&mut self` gives plain access.
        unsafe { std::sync::atomic::AtomicU32::from_ptr(self.host.cast::<u32>().add(index)) }
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        // SAFETY: it is freed once, and nothing borrows from it any more.
        self.gpu.dispose(|| unsafe { sys::cuMemFreeHost(self.host.cast()) });
    }
}

/// A caller's own array on the device, outside any cache's budget.
pub struct DeviceBuffer {
    gpu: Gpu,
    address: u64,
    bytes: usize,
}

impl DeviceBuffer {
    /// Allocates an array and copies `values` to it.
    pub fn new<T: Pod>(gpu: &Gpu, values: &[T]) -> Result<Self> {
        let bytes = size_of_val(values);
        gpu.enter(|| {
            // SAFETY: the copy below fills it. The driver refuses to allocate nothing.
            let address =
                unsafe { result::malloc_sync(bytes.max(1)) }.check("allocate an array")?;
            let buffer = Self { gpu: gpu.clone(), address, bytes };
            // SAFETY: both sides are `bytes` long.
            unsafe { result::memcpy_htod_sync(address, values) }.check("copy to the GPU")?;
            // From pageable memory, that copy may return before it has arrived.
            // SAFETY: the default stream always exists.
            unsafe { sys::cuStreamSynchronize(null_mut()) }.check("copy to the GPU")?;
            Ok(buffer)
        })
    }

    /// Where a kernel finds it.
    pub fn address(&self) -> u64 {
        self.address
    }

    /// Copies it to the host. The caller first waits for the stream that wrote it.
    pub fn copy_to<T: Pod>(&self, values: &mut [T]) -> Result<()> {
        assert_eq!(size_of_val(values), self.bytes);
        self.gpu.enter(|| {
            // SAFETY: both sides are `bytes` long.
            unsafe { result::memcpy_dtoh_sync(values, self.address) }.check("copy from the GPU")
        })
    }
}

impl Drop for DeviceBuffer {
    fn drop(&mut self) {
        // SAFETY: it is freed once. Whoever lent its address to a launch has waited for that.
        self.gpu.dispose(|| unsafe { sys::cuMemFree_v2(self.address) });
    }
}
