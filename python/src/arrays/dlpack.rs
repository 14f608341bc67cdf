//! DLPack capsules, of version 1 and from before versions, and borrowing callers' arrays through them.

#![expect(unsafe_code, reason = "speaks a C interface")]

use std::ffi::{CStr, c_void};
use std::ptr::{NonNull, with_exposed_provenance_mut};

use motiondeck_cache::array::{Axes, Dtype, Location, RawArray, View};
use pyo3::exceptions::PyBufferError;
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

const CPU: i32 = 1;
pub const CUDA: i32 = 2;
const CUDA_HOST: i32 = 3;
const CUDA_MANAGED: i32 = 13;

pub const INT: u8 = 0;
pub const UINT: u8 = 1;
pub const FLOAT: u8 = 2;
const BFLOAT: u8 = 4;
pub const BOOL: u8 = 6;

/// The flags of a tensor that is read-only, or is a copy in which writes would be lost.
const NOT_WRITABLE: u64 = 0b11;

#[repr(C)]
pub struct DLTensor {
    pub data: *mut c_void,
    pub device: [i32; 2],
    pub axes: i32,
    pub code: u8,
    pub bits: u8,
    pub lanes: u16,
    pub shape: *const i64,
    /// In elements. Null for a contiguous array.
    pub strides: *const i64,
    pub byte_offset: u64,
}

#[repr(C)]
pub struct DLManagedTensor {
    pub tensor: DLTensor,
    pub context: *mut c_void,
    pub deleter: Option<unsafe extern "C" fn(*mut Self)>,
}

#[repr(C)]
pub struct DLManagedTensorVersioned {
    pub version: [u32; 2],
    pub context: *mut c_void,
    pub deleter: Option<unsafe extern "C" fn(*mut Self)>,
    pub flags: u64,
    pub tensor: DLTensor,
}

pub const LEGACY: &CStr = c"dltensor";
pub const VERSIONED: &CStr = c"dltensor_versioned";

/// A capsule's content.
#[derive(Clone, Copy)]
struct Managed {
    address: usize,
    is_versioned: bool,
}

impl Managed {
    fn of(capsule: &Bound<PyCapsule>) -> PyResult<Self> {
        let is_versioned = !capsule.is_valid_checked(Some(LEGACY));
        let pointer: NonNull<c_void> =
            capsule.pointer_checked(Some(if is_versioned { VERSIONED } else { LEGACY }))?;
        // SAFETY: the name says what it holds, and every version starts with its number.
        if is_versioned && let major @ (0 | 2..) = unsafe { pointer.cast::<u32>().read() } {
            return Err(PyBufferError::new_err(format!("cannot read DLPack version {major}")));
        }
        Ok(Self { address: pointer.as_ptr().expose_provenance(), is_versioned })
    }

    fn pointer<T>(self) -> *mut T {
        with_exposed_provenance_mut(self.address)
    }
}

/// A consumed capsule, whose producer is told when we are done with the array.
#[pyclass(frozen, module = "motiondeck._native")]
pub struct ManagedTensor {
    managed: Managed,
    /// Whether the bytes are booleans, which their library could export only as integers.
    is_bool: bool,
    _capsule: Py<PyCapsule>,
}

#[pymethods]
impl ManagedTensor {
    #[new]
    #[pyo3(signature = (capsule, is_bool=false))]
    fn new(capsule: Bound<PyCapsule>, is_bool: bool) -> PyResult<Self> {
        let managed = Managed::of(&capsule)?;
        let used = if managed.is_versioned { c"used_dltensor_versioned" } else { c"used_dltensor" };
        // SAFETY: it is a valid capsule, and the name is static.
        unsafe { ffi::PyCapsule_SetName(capsule.as_ptr(), used.as_ptr()) };
        Ok(Self { managed, is_bool, _capsule: capsule.unbind() })
    }
}

impl ManagedTensor {
    pub fn view(this: &Bound<Self>) -> PyResult<View> {
        describe(this.get().managed, this.get().is_bool, this.as_any())
    }
}

impl Drop for ManagedTensor {
    fn drop(&mut self) {
        let legacy = self.managed.pointer::<DLManagedTensor>();
        let versioned = self.managed.pointer::<DLManagedTensorVersioned>();
        // A deleter may run Python code, which must not meet an exception that is on its way out.
        let raised = Python::try_attach(PyErr::take).flatten();
        // SAFETY: consuming the capsule made this one call ours to make.
        unsafe {
            if self.managed.is_versioned {
                (*versioned).deleter.map(|deleter| deleter(versioned))
            } else {
                (*legacy).deleter.map(|deleter| deleter(legacy))
            }
        };
        if let Some(raised) = raised {
            Python::try_attach(|py| raised.restore(py));
        }
    }
}

/// Leaves the capsule unconsumed, which is quicker, so its own destructor frees the tensor.
pub fn view(capsule: &Bound<PyCapsule>) -> PyResult<View> {
    describe(Managed::of(capsule)?, false, capsule.as_any())
}

fn describe(managed: Managed, is_bool: bool, owner: &Bound<PyAny>) -> PyResult<View> {
    // SAFETY: `Managed::of` checked the type, and `owner` keeps it.
    let (tensor, flags) = unsafe {
        if managed.is_versioned {
            (
                &(*managed.pointer::<DLManagedTensorVersioned>()).tensor,
                (*managed.pointer::<DLManagedTensorVersioned>()).flags,
            )
        } else {
            (&(*managed.pointer::<DLManagedTensor>()).tensor, 0)
        }
    };
    let dtype = match (tensor.code, tensor.bits, tensor.lanes) {
        (UINT, 8, 1) if is_bool => Dtype::Bool,
        (INT, bits @ (8 | 16 | 32 | 64), 1) => Dtype::Int(bits / 8),
        (UINT, bits @ (8 | 16 | 32 | 64), 1) => Dtype::Uint(bits / 8),
        (FLOAT, bits @ (16 | 32 | 64), 1) => Dtype::Float(bits / 8),
        (BFLOAT, 16, 1) => Dtype::Other("bfloat16"),
        (BOOL, 8, 1) => Dtype::Bool,
        _ => Dtype::Other("not of real numbers"),
    };
    // SAFETY: a list that is not null has an entry for each axis.
    let axes = |list: *const i64| (0..tensor.axes as usize).map(move |at| unsafe { *list.add(at) });
    let shape: Axes<usize> = axes(tensor.shape).map(|size| size as usize).collect();
    let mut strides =
        if tensor.strides.is_null() { row_major(&shape) } else { axes(tensor.strides).collect() };
    strides.iter_mut().for_each(|stride| *stride *= dtype.bytes() as i64);
    if tensor.data.is_null() && !shape.contains(&0) {
        return Err(PyBufferError::new_err("an array has no memory behind it"));
    }
    let array = RawArray {
        address: tensor.data.expose_provenance() + tensor.byte_offset as usize,
        location: match tensor.device {
            [CPU | CUDA_HOST, _] => Location::Host,
            [CUDA | CUDA_MANAGED, gpu] => Location::Cuda(gpu as u32),
            [kind, _] => Location::Other(kind),
        },
        dtype,
        shape,
        strides,
        is_writable: flags & NOT_WRITABLE == 0,
    };
    // SAFETY: the tensor describes its memory, and `owner` keeps the tensor.
    Ok(unsafe { View::new(array, owner.clone().unbind()) })
}

pub fn row_major(shape: &[usize]) -> Axes<i64> {
    (1..=shape.len()).map(|next| shape[next..].iter().product::<usize>() as i64).collect()
}
