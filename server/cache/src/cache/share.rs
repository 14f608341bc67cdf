//! One cache's memory in several processes.
//!
//! The owner keeps the ledger and writes every byte. Each [`Importer`] there stands for a process
//! that samples from a read-only [`ImportedArena`]. How the two talk is not decided here.

#![expect(unsafe_code, reason = "maps and unmaps slabs on the owner's word")]

use std::ops::Range;
use std::os::fd::{BorrowedFd, OwnedFd};

use motiondeck_shared::error::{Error, Result};

use super::{Cache, SlabEvent};
use crate::arena::Arena;
use crate::cancel::Cancel;
use crate::cpu::CpuArena;
use crate::cuda::{CudaArena, Gpu};

impl Cache {
    /// A cache in host memory that other processes can map through its [`Self::memory_file`].
    pub fn shared_on_cpu(budget: u64) -> Result<Self> {
        Self::open(budget, CpuArena::granularity(), "the CPU", CpuArena::shared)
    }

    /// A cache on a GPU whose slabs can be exported. Ask [`Gpu::check_sharing`] first.
    pub fn shared_on_gpu(gpu: &Gpu, budget: u64) -> Result<Self> {
        let reserve = |bytes| CudaArena::exportable(gpu, bytes);
        Self::open(budget, gpu.granularity()?, &gpu.to_string(), reserve)
    }

    /// Whether another process can map the cache.
    pub fn is_shared(&self) -> bool {
        self.memory_file().is_some() || self.arena().downcast().is_some_and(CudaArena::exports)
    }

    /// The file behind a shared cache on the CPU, which covers every slab, now and later.
    pub fn memory_file(&self) -> Option<BorrowedFd<'_>> {
        self.arena().downcast().and_then(CpuArena::memory_file)
    }

    /// The cache's GPU, or `None` on the CPU.
    pub fn gpu(&self) -> Option<&Gpu> {
        self.arena().downcast().map(CudaArena::gpu)
    }
}

/// Another process, as the cache's owner sees it. Drop this once the process has unmapped
/// everything or died, and not before.
pub struct Importer {
    cache: Cache,
    account: u64,
    cancel: Cancel,
}

impl Importer {
    /// `send` queues an event for the process, and never blocks.
    pub fn new(cache: &Cache, send: impl Fn(SlabEvent) + Send + 'static) -> Self {
        let account = cache.exports().open(Box::new(send));
        Self { cache: cache.clone(), account, cancel: Cancel::default() }
    }

    /// Does work on the process's behalf, which fails soon after [`Self::abandon`].
    pub fn serve<T>(&self, work: impl FnOnce(&Cache) -> T) -> T {
        self.cancel.watch(|| work(&self.cache))
    }

    /// Exports each slab of a GPU that is in use and that the process lacks. Call this after
    /// loading clips for the process, and before telling it so.
    pub fn export_slabs(&self) -> Result<()> {
        let Some(arena) = self.cache.arena().downcast::<CudaArena>() else { return Ok(()) };
        let mut exports = self.cache.exports();
        let account = exports.account(self.account);
        let in_use = self.cache.state().ledger.slabs_in_use();
        for slab in in_use {
            if !account.exported.contains(&slab) {
                let bytes = self.cache.0.geometry.slab_bytes(slab);
                (account.send)(SlabEvent::Map(bytes.clone(), arena.export(bytes)?));
                account.exported.insert(slab);
            }
        }
        Ok(())
    }

    /// Notes that the process has carried out its oldest [`SlabEvent::Unmap`].
    pub fn confirm_unmap(&self) -> Result<()> {
        let mut exports = self.cache.exports();
        exports.account(self.account).recalled.pop_front();
        self.cache.unmap_returned(&mut exports)
    }

    /// Makes the loads in progress for the process fail soon, so that they give up their room.
    pub fn abandon(&self) {
        self.cancel.cancel();
    }
}

impl Drop for Importer {
    fn drop(&mut self) {
        let mut exports = self.cache.exports();
        exports.close(self.account);
        // A slab that will not unmap stays charged, and the next trim reports it.
        let _ = self.cache.unmap_returned(&mut exports);
    }
}

/// Another process's arena, mapped read-only at the same offsets. It takes no memory of its own
/// for clips, and outlives its owner.
pub struct ImportedArena(Box<dyn Arena>);

impl ImportedArena {
    /// `file` is the owner's [`Cache::memory_file`].
    pub fn on_cpu(file: OwnedFd, bytes: usize) -> Result<Self> {
        Ok(Self(Box::new(CpuArena::imported(file, bytes)?)))
    }

    /// The arena has no slab until the owner exports one.
    pub fn on_gpu(gpu: &Gpu, bytes: usize) -> Result<Self> {
        Ok(Self(Box::new(CudaArena::new(gpu, bytes)?)))
    }

    /// The arena in which the owner's tables are read.
    pub fn arena(&self) -> &dyn Arena {
        self.0.as_ref()
    }

    /// Maps a slab of a GPU.
    ///
    /// # Safety
    /// The arguments are those of the owner's next [`SlabEvent::Map`].
    pub unsafe fn map(&self, slab: Range<usize>, memory: OwnedFd) -> Result<()> {
        // SAFETY: the owner exports only slabs of the arena that this process has not mapped.
        unsafe { self.on_cuda()?.import(slab, memory) }
    }

    /// Unmaps a slab of a GPU.
    ///
    /// # Safety
    /// The slab is that of the owner's next [`SlabEvent::Unmap`].
    pub unsafe fn unmap(&self, slab: Range<usize>) -> Result<()> {
        // SAFETY: the owner recalls only slabs that it exported and that no table or clip is on.
        unsafe { self.on_cuda()?.unmap(slab) }
    }

    fn on_cuda(&self) -> Result<&CudaArena> {
        self.arena().downcast().ok_or_else(|| Error::device("only a GPU's slabs are exported"))
    }
}
