//! Callers' streams, and arrays on a GPU for callers whose library we can reach by DLPack alone.

#![expect(unsafe_code, reason = "works on callers' streams and arrays")]

use std::sync::{Arc, OnceLock};

use motiondeck_cache::array::{Dtype, Location, RawArray, View};
use motiondeck_cache::cuda::{CallerStream, DeviceBuffer, Downloader, Gpu};
use pyo3::prelude::*;
use pyo3::types::{PyByteArray, PyCapsule, PyDict};

use super::{dlpack, view};
use crate::errors::{raise, refusal};
use crate::process::Owned;

const NO_SYNC: isize = -1;
/// What DLPack asks of an array's address.
const ALIGNMENT: usize = 256;

/// A contiguous array outside the cache, which any library's `from_dlpack` takes with no copy.
#[pyclass(frozen, module = "motiondeck._native")]
pub struct DeviceArray {
    /// The other fields of one result share this.
    memory: Arc<Owned<Memory>>,
    array: RawArray,
    gpu: u32,
}

struct Memory {
    buffer: DeviceBuffer,
    /// The inputs of the launch that fills the memory.
    inputs: OnceLock<Py<PyAny>>,
}

/// Gives a function that makes arrays in a buffer, from their offsets in it.
fn arrays_in(buffer: DeviceBuffer) -> impl Fn(usize, Dtype, &[usize]) -> DeviceArray {
    let gpu = buffer.stream().gpu().ordinal();
    let address = buffer.address() as usize;
    let memory = Memory { buffer, inputs: OnceLock::new() };
    let memory = Arc::new(Owned::new(memory, "array", "sample again"));
    move |offset, dtype, shape| {
        let array = RawArray::contiguous(address + offset, Location::Cuda(gpu), dtype, shape);
        DeviceArray { memory: Arc::clone(&memory), array, gpu }
    }
}

#[pymethods]
impl DeviceArray {
    /// A float32 array for each shape, all in one allocation, for `stream` to fill.
    #[staticmethod]
    fn empty<'py>(shapes: &Bound<'py, PyDict>, stream: &Stream) -> PyResult<Bound<'py, PyDict>> {
        let mut parts = Vec::new();
        let mut total = 0usize;
        for (name, shape) in shapes {
            let shape: Vec<usize> = shape.extract()?;
            let bytes = super::float_bytes(&shape);
            parts.push((name, total, shape));
            total = total.saturating_add(bytes.div_ceil(ALIGNMENT).saturating_mul(ALIGNMENT));
        }
        let buffer = shapes.py().detach(|| DeviceBuffer::empty(&stream.0, total)).map_err(raise)?;
        let array = arrays_in(buffer);
        let arrays = PyDict::new(shapes.py());
        for (name, offset, shape) in parts {
            arrays.set_item(name, array(offset, Dtype::Float(4), &shape))?;
        }
        Ok(arrays)
    }

    /// Queues a copy of a contiguous NumPy array.
    #[staticmethod]
    fn upload(array: &Bound<PyAny>, stream: &Stream) -> PyResult<Self> {
        let view = view(array)?;
        let buffer = array.py().detach(|| DeviceBuffer::upload(&stream.0, &view.extent_bytes()));
        Ok(arrays_in(buffer.map_err(raise)?)(0, view.dtype, &view.shape))
    }

    /// Keeps `inputs` alive for as long as the array's memory.
    fn _outlive(&self, inputs: Py<PyAny>) -> PyResult<()> {
        let _ = self.memory.get()?.inputs.set(inputs);
        Ok(())
    }

    fn __dlpack_device__(&self) -> (i32, u32) {
        (dlpack::CUDA, self.gpu)
    }

    /// DLPack lets a producer answer in a version below `max_version`.
    #[pyo3(signature = (stream=None, *, max_version=None))]
    fn __dlpack__<'py>(
        &self,
        py: Python<'py>,
        stream: Option<isize>,
        #[expect(unused_variables)] max_version: Option<(u32, u32)>,
    ) -> PyResult<Bound<'py, PyCapsule>> {
        let memory = self.memory.get()?;
        if stream != Some(NO_SYNC) {
            let consumer = Stream::new(self.gpu, stream.unwrap_or(0).cast_unsigned())?;
            consumer.0.wait_for(memory.buffer.stream()).map_err(raise)?;
        }
        dlpack::export(py, &self.array, self.gpu, Box::new(Arc::clone(&self.memory)))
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
            let stream = Stream::new(gpu, 0)?.0;
            let download = || Downloader::default().start(&stream, &[(&name, &all)])?.finish();
            py.detach(download).map_err(raise)?[0].extent_bytes()
        }
    };
    let offset = if bytes.is_empty() { 0 } else { view.address - extent.start };
    let buffer = PyByteArray::new(py, &bytes);
    let layout = (&view.shape[..], view.dtype.to_string(), buffer, offset, &view.strides[..]);
    py.import("numpy")?.call_method1("ndarray", layout)
}

/// A caller's CUDA stream, for ordering it and for copying to a GPU without waiting.
#[pyclass(frozen, module = "motiondeck._native")]
pub struct Stream(pub CallerStream);

#[pymethods]
impl Stream {
    /// Takes a GPU's number, and the handle of a stream on it.
    #[new]
    pub fn new(gpu: u32, handle: usize) -> PyResult<Self> {
        let gpu = Gpu::open(gpu).map_err(raise)?;
        // SAFETY: as with any library, a Python caller answers for the handles that it passes.
        Ok(Self(unsafe { CallerStream::new(&gpu, handle) }))
    }

    fn refuse_capture(&self, what: &str) -> PyResult<()> {
        self.0.refuse_capture(what).map_err(raise)
    }

    fn is_capturing(&self) -> PyResult<bool> {
        self.0.is_capturing().map_err(raise)
    }

    fn check_usable(&self) -> PyResult<()> {
        self.0.check_usable().map_err(raise)
    }

    /// Makes this stream's later work wait for the work that is now on `earlier`.
    fn wait_for(&self, earlier: &Self) -> PyResult<()> {
        self.0.wait_for(&earlier.0).map_err(raise)
    }

    /// Queues a copy of `values` over a contiguous array, which the caller keeps.
    fn overwrite(&self, array: &Bound<PyAny>, values: &[u8]) -> PyResult<()> {
        let view = view(array)?;
        let fits = view.is_contiguous() && view.count() * view.dtype.bytes() == values.len();
        if !fits || view.location != Location::Cuda(self.0.gpu().ordinal()) {
            return Err(refusal("the array's library did not allocate what it was asked for"));
        }
        // SAFETY: the array is of this GPU and of this size, and is freed in its stream's order.
        array
            .py()
            .detach(|| unsafe { self.0.overwrite(view.address as u64, values) })
            .map_err(raise)
    }
}
