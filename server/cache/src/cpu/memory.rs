//! The CPU arena's address range, and reading spans from it.

#![expect(unsafe_code, reason = "owns the mapping")]

use std::marker::PhantomData;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::ptr::{copy_nonoverlapping, null_mut};

use fearless_simd::Level;
use motiondeck_shared::error::{Error, Result};
use motiondeck_shared::sample::Outputs;
use rustix::io::Errno;
use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap, mmap_anonymous, munmap};

use crate::arena::{Arena, Call, SampleFailure};
use crate::refusal::size;
use crate::share::{HUGE_PAGE_BYTES, MemoryFile};
use crate::span::{ENTRIES_PER_PAGE, Image, PAGE_BYTES, Page, Span};

/// Since Linux 6.1. rustix lacks it, and libc has it only for glibc.
const MADV_COLLAPSE: libc::c_int = 25;
const CACHE_LINE_BYTES: usize = 64;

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
        let level = super::level::level()?;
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
    pub fn mirror(file: OwnedFd, bytes: usize) -> Result<Self> {
        Self::over(MemoryFile::adopt(file, bytes), bytes, ProtFlags::READ)
    }

    fn over(file: rustix::io::Result<MemoryFile>, bytes: usize, access: ProtFlags) -> Result<Self> {
        let file = file.map_err(|error| refused(bytes, error))?;
        let mut arena = Self::new(bytes)?;
        let flags = MapFlags::SHARED | MapFlags::FIXED;
        // SAFETY: the range was just reserved, and the file's size is sealed at its length.
        unsafe { mmap(arena.base.cast(), bytes, access, flags, &file, 0) }
            .map_err(|error| refused(bytes, error))?;
        arena.file = Some(file);
        Ok(arena)
    }

    /// Takes the file's memory for some bytes of mapped slabs, in huge pages where the system has
    /// them. Most give shared memory none unless told to collapse it, and collapse only what has a
    /// page already.
    fn fill(&self, file: &MemoryFile, bytes: Range<usize>) -> Result<()> {
        let collapse = |piece: Range<usize>| {
            // SAFETY: this advice changes no bytes.
            unsafe { libc::madvise(self.at(piece.start).cast(), piece.len(), MADV_COLLAPSE) };
        };
        file.fill(&bytes, collapse).map_err(|error| refused(bytes.len(), error))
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
        format!("the system refused to map {}: {error}; lower the budget", size(bytes as u64));
    if matches!(error, Errno::NOMEM | Errno::NOSPC) {
        Error::device_full(why)
    } else {
        Error::device(why)
    }
}

impl Arena for CpuArena {
    fn device(&self) -> String {
        "cpu".into()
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

    unsafe fn write(&self, image: &Image) -> Result<()> {
        for (offset, bytes) in image.runs() {
            if let Some(file) = &self.file {
                self.fill(file, offset..offset + bytes.len())?;
            }
            // SAFETY: the caller says that these pages are mapped and ours alone.
            unsafe { copy_nonoverlapping(bytes.as_ptr(), self.at(offset), bytes.len()) };
        }
        Ok(())
    }

    unsafe fn sample(&self, call: &Call, out: Outputs) -> Result<(), SampleFailure> {
        super::sample(self.level, Pages { base: self.base, arena: PhantomData }, call, out)
    }

    fn memory_file(&self) -> Option<BorrowedFd<'_>> {
        self.file.as_ref().map(AsFd::as_fd)
    }
}

impl Drop for CpuArena {
    fn drop(&mut self) {
        // SAFETY: this is the range that `new` reserved, and nothing borrows from it any more.
        let _ = unsafe { munmap(self.reserved.cast(), self.bytes + HUGE_PAGE_BYTES) };
    }
}

/// The arena's pages during one `sample`. Only for the spans of that call's table, which are the
/// ones that its caller vouches for.
#[derive(Clone, Copy)]
pub(super) struct Pages<'a> {
    base: *const u8,
    arena: PhantomData<&'a CpuArena>,
}

// SAFETY: it only reads, and only pages that nothing writes during the call.
unsafe impl Sync for Pages<'_> {}

