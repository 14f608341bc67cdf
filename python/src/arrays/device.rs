//! Arrays on a GPU, for callers whose library we can reach by DLPack alone.

#![expect(unsafe_code, reason = "works on callers' streams")]

use std::sync::{Arc, OnceLock};

use motiondeck_cache::array::{RawArray, View};
use motiondeck_cache::cuda::{CallerStream, DeviceBuffer, Downloader, Gpu};
use pyo3::exceptions::PyBufferError;
use pyo3::prelude::*;
use pyo3::types::{PyByteArray, PyCapsule, PyDict, PyTuple};

use super::dlpack::{CUDA, Export};
use super::{Dtype, Location, caller_stream, view};
use crate::errors::{raise, refusal};
use crate::process::Owned;

const NO_SYNC: isize = -1;
/// What DLPack asks of an array's address.
const ALIGNMENT: usize = 256;

/// A contiguous array outside the cache, which any library's `from_dlpack` takes with no copy.
#[pyclass(frozen, module = "motiondeck._native")]
pub struct DeviceArray {
    memory: Arc<Owned<Memory>>,
    /// Where the array starts in its memory, which the other fields of one result share.
    offset: usize,
    gpu: u32,
    dtype: Dtype,
    shape: Vec<usize>,
}

struct Memory {
    buffer: DeviceBuffer,
    gpu: Gpu,
    /// The inputs of the launch that fills the memory.
    inputs: OnceLock<Py<PyAny>>,
}

impl Memory {
    fn shared(buffer: DeviceBuffer, gpu: Gpu) -> Arc<Owned<Self>> {
        let memory = Self { buffer, gpu, inputs: OnceLock::new() };
        Arc::new(Owned::new(memory, "array", "sample again"))
    }
}

#[pymethods]
impl DeviceArray {
    /// A float32 array for each shape, all in one allocation, for `stream` to fill.
    #[staticmethod]
    fn empty<'py>(
        shapes: &Bound<'py, PyDict>,
        number: u32,
        stream: usize,
    ) -> PyResult<Bound<'py, PyDict>> {
        let py = shapes.py();
        let mut parts = Vec::new();
        let mut total = 0usize;
        for (name, shape) in shapes {
            let shape: Vec<usize> = shape.extract()?;
            let bytes =
                shape.iter().fold(size_of::<f32>(), |bytes, &size| bytes.saturating_mul(size));
            parts.push((name, total, shape));
            total = total.saturating_add(bytes.div_ceil(ALIGNMENT).saturating_mul(ALIGNMENT));
        }
        let gpu = Gpu::open(number).map_err(raise)?;
        let buffer = py.detach(|| DeviceBuffer::empty(&callers(&gpu, stream), total));
        let memory = Memory::shared(buffer.map_err(raise)?, gpu);
        let arrays = PyDict::new(py);
        for (name, offset, shape) in parts {
            let memory = Arc::clone(&memory);
            let array = Self { memory, offset, gpu: number, dtype: Dtype::Float(4), shape };
            arrays.set_item(name, array)?;
        }
        Ok(arrays)
    }

    /// Queues a copy of a contiguous NumPy array.
    #[staticmethod]
    fn upload(array: &Bound<PyAny>, number: u32, stream: usize) -> PyResult<Self> {
        let view = view(array)?;
        let gpu = Gpu::open(number).map_err(raise)?;
        let upload = || DeviceBuffer::upload(&callers(&gpu, stream), &view.extent_bytes());
        let buffer = array.py().detach(upload).map_err(raise)?;
        let memory = Memory::shared(buffer, gpu);
        Ok(Self { memory, offset: 0, gpu: number, dtype: view.dtype, shape: view.shape.to_vec() })
    }

    /// Keeps `inputs` alive for as long as the array's memory.
    fn _outlive(&self, inputs: Py<PyAny>) -> PyResult<()> {
        let _ = self.memory.get()?.inputs.set(inputs);
        Ok(())
    }

    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, &self.shape)
    }

    fn __dlpack_device__(&self) -> (i32, u32) {
        (CUDA, self.gpu)
    }

    #[pyo3(signature = (stream=None, *, max_version=None, dl_device=None, copy=None))]
    fn __dlpack__<'py>(
        &self,
        py: Python<'py>,
        stream: Option<isize>,
        max_version: Option<(u32, u32)>,
        dl_device: Option<(i32, u32)>,
        copy: Option<bool>,
    ) -> PyResult<Bound<'py, PyCapsule>> {
        if copy == Some(true) || dl_device.is_some_and(|device| device != (CUDA, self.gpu)) {
            return Err(PyBufferError::new_err(
                "this array is exported only in place; take it on its own GPU, and copy that",
            ));
        }
        let memory = self.memory.get()?;
        if stream != Some(NO_SYNC) {
            let consumer = callers(&memory.gpu, stream.unwrap_or(0).cast_unsigned());
            consumer.wait_for(memory.buffer.stream()).map_err(raise)?;
        }
        let address = memory.buffer.address() + self.offset as u64;
        let owner = Box::new(Arc::clone(&self.memory));
        let export =
            Export { address, gpu: self.gpu, dtype: self.dtype, shape: self.shape.clone(), owner };
        export.into_capsule(py, max_version.is_some_and(|(major, _)| major >= 1))
    }

    fn __repr__(&self) -> String {
        format!("<DLPack array of {} {:?} on cuda:{}>", self.dtype, self.shape, self.gpu)
    }
}

/// A NumPy copy of a capsule that was exported for the default stream. A copy from a GPU waits
/// for that stream.
#[pyfunction]
pub fn copy_to_host<'py>(name: String, capsule: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
    let py = capsule.py();
    let view = view(capsule)?;
    let extent = view.extent();
    let bytes = match (view.location, view.dtype) {
        (Location::Other(_), _) | (_, Dtype::Other(_)) => {
            let found = format!("{} on {}", view.dtype, view.location);
            return Err(refusal(format!("`{name}` is {found}; give a NumPy array")));
        }
        (Location::Host, _) => view.extent_bytes(),
        (Location::Cuda(gpu), _) => {
            let all =
                RawArray::contiguous(extent.start, view.location, Dtype::Uint(1), &[extent.len()]);
            // SAFETY: these are the bytes of the array that the view keeps.
            let all = unsafe { View::new(all, view.clone()) };
            let stream = caller_stream(gpu, 0)?;
            let download = || Downloader::default().start(&stream, &[(&name, &all)])?.finish();
            py.detach(download).map_err(raise)?[0].extent_bytes()
        }
    };
    let offset = if bytes.is_empty() { 0 } else { view.address - extent.start };
    let layout = (
        &view.shape[..],
        view.dtype.to_string(),
        PyByteArray::new(py, &bytes),
        offset,
        &view.strides[..],
    );
    py.import("numpy")?.call_method1("ndarray", layout)
}

fn callers(gpu: &Gpu, stream: usize) -> CallerStream {
    // SAFETY: as with any library, a Python caller answers for the handles that it passes.
    unsafe { CallerStream::new(gpu, stream) }
}
