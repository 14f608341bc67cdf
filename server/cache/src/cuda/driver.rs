//! Starting the driver, entering a device's context, and reading the driver's answers.
//!
//! Our wrappers sit on cudarc's raw layers, because its safe layer leaves its context current on the
//! caller's thread, which a trainer with several GPUs must not see.
//!
//! cudarc's `CUresult` is an enum of CUDA 12.0's codes, and lacks the few that later drivers added,
//! such as `CUDA_ERROR_CONTAINED`. So a code is only ever compared for equality or shown as a number.

#![expect(unsafe_code, reason = "calls the driver")]

use std::ffi::CStr;
use std::ptr::null_mut;
use std::sync::Arc;

use cudarc::driver::sys::{self, CUdevice_attribute, CUresult};
use cudarc::driver::{DriverError, result};
use motiondeck_shared::error::{Error, Result};

/// CUDA 12.0, which driver 525 brought. The PTX and every call that we make need no more.
const MIN_DRIVER_VERSION: (i32, i32) = (12, 0);

/// Turns a driver's answer into our error.
pub(super) trait Check<T> {
    /// `action` completes "CUDA could not …".
    fn check(self, action: &str) -> Result<T>;
}

impl<T> Check<T> for Result<T, DriverError> {
    fn check(self, action: &str) -> Result<T> {
        self.map_err(|error| {
            let text =
                |text: Result<&CStr, _>| text.unwrap_or(c"unknown").to_string_lossy().into_owned();
            let name = text(error.error_name());
            let meaning = text(error.error_string());
            let code = error.0 as u32;
            let cause = format!("CUDA could not {action}: {meaning} (error {code}, {name})");
            if error.0 == CUresult::CUDA_ERROR_OUT_OF_MEMORY {
                Error::device_full(format!("{cause}; free memory on the GPU, or hold fewer clips"))
            } else {
                Error::device(format!(
                    "{cause}; check the GPU with `nvidia-smi` and `motiondeck doctor`"
                ))
            }
        })
    }
}

impl Check<()> for CUresult {
    fn check(self, action: &str) -> Result<()> {
        self.result().check(action)
    }
}

/// Checks and starts the driver, and lists its devices by ordinal.
pub(super) fn devices() -> Result<Vec<sys::CUdevice>> {
    // SAFETY: the call loads the driver's library, as any CUDA program does. Without this check cudarc
    // panics at the first call.
    if !unsafe { sys::is_culib_present() } {
        return Err(Error::device(
            "no NVIDIA driver was found (libcuda.so); install driver 525 or later",
        ));
    }
    let started = result::init();
    if started == Err(DriverError(CUresult::CUDA_ERROR_STUB_LIBRARY)) {
        return Err(Error::device(
            "the libcuda.so that was found is the CUDA toolkit's stub (error 34), which hides the \
             driver; take the toolkit's `stubs` folder out of LD_LIBRARY_PATH",
        ));
    }
    started.check("start")?;
    let (major, minor) = driver_version()?;
    if (major, minor) < MIN_DRIVER_VERSION {
        return Err(Error::device(format!(
            "the NVIDIA driver has CUDA {major}.{minor}, and 12.0 is needed; install driver 525 or \
             later"
        )));
    }
    let count = result::device::get_count().check("count the GPUs")?;
    (0..count).map(|ordinal| result::device::get(ordinal).check("find the GPU")).collect()
}

pub(super) fn driver_version() -> Result<(i32, i32)> {
    let mut version = 0;
    // SAFETY: the call writes one integer.
    unsafe { sys::cuDriverGetVersion(&mut version) }.check("tell its version")?;
    Ok((version / 1000, version % 1000 / 10))
}

pub(super) fn attribute(device: sys::CUdevice, attribute: CUdevice_attribute) -> Result<i32> {
    // SAFETY: the device came from the driver.
    unsafe { result::device::get_attribute(device, attribute) }.check("describe the GPU")
}

/// A device's primary context, the one that PyTorch uses too.
pub(super) struct Context {
    pub device: sys::CUdevice,
    handle: usize,
}

/// An object of the driver's, which is destroyed in its context when this is dropped.
pub(super) struct Owned<T> {
    pub context: Arc<Context>,
    pub raw: *mut T,
    destroy: unsafe fn(*mut T) -> CUresult,
}

// SAFETY: the driver API is thread-safe, and the pointer is never dereferenced here.
unsafe impl<T> Send for Owned<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Owned<T> {}

impl Context {
    /// `device` is one that the driver listed.
    pub fn retain(device: sys::CUdevice) -> Result<Arc<Self>> {
        // SAFETY: `device` came from the driver, and the destructor releases it.
        let raw =
            relaxed(|| unsafe { result::primary_ctx::retain(device) }).check("open the GPU")?;
        Ok(Arc::new(Self { device, handle: raw as usize }))
    }

    /// Makes an object in the context.
    ///
    /// # Safety
    /// `create` gives a new object, of the kind that `destroy` takes.
    pub unsafe fn own<T>(
        self: &Arc<Self>,
        create: impl FnOnce() -> Result<*mut T>,
        destroy: unsafe fn(*mut T) -> CUresult,
    ) -> Result<Owned<T>> {
        Ok(Owned { raw: self.enter(create)?, context: Arc::clone(self), destroy })
    }

    /// Makes the context current for one [`relaxed`] call, then restores the thread's own.
    pub fn enter<T>(&self, call: impl FnOnce() -> Result<T>) -> Result<T> {
        // SAFETY: the context is retained for as long as `self` lives.
        unsafe { sys::cuCtxPushCurrent_v2(self.handle as sys::CUcontext) }
            .check("select the GPU")?;
        let answer = relaxed(call);
        // SAFETY: this pops what was just pushed.
        let restored = unsafe { sys::cuCtxPopCurrent_v2(&mut null_mut()) };
        answer.and_then(|answer| restored.check("restore the thread's GPU").map(|()| answer))
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: the object is destroyed once, by the call that goes with it.
        let _ = self.context.enter(|| Ok(unsafe { (self.destroy)(self.raw) }));
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: the context was retained once, and everything made in it keeps it, and so is gone.
        let _ = relaxed(|| unsafe { result::primary_ctx::release(self.device) });
    }
}

/// Runs driver calls in the relaxed capture mode. In the default mode, a load or a trim on any
/// thread would break a graph capture that a trainer has under way, though it is no part of it.
fn relaxed<T>(call: impl FnOnce() -> T) -> T {
    let mut mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
    // SAFETY: the call swaps one value with the thread's.
    let mut swap = || unsafe { sys::cuThreadExchangeStreamCaptureMode(&mut mode) }.result();
    let swapped = swap();
    let answer = call();
    let _ = swapped.and_then(|()| swap());
    answer
}
