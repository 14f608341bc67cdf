//! The shared library's side of [`Gpu`](crate::Gpu).
#![allow(unsafe_code)]

use std::ffi::CStr;

use crate::driver::{Driver, Failure, Thread};
use crate::error::Error;

/// What a device holds now, and what it has been asked to do so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Counts {
    /// Device memory that this process has allocated and still holds. Imports do not count.
    pub device_bytes: u64,
    /// The most that `device_bytes` has been.
    pub peak_device_bytes: u64,
    /// Pinned host memory now allocated in the device's context.
    pub pinned_bytes: u64,
    /// Kernels launched, whether or not they have run.
    pub launches: u64,
    /// Copies issued, whether or not they have run.
    pub copies: u64,
    /// Calls that make the host wait: every `Synchronize`, and copies that block.
    pub syncs: u64,
    /// Allocations of device or pinned memory ever made.
    pub allocations: u64,
    /// Streams, events, modules and address reservations now alive.
    pub live_handles: u64,
    /// Bytes that kernels have stored, once they have run.
    pub stored_bytes: u64,
    /// The 32-byte sectors that a GPU would move for those stores.
    pub stored_sectors: u64,
}

/// What a device can do. By default, everything.
#[derive(Clone, Copy, Debug)]
pub struct Features {
    /// Whether its context can be retained.
    pub available: bool,
    /// Whether its memory can be shared through file descriptors.
    pub exports: bool,
    /// Whether it allocates and frees in stream order.
    pub pools: bool,
}

impl Default for Features {
    fn default() -> Self {
        Self { available: true, exports: true, pools: true }
    }
}

pub const SYMBOL: &CStr = c"MOTIONDECK_STANDIN_CONTROL";

type Receiver<'a> = &'a mut dyn FnMut(&str);

/// One compiler run makes both libraries, so they agree on Rust's ABI. They may not share an
/// allocator, so nothing owned crosses.
pub struct Control {
    pub add_device: fn() -> usize,
    pub counts: fn(usize) -> Counts,
    pub fail: fn(usize, &str, u32, u32),
    pub set_memory: fn(usize, u64),
    pub set_features: fn(usize, Features),
    pub take_violations: fn(usize, Receiver),
    pub retire: fn(usize),
}

#[unsafe(no_mangle)]
pub static MOTIONDECK_STANDIN_CONTROL: Control = Control {
    add_device: || Driver::lock().add_spare_device(),
    counts: |device| {
        let driver = Driver::lock();
        let reservations = driver.memory.reservations.values().filter(|r| r.device == Some(device));
        let live_handles = (driver.context_handles(device) + reservations.count()) as u64;
        Counts { live_handles, ..driver.devices[device].counts }
    },
    fail: |device, function, after, code| {
        let function = function.to_owned();
        let scope = Some((device, Thread::current()));
        Driver::lock().failures.push(Failure { function, after, error: Error(code), scope });
    },
    set_memory: |device, bytes| Driver::lock().devices[device].total_bytes = bytes,
    set_features: |device, features| Driver::lock().devices[device].features = features,
    take_violations: |device, receive| {
        Driver::lock().devices[device].violations.drain(..).for_each(|message| receive(&message));
    },
    retire: |device| {
        let mut driver = Driver::lock();
        driver.failures.retain(|failure| failure.scope.is_none_or(|(owner, _)| owner != device));
        driver.drain(device);
    },
};
