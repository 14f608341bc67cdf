//! Calls the kernels that `build.rs` compiled as C++. The types mirror those in `kernels/`.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char};

use crate::control::Counts;
use crate::driver::Handle;
use crate::memory::{Finding, Memory};
use crate::stream::Tick;

/// A range of device addresses that a launch may use.
#[repr(C)]
pub struct Window {
    pub start: u64,
    pub size: u64,
    pub bytes: *mut u8,
    pub stamps: *mut Tick,
    pub writable: bool,
}

#[repr(C)]
struct Run {
    windows: *const Window,
    window_count: u64,
    blocks: u32,
    block_size: u32,
    issued: Tick,
    corrupt: bool,
    finding: Finding,
    stored_bytes: u64,
    stored_sectors: u64,
}

#[repr(C)]
pub struct Kernel {
    name: *const c_char,
    pub argument_size: usize,
    run: unsafe extern "C" fn(*mut Run, *const u8),
}

// SAFETY: a `Kernel` is a constant, and its name points to another.
unsafe impl Sync for Kernel {}

unsafe extern "C" {
    safe fn standin_kernel(index: u64) -> Option<&'static Kernel>;
}

impl Kernel {
    pub fn find(name: &str) -> Option<&'static Kernel> {
        (0..).map_while(|index| standin_kernel(index)).find(|kernel| kernel.name() == name)
    }

    pub fn name(&self) -> &'static str {
        // SAFETY: the name is a string literal.
        unsafe { CStr::from_ptr(self.name) }.to_str().expect("kernel names are ASCII")
    }
}

#[derive(Clone)]
pub struct Launch {
    pub function: Handle,
    pub kernel: &'static Kernel,
    pub blocks: u32,
    pub block_size: u32,
    pub argument: Vec<u8>,
    pub corrupt: bool,
}

impl Launch {
    /// Runs every thread, and returns the first fault or, failing that, the first doubtful access.
    pub fn run(
        &self,
        memory: &mut Memory,
        device: usize,
        issued: Tick,
        counts: &mut Counts,
    ) -> Finding {
        assert_eq!(self.argument.len(), self.kernel.argument_size);
        let windows = memory.windows(device, issued);
        let mut run = Run {
            windows: windows.as_ptr(),
            window_count: windows.len() as u64,
            blocks: self.blocks,
            block_size: self.block_size,
            issued,
            corrupt: self.corrupt,
            finding: Finding::default(),
            stored_bytes: 0,
            stored_sectors: 0,
        };
        // SAFETY: the argument has the kernel's size, and the kernel stays inside the windows.
        // Borrowing the one `Memory` keeps them mapped, and keeps other kernels out.
        unsafe { (self.kernel.run)(&mut run, self.argument.as_ptr()) };
        counts.stored_bytes += run.stored_bytes;
        counts.stored_sectors += run.stored_sectors;
        run.finding
    }
}
