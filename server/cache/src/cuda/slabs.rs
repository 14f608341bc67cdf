//! Device memory by the slab, behind one range of addresses, and sharing it with other processes.

#![expect(unsafe_code, reason = "calls the driver")]

use std::collections::BTreeMap;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::ptr::without_provenance_mut;

use cudarc::driver::sys::{
    self, CUdevice_attribute, CUmemAccess_flags, CUmemAllocationHandleType as HandleType,
};
use motiondeck_shared::error::{Error, Result};
use rustix::io::{FdFlags, fcntl_setfd};

use super::driver::{Check, attribute};
use super::gpu::Gpu;
use crate::sync::{Mutex, lock};

const DESCRIPTOR: HandleType = HandleType::CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;

impl Gpu {
    /// The unit in which the device maps memory, usually 2 MiB.
    pub fn granularity(&self) -> Result<u64> {
        let mut bytes = 0;
        let properties = self.slab_properties();
        let minimum = sys::CUmemAllocationGranularity_flags::CU_MEM_ALLOC_GRANULARITY_MINIMUM;
        self.enter(|| {
            // SAFETY: the call reads the properties and writes one integer.
            unsafe { sys::cuMemGetAllocationGranularity(&mut bytes, &properties, minimum) }
                .check("tell its allocation unit")
        })?;
        Ok(bytes as u64)
    }

    /// Fails unless the driver claims that the GPU's memory can be shared. This takes no memory, so a
    /// client adds nothing to a cache that is at its budget.
    pub fn check_claims_sharing(&self) -> Result<()> {
        let exports =
            CUdevice_attribute::CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED;
        if attribute(self.context().device, exports)? == 0 {
            return Err(Error::device(format!("the driver cannot export the memory of {self}")));
        }
        Ok(())
    }

    /// Fails, saying why, unless the GPU's memory can be shared. Some drivers claim more than they
    /// do, so this also exports and imports one granule.
    pub fn check_sharing(&self) -> Result<()> {
        self.check_claims_sharing()?;
        let granule = self.granularity()? as usize;
        let owner = AddressRange::reserve(self, granule, true)?;
        let importer = AddressRange::reserve(self, granule, false)?;
        // SAFETY: each range is one unmapped granule.
        unsafe {
            owner.map(0..granule)?;
            importer.import(0..granule, owner.export(0..granule)?.as_fd())
        }
    }

    /// Zero is "unset" to the driver. WSL2 refuses to map memory that has the RDMA flag set.
    fn slab_properties(&self) -> sys::CUmemAllocationProp {
        // SAFETY: zero is a valid value of each field.
        let mut properties: sys::CUmemAllocationProp = unsafe { std::mem::zeroed() };
        properties.type_ = sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED;
        properties.location.type_ = sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE;
        properties.location.id = self.context().device;
        properties
    }
}

/// Device addresses that stay put while slabs of memory are mapped behind them and taken away.
pub struct AddressRange {
    gpu: Gpu,
    pub base: u64,
    bytes: usize,
    /// Whether [`Self::map`] makes slabs that can be exported.
    pub exportable: bool,
    /// The memory of each slab, by its start and end.
    mapped: Mutex<BTreeMap<(usize, usize), sys::CUmemGenericAllocationHandle>>,
}

impl AddressRange {
    pub fn reserve(gpu: &Gpu, bytes: usize, exportable: bool) -> Result<Self> {
        let mut base = 0;
        gpu.enter(|| {
            // SAFETY: the call writes one address.
            unsafe { sys::cuMemAddressReserve(&mut base, bytes, 0, 0, 0) }
                .check("reserve addresses")
        })?;
        Ok(Self { gpu: gpu.clone(), base, bytes, exportable, mapped: Mutex::default() })
    }

    /// Backs a slab with new memory. Leaves nothing behind if it fails.
    ///
    /// # Safety
    /// The slab is within the range and is not mapped.
    pub unsafe fn map(&self, slab: Range<usize>) -> Result<()> {
        let mut memory = 0;
        let mut properties = self.gpu.slab_properties();
        if self.exportable {
            properties.requestedHandleTypes = DESCRIPTOR;
        }
        // SAFETY: the caller vouches for the slab, and the handle is new.
        self.gpu.enter(|| unsafe {
            sys::cuMemCreate(&mut memory, slab.len(), &properties, 0)
                .check("allocate memory for the cache")?;
            self.attach(slab, memory, CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE)
        })
    }

