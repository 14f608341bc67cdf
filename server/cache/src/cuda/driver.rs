//! Starting the driver, and reading its answers.
//!
//! cudarc's `CUresult` is an enum of CUDA 12.0's codes, and lacks the few that later drivers added,
//! such as `CUDA_ERROR_CONTAINED`. So a code is only ever compared for equality or shown as a number.

#![expect(unsafe_code, reason = "calls the driver")]

use std::ffi::CStr;

use cudarc::driver::sys::{self, CUdevice_attribute, CUresult};
use cudarc::driver::{DriverError, result};
use motiondeck_shared::error::{Error, Result};

/// CUDA 12.0, which driver 525 brought. The PTX and every call that we make need no more.
const MIN_DRIVER_VERSION: i32 = 12_000;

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
    // SAFETY: it loads the driver's library, as any CUDA program does. Without this check cudarc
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
    let version = driver_version()?;
    if version < MIN_DRIVER_VERSION {
        return Err(Error::device(format!(
            "the NVIDIA driver has CUDA {}, and 12.0 is needed; install driver 525 or later",
            version_name(version)
        )));
    }
    let count = result::device::get_count().check("count the GPUs")?;
    (0..count).map(|ordinal| result::device::get(ordinal).check("find the GPU")).collect()
}

pub(super) fn driver_version() -> Result<i32> {
    let mut version = 0;
    // SAFETY: it writes one integer.
    unsafe { sys::cuDriverGetVersion(&mut version) }.check("tell its version")?;
    Ok(version)
}

pub(super) fn version_name(version: i32) -> String {
    format!("{}.{}", version / 1000, version % 1000 / 10)
}

pub(super) fn attribute(device: sys::CUdevice, attribute: CUdevice_attribute) -> Result<i32> {
    // SAFETY: the device came from the driver.
    unsafe { result::device::get_attribute(device, attribute) }.check("describe the GPU")
}

/// A driver handle that any thread may use.
#[derive(Clone, Copy)]
pub(super) struct Handle<T>(pub *mut T);

// SAFETY: the driver API is thread-safe, and the pointer is never dereferenced here.
unsafe impl<T> Send for Handle<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Handle<T> {}
