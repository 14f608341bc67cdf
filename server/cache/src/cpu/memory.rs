//! The CPU arena's address range.

#![expect(unsafe_code, reason = "owns the mapping")]

use std::collections::BTreeMap;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::ptr::{copy_nonoverlapping, null_mut};

use bytesize::ByteSize;
use fearless_simd::Level;
use motiondeck_shared::device::Device;
use motiondeck_shared::error::{Error, Result};
use motiondeck_shared::sample::Outputs;
use rustix::fs::{self, FallocateFlags, MemfdFlags, SealFlags};
use rustix::io::{self, Errno, retry_on_intr};
use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap, mmap_anonymous, munmap};

use crate::arena::{Arena, Call, SampleFailure};
use crate::simd::{Pages, level};
use crate::span::{PAGE_BYTES, Span, StagingBuffer};
use crate::sync::{Mutex, lock};

const HUGE_PAGE_BYTES: usize = 2 << 20;
/// Advice that Linux has had since 6.1. rustix lacks it, and libc has it only for glibc.
const MADV_COLLAPSE: libc::c_int = 25;

pub struct CpuArena {
    reserved: *mut u8,
    /// `reserved`, rounded up so that slabs can be huge pages.
    base: *mut u8,
    bytes: usize,
    /// What backs every slab, if other processes read them too.
    file: Option<MemoryFile>,
    pub(crate) level: Level,
}

// SAFETY: the pointers are to a mapping that this value owns, and the contracts of `Arena` keep
// threads from racing on its bytes.
unsafe impl Send for CpuArena {}
// SAFETY: as above.
unsafe impl Sync for CpuArena {}

impl CpuArena {
    pub fn granularity() -> u64 {
        rustix::param::page_size().max(PAGE_BYTES) as u64
    }

    /// Reserves addresses, and takes no memory yet.
    pub fn new(bytes: usize) -> Result<Self> {
        let level = level::level()?;
        let length = bytes + HUGE_PAGE_BYTES;
        let flags = MapFlags::PRIVATE;
        // SAFETY: with no address given, the new mapping replaces nothing.
        let reserved = unsafe { mmap_anonymous(null_mut(), length, ProtFlags::empty(), flags) };
        let reserved = reserved.map_err(|error| refused(bytes, error))?.cast::<u8>();
        let base = reserved.map_addr(|address| address.next_multiple_of(HUGE_PAGE_BYTES));
        Ok(Self { reserved, base, bytes, file: None, level })
    }

    /// An arena that other processes can map.
    pub fn shared(bytes: usize) -> Result<Self> {
        Self::over(MemoryFile::new(bytes), bytes, ProtFlags::READ | ProtFlags::WRITE)
    }

    /// Another process's shared arena, for sampling only.
    pub fn imported(file: OwnedFd, bytes: usize) -> Result<Self> {
        Self::over(MemoryFile::adopt(file, bytes), bytes, ProtFlags::READ)
    }

    /// The file behind a shared arena.
    pub fn memory_file(&self) -> Option<BorrowedFd<'_>> {
        self.file.as_ref().map(|memory| memory.file.as_fd())
    }

    fn over(file: io::Result<MemoryFile>, bytes: usize, access: ProtFlags) -> Result<Self> {
        let file = file.map_err(|error| refused(bytes, error))?;
        let mut arena = Self::new(bytes)?;
        let flags = MapFlags::SHARED | MapFlags::FIXED;
        // SAFETY: the range was just reserved, and the file's size is sealed at its length.
        unsafe { mmap(arena.base.cast(), bytes, access, flags, &file.file, 0) }
            .map_err(|error| refused(bytes, error))?;
        arena.file = Some(file);
        Ok(arena)
    }

    /// Puts fresh memory, or none, in place of whatever backs a slab.
    ///
    /// # Safety
    /// The slab is within the arena and not in use.
    unsafe fn replace(&self, slab: &Range<usize>, access: ProtFlags) -> Result<()> {
        let start = self.at(slab.start).cast();
        let flags = MapFlags::PRIVATE | MapFlags::FIXED;
        // SAFETY: the range is ours, and the caller says that nothing uses it.
        let mapped = unsafe { mmap_anonymous(start, slab.len(), access, flags) };
        mapped.map(drop).map_err(|error| refused(slab.len(), error))
    }

    fn at(&self, offset: usize) -> *mut u8 {
        self.base.wrapping_add(offset)
    }
}

fn refused(bytes: usize, error: Errno) -> Error {
    let why =
        format!("the system refused to map {}: {error}; lower the budget", ByteSize(bytes as u64));
    if matches!(error, Errno::NOMEM | Errno::NOSPC) {
        Error::device_full(why)
    } else {
        Error::device(why)
    }
}

impl Arena for CpuArena {
    fn device(&self) -> Device {
        Device::Cpu
    }

