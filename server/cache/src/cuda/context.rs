//! A device's primary context, the one that PyTorch uses too.
//!
//! Our wrappers sit on cudarc's raw layers, because its safe layer leaves its context current on the
//! caller's thread, which a trainer with several GPUs must not see.

#![expect(unsafe_code, reason = "calls the driver")]

use std::ptr::null_mut;
use std::sync::Arc;

use cudarc::driver::result;
use cudarc::driver::sys::{self, CUresult};
use motiondeck_shared::error::Result;

use super::driver::{Check, Handle};

/// A retained context. Clones share it.
#[derive(Clone)]
pub(super) struct Context(Arc<Retained>);

struct Retained {
    device: sys::CUdevice,
    raw: Handle<sys::CUctx_st>,
}

impl Context {
    /// `device` is one that the driver listed.
    pub fn retain(device: sys::CUdevice) -> Result<Self> {
        // SAFETY: `device` came from the driver, and `Retained` releases it.
        let raw =
            relaxed(|| unsafe { result::primary_ctx::retain(device) }).check("open the GPU")?;
        Ok(Self(Arc::new(Retained { device, raw: Handle(raw) })))
    }

    pub fn device(&self) -> sys::CUdevice {
        self.0.device
    }

    /// Makes the context current for one [`relaxed`] call, then restores the thread's own.
    pub fn enter<T>(&self, call: impl FnOnce() -> Result<T>) -> Result<T> {
        // SAFETY: the context is retained for as long as `self` lives.
        unsafe { sys::cuCtxPushCurrent_v2(self.0.raw.0) }.check("select the GPU")?;
        let answer = relaxed(call);
        // SAFETY: this pops what was just pushed.
        let restored = unsafe { sys::cuCtxPopCurrent_v2(&mut null_mut()) };
        answer.and_then(|answer| restored.check("restore the thread's GPU").map(|()| answer))
    }

    /// [`Self::enter`] for a destructor, which has no one to report to.
    pub fn dispose(&self, call: impl FnOnce() -> CUresult) {
        let _ = self.enter(|| call().check("free a resource"));
    }
}

impl Drop for Retained {
    fn drop(&mut self) {
        // SAFETY: it was retained once, and everything made in it has a `Context` and so is gone.
        let _ = relaxed(|| unsafe { result::primary_ctx::release(self.device) });
    }
}

/// Runs driver calls in the relaxed capture mode. In the default mode, a load or a trim on any
/// thread would break a graph capture that a trainer has under way, though it is no part of it.
fn relaxed<T>(call: impl FnOnce() -> T) -> T {
    let mut mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
    // SAFETY: it swaps one value with the thread's.
    let mut swap = || unsafe { sys::cuThreadExchangeStreamCaptureMode(&mut mode) }.result();
    let swapped = swap();
    let answer = call();
    let _ = swapped.and_then(|()| swap());
    answer
}
