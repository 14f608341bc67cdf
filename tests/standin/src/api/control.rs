//! What [`Gpu`](crate::Gpu) can do, as C functions for `tests/support/standin.py`.

use std::ffi::c_char;

use super::{read_text, write_text};
use crate::control::{Counts, MOTIONDECK_STANDIN_CONTROL as CONTROL};
use crate::driver::Driver;

#[unsafe(no_mangle)]
extern "C" fn standin_add_device() -> usize {
    (CONTROL.add_device)()
}

#[unsafe(no_mangle)]
extern "C" fn standin_counts(device: usize, counts: &mut Counts) {
    *counts = (CONTROL.counts)(device);
}

#[unsafe(no_mangle)]
unsafe extern "C" fn standin_fail(device: usize, function: *const c_char, after: u32, code: u32) {
    // SAFETY: the name is a C string.
    (CONTROL.fail)(device, unsafe { read_text(function) }.expect("it is text"), after, code);
}

#[unsafe(no_mangle)]
extern "C" fn standin_set_memory(device: usize, bytes: u64) {
    (CONTROL.set_memory)(device, bytes);
}

#[unsafe(no_mangle)]
extern "C" fn standin_set_features(device: usize, available: bool, exports: bool, pools: bool) {
    Driver::lock().devices[device].features = crate::Features { available, exports, pools };
}

/// Writes them one to a line, as far as they fit.
#[unsafe(no_mangle)]
unsafe extern "C" fn standin_take_violations(device: usize, text: *mut c_char, capacity: usize) {
    let lines = std::mem::take(&mut Driver::lock().devices[device].violations).join("\n");
    // SAFETY: the caller gives a buffer of this capacity.
    unsafe { write_text(text, capacity, &lines) };
}

/// Lets the device catch up, as a GPU would by itself. No call is made, so none is counted.
#[unsafe(no_mangle)]
extern "C" fn standin_catch_up(device: usize) {
    Driver::lock().drain(device);
}

#[unsafe(no_mangle)]
extern "C" fn standin_retire(device: usize) {
    (CONTROL.retire)(device);
}
