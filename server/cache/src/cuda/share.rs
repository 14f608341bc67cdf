//! Naming a GPU, and its memory, to other processes.

#![expect(unsafe_code, reason = "calls the driver")]

use std::fmt;
use std::os::fd::AsFd;

use cudarc::driver::sys::{self, CUdevice_attribute};
use motiondeck_shared::error::{Error, Result};
use serde::{Deserialize, Serialize};

use super::driver::{Check, attribute, devices};
use super::gpu::Gpu;
use super::slabs::AddressRange;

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

impl Gpu {
    /// The GPU's name in every process.
    pub fn uuid(&self) -> Result<Uuid> {
        uuid_of(self.device())
    }

    /// The GPUs that this process sees, by ordinal. None is opened, so this costs no device memory.
    pub fn uuids() -> Result<Vec<Uuid>> {
        devices()?.into_iter().map(uuid_of).collect()
    }

    /// Fails unless the driver claims that the GPU's memory can be shared. This takes no memory, so a
    /// client adds nothing to a cache that is at its budget.
    pub fn check_claims_sharing(&self) -> Result<()> {
        let exports =
            CUdevice_attribute::CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED;
        if attribute(self.device(), exports)? == 0 {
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
}
