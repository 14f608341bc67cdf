//! NumPy arrays: views of the caller's, and new ones.
//!
//! The allocator gives large blocks back to the system as they are freed, and faulting fresh ones in
//! takes longer than sampling into them. So the memory of large results is kept for the next call.

#![expect(unsafe_code, reason = "reads NumPy's arrays in place, and does not clear new ones")]

use std::collections::VecDeque;
use std::sync::Mutex;

use motiondeck::Sample;
use motiondeck_cache::array::{Dtype, Location, RawArray, View};
use motiondeck_cache::sync::lock;
use numpy::ndarray::ArrayViewD;
use numpy::npyffi::NPY_ARRAY_WRITEABLE;
use numpy::prelude::*;
use numpy::{PyArrayDyn, PyUntypedArray};
use pyo3::exceptions::PyMemoryError;
use pyo3::prelude::*;
use pyo3::types::PyDict;

/// From this size on, glibc maps each block by itself.
const LARGE_BYTES: usize = 128 << 10;
const MAX_SPARE_BYTES: usize = 128 << 20;
/// A cache line, which is also what JAX needs to take an array with no copy.
const ALIGNMENT: usize = 64;

/// Blocks that no array uses any more, the latest first.
static SPARE: Mutex<VecDeque<Vec<u8>>> = Mutex::new(VecDeque::new());

pub(super) fn view(array: &Bound<PyUntypedArray>) -> PyResult<View> {
    // SAFETY: the pointer is that of a live array, which no thread changes without the GIL.
    let object = unsafe { &*array.as_array_ptr() };
    let element = array.dtype();
    let raw = RawArray {
        address: object.data.expose_provenance(),
        location: Location::Host,
        dtype: match (element.kind(), element.itemsize() as u8) {
            _ if element.is_native_byteorder() == Some(false) => {
                Dtype::Other("of another byte order")
            }
            (b'i', bytes) => Dtype::Int(bytes),
            (b'u', bytes) => Dtype::Uint(bytes),
            (b'f', bytes) => Dtype::Float(bytes),
            (b'b', _) => Dtype::Bool,
            _ => Dtype::Other("not of real numbers"),
        },
        shape: array.shape().into(),
        strides: array.strides().iter().map(|&stride| stride as i64).collect(),
        is_writable: object.flags & NPY_ARRAY_WRITEABLE != 0,
    };
    // SAFETY: the array keeps the memory that it describes.
    Ok(unsafe { View::new(raw, array.clone().unbind()) })
}

/// The memory under a large result. NumPy keeps it for as long as any view of that lives.
#[pyclass(frozen, module = "motiondeck._native")]
struct Block(Vec<u8>);

impl Drop for Block {
    fn drop(&mut self) {
        if self.0.capacity() > MAX_SPARE_BYTES {
            return;
        }
        let mut spare = lock(&SPARE);
        let mut kept = 0;
        spare.push_front(std::mem::take(&mut self.0));
        spare.retain(|block| {
            kept += block.capacity();
            kept <= MAX_SPARE_BYTES
        });
    }
}

/// An array whose values are not set. The caller fills it before Python sees it.
pub fn empty<'py>(py: Python<'py>, shape: &[usize]) -> PyResult<Bound<'py, PyArrayDyn<f32>>> {
    let bytes = super::float_bytes(shape);
    if bytes < LARGE_BYTES {
        // SAFETY: any bits are a float.
        return Ok(unsafe { PyArrayDyn::new(py, shape, false) });
    }
    let mut memory = take(bytes.saturating_add(ALIGNMENT))?;
    let first = memory.as_mut_ptr().map_addr(|address| address.next_multiple_of(ALIGNMENT));
    let block = Bound::new(py, Block(memory))?.into_any();
    // SAFETY: the block has room for that shape from `first` on, and lives as long as the array.
    Ok(unsafe {
        PyArrayDyn::borrow_from_array(&ArrayViewD::from_shape_ptr(shape, first.cast()), block)
    })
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
        let array = empty(py, shape)?;
        // SAFETY: nothing else has the array yet.
        unsafe { array.as_slice_mut() }?.copy_from_slice(values);
        state.set_item(name, array)?;
    }
    Ok(state)
}
