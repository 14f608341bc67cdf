//! Page-locked host memory.

#![expect(unsafe_code, reason = "calls the driver")]

use std::ops::Range;

use cudarc::driver::{result, sys};
use motiondeck_shared::error::Result;

use super::driver::{Check, Context};

/// Page-locked host memory, which copies and kernels reach directly.
pub(super) struct Pinned {
    context: Context,
    host: *mut u8,
    /// The address at which a kernel sees this memory.
    pub address: u64,
    pub bytes: usize,
}

// SAFETY: the value owns its memory, and borrows it out under the usual borrowing rules.
unsafe impl Send for Pinned {}
// SAFETY: as above.
unsafe impl Sync for Pinned {}

impl Pinned {
    pub fn zeroed(context: &Context, bytes: usize) -> Result<Self> {
        let flags = sys::CU_MEMHOSTALLOC_DEVICEMAP;
        // SAFETY: the memory is zeroed below, before anything reads it.
        let host = context
            .enter(|| unsafe { result::malloc_host(bytes, flags) }.check("pin host memory"))?;
        let mut pinned = Self { context: context.clone(), host: host.cast(), address: 0, bytes };
        // SAFETY: `host` is a fresh mapped allocation of `bytes` bytes.
        context.enter(|| unsafe {
            pinned.host.write_bytes(0, bytes);
            sys::cuMemHostGetDevicePointer_v2(&mut pinned.address, host, 0).check("map host memory")
        })?;
        Ok(pinned)
    }

    /// # Safety
    /// No work on any stream uses the memory while the slice lives.
    pub unsafe fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: the contracts are the same.
        unsafe { self.part_mut(0..self.bytes) }
    }

    /// # Safety
    /// No work on any stream uses this part of the memory while the slice lives.
    pub unsafe fn part_mut(&mut self, part: Range<usize>) -> &mut [u8] {
        assert!(part.start <= part.end && part.end <= self.bytes);
        // SAFETY: the allocation is ours and initialised, and the caller keeps the device out.
        unsafe { std::slice::from_raw_parts_mut(self.host.add(part.start), part.len()) }
    }

    /// One word, which the device may write at any time.
    pub fn word(&self, index: usize) -> &std::sync::atomic::AtomicU32 {
        assert!(index < self.bytes / 4);
        // SAFETY: the word is within the allocation and aligned, and only `&mut self` gives plain access.
        unsafe { std::sync::atomic::AtomicU32::from_ptr(self.host.cast::<u32>().add(index)) }
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        // SAFETY: the memory is freed once, and nothing borrows from it any more.
        self.context.dispose(|| unsafe { sys::cuMemFreeHost(self.host.cast()) });
    }
}
