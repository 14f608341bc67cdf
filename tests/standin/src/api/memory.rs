//! Allocation, virtual memory and copies.

use std::slice;

use super::{Out, answer, call};
use crate::copy::{Rectangle, Timing};
use crate::driver::{About, Driver, Handle};
use crate::error::{Error, Result, require};
use crate::memory::Kind;
use crate::vmm::{AccessRequest, Properties};

#[unsafe(no_mangle)]
extern "C" fn cuMemGetInfo_v2(free: Out<u64>, total: Out<u64>) -> u32 {
    answer("cuMemGetInfo", About::CurrentContext, free, |driver| {
        let (free_bytes, total_bytes) = driver.memory_info()?;
        total.ok_or(Error::INVALID_VALUE)?.write(total_bytes);
        Ok(free_bytes)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAlloc_v2(address: Out<u64>, size: u64) -> u32 {
    answer("cuMemAlloc", About::CurrentContext, address, |driver| driver.allocate(size))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemFree_v2(address: u64) -> u32 {
    call("cuMemFree", About::Address(address), |driver| {
        driver.free(address, |kind| matches!(kind, Kind::Plain { .. }))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemPoolCreate(pool: Out<Handle>, properties: Option<&Properties>) -> u32 {
    // A pool's properties begin as an allocation's do.
    answer("cuMemPoolCreate", about(properties), pool, |driver| {
        driver.create_pool(properties.ok_or(Error::INVALID_VALUE)?.location.ordinal)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemPoolSetAttribute(pool: Handle, attribute: u32, value: Option<&u64>) -> u32 {
    call("cuMemPoolSetAttribute", About::Handle(pool), |driver| {
        require(value.is_some(), Error::INVALID_VALUE)?;
        driver.set_pool_attribute(pool, attribute)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemPoolDestroy(pool: Handle) -> u32 {
    call("cuMemPoolDestroy", About::Handle(pool), |driver| driver.destroy_pool(pool))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAllocFromPoolAsync(
    address: Out<u64>,
    size: u64,
    pool: Handle,
    on: Handle,
) -> u32 {
    answer("cuMemAllocFromPoolAsync", About::Handle(pool), address, |driver| {
        require(driver.pool_device(pool)? == driver.current()?, Error::INVALID_HANDLE)?;
        driver.allocate_in_order(size, on)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemFreeAsync(address: u64, stream: Handle) -> u32 {
    call("cuMemFreeAsync", About::Address(address), |d| d.free_in_order(address, stream))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemHostAlloc(address: Out<u64>, size: u64, flags: u32) -> u32 {
    answer("cuMemHostAlloc", About::CurrentContext, address, |d| d.allocate_pinned(size, flags))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemFreeHost(address: u64) -> u32 {
    call("cuMemFreeHost", About::Address(address), |driver| {
        driver.free(address, |kind| matches!(kind, Kind::Pinned { .. }))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemHostGetDevicePointer_v2(address: Out<u64>, host: u64, flags: u32) -> u32 {
    answer("cuMemHostGetDevicePointer", About::Address(host), address, |driver| {
        driver.device_pointer(host, flags)
    })
}

fn about(properties: Option<&Properties>) -> About {
    properties.map_or(About::CurrentContext, |given| About::Device(given.location.ordinal))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemGetAllocationGranularity(
    granularity: Out<u64>,
    properties: Option<&Properties>,
    option: u32,
) -> u32 {
    answer("cuMemGetAllocationGranularity", about(properties), granularity, |driver| {
        driver.granularity(properties.ok_or(Error::INVALID_VALUE)?, option)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAddressReserve(
    address: Out<u64>,
    size: u64,
    alignment: u64,
    _hint: u64,
    flags: u64,
) -> u32 {
    answer("cuMemAddressReserve", About::CurrentContext, address, |driver| {
        driver.reserve(size, alignment, flags)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAddressFree(address: u64, size: u64) -> u32 {
    call("cuMemAddressFree", About::CurrentContext, |driver| driver.unreserve(address, size))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemCreate(
    handle: Out<Handle>,
    size: u64,
    properties: Option<&Properties>,
    flags: u64,
) -> u32 {
    answer("cuMemCreate", about(properties), handle, |driver| {
        driver.create(size, properties.ok_or(Error::INVALID_VALUE)?, flags)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemRelease(handle: Handle) -> u32 {
    call("cuMemRelease", About::Handle(handle), |driver| driver.release(handle))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemExportToShareableHandle(
    descriptor: Out<i32>,
    handle: Handle,
    kind: u32,
    flags: u64,
) -> u32 {
    answer("cuMemExportToShareableHandle", About::Handle(handle), descriptor, |driver| {
        driver.export(handle, kind, flags)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemImportFromShareableHandle(
    handle: Out<Handle>,
    descriptor: usize,
    kind: u32,
) -> u32 {
    answer("cuMemImportFromShareableHandle", About::CurrentContext, handle, |driver| {
        driver.import(descriptor.try_into().map_err(|_| Error::INVALID_VALUE)?, kind)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemMap(address: u64, size: u64, offset: u64, handle: Handle, flags: u64) -> u32 {
    call("cuMemMap", About::Handle(handle), |d| d.map(address, size, offset, handle, flags))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemUnmap(address: u64, size: u64) -> u32 {
    call("cuMemUnmap", About::Address(address), |driver| driver.unmap(address, size))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuMemSetAccess(
    address: u64,
    size: u64,
    requests: *const AccessRequest,
    count: usize,
) -> u32 {
    call("cuMemSetAccess", About::Address(address), |driver| {
        require(!requests.is_null() && count > 0, Error::INVALID_VALUE)?;
        // SAFETY: the caller gives this many.
        driver.set_access(address, size, unsafe { slice::from_raw_parts(requests, count) })
    })
}

/// # Safety
/// `from` is readable for `size` bytes.
unsafe fn upload(d: &mut Driver, to: u64, from: *const u8, size: usize, timing: Timing) -> Result {
    // SAFETY: the caller promises it, and the driver has refused a null pointer by then.
    let stage = || unsafe { slice::from_raw_parts(from, size) }.to_vec();
    d.copy_to_device((to, from as u64, size), timing, stage)
}

/// # Safety
/// `to` is writable for `size` bytes.
unsafe fn download(d: &mut Driver, to: *mut u8, from: u64, size: usize, timing: Timing) -> Result {
    // SAFETY: the caller promises it, and the driver has refused a null pointer by then.
    let deliver = |bytes: &[u8]| unsafe { to.copy_from_nonoverlapping(bytes.as_ptr(), size) };
    d.copy_to_host((to as u64, from, size), timing, deliver)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuMemcpyHtoD_v2(to: u64, from: *const u8, size: usize) -> u32 {
    // SAFETY: the contracts are the same.
    call("cuMemcpyHtoD", About::Address(to), |driver| unsafe {
        upload(driver, to, from, size, Timing::Blocking)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuMemcpyHtoDAsync_v2(
    to: u64,
    from: *const u8,
    size: usize,
    on: Handle,
) -> u32 {
    // SAFETY: the contracts are the same.
    call("cuMemcpyHtoDAsync", About::Address(to), |driver| unsafe {
        upload(driver, to, from, size, Timing::Async(on))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuMemcpyDtoH_v2(to: *mut u8, from: u64, size: usize) -> u32 {
    // SAFETY: the contracts are the same.
    call("cuMemcpyDtoH", About::Address(from), |driver| unsafe {
        download(driver, to, from, size, Timing::Blocking)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuMemcpyDtoHAsync_v2(to: *mut u8, from: u64, size: usize, on: Handle) -> u32 {
    // SAFETY: the contracts are the same.
    call("cuMemcpyDtoHAsync", About::Address(from), |driver| unsafe {
        download(driver, to, from, size, Timing::Async(on))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemcpy2DAsync_v2(copy: Option<&Rectangle>, on: Handle) -> u32 {
    call("cuMemcpy2DAsync", About::Handle(on), |driver| {
        driver.gather_to_host(copy.ok_or(Error::INVALID_VALUE)?, on)
    })
}
