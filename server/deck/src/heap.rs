//! Returning freed memory to the system.

/// Has glibc give back the many small blocks that an import frees, which it would otherwise keep for
/// each thread that has run one.
#[expect(unsafe_code)]
pub fn trim() {
    // SAFETY: it takes the allocator's own locks, and touches only what is free.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::malloc_trim(0);
    }
}
