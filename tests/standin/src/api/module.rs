//! Modules and launches.

use std::ffi::c_char;
use std::slice;

use super::{Out, answer, call, read_text, write_text};
use crate::driver::{About, Handle};
use crate::error::{Error, Result, require};
use crate::module::Shape;
use crate::ptx::Entry;

#[unsafe(no_mangle)]
unsafe extern "C" fn cuModuleLoadDataEx(
    module: Out<Handle>,
    image: *const c_char,
    count: u32,
    options: *const u32,
    values: *mut usize,
) -> u32 {
    const ERROR_LOG_BUFFER: u32 = 5;
    const ERROR_LOG_BUFFER_SIZE: u32 = 6;
    answer("cuModuleLoadDataEx", About::CurrentContext, module, |driver| {
        require(count == 0 || !(options.is_null() || values.is_null()), Error::INVALID_VALUE)?;
        let mut buffer = std::ptr::null_mut();
        let mut capacity = &mut 0;
        for index in 0..count as usize {
            // SAFETY: both arrays have `count` elements.
            match unsafe { (*options.add(index), &mut *values.add(index)) } {
                (ERROR_LOG_BUFFER, value) => buffer = *value as *mut c_char,
                (ERROR_LOG_BUFFER_SIZE, value) => capacity = value,
                (option, _) => return Err(driver.not_modelled(&format!("JIT option {option}"))),
            }
        }
        let mut log = String::new();
        // SAFETY: PTX is a C string.
        let loaded = driver.load_module(unsafe { read_text(image) }?, &mut log);
        // SAFETY: the caller gives a buffer of this capacity.
        *capacity = unsafe { write_text(buffer, *capacity, &log) };
        loaded
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuModuleGetFunction(
    function: Out<Handle>,
    module: Handle,
    name: *const c_char,
) -> u32 {
    answer("cuModuleGetFunction", About::Handle(module), function, |driver| {
        // SAFETY: the name is a C string.
        driver.function(module, unsafe { read_text(name) }?)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuModuleUnload(module: Handle) -> u32 {
    call("cuModuleUnload", About::Handle(module), |driver| driver.unload_module(module))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuLaunchKernel(
    function: Handle,
    grid_x: u32,
    grid_y: u32,
    grid_z: u32,
    block_x: u32,
    block_y: u32,
    block_z: u32,
    shared_bytes: u32,
    stream: Handle,
    parameters: *const *const u8,
    extra: *const usize,
) -> u32 {
    let grid = [grid_x, grid_y, grid_z];
    let block = [block_x, block_y, block_z];
    call("cuLaunchKernel", About::Handle(function), |driver| {
        driver.launch(function, Shape { grid, block, shared_bytes }, stream, |entry| {
            match (parameters.is_null(), extra.is_null()) {
                // SAFETY: the contracts are the same.
                (false, true) => Ok(unsafe { pack_parameters(entry, parameters) }),
                // SAFETY: the contracts are the same.
                (true, false) => unsafe { packed_in_extra(extra) },
                _ => Err(Error::INVALID_VALUE),
            }
        })
    })
}

/// # Safety
/// `parameters` holds a pointer to a value for each parameter of `entry`.
unsafe fn pack_parameters(entry: &Entry, parameters: *const *const u8) -> Vec<u8> {
    let mut packed = vec![0; entry.argument_size()];
    for (index, place) in entry.parameters.iter().enumerate() {
        // SAFETY: the caller promises it.
        let value = unsafe { slice::from_raw_parts(*parameters.add(index), place.len()) };
        packed[place.clone()].copy_from_slice(value);
    }
    packed
}

/// # Safety
/// `extra` holds pairs of a key and a valid pointer, and then the end key.
unsafe fn packed_in_extra(mut extra: *const usize) -> Result<Vec<u8>> {
    const END: usize = 0;
    const BUFFER_POINTER: usize = 1;
    const BUFFER_SIZE: usize = 2;
    let mut buffer = std::ptr::null::<u8>();
    let mut size = None;
    // SAFETY: the caller promises it.
    unsafe {
        while *extra != END {
            match *extra {
                BUFFER_POINTER => buffer = *extra.add(1) as *const u8,
                BUFFER_SIZE => size = (*extra.add(1) as *const usize).as_ref(),
                _ => return Err(Error::INVALID_VALUE),
            }
            extra = extra.add(2);
        }
        require(!buffer.is_null(), Error::INVALID_VALUE)?;
        Ok(slice::from_raw_parts(buffer, *size.ok_or(Error::INVALID_VALUE)?).to_vec())
    }
}
