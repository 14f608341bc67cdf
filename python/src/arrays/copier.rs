//! Python's access to callers' CUDA streams: ordering them, and copying to a GPU without waiting.

#![expect(unsafe_code, reason = "works on callers' streams and arrays")]

use motiondeck_cache::array::Location;
use motiondeck_cache::cuda::{CallerStream, Gpu};
use pyo3::prelude::*;

use super::view;
use crate::errors::{raise, refusal};

/// A stream, from a GPU's number and the handle that Python gave.
pub fn caller_stream(gpu: u32, handle: usize) -> PyResult<CallerStream> {
    Ok(DeviceCopier::new(gpu)?.stream(handle))
}

/// An open GPU. Its methods take streams by their handles.
#[pyclass(frozen, module = "motiondeck._native")]
pub struct DeviceCopier(Gpu);

impl DeviceCopier {
    fn stream(&self, handle: usize) -> CallerStream {
        // SAFETY: as with any library, a Python caller answers for the handles that it passes.
        unsafe { CallerStream::new(&self.0, handle) }
    }
}

#[pymethods]
impl DeviceCopier {
    #[new]
    fn new(number: u32) -> PyResult<Self> {
        Gpu::open(number).map(Self).map_err(raise)
    }

    fn refuse_capture(&self, what: &str, stream: usize) -> PyResult<()> {
        self.stream(stream).refuse_capture(what).map_err(raise)
    }

    fn is_capturing(&self, stream: usize) -> PyResult<bool> {
        self.stream(stream).is_capturing().map_err(raise)
    }

    fn check_usable(&self, stream: usize) -> PyResult<()> {
        self.stream(stream).check_usable().map_err(raise)
    }

    /// Makes later work on `stream` wait for the work that is now on `earlier`.
    fn wait_for(&self, stream: usize, earlier: usize) -> PyResult<()> {
        self.stream(stream).wait_for(&self.stream(earlier)).map_err(raise)
    }

    /// Queues a copy of `values` over a contiguous array, which the caller keeps.
    fn overwrite(&self, array: &Bound<PyAny>, values: &[u8], stream: usize) -> PyResult<()> {
        let view = view(array)?;
        let stream = self.stream(stream);
        let fits = view.is_contiguous() && view.count() * view.dtype.bytes() == values.len();
        if !fits || view.location != Location::Cuda(self.0.ordinal()) {
            return Err(refusal("the array's library did not allocate what it was asked for"));
        }
        let address = view.address as u64;
        // SAFETY: the array is of this GPU and of this size, and is freed in its stream's order.
        array.py().detach(|| unsafe { stream.overwrite(address, values) }).map_err(raise)
    }
}
