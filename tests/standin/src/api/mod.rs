//! The exported functions, with the names and signatures of `cuda.h`. They only move arguments.
//!
//! Pointers to single values arrive as `Option`s of references, which have the same ABI. Each
//! function trusts its pointers as far as the CUDA function of its name does.
#![allow(unsafe_code)]

mod control;
mod device;
mod graph;
mod memory;
mod module;
mod stream;

use std::ffi::{CStr, c_char};
use std::mem::MaybeUninit;

use crate::driver::{About, Driver};
use crate::error::{Error, Result, require};

/// Where a function puts its result.
type Out<'a, T> = Option<&'a mut MaybeUninit<T>>;

fn call(function: &'static str, about: About, body: impl FnOnce(&mut Driver) -> Result) -> u32 {
    Driver::lock().call(function, about, body).map_or_else(|error| error.0, |()| 0)
}

fn answer<T>(
    function: &'static str,
    about: About,
    out: Out<T>,
    body: impl FnOnce(&mut Driver) -> Result<T>,
) -> u32 {
    call(function, about, |driver| {
        out.ok_or(Error::INVALID_VALUE)?.write(body(driver)?);
        Ok(())
    })
}

/// # Safety
/// `text` is null, or a C string that outlives the result.
unsafe fn read_text<'a>(text: *const c_char) -> Result<&'a str> {
    require(!text.is_null(), Error::INVALID_VALUE)?;
    // SAFETY: the caller promises it.
    unsafe { CStr::from_ptr(text) }.to_str().map_err(|_| Error::INVALID_VALUE)
}

/// Writes as much of `text` as fits with a closing NUL, and says how much that was.
///
/// # Safety
/// `buffer` is null, or writable for `capacity` bytes.
unsafe fn write_text(buffer: *mut c_char, capacity: usize, text: &str) -> usize {
    if buffer.is_null() || capacity == 0 {
        return 0;
    }
    let length = text.len().min(capacity - 1);
    // SAFETY: `length + 1` is at most `capacity`.
    unsafe {
        buffer.copy_from_nonoverlapping(text.as_ptr().cast(), length);
        buffer.add(length).write(0);
    }
    length
}
