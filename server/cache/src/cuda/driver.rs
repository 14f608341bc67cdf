//! The driver, and a device's context.
//!
//! Our wrappers sit on cudarc's raw layers, because its safe layer leaves its context current on the
//! caller's thread, which a trainer with several GPUs must not see.

#![expect(unsafe_code, reason = "calls the driver")]

use std::collections::BTreeMap;
use std::ffi::CStr;
use std::fmt;
use std::ptr::null_mut;
use std::sync::{Arc, PoisonError, Weak};

use cudarc::driver::sys::{self, CUdevice_attribute, CUresult};
use cudarc::driver::{DriverError, result};

use crate::error::{Error, Result};
use crate::sync::Mutex;

/// CUDA 12.0, which driver 525 brought. The PTX and every call that we make need no more.
const MIN_DRIVER_VERSION: i32 = 12_000;
const MIN_COMPUTE_CAPABILITY: (i32, i32) = (7, 0);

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
            let (name, meaning) = (text(error.error_name()), text(error.error_string()));
            let cause = format!("CUDA could not {action}: {meaning} ({name})");
            if error.0 == CUresult::CUDA_ERROR_OUT_OF_MEMORY {
                Error::DeviceFull(format!("{cause}; free memory on the GPU, or hold fewer clips"))
            } else {
                Error::Device(format!(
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

/// A device's primary context, the one that PyTorch uses too. Clones share it.
#[derive(Clone)]
pub struct Gpu(Arc<Context>);

struct Context {
    ordinal: u32,
    device: sys::CUdevice,
    raw: sys::CUcontext,
    has_pools: bool,
    unfreed: Mutex<Vec<(usize, u64)>>,
}

// SAFETY: the driver API is thread-safe, and a handle is not tied to the thread that made it.
unsafe impl Send for Context {}
// SAFETY: as above.
unsafe impl Sync for Context {}

impl Gpu {
    /// Cheap while the GPU is open elsewhere in the process, since it is then shared.
    pub fn open(ordinal: u32) -> Result<Self> {
        static OPEN: std::sync::Mutex<BTreeMap<u32, Weak<Context>>> =
            std::sync::Mutex::new(BTreeMap::new());
        let open = || OPEN.lock().unwrap_or_else(PoisonError::into_inner);
        let known = open().get(&ordinal).and_then(Weak::upgrade);
        if let Some(context) = known {
            return Ok(Self(context));
        }
        let gpu = Self::retain(ordinal)?;
        open().insert(ordinal, Arc::downgrade(&gpu.0));
        Ok(gpu)
    }

    /// Checks the driver and the device, then retains the context.
    fn retain(ordinal: u32) -> Result<Self> {
        let devices = devices()?;
        let Some(&device) = devices.get(ordinal as usize) else {
            return Err(Error::Device(format!(
                "there is no cuda:{ordinal}: the driver shows {} GPUs, numbered from 0; check \
                 CUDA_VISIBLE_DEVICES",
                devices.len()
            )));
        };
        let (major, minor) = compute_capability(device)?;
        let maps = CUdevice_attribute::CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED;
        if (major, minor) < MIN_COMPUTE_CAPABILITY || attribute(device, maps)? == 0 {
            return Err(Error::Device(format!(
                "cuda:{ordinal} (compute capability {major}.{minor}) is not supported: the cache \
                 needs 7.0 or later, with virtual memory management"
            )));
        }
        let pools = CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED;
        let has_pools = attribute(device, pools)? != 0;
        // SAFETY: `device` came from the driver, and `Context` releases it.
        let raw =
            relaxed(|| unsafe { result::primary_ctx::retain(device) }).check("open the GPU")?;
        Ok(Self(Arc::new(Context { ordinal, device, raw, has_pools, unfreed: Mutex::default() })))
    }

    /// The `N` of `cuda:N`.
    pub fn ordinal(&self) -> u32 {
        self.0.ordinal
    }

    /// The product name, compute capability and driver.
    pub fn description(&self) -> Result<String> {
        let name = result::device::get_name(self.0.device).check("name the GPU")?;
        let (major, minor) = compute_capability(self.0.device)?;
        let driver = version_name(driver_version()?);
        Ok(format!("{name}, compute capability {major}.{minor}, CUDA driver {driver}"))
    }

    /// All of the device's memory, in bytes.
    pub fn total_memory(&self) -> Result<u64> {
        // SAFETY: the device came from the driver.
        let total = unsafe { result::device::total_mem(self.0.device) };
        total.check("measure the GPU's memory").map(|bytes| bytes as u64)
    }

    pub(super) fn device(&self) -> sys::CUdevice {
        self.0.device
    }

    /// Blocks until all of the context's work is done. No capture mode allows this during a capture.
    pub(super) fn synchronize(&self) -> Result<()> {
        self.enter(|| result::ctx::synchronize().check("finish its work"))
    }

    /// Whether it allocates and frees in stream order.
    pub(super) fn has_pools(&self) -> bool {
        self.0.has_pools
    }

    /// The stream and address of each array that was dropped while its stream was capturing.
    pub(super) fn unfreed(&self) -> &Mutex<Vec<(usize, u64)>> {
        &self.0.unfreed
    }

    /// Makes the context current for one [`relaxed`] call, then restores the thread's own.
    pub(super) fn enter<T>(&self, call: impl FnOnce() -> Result<T>) -> Result<T> {
        // SAFETY: the context is retained for as long as `self` lives.
        unsafe { sys::cuCtxPushCurrent_v2(self.0.raw) }.check("select the GPU")?;
        let answer = relaxed(call);
        // SAFETY: this pops what was just pushed.
        let restored = unsafe { sys::cuCtxPopCurrent_v2(&mut null_mut()) };
        answer.and_then(|answer| restored.check("restore the thread's GPU").map(|()| answer))
    }

    /// For a destructor, which has no one to report to.
    pub(super) fn dispose(&self, call: impl FnOnce() -> CUresult) {
        let _ = self.enter(|| call().check("free a resource"));
    }
}

impl fmt::Display for Gpu {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "cuda:{}", self.0.ordinal)
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: it was retained once, and everything made in it has a `Gpu` and so is gone.
        let _ = relaxed(|| unsafe { result::primary_ctx::release(self.device) });
    }
}

/// Runs driver calls in the relaxed capture mode. In the default mode, a load or a trim on any
/// thread would break a graph capture that a trainer has under way, though it is no part of it.
fn relaxed<T>(call: impl FnOnce() -> T) -> T {
    let mut mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
    // SAFETY: it swaps one value with the thread's.
    let mut swap = || unsafe { sys::cuThreadExchangeStreamCaptureMode(&mut mode) }.result();
    let swapped = swap();
    let answer = call();
    let _ = swapped.and_then(|()| swap());
    answer
}

/// Checks and starts the driver, and lists its devices by ordinal.
pub(super) fn devices() -> Result<Vec<sys::CUdevice>> {
    // SAFETY: it loads the driver's library, as any CUDA program does. Without this check cudarc
    // panics at the first call.
    if !unsafe { sys::is_culib_present() } {
        return Err(Error::Device(
            "no NVIDIA driver was found (libcuda.so); install driver 525 or later".into(),
        ));
    }
    result::init().check("start")?;
    let version = driver_version()?;
    if version < MIN_DRIVER_VERSION {
        return Err(Error::Device(format!(
            "the NVIDIA driver has CUDA {}, and 12.0 is needed; install driver 525 or later",
            version_name(version)
        )));
    }
    let count = result::device::get_count().check("count the GPUs")?;
    (0..count).map(|ordinal| result::device::get(ordinal).check("find the GPU")).collect()
}

fn driver_version() -> Result<i32> {
    let mut version = 0;
    // SAFETY: it writes one integer.
    unsafe { sys::cuDriverGetVersion(&mut version) }.check("tell its version")?;
    Ok(version)
}

fn version_name(version: i32) -> String {
    format!("{}.{}", version / 1000, version % 1000 / 10)
}

pub(super) fn attribute(device: sys::CUdevice, attribute: CUdevice_attribute) -> Result<i32> {
    // SAFETY: the device came from the driver.
    unsafe { result::device::get_attribute(device, attribute) }.check("describe the GPU")
}

fn compute_capability(device: sys::CUdevice) -> Result<(i32, i32)> {
    Ok((
        attribute(device, CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?,
        attribute(device, CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
    ))
}

/// A driver handle that any thread may use.
#[derive(Clone, Copy)]
pub(super) struct Handle<T>(pub *mut T);

// SAFETY: the driver API is thread-safe, and the pointer is never dereferenced here.
unsafe impl<T> Send for Handle<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Handle<T> {}
