//! The sparse file in memory behind a shared CPU arena.
//!
//! One file backs every slab, so punching a hole frees that memory in all processes at once, even
//! in those that are idle or stopped. Closing it clears nothing: it lives as long as any mapping.

use std::collections::BTreeMap;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::fs::{self, FallocateFlags, MemfdFlags, SealFlags};
use rustix::io::{self, Errno, retry_on_intr};

use crate::sync::{Mutex, lock};

pub const HUGE_PAGE_BYTES: usize = 2 << 20;

pub struct MemoryFile {
    file: OwnedFd,
    /// The start and end of each piece that is promised and has no memory. None crosses from one
    /// huge page into the next.
    unfilled: Mutex<BTreeMap<usize, usize>>,
}

impl MemoryFile {
    /// Takes no memory yet.
    pub fn new(bytes: usize) -> io::Result<Self> {
        let file = fs::memfd_create("motiondeck", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
        fs::ftruncate(&file, bytes as u64)?;
        fs::fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
        Ok(Self { file, unfilled: Mutex::new(BTreeMap::new()) })
    }

    /// Another process's file. Reading past a file's end is fatal, so its size must be sealed.
    pub fn adopt(file: OwnedFd, bytes: usize) -> io::Result<Self> {
        let is_sealed = fs::fcntl_get_seals(&file)?.contains(SealFlags::SHRINK);
        if is_sealed && fs::fstat(&file)?.st_size as u64 == bytes as u64 {
            Ok(Self { file, unfilled: Mutex::new(BTreeMap::new()) })
        } else {
            Err(Errno::INVAL)
        }
    }

    /// Lets a range be filled, and takes no memory yet.
    pub fn promise(&self, mut range: Range<usize>) {
        let mut unfilled = lock(&self.unfilled);
        while !range.is_empty() {
            let end = (range.start + 1).next_multiple_of(HUGE_PAGE_BYTES).min(range.end);
            unfilled.insert(range.start, end);
            range.start = end;
        }
    }

    /// Takes memory for each promised piece that a range touches, so that a lack of it is an error
    /// here and not a signal at the write. `collapse` is given those that can be one huge page.
    pub fn fill(&self, range: &Range<usize>, collapse: impl Fn(Range<usize>)) -> io::Result<()> {
        let mut unfilled = lock(&self.unfilled);
        while let Some((&start, &end)) = unfilled.range(..range.end).next_back()
            && end > range.start
        {
            if end - start == HUGE_PAGE_BYTES {
                self.allocate(FallocateFlags::empty(), start..start + 1)?;
                collapse(start..end);
            }
            self.allocate(FallocateFlags::empty(), start..end)?;
            unfilled.remove(&start);
        }
        Ok(())
    }

    /// Gives a range's memory back.
    pub fn punch(&self, range: Range<usize>) -> io::Result<()> {
        lock(&self.unfilled).retain(|start, _| !range.contains(start));
        self.allocate(FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE, range)
    }

    fn allocate(&self, how: FallocateFlags, range: Range<usize>) -> io::Result<()> {
        retry_on_intr(|| fs::fallocate(&self.file, how, range.start as u64, range.len() as u64))
    }
}

impl AsFd for MemoryFile {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}
