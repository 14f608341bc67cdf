//! New NumPy arrays.
//!
//! The allocator gives large blocks back to the system as they are freed, and faulting fresh ones in
//! takes longer than sampling into them. So the memory of large results is kept for the next call.

#![expect(unsafe_code, reason = "makes arrays without clearing them")]

use std::collections::VecDeque;
use std::sync::Mutex;

use numpy::{PyArrayDyn, PyArrayMethods};
use pyo3::exceptions::PyMemoryError;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyByteArray, PyDict, PyTuple};

use super::view::View;
use crate::process::lock;

/// From here on, glibc maps a block of its own.
const LARGE_BYTES: usize = 128 << 10;
const MAX_SPARE_BYTES: usize = 128 << 20;
/// A cache line, which is also what JAX needs to take an array with no copy.
const ALIGNMENT: usize = 64;

/// Blocks that no array uses any more, the latest first.
static SPARE: Mutex<VecDeque<Vec<u8>>> = Mutex::new(VecDeque::new());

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
    let view = View::of_new_floats(&array, address, shape);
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
