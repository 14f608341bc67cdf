//! An open GPU: its context, its names, and what all of the process's decks share on it.

#![expect(unsafe_code, reason = "calls the driver")]

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, OnceLock, Weak};

use cudarc::driver::result;
use cudarc::driver::sys::{self, CUdevice_attribute};
use motiondeck_shared::error::{Error, Result};
use serde::{Deserialize, Serialize};

use super::buffer::Allocator;
use super::driver::{Check, Context, attribute, devices, driver_version};
use super::kernel::Scatter;
use super::transfer::UploadRing;
use crate::fork::PerProcess;
use crate::sync::{Mutex, lock};

const MIN_COMPUTE_CAPABILITY: (i32, i32) = (7, 0);

/// A GPU that the cache can use. Clones share it.
#[derive(Clone)]
pub struct Gpu {
    pub(super) shared: Arc<Shared>,
}

pub(super) struct Shared {
    ordinal: u32,
    context: Arc<Context>,
    pub allocator: Allocator,
    /// Made at the first copy.
    pub uploads: Mutex<Option<UploadRing>>,
    /// Loaded at its first use.
    pub scatter: OnceLock<Scatter>,
}

impl Gpu {
    /// Opens a GPU by its number. This is cheap while the GPU is open elsewhere in the process.
    pub fn open(ordinal: u32) -> Result<Self> {
        static OPEN: PerProcess<Mutex<BTreeMap<u32, Weak<Shared>>>> = PerProcess::new();
        let known = lock(OPEN.get()).get(&ordinal).and_then(Weak::upgrade);
        if let Some(shared) = known {
            return Ok(Self { shared });
        }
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
        let shared = Arc::new(Shared {
            ordinal,
            allocator: Allocator::new(&context, ordinal)?,
            context,
            uploads: Mutex::default(),
            scatter: OnceLock::new(),
        });
        lock(OPEN.get()).insert(ordinal, Arc::downgrade(&shared));
        Ok(Self { shared })
    }

    /// The `N` of `cuda:N`.
    pub fn ordinal(&self) -> u32 {
        self.shared.ordinal
    }

    /// The GPU's name in every process.
    pub fn uuid(&self) -> Result<Uuid> {
        uuid_of(self.context().device)
    }

    /// The GPUs that this process sees, by ordinal. None is opened, so this costs no device memory.
    pub fn uuids() -> Result<Vec<Uuid>> {
        devices()?.into_iter().map(uuid_of).collect()
    }

    /// The product name, compute capability and driver.
    pub fn description(&self) -> Result<String> {
        let name = result::device::get_name(self.context().device).check("name the GPU")?;
        let (major, minor) = compute_capability(self.context().device)?;
        let (cuda, release) = driver_version()?;
        Ok(format!("{name}, compute capability {major}.{minor}, CUDA driver {cuda}.{release}"))
    }

    /// All of the device's memory, in bytes.
    pub fn total_memory(&self) -> Result<u64> {
        // SAFETY: the device came from the driver.
        let total = unsafe { result::device::total_mem(self.context().device) };
        total.check("measure the GPU's memory").map(|bytes| bytes as u64)
    }

    /// Blocks until all of the context's work is done. No capture mode allows this during a capture.
    pub(super) fn synchronize(&self) -> Result<()> {
        self.enter(|| result::ctx::synchronize().check("finish its work"))
    }

    pub(super) fn context(&self) -> &Arc<Context> {
        &self.shared.context
    }

    /// See [`Context::enter`].
    pub(super) fn enter<T>(&self, call: impl FnOnce() -> Result<T>) -> Result<T> {
        self.context().enter(call)
    }
}

impl fmt::Display for Gpu {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "cuda:{}", self.ordinal())
    }
}

fn compute_capability(device: sys::CUdevice) -> Result<(i32, i32)> {
    Ok((
        attribute(device, CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?,
        attribute(device, CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
    ))
}

/// A GPU's name in every process, whatever `CUDA_VISIBLE_DEVICES` says.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Uuid(pub [u8; 16]);

/// Writes the name as `nvidia-smi -L` does.
impl fmt::Display for Uuid {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let digits = format!("{:032x}", u128::from_be_bytes(self.0));
        let groups = [0..8, 8..12, 12..16, 16..20, 20..32].map(|group| &digits[group]);
        write!(formatter, "GPU-{}", groups.join("-"))
    }
}

fn uuid_of(device: sys::CUdevice) -> Result<Uuid> {
    let mut uuid = sys::CUuuid { bytes: [0; 16] };
    // SAFETY: the device came from the driver. Only `_v2` tells MIG instances apart.
    unsafe { sys::cuDeviceGetUuid_v2(&mut uuid, device) }.check("identify the GPU")?;
    Ok(Uuid(bytemuck::cast(uuid.bytes)))
}
