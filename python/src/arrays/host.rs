//! NumPy arrays: views of the caller's, and new ones.
//!
//! The allocator gives large blocks back to the system as they are freed, and faulting fresh ones in
//! takes longer than sampling into them. So the memory of large results is kept for the next call.

#![expect(
    unsafe_code,
    reason = "speaks NumPy's C interface, and makes arrays without clearing them"
)]

use std::collections::VecDeque;
use std::ffi::{c_char, c_int, c_void};
use std::sync::Mutex;

use motiondeck::Sample;
use motiondeck_cache::array::{Dtype, Location, RawArray, View};
use numpy::{PyArrayDyn, PyArrayMethods};
use pyo3::exceptions::PyMemoryError;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyByteArray, PyCapsule, PyDict, PyTuple};

use crate::process::lock;

/// From this size on, glibc maps each block by itself.
const LARGE_BYTES: usize = 128 << 10;
const MAX_SPARE_BYTES: usize = 128 << 20;
/// A cache line, which is also what JAX needs to take an array with no copy.
const ALIGNMENT: usize = 64;

/// Blocks that no array uses any more, the latest first.
static SPARE: Mutex<VecDeque<Vec<u8>>> = Mutex::new(VecDeque::new());

/// NumPy's `PyArrayInterface`. The buffer protocol is not in the stable ABI before Python 3.11.
#[repr(C)]
struct ArrayInterface {
    two: c_int,
    axes: c_int,
    kind: c_char,
    bytes: c_int,
    flags: c_int,
    shape: *const isize,
    strides: *const isize,
    data: *mut c_void,
}

const NOT_SWAPPED: c_int = 0x200;
const WRITABLE: c_int = 0x400;

/// A view of a NumPy array.
pub(super) fn view(array: &Bound<PyAny>) -> PyResult<View> {
    let capsule = array.getattr(pyo3::intern!(array.py(), "__array_struct__"))?;
    let pointer = capsule.cast::<PyCapsule>()?.pointer_checked(None)?;
    // SAFETY: NumPy documents this as the capsule's content, and the capsule owns it.
    let array = unsafe { pointer.cast::<ArrayInterface>().as_ref() };
    // SAFETY: both lists have an entry for each axis.
    let axes =
        |list: *const isize| (0..array.axes as usize).map(move |at| unsafe { *list.add(at) });
    let array = RawArray {
        address: array.data.expose_provenance(),
        location: Location::Host,
        dtype: match (array.kind as u8, array.bytes as u8) {
            _ if array.flags & NOT_SWAPPED == 0 => Dtype::Other("of another byte order"),
            (b'i', bytes) => Dtype::Int(bytes),
            (b'u', bytes) => Dtype::Uint(bytes),
            (b'f', bytes) => Dtype::Float(bytes),
            (b'b', _) => Dtype::Bool,
            _ => Dtype::Other("not of real numbers"),
        },
        shape: axes(array.shape).map(|size| size as usize).collect(),
        strides: axes(array.strides).map(|stride| stride as i64).collect(),
        is_writable: array.flags & WRITABLE != 0,
    };
    // SAFETY: the capsule keeps the array that it describes.
    Ok(unsafe { View::new(array, capsule.unbind()) })
}

/// The memory under a large result. NumPy keeps it for as long as any view of that lives.
#[pyclass(frozen, module = "motiondeck._native")]
struct Block {
    memory: Vec<u8>,
    address: usize,
    shape: Vec<usize>,
}

#[pymethods]
impl Block {
    #[getter(__array_interface__)]
    fn interface<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let interface = PyDict::new(py);
        interface.set_item(pyo3::intern!(py, "version"), 3)?;
        interface.set_item(pyo3::intern!(py, "typestr"), pyo3::intern!(py, "<f4"))?;
        interface.set_item(pyo3::intern!(py, "shape"), PyTuple::new(py, &self.shape)?)?;
        interface.set_item(pyo3::intern!(py, "data"), (self.address, false))?;
        Ok(interface)
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        if self.memory.capacity() > MAX_SPARE_BYTES {
            return;
        }
        let mut spare = lock(&SPARE);
        let mut kept = 0;
        spare.push_front(std::mem::take(&mut self.memory));
        spare.retain(|block| {
            kept += block.capacity();
            kept <= MAX_SPARE_BYTES
        });
    }
}

/// A float32 array whose values are not set, and a view of it.
pub fn empty<'py>(py: Python<'py>, shape: &[usize]) -> PyResult<(Bound<'py, PyAny>, View)> {
    static AS_ARRAY: PyOnceLock<Py<PyAny>> = PyOnceLock::new();

    let bytes = shape.iter().fold(size_of::<f32>(), |bytes, &size| bytes.saturating_mul(size));
    let (array, address) = if bytes < LARGE_BYTES {
        // SAFETY: any bits are a float, and the caller fills the array before Python sees it.
        let array = unsafe { PyArrayDyn::<f32>::new(py, shape, false) };
        let address = array.data().expose_provenance();
        (array.into_any(), address)
    } else {
        let mut memory = take(bytes.saturating_add(ALIGNMENT))?;
        let address = memory.as_mut_ptr().expose_provenance().next_multiple_of(ALIGNMENT);
        let block = Block { memory, address, shape: shape.into() };
        (AS_ARRAY.import(py, "numpy", "asarray")?.call1((block,))?, address)
    };
    let floats = RawArray::contiguous(address, Location::Host, Dtype::Float(4), shape);
    // SAFETY: the array was just made with that address and shape.
    let view = unsafe { View::new(floats, array.clone().unbind()) };
    Ok((array, view))
}

fn take(bytes: usize) -> PyResult<Vec<u8>> {
    let mut spare = lock(&SPARE);
    let suits =
        |block: &Vec<u8>| (bytes..=bytes.saturating_add(bytes / 4)).contains(&block.capacity());
    if let Some(block) = spare.iter().position(suits).and_then(|at| spare.remove(at)) {
        return Ok(block);
    }
    let mut block = Vec::new();
    block.try_reserve_exact(bytes).map_err(|_| {
        PyMemoryError::new_err(format!("cannot allocate {bytes} bytes; sample fewer rows at once"))
    })?;
    Ok(block)
}

/// Gives the spare blocks back to the system.
pub fn trim() {
    lock(&SPARE).clear();
}

/// A copy of a sample's arrays, by name.
pub fn from_sample<'py>(py: Python<'py>, sample: &Sample) -> PyResult<Bound<'py, PyDict>> {
    let state = PyDict::new(py);
    for (name, shape, values) in sample.arrays() {
        state.set_item(name, vector(py, values, "float32")?.call_method1("reshape", (shape,))?)?;
    }
    Ok(state)
}

/// A one-axis array of these values, whose NumPy type is `dtype`.
pub fn vector<'py, T: bytemuck::NoUninit>(
    py: Python<'py>,
    values: &[T],
    dtype: &str,
) -> PyResult<Bound<'py, PyAny>> {
    static FROM_BUFFER: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    // Unlike `new`, this raises `MemoryError` where there is no room.
    let bytes = PyByteArray::new_with(py, size_of_val(values), |room| {
        room.copy_from_slice(bytemuck::cast_slice(values));
        Ok(())
    })?;
    FROM_BUFFER.import(py, "numpy", "frombuffer")?.call1((bytes, dtype))
}
