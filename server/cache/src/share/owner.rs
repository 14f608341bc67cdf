//! Caches whose memory other processes can map.

use std::os::fd::BorrowedFd;

use motiondeck_shared::error::Result;

use crate::cache::{Cache, geometry};
use crate::cpu::CpuArena;
use crate::cuda::{CudaArena, Gpu};

impl Cache {
    /// As [`Self::on_cpu`], in a [`Self::memory_file`].
    pub fn shared_on_cpu(budget: u64) -> Result<Self> {
        let geometry = geometry(budget, CpuArena::granularity(), "the CPU")?;
        Ok(Self::new(Box::new(CpuArena::shared(geometry.bytes())?), geometry))
    }

    /// As [`Self::on_gpu`], with slabs that can be lent. Ask [`Gpu::check_sharing`] first.
    pub fn shared_on_gpu(gpu: &Gpu, budget: u64) -> Result<Self> {
        let geometry = geometry(budget, gpu.granularity()?, &gpu.to_string())?;
        Ok(Self::new(Box::new(CudaArena::exportable(gpu, geometry.bytes())?), geometry))
    }

    /// Whether another process can mirror it.
    pub fn is_shared(&self) -> bool {
        self.memory_file().is_some() || self.arena().as_cuda().is_some_and(CudaArena::exports)
    }

    /// The file behind a shared cache on the CPU. It covers every slab, now and later.
    pub fn memory_file(&self) -> Option<BorrowedFd<'_>> {
        self.arena().memory_file()
    }

    /// `None` on the CPU.
    pub fn gpu(&self) -> Option<&Gpu> {
        self.arena().as_cuda().map(CudaArena::gpu)
    }
}
