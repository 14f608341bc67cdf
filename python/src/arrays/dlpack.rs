//! DLPack capsules. Callers' may be of version 1 or from before versions. Ours are always of the
//! older kind, which every consumer reads.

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

const INT: u8 = 0;
const UINT: u8 = 1;
const FLOAT: u8 = 2;
const BFLOAT: u8 = 4;
const BOOL: u8 = 6;

/// The flags of a tensor that is read-only, or is a copy in which writes would be lost.
const NOT_WRITABLE: u64 = 0b11;

#[repr(C)]
struct DLTensor {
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

/// It takes a pointer to the struct that holds it.
type Deleter = Option<unsafe extern "C" fn(*mut c_void)>;

#[repr(C)]
struct DLManagedTensor {
    tensor: DLTensor,
    context: *mut c_void,
    deleter: Deleter,
}

#[repr(C)]
struct DLManagedTensorVersioned {
    version: [u32; 2],
    context: *mut c_void,
    deleter: Deleter,
    flags: u64,
    tensor: DLTensor,
}

const LEGACY: &CStr = c"dltensor";
const VERSIONED: &CStr = c"dltensor_versioned";

/// A capsule's content. A consumer takes it over by renaming the capsule, and then calls its deleter.
struct Content {
    array: RawArray,
    address: usize,
    deleter: Deleter,
    used_name: &'static CStr,
}

impl Content {
    fn of(capsule: &Bound<PyCapsule>) -> PyResult<Self> {
        let is_legacy = capsule.is_valid_checked(Some(LEGACY));
        let pointer = capsule.pointer_checked(Some(if is_legacy { LEGACY } else { VERSIONED }))?;
        // SAFETY: the name says what it holds, and every version starts with its number.
        let (tensor, flags, deleter, used_name) = unsafe {
            if is_legacy {
                let managed = pointer.cast::<DLManagedTensor>().as_ref();
                (&managed.tensor, 0, managed.deleter, c"used_dltensor")
            } else if let major @ (0 | 2..) = pointer.cast::<u32>().read() {
                return Err(PyBufferError::new_err(format!("cannot read DLPack version {major}")));
            } else {
                let managed = pointer.cast::<DLManagedTensorVersioned>().as_ref();
                (&managed.tensor, managed.flags, managed.deleter, c"used_dltensor_versioned")
            }
        };
        let address = pointer.as_ptr().expose_provenance();
        Ok(Self { array: describe(tensor, flags)?, address, deleter, used_name })
    }
}

/// A consumed capsule, whose producer is told when we are done with the array.
#[pyclass(frozen, module = "motiondeck._native")]
pub struct ManagedTensor {
    content: Content,
    _capsule: Py<PyCapsule>,
}

#[pymethods]
impl ManagedTensor {
    /// `is_bool` says that the bytes are booleans, which their library could export only as integers.
    #[new]
    #[pyo3(signature = (capsule, is_bool=false))]
    fn new(capsule: Bound<PyCapsule>, is_bool: bool) -> PyResult<Self> {
        let mut content = Content::of(&capsule)?;
        if is_bool && content.array.dtype == Dtype::Uint(1) {
            content.array.dtype = Dtype::Bool;
        }
        // SAFETY: it is a valid capsule, and the name is static.
        unsafe { ffi::PyCapsule_SetName(capsule.as_ptr(), content.used_name.as_ptr()) };
        Ok(Self { content, _capsule: capsule.unbind() })
    }
}

impl Drop for ManagedTensor {
    fn drop(&mut self) {
        let Some(deleter) = self.content.deleter else { return };
        // A deleter may run Python code, which must not meet an exception that is on its way out.
        let raised = Python::try_attach(PyErr::take).flatten();
        // SAFETY: consuming the capsule made this one call ours to make.
        unsafe { deleter(with_exposed_provenance_mut(self.content.address)) };
        if let Some(raised) = raised {
            Python::try_attach(|py| raised.restore(py));
        }
    }
}

/// A view of a [`ManagedTensor`], or of a bare capsule. That is left unconsumed, which is quicker, so
/// its own destructor frees the tensor.
pub fn view(owner: &Bound<PyAny>) -> PyResult<View> {
    let array = match owner.cast_exact::<ManagedTensor>() {
        Ok(tensor) => tensor.get().content.array.clone(),
        Err(_) => Content::of(owner.cast()?)?.array,
    };
    // SAFETY: the tensor describes its memory, and `owner` keeps the tensor.
    Ok(unsafe { View::new(array, owner.clone().unbind()) })
}

fn describe(tensor: &DLTensor, flags: u64) -> PyResult<RawArray> {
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
    let shape: Axes<usize> = axes(tensor.shape).map(|size| size as usize).collect();
    if tensor.data.is_null() && !shape.contains(&0) {
        return Err(PyBufferError::new_err("an array has no memory behind it"));
    }
    let address = tensor.data.expose_provenance() + tensor.byte_offset as usize;
    let location = match tensor.device {
        [CPU | CUDA_HOST, _] => Location::Host,
        [CUDA | CUDA_MANAGED, gpu] => Location::Cuda(gpu as u32),
        [kind, _] => Location::Other(kind),
    };
    let mut array = RawArray::contiguous(address, location, dtype, &shape);
    array.is_writable = flags & NOT_WRITABLE == 0;
    if !tensor.strides.is_null() {
        array.strides = axes(tensor.strides).map(|stride| stride * dtype.bytes() as i64).collect();
    }
    Ok(array)
}

/// What a consumer is given a pointer to, followed by what that points at.
#[repr(C)]
struct Package {
    managed: DLManagedTensor,
    _lists: [Vec<i64>; 2],
    _owner: Box<dyn Send>,
}

/// A capsule of an array on a GPU. Its consumer may drop `owner` on any thread.
pub fn export<'py>(
    py: Python<'py>,
    array: &RawArray,
    gpu: u32,
    owner: Box<dyn Send>,
) -> PyResult<Bound<'py, PyCapsule>> {
    let bytes = array.dtype.bytes();
    let shape = Vec::from_iter(array.shape.iter().map(|&size| size as i64));
    let strides = Vec::from_iter(array.strides.iter().map(|stride| stride / bytes as i64));
    let tensor = DLTensor {
        data: std::ptr::without_provenance_mut(array.address),
        device: [CUDA, gpu as i32],
        axes: shape.len() as i32,
        code: match array.dtype {
            Dtype::Int(_) => INT,
            Dtype::Float(_) => FLOAT,
            Dtype::Bool => BOOL,
            Dtype::Uint(_) | Dtype::Other(_) => UINT,
        },
        bits: 8 * bytes as u8,
        lanes: 1,
        shape: shape.as_ptr(),
        strides: strides.as_ptr(),
        byte_offset: 0,
    };
    let managed = DLManagedTensor { tensor, context: std::ptr::null_mut(), deleter: Some(free) };
    let package = Box::new(Package { managed, _lists: [shape, strides], _owner: owner });
    let pointer = NonNull::from(Box::leak(package)).cast();
    // SAFETY: the package lives until its consumer, or else the capsule's destructor, frees it.
    unsafe { PyCapsule::new_with_pointer_and_destructor(py, pointer, LEGACY, Some(free_unused)) }
}

unsafe extern "C" fn free(managed: *mut c_void) {
    // SAFETY: `managed` is the first field of a leaked package, and DLPack calls a deleter once.
    drop(unsafe { Box::from_raw(managed.cast::<Package>()) });
}

/// A consumer renames the capsule, and then frees the package itself.
unsafe extern "C" fn free_unused(capsule: *mut ffi::PyObject) {
    // SAFETY: Python passes the capsule, which still owns the package if it has its first name.
    unsafe {
        if ffi::PyCapsule_IsValid(capsule, LEGACY.as_ptr()) == 1 {
            free(ffi::PyCapsule_GetPointer(capsule, LEGACY.as_ptr()));
        }
    }
}
