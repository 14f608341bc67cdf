//! The sparse file in memory behind a shared CPU arena.
//!
//! One file backs every slab, so punching a hole frees that memory in all processes at once, even
//! in those that are idle or stopped. Closing it clears nothing: it lives as long as any mapping.

use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::fs::{self, FallocateFlags, MemfdFlags, SealFlags};
use rustix::io::{self, Errno, retry_on_intr};

pub struct MemoryFile(OwnedFd);

impl MemoryFile {
    /// Takes no memory yet.
    pub fn new(bytes: usize) -> io::Result<Self> {
        let file = fs::memfd_create("motiondeck", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
        fs::ftruncate(&file, bytes as u64)?;
        fs::fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
        Ok(Self(file))
    }

    /// Another process's file. Reading past a file's end is fatal, so its size must be sealed.
    pub fn adopt(file: OwnedFd, bytes: usize) -> io::Result<Self> {
        let is_sealed = fs::fcntl_get_seals(&file)?.contains(SealFlags::SHRINK);
        match is_sealed && fs::fstat(&file)?.st_size as u64 == bytes as u64 {
            true => Ok(Self(file)),
            false => Err(Errno::INVAL),
        }
    }

    /// Takes memory for a range, and changes no byte.
    pub fn fill(&self, range: Range<usize>) -> io::Result<()> {
        self.allocate(FallocateFlags::empty(), range)
    }

    /// Gives a range's memory back.
    pub fn punch(&self, range: Range<usize>) -> io::Result<()> {
        self.allocate(FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE, range)
    }

    fn allocate(&self, how: FallocateFlags, range: Range<usize>) -> io::Result<()> {
        retry_on_intr(|| fs::fallocate(&self.0, how, range.start as u64, range.len() as u64))
    }
}

impl AsFd for MemoryFile {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
