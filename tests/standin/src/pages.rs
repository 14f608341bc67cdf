//! Mappings, which go back to the system when dropped.
#![allow(unsafe_code)]

use std::os::fd::RawFd;

use crate::error::{Error, Result, require};

/// Every byte of fresh memory: NaN as a float, and out of range as an index.
const POISON: u8 = 0xff;

struct Mapping {
    start: *mut u8,
    size: usize,
}

// SAFETY: a mapping belongs to the process, not to a thread.
unsafe impl Send for Mapping {}

impl Mapping {
    fn new(size: u64, protection: i32, file: Option<RawFd>) -> Result<Self> {
        let size = size as usize;
        let (flags, file) = file
            .map_or((libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, -1), |file| (libc::MAP_SHARED, file));
        // SAFETY: the system picks the address, so nothing in use is replaced.
        let start = unsafe { libc::mmap(std::ptr::null_mut(), size, protection, flags, file, 0) };
        require(start != libc::MAP_FAILED, Error::OUT_OF_MEMORY)?;
        Ok(Self { start: start.cast(), size })
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: this value made the mapping, and nothing borrows from it any more.
        unsafe { libc::munmap(self.start.cast(), self.size) };
    }
}

/// Device addresses. Host code that follows one crashes, as it would with a GPU.
pub struct Addresses {
    pub start: u64,
    _mapping: Mapping,
}

impl Addresses {
    /// The padding for alignment also leaves a gap, so an overrun never lands in a neighbour.
    pub fn new(size: u64, alignment: u64) -> Result<Self> {
        let mapping = Mapping::new(size.saturating_add(alignment), libc::PROT_NONE, None)?;
        Ok(Self { start: (mapping.start as u64).next_multiple_of(alignment), _mapping: mapping })
    }
}

/// Readable and writable memory.
pub struct Pages(Mapping);

impl Pages {
    /// Costs nothing until it is touched.
    pub fn zeroed(size: u64) -> Result<Self> {
        Mapping::new(size, libc::PROT_READ | libc::PROT_WRITE, None).map(Self)
    }

    /// The start of a file, which stays in being for as long as this does.
    pub fn shared(file: RawFd, size: u64) -> Result<Self> {
        Mapping::new(size, libc::PROT_READ | libc::PROT_WRITE, Some(file)).map(Self)
    }

    pub fn poisoned(mut self) -> Self {
        let size = self.0.size;
        self.bytes(0, size).fill(POISON);
        self
    }

    pub fn start(&self) -> *mut u8 {
        self.0.start
    }

    pub fn bytes(&mut self, offset: usize, length: usize) -> &mut [u8] {
        assert!(offset + length <= self.0.size);
        // SAFETY: the range is mapped. Callers share pinned memory, but CUDA's contract keeps
        // them out of a range while work on it runs.
        unsafe { std::slice::from_raw_parts_mut(self.0.start.add(offset), length) }
    }

    pub fn words(&mut self) -> &mut [u32] {
        // SAFETY: the mapping is page-aligned and borrowed, and any bits make a `u32`.
        unsafe { std::slice::from_raw_parts_mut(self.0.start.cast(), self.0.size / 4) }
    }
}
