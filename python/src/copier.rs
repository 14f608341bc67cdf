//! Small copies between the host and a caller's arrays on a GPU, for which the host does not wait.

#![expect(unsafe_code, reason = "works on callers' streams and arrays")]

use motiondeck_cache::cuda::{self, CallerStream, Column, Downloader, Gpu};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::arrays::{Dtype, Location, View, host, view};
use crate::errors::{raise, refusal};
use crate::process::Owned;

/// One GPU, and the pinned memory that downloads from it share.
#[pyclass(frozen, module = "motiondeck._native")]
pub struct DeviceCopier {
    parts: Owned<(Gpu, Downloader)>,
    place: Location,
}

/// Arrays on their way to the host.
#[pyclass(frozen, module = "motiondeck._native")]
pub struct Download {
    /// Dropping it waits for the copies, so it goes before the arrays.
    copies: Owned<cuda::Download>,
    arrays: Vec<(String, View)>,
}

impl DeviceCopier {
    fn stream(&self, handle: usize) -> PyResult<CallerStream> {
        // SAFETY: as with any library, a Python caller answers for the handles that it passes.
        Ok(unsafe { CallerStream::new(&self.parts.get()?.0, handle) })
    }

    fn column(&self, name: &str, view: &View) -> PyResult<Column> {
        let motiondeck_cache::array::RawArray { location: place, dtype, shape, .. } = &**view;
        if *place != self.place || matches!(dtype, Dtype::Other(_)) || !view.is_aligned() {
            let wanted = self.place;
            return Err(refusal(format!(
                "`{name}` is {dtype} on {place}; give aligned booleans, integers, float32 or float64 on {wanted}"
            )));
        }
        if shape.len() > 1 {
            return Err(refusal(format!("`{name}` has shape {shape:?}; flatten it to one axis")));
        }
        let ([len, _], [stride, _]) = view.as_matrix();
        let stride = if len > 1 { stride } else { 0 };
        Ok(Column { address: view.address as u64, len, item_bytes: dtype.bytes(), stride })
    }
}

#[pymethods]
impl DeviceCopier {
    #[new]
    fn new(number: u32) -> PyResult<Self> {
        let gpu = Gpu::open(number).map_err(raise)?;
        let downloader = Downloader::new(&gpu);
        let parts = Owned::new((gpu, downloader), "sampler", "make a new sampler");
        Ok(Self { parts, place: Location::Cuda(number) })
    }

    fn refuse_capture(&self, what: &str, stream: usize) -> PyResult<()> {
        self.stream(stream)?.refuse_capture(what).map_err(raise)
    }

    fn is_capturing(&self, stream: usize) -> PyResult<bool> {
        self.stream(stream)?.is_capturing().map_err(raise)
    }

    fn check_usable(&self, stream: usize) -> PyResult<()> {
        self.stream(stream)?.check_usable().map_err(raise)
    }

    /// Makes later work on `stream` wait for the work that is now on `earlier`.
    fn wait_for(&self, stream: usize, earlier: usize) -> PyResult<()> {
        self.stream(stream)?.wait_for(&self.stream(earlier)?).map_err(raise)
    }

    /// Queues copies of arrays by name. Also gives host arrays like them, whose values are not set.
    fn download<'py>(
        &self,
        lent: &Bound<'py, PyDict>,
        stream: usize,
    ) -> PyResult<(Download, Bound<'py, PyDict>)> {
        let py = lent.py();
        let stream = self.stream(stream)?;
        let empty = py.import("numpy")?.getattr("empty")?;
        let blanks = PyDict::new(py);
        let mut arrays = Vec::new();
        let mut columns = Vec::new();
        for (name, array) in lent {
            let (name, view): (String, _) = (name.extract()?, view(&array)?);
            columns.push(self.column(&name, &view)?);
            blanks.set_item(&name, empty.call1((&view.shape[..], view.dtype.to_string()))?)?;
            arrays.push((name, view));
        }
        // SAFETY: the columns are of this GPU, and the download keeps their arrays.
        let copies = self.parts.with(py, |(_, from)| unsafe { from.start(&stream, &columns) })?;
        let copies = Owned::new(copies.map_err(raise)?, "report", "report again");
        Ok((Download { copies, arrays }, blanks))
    }

    /// Queues a copy of `values` over a contiguous array, which the caller keeps.
    fn overwrite(&self, lent: &Bound<PyAny>, values: &[u8], stream: usize) -> PyResult<()> {
        let view = view(lent)?;
        let stream = self.stream(stream)?;
        let fits = view.is_contiguous() && view.count() * view.dtype.bytes() == values.len();
        if !fits || view.location != self.place {
            return Err(refusal(
                "`sampler.clips` or `sampler.durations` was resized; change only a copy",
            ));
        }
        let address = view.address as u64;
        // SAFETY: the array is of this GPU and of this size, and is freed in its stream's order.
        lent.py().detach(|| unsafe { stream.overwrite(address, values) }).map_err(raise)
    }
}

#[pymethods]
impl Download {
    /// Whether `finish` would return at once.
    fn is_ready(&self) -> PyResult<bool> {
        Ok(self.copies.get()?.is_ready())
    }

    /// The arrays by name, once only. It waits if the stream has not got that far.
    fn finish<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let columns = self.copies.close(py, cuda::Download::finish)?.unwrap_or(Ok(Vec::new()));
        let arrays = PyDict::new(py);
        for ((name, view), bytes) in self.arrays.iter().zip(columns.map_err(raise)?) {
            let values = host::vector(py, &bytes, &view.dtype.to_string())?;
            arrays.set_item(name, values.call_method1("reshape", (&view.shape[..],))?)?;
        }
        Ok(arrays)
    }
}