    /// Backs a slab, read-only, with memory that a process exported. The caller may close the
    /// descriptor afterwards.
    ///
    /// # Safety
    /// The slab is within the range and is not mapped.
    pub unsafe fn import(&self, slab: Range<usize>, descriptor: BorrowedFd) -> Result<()> {
        // The descriptor goes in place of a pointer, and not behind one.
        let mut memory = 0;
        let descriptor = without_provenance_mut(descriptor.as_raw_fd() as usize);
        // SAFETY: the caller vouches for the slab, and the handle is new.
        self.gpu.enter(|| unsafe {
            sys::cuMemImportFromShareableHandle(&mut memory, descriptor, DESCRIPTOR)
                .check("import the cache's memory")?;
            self.attach(slab, memory, CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READ)
        })
    }

    /// # Safety
    /// The context is current, and the slab is within the range and is not mapped. This takes over
    /// the handle, even if it fails.
    unsafe fn attach(
        &self,
        slab: Range<usize>,
        memory: sys::CUmemGenericAllocationHandle,
        flags: CUmemAccess_flags,
    ) -> Result<()> {
        let start = self.base + slab.start as u64;
        let bytes = slab.len();
        let access = sys::CUmemAccessDesc { location: self.gpu.slab_properties().location, flags };
        // SAFETY: the addresses are ours and unused, and a failure undoes only what was done.
        unsafe {
            let mapped = sys::cuMemMap(start, bytes, 0, memory, 0).check("map the cache's memory");
            let opened = mapped.and_then(|()| {
                let opened = sys::cuMemSetAccess(start, bytes, &access, 1);
                opened
                    .check("open the cache's memory")
                    .inspect_err(|_| _ = sys::cuMemUnmap(start, bytes))
            });
            opened.inspect_err(|_| _ = sys::cuMemRelease(memory))?;
        }
        lock(&self.mapped).insert((slab.start, slab.end), memory);
        Ok(())
    }

    /// A descriptor through which a mapped slab can be imported. The memory stays allocated until
    /// that is closed, and until every process that imported it has unmapped it.
    pub fn export(&self, slab: Range<usize>) -> Result<OwnedFd> {
        let mapped = lock(&self.mapped);
        let mut raw = -1 as RawFd;
        let Some(&memory) = mapped.get(&(slab.start, slab.end)) else {
            return Err(Error::device(format!("{} has no slab at {slab:?} to export", self.gpu)));
        };
        // SAFETY: the lock keeps the handle alive, and the driver writes one new descriptor.
        let descriptor = self.gpu.enter(|| unsafe {
            sys::cuMemExportToShareableHandle((&raw mut raw).cast(), memory, DESCRIPTOR, 0)
                .check("export the cache's memory")?;
            Ok(OwnedFd::from_raw_fd(raw))
        })?;
        // A program that we start must not keep the slab.
        fcntl_setfd(&descriptor, FdFlags::CLOEXEC)
            .map_err(|error| Error::device(format!("cannot export the cache's memory: {error}")))?;
        Ok(descriptor)
    }

    /// # Safety
    /// The slab is mapped, and no work on any stream uses it.
    pub unsafe fn unmap(&self, slab: Range<usize>) -> Result<()> {
        // SAFETY: the caller vouches for the slab, and its handle is released once.
        self.gpu.enter(|| unsafe {
            sys::cuMemUnmap(self.base + slab.start as u64, slab.len()).check("give memory back")?;
            if let Some(memory) = lock(&self.mapped).remove(&(slab.start, slab.end)) {
                sys::cuMemRelease(memory);
            }
            Ok(())
        })
    }
}

impl Drop for AddressRange {
    fn drop(&mut self) {
        let mapped = lock(&self.mapped).clone();
        for (start, end) in mapped.into_keys() {
            // SAFETY: the cache waits for every stream before it drops its arena.
            let _ = unsafe { self.unmap(start..end) };
        }
        // SAFETY: this is the range that `reserve` took.
        let _ = self.gpu.enter(|| Ok(unsafe { sys::cuMemAddressFree(self.base, self.bytes) }));
    }
}
