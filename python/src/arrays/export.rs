//! DLPack capsules of our own arrays.

#![expect(unsafe_code, reason = "speaks a C interface")]

use std::any::Any;
use std::ffi::CStr;
use std::ptr::NonNull;

use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use super::Dtype;
use super::dlpack::{
    BOOL, CUDA, DLManagedTensor, DLManagedTensorVersioned, DLTensor, FLOAT, INT, LEGACY, UINT,
    VERSIONED, row_major,
};

/// A contiguous array on a GPU, to hand out. Its consumer may drop `owner` on any thread.
pub struct Export {
    pub address: u64,
    pub gpu: u32,
    pub dtype: Dtype,
    pub shape: Vec<usize>,
    pub owner: Box<dyn Any + Send>,
}

/// What a consumer is given a pointer to, followed by what that points at.
#[repr(C)]
struct Package<M> {
    managed: M,
    _lists: [Vec<i64>; 2],
    _owner: Box<dyn Any + Send>,
}

trait Managed: Sized {
    const NAME: &CStr;
    fn new(tensor: DLTensor) -> Self;
}

impl Managed for DLManagedTensor {
    const NAME: &CStr = LEGACY;
    fn new(tensor: DLTensor) -> Self {
        Self { tensor, context: std::ptr::null_mut(), deleter: Some(free) }
    }
}

impl Managed for DLManagedTensorVersioned {
    const NAME: &CStr = VERSIONED;
    fn new(tensor: DLTensor) -> Self {
        let context = std::ptr::null_mut();
        Self { version: [1, 0], context, deleter: Some(free), flags: 0, tensor }
    }
}

impl Export {
    pub fn into_capsule(self, py: Python, is_versioned: bool) -> PyResult<Bound<PyCapsule>> {
        if is_versioned {
            self.package::<DLManagedTensorVersioned>(py)
        } else {
            self.package::<DLManagedTensor>(py)
        }
    }

    fn package<M: Managed>(self, py: Python) -> PyResult<Bound<PyCapsule>> {
        let lists =
            [self.shape.iter().map(|&size| size as i64).collect(), row_major(&self.shape).to_vec()];
        let tensor = DLTensor {
            data: std::ptr::without_provenance_mut(self.address as usize),
            device: [CUDA, self.gpu as i32],
            axes: self.shape.len() as i32,
            code: match self.dtype {
                Dtype::Int(_) => INT,
                Dtype::Float(_) => FLOAT,
                Dtype::Bool => BOOL,
                Dtype::Uint(_) | Dtype::Other(_) => UINT,
            },
            bits: 8 * self.dtype.bytes() as u8,
            lanes: 1,
            shape: lists[0].as_ptr(),
            strides: lists[1].as_ptr(),
            byte_offset: 0,
        };
        let package =
            Box::new(Package { managed: M::new(tensor), _lists: lists, _owner: self.owner });
        let pointer = NonNull::from(Box::leak(package)).cast();
        // SAFETY: the package lives until its consumer, or else the capsule's destructor, frees it.
        unsafe {
            PyCapsule::new_with_pointer_and_destructor(py, pointer, M::NAME, Some(free_unused::<M>))
        }
    }
}

unsafe extern "C" fn free<M>(managed: *mut M) {
    // SAFETY: `managed` is the first field of a leaked package, and DLPack calls a deleter once.
    drop(unsafe { Box::from_raw(managed.cast::<Package<M>>()) });
}

/// A consumer renames the capsule, and then frees the package itself.
unsafe extern "C" fn free_unused<M: Managed>(capsule: *mut ffi::PyObject) {
    // SAFETY: Python passes the capsule, which still owns the package if it has its first name.
    unsafe {
        if ffi::PyCapsule_IsValid(capsule, M::NAME.as_ptr()) == 1 {
            free::<M>(ffi::PyCapsule_GetPointer(capsule, M::NAME.as_ptr()).cast());
        }
    }
}
