//! Returning freed memory to the system.

/// An import frees many small blocks, which glibc would keep, once for each thread that has run one.
#[expect(unsafe_code)]
pub fn give_back() {
    // SAFETY: it takes the allocator's own locks, and touches only what is free.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::malloc_trim(0);
    }
}