impl<'a> Pages<'a> {
    /// A span's payload from `offset` to the end of that page.
    #[inline(always)]
    pub fn rest_of_page(self, span: Span, offset: usize) -> &'a [u8] {
        let position = span.start as usize + offset;
        let index = position / PAGE_BYTES;
        let mut page = span.head;
        if index >= ENTRIES_PER_PAGE {
            page = self.entry(page, index / ENTRIES_PER_PAGE);
        }
        if index > 0 {
            page = self.entry(page, index % ENTRIES_PER_PAGE);
        }
        &self.page(page)[position % PAGE_BYTES..]
    }

    /// From the start of `range` to the end of its last page, or of the last that is a neighbour.
    #[inline(always)]
    pub fn rest_of_run(self, span: Span, range: Range<usize>) -> &'a [u8] {
        let first = self.rest_of_page(span, range.start);
        let start = self.base.with_addr(first.as_ptr().addr());
        let mut length = first.len();
        while length < range.len()
            && self.rest_of_page(span, range.start + length).as_ptr() == start.wrapping_add(length)
        {
            length += PAGE_BYTES;
        }
        // SAFETY: these are pages of the span, side by side in the one mapping.
        unsafe { std::slice::from_raw_parts(start, length) }
    }

    /// Some of a span's payload, as one slice for each page that it lies on.
    pub fn parts(self, span: Span, mut range: Range<usize>) -> impl Iterator<Item = &'a [u8]> {
        std::iter::from_fn(move || {
            let rest = (!range.is_empty()).then(|| self.rest_of_page(span, range.start))?;
            let part = &rest[..rest.len().min(range.len())];
            range.start += part.len();
            Some(part)
        })
    }

    /// Fills `into` with a span's payload from `offset` on.
    pub fn copy(self, span: Span, offset: usize, mut into: &mut [u8]) {
        for part in self.parts(span, offset..offset + into.len()) {
            into.split_off_mut(..part.len()).expect("the parts add up").copy_from_slice(part);
        }
    }

    /// Some of a span's payload in one piece, followed by `slack` bytes of anything.
    #[cold]
    pub fn padded_copy(
        self,
        span: Span,
        range: Range<usize>,
        slack: usize,
        copy: &mut Vec<u8>,
    ) -> &[u8] {
        copy.resize(range.len() + slack, 0);
        self.copy(span, range.start, &mut copy[..range.len()]);
        copy
    }

    /// Starts fetching the start of a span's page list.
    #[inline(always)]
    pub fn prefetch_page_list(self, span: Span) {
        prefetch_line(self.page(span.head).as_ptr().cast());
    }

    #[inline(always)]
    fn entry(self, page: Page, index: usize) -> Page {
        Page::from_le_bytes(self.page(page).as_chunks().0[index])
    }

    #[inline(always)]
    fn page(self, page: Page) -> &'a [u8; PAGE_BYTES] {
        // SAFETY: page numbers come from the call's table and its spans' lists, and the caller of
        // `Arena::sample` keeps those pages mapped and unchanged.
        unsafe { &*self.base.add(page as usize * PAGE_BYTES).cast() }
    }
}

/// Asks the processor to bring values into its cache.
#[inline(always)]
pub(super) fn prefetch<T>(values: &[T]) {
    if !values.is_empty() {
        prefetch_guess(values, size_of_val(values));
    }
}

/// The same for bytes that may run on past a page, as if the span's next were its neighbour. It
/// nearly always is, and a wrong guess costs only time.
#[inline(always)]
pub(super) fn prefetch_guess<T>(from: &[T], bytes: usize) {
    // Counting from the start, and not by address, keeps the loop's length predictable.
    let start = from.as_ptr().cast::<i8>();
    let mut offset = 0;
    while offset < bytes {
        prefetch_line(start.wrapping_add(offset));
        offset += CACHE_LINE_BYTES;
    }
    prefetch_line(start.wrapping_add(bytes - 1));
}

#[inline(always)]
pub(super) fn prefetch_line(line: *const i8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: SSE is part of x86-64, and a prefetch cannot fault.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(line);
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch cannot fault, and changes no register or memory.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) line, options(nostack, readonly));
    }
}
