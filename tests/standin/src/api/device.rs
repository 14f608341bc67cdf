//! The driver, its devices and their contexts.

use std::ffi::{CStr, c_char};

use super::{Out, answer, call, write_text};
use crate::config::uuid_of;
use crate::driver::{About, Handle};
use crate::error::{Error, Result, require};

#[unsafe(no_mangle)]
extern "C" fn cuInit(flags: u32) -> u32 {
    call("cuInit", About::Driver, |driver| driver.init(flags))
}

#[unsafe(no_mangle)]
extern "C" fn cuDriverGetVersion(version: Out<i32>) -> u32 {
    answer("cuDriverGetVersion", About::Driver, version, |driver| Ok(driver.version))
}

/// An unknown code leaves a null pointer.
fn give_text(out: Out<*const c_char>, text: Result<&'static CStr>) -> Result {
    out.ok_or(Error::INVALID_VALUE)?.write(text.map_or(std::ptr::null(), CStr::as_ptr));
    text.map(drop)
}

#[unsafe(no_mangle)]
extern "C" fn cuGetErrorName(code: u32, out: Out<*const c_char>) -> u32 {
    let name = Error(code).describe().map(|(name, _)| name);
    call("cuGetErrorName", About::Driver, |_| give_text(out, name))
}

#[unsafe(no_mangle)]
extern "C" fn cuGetErrorString(code: u32, out: Out<*const c_char>) -> u32 {
    let description = Error(code).describe().map(|(_, description)| description);
    call("cuGetErrorString", About::Driver, |_| give_text(out, description))
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetCount(count: Out<i32>) -> u32 {
    answer("cuDeviceGetCount", About::CurrentContext, count, |d| Ok(d.devices.len() as i32))
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGet(device: Out<i32>, ordinal: i32) -> u32 {
    answer("cuDeviceGet", About::Device(ordinal), device, |d| d.device(ordinal).map(|_| ordinal))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuDeviceGetName(name: *mut c_char, capacity: i32, device: i32) -> u32 {
    call("cuDeviceGetName", About::Device(device), |driver| {
        driver.device(device)?;
        require(!name.is_null() && capacity > 0, Error::INVALID_VALUE)?;
        // SAFETY: the caller gives a buffer of this capacity.
        unsafe { write_text(name, capacity as usize, &format!("stand-in {device} (not a GPU)")) };
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetUuid_v2(uuid: Out<[u8; 16]>, device: i32) -> u32 {
    answer("cuDeviceGetUuid", About::Device(device), uuid, |driver| {
        Ok(uuid_of(driver.devices[driver.device(device)?].identity).to_be_bytes())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetAttribute(value: Out<i32>, attribute: u32, device: i32) -> u32 {
    answer("cuDeviceGetAttribute", About::Device(device), value, |d| d.attribute(attribute, device))
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceTotalMem_v2(bytes: Out<u64>, device: i32) -> u32 {
    answer("cuDeviceTotalMem", About::Device(device), bytes, |driver| {
        Ok(driver.devices[driver.device(device)?].total_bytes)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuDevicePrimaryCtxRetain(context: Out<Handle>, device: i32) -> u32 {
    answer("cuDevicePrimaryCtxRetain", About::Device(device), context, |d| d.retain_context(device))
}

#[unsafe(no_mangle)]
extern "C" fn cuDevicePrimaryCtxRelease_v2(device: i32) -> u32 {
    call("cuDevicePrimaryCtxRelease", About::Device(device), |d| d.release_context(device))
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxPushCurrent_v2(context: Handle) -> u32 {
    call("cuCtxPushCurrent", About::Handle(context), |driver| driver.push_context(context))
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxPopCurrent_v2(context: Out<Handle>) -> u32 {
    call("cuCtxPopCurrent", About::CurrentContext, |driver| {
        let popped = driver.pop_context()?;
        if let Some(context) = context {
            context.write(popped);
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxGetCurrent(context: Out<Handle>) -> u32 {
    answer("cuCtxGetCurrent", About::CurrentContext, context, |d| Ok(d.current_context()))
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxSetCurrent(context: Handle) -> u32 {
    call("cuCtxSetCurrent", About::Handle(context), |driver| driver.set_context(context))
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxSynchronize() -> u32 {
    call("cuCtxSynchronize", About::CurrentContext, |driver| driver.synchronize_context())
}
