//! One cache's memory in several processes.
//!
//! The owner keeps the ledger and writes every byte. Each [`Importer`] there stands for a process
//! that samples from a read-only import of the arena. How the two talk is not decided here.

#![expect(unsafe_code, reason = "maps and unmaps slabs on the owner's word")]

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use motiondeck_shared::error::{Error, Result};

use super::Cache;
use crate::arena::Arena;
use crate::cpu::CpuArena;
use crate::cuda::{CudaArena, Gpu};

impl Cache {
    /// A cache in host memory that other processes can map through its [`Self::memory_file`].
    pub fn shared_on_cpu(budget: u64) -> Result<Self> {
        Self::open(budget, CpuArena::granularity(), "the CPU", CpuArena::shared)
    }

    /// Whether another process can map the cache.
    pub fn is_shared(&self) -> bool {
        self.memory_file().is_some()
            || self.arena().downcast().is_some_and(|it: &CudaArena| it.addresses.exportable)
    }

    /// The file behind a shared cache on the CPU, which covers every slab, now and later.
    pub fn memory_file(&self) -> Option<BorrowedFd<'_>> {
        self.arena().downcast().and_then(CpuArena::memory_file)
    }

    /// The cache's GPU, or `None` on the CPU.
    pub fn gpu(&self) -> Option<&Gpu> {
        self.arena().downcast().map(|arena: &CudaArena| &arena.gpu)
    }
}

/// What an importing process must do, in the order given. Ranges are offsets in the arena.
pub enum SlabEvent {
    /// Map this slab.
    Map(Range<usize>, OwnedFd),
    /// Unmap this slab, which was exported and has no table or clip on it, and then say so.
    Unmap(Range<usize>),
}

/// The slabs that one other process has mapped.
struct Account {
    /// Queues an event for the process, and never blocks.
    send: Box<dyn Fn(SlabEvent) + Send>,
    exported: BTreeSet<usize>,
    /// Oldest first. A slab may be exported again before the answer comes, and so be in both.
    recalled: VecDeque<usize>,
}

/// Which processes have which slabs mapped. A GPU frees a slab only when the last has unmapped it.
#[derive(Default)]
pub(super) struct SlabExports {
    accounts: HashMap<u64, Account>,
    next_account: u64,
    /// Slabs that a trim would have unmapped.
    awaited: BTreeSet<usize>,
}

impl SlabExports {
    fn account(&mut self, id: u64) -> &mut Account {
        self.accounts.get_mut(&id).expect("an account lasts as long as its importer")
    }

    /// Asks for a slab back from every process that has it.
    pub fn recall(&mut self, slab: usize, bytes: &Range<usize>) {
        self.awaited.insert(slab);
        for account in self.accounts.values_mut() {
            if account.exported.remove(&slab) {
                account.recalled.push_back(slab);
                (account.send)(SlabEvent::Unmap(bytes.clone()));
            }
        }
    }

    /// Takes the recalled slabs that no other process has any more.
    pub fn take_returned(&mut self) -> Vec<usize> {
        let has = |it: &Account, slab| it.exported.contains(&slab) || it.recalled.contains(&slab);
        let is_back = |&slab: &usize| !self.accounts.values().any(|account| has(account, slab));
        self.awaited.extract_if(.., is_back).collect()
    }
}

/// Another process, as the cache's owner sees it. Drop this once the process has unmapped
/// everything or died, and not before.
pub struct Importer {
    /// The cache that the process reads.
    pub cache: Cache,
    account: u64,
}

impl Importer {
    /// `send` queues an event for the process, and never blocks.
    pub fn new(cache: &Cache, send: impl Fn(SlabEvent) + Send + 'static) -> Self {
        let mut exports = cache.exports();
        let account = exports.next_account;
        exports.next_account += 1;
        let empty = Account { send: Box::new(send), exported: [].into(), recalled: [].into() };
        exports.accounts.insert(account, empty);
        Self { cache: cache.clone(), account }
    }

    /// Exports each slab of a GPU that is in use and that the process lacks. Call this after
    /// loading clips for the process, and before telling it so.
    pub fn export_slabs(&self) -> Result<()> {
        let Some(arena) = self.cache.arena().downcast::<CudaArena>() else { return Ok(()) };
        let mut exports = self.cache.exports();
        let account = exports.account(self.account);
        let in_use = self.cache.state().ledger.pool.mapped_slabs(true);
        for slab in in_use {
            if !account.exported.contains(&slab) {
                let bytes = self.cache.0.geometry.slab_bytes(slab);
                (account.send)(SlabEvent::Map(bytes.clone(), arena.addresses.export(bytes)?));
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
}

impl Drop for Importer {
    fn drop(&mut self) {
        let mut exports = self.cache.exports();
        exports.accounts.remove(&self.account);
        // A slab that will not unmap stays charged, and the next trim reports it.
        let _ = self.cache.unmap_returned(&mut exports);
    }
}

impl dyn Arena {
    /// Another process's arena, mapped read-only at the same offsets. It takes no memory of its own
    /// for clips, and outlives its owner. On the CPU, `file` is the owner's [`Cache::memory_file`].
    pub fn imported(gpu: Option<&Gpu>, file: Option<OwnedFd>, bytes: usize) -> Result<Box<Self>> {
        Ok(match (gpu, file) {
            (Some(gpu), _) => Box::new(CudaArena::new(gpu, bytes, false)?),
            (None, Some(file)) => Box::new(CpuArena::imported(file, bytes)?),
            (None, None) => {
                return Err(Error::device("the server's memory did not arrive; raise `ulimit -n`"));
            }
        })
    }

    /// Maps a slab of an imported arena on a GPU, which has none until its owner exports one.
    ///
    /// # Safety
    /// The arguments are those of the owner's next [`SlabEvent::Map`].
    pub unsafe fn import(&self, slab: Range<usize>, memory: OwnedFd) -> Result<()> {
        let no_gpu = || Error::device("only a GPU's slabs are exported");
        let arena: &CudaArena = self.downcast().ok_or_else(no_gpu)?;
        // SAFETY: the owner exports only slabs of the arena that this process has not mapped.
        unsafe { arena.addresses.import(slab, memory.as_fd()) }
    }
}
