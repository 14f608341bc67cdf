//! DLPack capsules, of version 1 and from before versions: borrowing callers' and making our own.

#![expect(unsafe_code, reason = "speaks a C interface")]

use std::any::Any;
use std::ffi::{CStr, c_void};
use std::ptr::NonNull;

use pyo3::exceptions::PyBufferError;
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use super::view::{Dtype, Place, View};

const CPU: i32 = 1;
pub const CUDA: i32 = 2;
const CUDA_HOST: i32 = 3;
const CUDA_MANAGED: i32 = 13;

const INT: u8 = 0;
const UINT: u8 = 1;
const FLOAT: u8 = 2;
const BFLOAT: u8 = 4;
const BOOL: u8 = 6;

/// Read-only, or a copy, where writes would be lost.
const NOT_WRITABLE: u64 = 0b11;

#[repr(C)]
struct Tensor {
    data: *mut c_void,
    device: [i32; 2],
    axes: i32,
    code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    /// In elements. Null for a contiguous array.
    strides: *const i64,
    byte_offset: u64,
}

#[repr(C)]
struct Legacy {
    tensor: Tensor,
    context: *mut c_void,
    deleter: Option<unsafe extern "C" fn(*mut Self)>,
}

#[repr(C)]
struct Versioned {
    version: [u32; 2],
    context: *mut c_void,
    deleter: Option<unsafe extern "C" fn(*mut Self)>,
    flags: u64,
    tensor: Tensor,
}

const LEGACY: &CStr = c"dltensor";
const VERSIONED: &CStr = c"dltensor_versioned";

/// The capsule is left unconsumed, so its own destructor ends the loan.
pub fn view(capsule: &Bound<PyCapsule>) -> PyResult<View> {
    let (tensor, flags) = if capsule.is_valid_checked(Some(LEGACY)) {
        // SAFETY: the name says what it holds, and nothing else has the capsule to consume it.
        (unsafe { &capsule.pointer_checked(Some(LEGACY))?.cast::<Legacy>().as_ref().tensor }, 0)
    } else {
        let pointer = capsule.pointer_checked(Some(VERSIONED))?;
        // SAFETY: as above. Every version starts with its number.
        let [major, _] = unsafe { pointer.cast::<[u32; 2]>().read() };
        if major != 1 {
            return Err(PyBufferError::new_err(format!("cannot read DLPack version {major}")));
        }
        // SAFETY: as above.
        let managed = unsafe { pointer.cast::<Versioned>().as_ref() };
        (&managed.tensor, managed.flags)
    };
    let dtype = match (tensor.code, tensor.bits, tensor.lanes) {
        (INT, bits @ (8 | 16 | 32 | 64), 1) => Dtype::Int(bits / 8),
        (UINT, bits @ (8 | 16 | 32 | 64), 1) => Dtype::Uint(bits / 8),
        (FLOAT, bits @ (16 | 32 | 64), 1) => Dtype::Float(bits / 8),
        (BFLOAT, 16, 1) => Dtype::Other("bfloat16"),
        (BOOL, 8, 1) => Dtype::Bool,
        _ => Dtype::Other("not of real numbers"),
    };
    // SAFETY: a list that is not null has an entry for each axis.
    let axes = |list: *const i64| (0..tensor.axes as usize).map(move |at| unsafe { *list.add(at) });
    let shape: Vec<usize> = axes(tensor.shape).map(|size| size as usize).collect();
    let mut strides =
        if tensor.strides.is_null() { row_major(&shape) } else { axes(tensor.strides).collect() };
    strides.iter_mut().for_each(|stride| *stride *= dtype.bytes() as i64);
    if tensor.data.is_null() && !shape.contains(&0) {
        return Err(PyBufferError::new_err("an array has no memory behind it"));
    }
    Ok(View {
        address: tensor.data.expose_provenance() + tensor.byte_offset as usize,
        place: match tensor.device {
            [CPU | CUDA_HOST, _] => Place::Host,
            [CUDA | CUDA_MANAGED, gpu] => Place::Cuda(gpu as u32),
            [kind, _] => Place::Elsewhere(kind),
        },
        dtype,
        shape,
        strides,
        is_writable: flags & NOT_WRITABLE == 0,
        _owner: capsule.clone().into_any().unbind(),
    })
}

fn row_major(shape: &[usize]) -> Vec<i64> {
    (1..=shape.len()).map(|next| shape[next..].iter().product::<usize>() as i64).collect()
}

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
struct Loan<M> {
    managed: M,
    _lists: [Vec<i64>; 2],
    _owner: Box<dyn Any + Send>,
}

trait Managed: Sized {
    const NAME: &CStr;
    fn new(tensor: Tensor) -> Self;
}

impl Managed for Legacy {
    const NAME: &CStr = LEGACY;
    fn new(tensor: Tensor) -> Self {
        Self { tensor, context: std::ptr::null_mut(), deleter: Some(end_loan) }
    }
}

impl Managed for Versioned {
    const NAME: &CStr = VERSIONED;
    fn new(tensor: Tensor) -> Self {
        let context = std::ptr::null_mut();
        Self { version: [1, 0], context, deleter: Some(end_loan), flags: 0, tensor }
    }
}

impl Export {
    pub fn into_capsule(self, py: Python, is_versioned: bool) -> PyResult<Bound<PyCapsule>> {
        if is_versioned { self.lend::<Versioned>(py) } else { self.lend::<Legacy>(py) }
    }

    fn lend<M: Managed>(self, py: Python) -> PyResult<Bound<PyCapsule>> {
        let lists = [self.shape.iter().map(|&size| size as i64).collect(), row_major(&self.shape)];
        let tensor = Tensor {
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
        let loan = Box::new(Loan { managed: M::new(tensor), _lists: lists, _owner: self.owner });
        let pointer = NonNull::from(Box::leak(loan)).cast();
        // SAFETY: the loan lives until its consumer, or else the capsule's destructor, ends it.
        unsafe {
            PyCapsule::new_with_pointer_and_destructor(py, pointer, M::NAME, Some(end_unused::<M>))
        }
    }
}

unsafe extern "C" fn end_loan<M>(managed: *mut M) {
    // SAFETY: `managed` is the first field of a leaked loan, and DLPack calls a deleter once.
    drop(unsafe { Box::from_raw(managed.cast::<Loan<M>>()) });
}

/// A consumer renames the capsule, and then ends the loan itself.
unsafe extern "C" fn end_unused<M: Managed>(capsule: *mut ffi::PyObject) {
    // SAFETY: Python passes the capsule, which still owns the loan if it has its first name.
    unsafe {
        if ffi::PyCapsule_IsValid(capsule, M::NAME.as_ptr()) == 1 {
            end_loan::<M>(ffi::PyCapsule_GetPointer(capsule, M::NAME.as_ptr()).cast());
        }
    }
}