    unsafe fn map(&self, slab: Range<usize>) -> Result<()> {
        crate::host::check_room(slab.len())?;
        match &self.file {
            Some(file) => file.promise(slab.clone()),
            // SAFETY: a slab that is not mapped is not in use.
            None => unsafe { self.replace(&slab, ProtFlags::READ | ProtFlags::WRITE)? },
        }
        // Queries jump at random, so with small pages most would miss the TLB.
        // SAFETY: this advice changes no bytes.
        let _ = unsafe { madvise(self.at(slab.start).cast(), slab.len(), Advice::LinuxHugepage) };
        Ok(())
    }

    unsafe fn unmap(&self, slab: Range<usize>) -> Result<()> {
        match &self.file {
            Some(file) => file.punch(slab.clone()).map_err(|error| refused(slab.len(), error)),
            // SAFETY: the caller says that nothing uses it.
            None => unsafe { self.replace(&slab, ProtFlags::empty()) },
        }
    }

    unsafe fn write(&self, staged: &StagingBuffer) -> Result<()> {
        for (offset, bytes) in staged.runs() {
            if let Some(file) = &self.file {
                let filled = file.fill(offset..offset + bytes.len(), self.base);
                filled.map_err(|error| refused(bytes.len(), error))?;
            }
            // SAFETY: the caller says that these pages are mapped and ours alone.
            unsafe { copy_nonoverlapping(bytes.as_ptr(), self.at(offset), bytes.len()) };
        }
        Ok(())
    }

    unsafe fn write_rows(&self, rows: &[(usize, Span)]) -> Result<()> {
        for &(offset, span) in rows {
            // SAFETY: the caller says that the row is mapped and ours alone, and rows are aligned.
            unsafe { self.at(offset).cast::<Span>().write(span) };
        }
        Ok(())
    }

    unsafe fn sample(&self, call: &Call, out: Outputs) -> Result<(), SampleFailure> {
        // SAFETY: the caller keeps the call's table and clips mapped and unchanged.
        let pages = unsafe { Pages::new(self.base) };
        super::sample(self.level, pages, call, out)
    }
}

impl Drop for CpuArena {
    fn drop(&mut self) {
        // SAFETY: this is the range that `new` reserved, and nothing borrows from it any more.
        let _ = unsafe { munmap(self.reserved.cast(), self.bytes + HUGE_PAGE_BYTES) };
    }
}

/// The sparse file in memory behind a shared arena.
///
/// One file backs every slab, so punching a hole frees that memory in all processes at once, even
/// in those that are idle or stopped. Closing it clears nothing: it lives as long as any mapping.
struct MemoryFile {
    file: OwnedFd,
    /// The start and end of each piece that is promised and has no memory. None crosses from one
    /// huge page into the next.
    unfilled: Mutex<BTreeMap<usize, usize>>,
}

impl MemoryFile {
    /// Takes no memory yet.
    fn new(bytes: usize) -> io::Result<Self> {
        let file = fs::memfd_create("motiondeck", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
        fs::ftruncate(&file, bytes as u64)?;
        fs::fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
        Ok(Self { file, unfilled: Mutex::new(BTreeMap::new()) })
    }

    /// Another process's file. Reading past a file's end is fatal, so its size must be sealed.
    fn adopt(file: OwnedFd, bytes: usize) -> io::Result<Self> {
        let is_sealed = fs::fcntl_get_seals(&file)?.contains(SealFlags::SHRINK);
        if is_sealed && fs::fstat(&file)?.st_size as u64 == bytes as u64 {
            Ok(Self { file, unfilled: Mutex::new(BTreeMap::new()) })
        } else {
            Err(Errno::INVAL)
        }
    }

    /// Lets a range be filled, and takes no memory yet.
    fn promise(&self, mut range: Range<usize>) {
        let mut unfilled = lock(&self.unfilled);
        while !range.is_empty() {
            let end = (range.start + 1).next_multiple_of(HUGE_PAGE_BYTES).min(range.end);
            unfilled.insert(range.start, end);
            range.start = end;
        }
    }

    /// Takes memory for each promised piece that a range touches, so that a lack of it is an error
    /// here and not a signal at the write. `base` is where the file is mapped.
    fn fill(&self, range: Range<usize>, base: *mut u8) -> io::Result<()> {
        let mut unfilled = lock(&self.unfilled);
        while let Some((&start, &end)) = unfilled.range(..range.end).next_back()
            && end > range.start
        {
            // Most systems give shared memory a huge page only on request, and once a page is there.
            if end - start == HUGE_PAGE_BYTES {
                self.allocate(FallocateFlags::empty(), start..start + 1)?;
                let page = base.wrapping_add(start).cast();
                // SAFETY: this advice changes no bytes.
                unsafe { libc::madvise(page, HUGE_PAGE_BYTES, MADV_COLLAPSE) };
            }
            self.allocate(FallocateFlags::empty(), start..end)?;
            unfilled.remove(&start);
        }
        Ok(())
    }

    /// Gives a range's memory back.
    fn punch(&self, range: Range<usize>) -> io::Result<()> {
        lock(&self.unfilled).retain(|start, _| !range.contains(start));
        self.allocate(FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE, range)
    }

    fn allocate(&self, how: FallocateFlags, range: Range<usize>) -> io::Result<()> {
        retry_on_intr(|| fs::fallocate(&self.file, how, range.start as u64, range.len() as u64))
    }
}
