//! An open GPU: its context, and what all of the process's decks share on it.

#![expect(unsafe_code, reason = "calls the driver")]

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, OnceLock, Weak};

use cudarc::driver::result;
use cudarc::driver::sys::{self, CUdevice_attribute, CUresult};
use motiondeck_shared::error::{Error, Result};

use super::allocator::Allocator;
use super::driver::{Check, Context, attribute, devices, driver_version, version_name};
use super::scatter::Scatter;
use super::upload::Uploader;
use crate::fork::PerProcess;
use crate::sync::{Mutex, lock};

const MIN_COMPUTE_CAPABILITY: (i32, i32) = (7, 0);

/// A GPU that the cache can use. Clones share it.
#[derive(Clone)]
pub struct Gpu(Arc<Shared>);

struct Shared {
    ordinal: u32,
    context: Context,
    allocator: Allocator,
    uploader: Uploader,
    scatter: OnceLock<Scatter>,
}

impl Gpu {
    /// Opens a GPU by its number. This is cheap while the GPU is open elsewhere in the process.
    pub fn open(ordinal: u32) -> Result<Self> {
        static OPEN: PerProcess<Mutex<BTreeMap<u32, Weak<Shared>>>> = PerProcess::new();
        let open = || lock(OPEN.get());
        let known = open().get(&ordinal).and_then(Weak::upgrade);
        if let Some(shared) = known {
            return Ok(Self(shared));
        }
        let gpu = Self::retain(ordinal)?;
        open().insert(ordinal, Arc::downgrade(&gpu.0));
        Ok(gpu)
    }

    /// Checks the driver and the device, then retains the context.
    fn retain(ordinal: u32) -> Result<Self> {
        let devices = devices()?;
        let Some(&device) = devices.get(ordinal as usize) else {
            return Err(Error::device(format!(
                "there is no cuda:{ordinal}: the driver shows {} GPUs, numbered from 0; check \
                 CUDA_VISIBLE_DEVICES",
                devices.len()
            )));
        };
        let (major, minor) = compute_capability(device)?;
        let maps = CUdevice_attribute::CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED;
        if (major, minor) < MIN_COMPUTE_CAPABILITY || attribute(device, maps)? == 0 {
            return Err(Error::device(format!(
                "cuda:{ordinal} (compute capability {major}.{minor}) is not supported: the cache \
                 needs 7.0 or later, with virtual memory management"
            )));
        }
        let context = Context::retain(device)?;
        let allocator = Allocator::new(&context, ordinal)?;
        let uploader = Uploader::new(&context);
        Ok(Self(Arc::new(Shared {
            ordinal,
            context,
            allocator,
            uploader,
            scatter: OnceLock::new(),
        })))
    }

    /// The `N` of `cuda:N`.
    pub fn ordinal(&self) -> u32 {
        self.0.ordinal
    }

    /// The product name, compute capability and driver.
    pub fn description(&self) -> Result<String> {
        let name = result::device::get_name(self.device()).check("name the GPU")?;
        let (major, minor) = compute_capability(self.device())?;
        let driver = version_name(driver_version()?);
        Ok(format!("{name}, compute capability {major}.{minor}, CUDA driver {driver}"))
    }

    /// All of the device's memory, in bytes.
    pub fn total_memory(&self) -> Result<u64> {
        // SAFETY: the device came from the driver.
        let total = unsafe { result::device::total_mem(self.device()) };
        total.check("measure the GPU's memory").map(|bytes| bytes as u64)
    }

    pub(super) fn device(&self) -> sys::CUdevice {
        self.context().device()
    }

    /// Blocks until all of the context's work is done. No capture mode allows this during a capture.
    pub(super) fn synchronize(&self) -> Result<()> {
        self.enter(|| result::ctx::synchronize().check("finish its work"))
    }

    pub(super) fn context(&self) -> &Context {
        &self.0.context
    }

    pub(super) fn allocator(&self) -> &Allocator {
        &self.0.allocator
    }

    pub(super) fn uploader(&self) -> &Uploader {
        &self.0.uploader
    }

    /// The scatter kernel, which is loaded at its first use.
    pub(super) fn scatter(&self) -> Result<&Scatter> {
        if let Some(scatter) = self.0.scatter.get() {
            return Ok(scatter);
        }
        let loaded = Scatter::load(self.context())?;
        Ok(self.0.scatter.get_or_init(|| loaded))
    }

    /// See [`Context::enter`].
    pub(super) fn enter<T>(&self, call: impl FnOnce() -> Result<T>) -> Result<T> {
        self.context().enter(call)
    }

    /// See [`Context::dispose`].
    pub(super) fn dispose(&self, call: impl FnOnce() -> CUresult) {
        self.context().dispose(call);
    }
}

impl fmt::Display for Gpu {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "cuda:{}", self.0.ordinal)
    }
}

fn compute_capability(device: sys::CUdevice) -> Result<(i32, i32)> {
    Ok((
        attribute(device, CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?,
        attribute(device, CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
    ))
}
