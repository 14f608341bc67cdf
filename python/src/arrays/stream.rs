//! Python's access to callers' CUDA streams: ordering them, and copying to a GPU without waiting.

#![expect(unsafe_code, reason = "works on callers' streams and arrays")]

use motiondeck_cache::array::Location;
use motiondeck_cache::cuda::{CallerStream, Gpu};
use pyo3::prelude::*;

use super::view;
use crate::errors::{raise, refusal};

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
