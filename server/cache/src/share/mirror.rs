//! Another process's arena, mapped for sampling.

#![expect(unsafe_code, reason = "maps and unmaps slabs on the owner's word")]

use std::ops::Range;
use std::os::fd::OwnedFd;

use motiondeck_shared::error::{Error, Result};

use crate::arena::Arena;
use crate::cpu::CpuArena;
use crate::cuda::{CudaArena, Gpu};

/// The same offsets as the owner's arena, read-only. It takes no memory of its own for clips, and
/// outlives its owner.
pub struct Mirror(Box<dyn Arena>);

impl Mirror {
    /// `file` is the owner's [`memory_file`](crate::Cache::memory_file).
    pub fn on_cpu(file: OwnedFd, bytes: usize) -> Result<Self> {
        Ok(Self(Box::new(CpuArena::mirror(file, bytes)?)))
    }

    /// It has no slab until the owner lends one.
    pub fn on_gpu(gpu: &Gpu, bytes: usize) -> Result<Self> {
        Ok(Self(Box::new(CudaArena::new(gpu, bytes)?)))
    }

    /// What a [`Tenure`](crate::Tenure) of the owner's reads from.
    pub fn arena(&self) -> &dyn Arena {
        self.0.as_ref()
    }

    /// # Safety
    /// The arguments are those of the owner's next [`Notice::Lend`](super::Notice::Lend).
    pub unsafe fn borrow(&self, slab: Range<usize>, memory: OwnedFd) -> Result<()> {
        // SAFETY: the owner lends only slabs of the arena that this process has not mapped.
        unsafe { self.on_cuda()?.import(slab, memory) }
    }

    /// # Safety
    /// The slab is that of the owner's next [`Notice::Recall`](super::Notice::Recall).
    pub unsafe fn give_back(&self, slab: Range<usize>) -> Result<()> {
        // SAFETY: the owner recalls only slabs that it lent and that no tenure is on.
        unsafe { self.on_cuda()?.unmap(slab) }
    }

    fn on_cuda(&self) -> Result<&CudaArena> {
        self.0.as_cuda().ok_or_else(|| Error::device("only a GPU's slabs are lent"))
    }
}
