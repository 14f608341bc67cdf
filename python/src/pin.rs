//! The native half of a `Pin`: Python's arrays as views, and the GIL.

#![expect(unsafe_code, reason = "runs calls on Python's arrays and streams")]

use std::sync::Arc;

use motiondeck_cache::array::{Location, View};
use motiondeck_cache::{Call, Inputs};
use motiondeck_shared::device::Device;
use motiondeck_shared::field::{ALL_FIELDS, field_named};
use numpy::{PyArray1, PyArrayMethods};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyString, PyTuple};

use crate::arguments::{Keywords, sample_options};
use crate::arrays::{Stream, host, view};
use crate::dataset::Dataset;
use crate::errors::{raise, refusal};
use crate::interrupt::interruptible;
use crate::process::Detached;

type Array<'py> = Bound<'py, PyAny>;

/// The keys, the times or frames, yaw and offset, whether they are frames, and the call's GPU.
type Arguments<'py> =
    (Option<Array<'py>>, Array<'py>, Option<Array<'py>>, Option<Array<'py>>, bool, Option<u32>);

#[pyclass(frozen, module = "motiondeck._native")]
pub struct Pin(pub Detached<Arc<motiondeck::Pin>>);

#[pymethods]
impl Pin {
    /// Fills arrays by name and returns them. `out` is a dict of them, or a function that makes one
    /// from their shapes, or `None` for new NumPy arrays.
    #[pyo3(signature = (inputs, keywords, out=None, stream=None))]
    fn sample<'py>(
        &self,
        inputs: Arguments<'py>,
        keywords: Keywords,
        out: Option<Array<'py>>,
        stream: Option<usize>,
    ) -> PyResult<Bound<'py, PyDict>> {
        let (keys, times, yaw, offset, in_frames, gpu) = inputs;
        let py = times.py();
        let pin = &self.0;
        let optional = |array: Option<Array>| array.as_ref().map(view).transpose();
        let times = view(&times)?;
        let inputs = Inputs {
            location: gpu.map_or(times.location, Location::Cuda),
            keys: optional(keys)?,
            times,
            in_frames,
            yaw: optional(yaw)?,
            offset: optional(offset)?,
        };
        let mut call = pin.prepare(inputs, &sample_options(keywords)?).map_err(raise)?;
        let state = match out {
            None => return sample_anew(py, pin, &call),
            Some(out) if out.is_callable() => out.call1((shapes(py, &call)?,))?.cast_into()?,
            Some(out) => out.cast_into()?,
        };
        call.set_outputs(borrow(&state, &call)?).map_err(raise)?;
        // SAFETY: as with any library, a Python caller answers for its stream, and for what else
        // uses its arrays.
        py.detach(|| unsafe { pin.run(&call, stream.unwrap_or(0)) }).map_err(raise)?;
        Ok(state)
    }

    /// The ids of names and ids, in the dataset as it was when the clips were pinned.
    fn ids<'py>(&self, clips: &Array<'py>) -> PyResult<Bound<'py, PyArray1<i64>>> {
        if self.0.has_rows() {
            return Err(refusal("rows are given by number here, not by name"));
        }
        Dataset(self.0.dataset().map_err(raise)?).ids(clips)
    }

    /// Puts each of `ids` in the row at the same index of `rows`.
    fn assign(
        &self,
        py: Python,
        dataset: &Dataset,
        rows: Vec<u32>,
        ids: Vec<u32>,
        stream: Option<usize>,
    ) -> PyResult<()> {
        let pin = Arc::clone(&self.0);
        let dataset = Arc::clone(&dataset.0);
        let changes: Vec<_> = rows.into_iter().zip(ids.into_iter().map(Some)).collect();
        let stream = match (pin.device(), stream) {
            (Device::Cuda(gpu), Some(handle)) => Some(Stream::new(gpu, handle)?.0.for_any_thread()),
            _ => None,
        };
        let assign = move || pin.assign(&dataset, &changes, stream.as_ref());
        interruptible(py, assign)?.map(drop).map_err(raise)
    }

    fn release(&self, py: Python, graphs_done: bool) -> PyResult<()> {
        py.detach(|| self.0.release(graphs_done)).map_err(raise)
    }

    #[getter]
    fn was_captured(&self) -> bool {
        self.0.was_captured()
    }

    #[getter]
    fn is_open(&self) -> bool {
        self.0.is_open()
    }

    #[getter]
    fn device(&self) -> String {
        self.0.device().to_string()
    }
}

/// An output's name as a key. The fields' are made once, since every step needs them.
fn key<'py>(py: Python<'py>, name: &str) -> Bound<'py, PyString> {
    static FIELDS: PyOnceLock<[Py<PyString>; ALL_FIELDS.len()]> = PyOnceLock::new();
    let intern = || ALL_FIELDS.map(|field| PyString::intern(py, field.name()).unbind());
    match field_named(name) {
        Some(field) => FIELDS.get_or_init(py, intern)[field as usize].bind(py).clone(),
        None => PyString::new(py, name),
    }
}

fn shapes<'py>(py: Python<'py>, call: &Call) -> PyResult<Bound<'py, PyDict>> {
    let shapes = PyDict::new(py);
    for (name, shape) in call.outputs() {
        shapes.set_item(key(py, name), PyTuple::new(py, shape)?)?;
    }
    Ok(shapes)
}

/// Runs a call on the host into new NumPy arrays, which need none of the checks of a caller's.
fn sample_anew<'py>(
    py: Python<'py>,
    pin: &motiondeck::Pin,
    call: &Call,
) -> PyResult<Bound<'py, PyDict>> {
    let state = PyDict::new(py);
    let mut arrays = Vec::with_capacity(ALL_FIELDS.len());
    for (name, shape) in call.outputs() {
        let array = host::empty(py, &shape)?;
        state.set_item(key(py, name), &array)?;
        arrays.push(array);
    }
    // SAFETY: nothing else has the arrays yet.
    let slices = arrays.iter().map(|array| unsafe { array.as_slice_mut() });
    let slices = slices.collect::<Result<Vec<_>, _>>()?;
    py.detach(|| pin.run_into(call, slices)).map_err(raise)?;
    Ok(state)
}

/// A view of each array in the caller's dict, which must have the call's outputs and no more.
fn borrow(out: &Bound<PyDict>, call: &Call) -> PyResult<Vec<View>> {
    let mut views = Vec::with_capacity(out.len());
    for (name, shape) in call.outputs() {
        let Some(array) = out.get_item(key(out.py(), name))? else {
            return Err(refusal(format!(
                "`out` lacks `{name}`; add a float32 array of the shape {shape:?}, or list only \
                 what you want in `fields`"
            )));
        };
        views.push(view(&array)?);
    }
    if out.len() > views.len() {
        let is_output = |key: &Array| call.outputs().any(|(name, _)| key.eq(name).unwrap_or(false));
        let extra: Vec<_> = out.keys().iter().filter(|key| !is_output(key)).collect();
        return Err(refusal(format!(
            "`out` has {extra:?}, which this call would leave stale; remove them, or list them in \
             `fields`"
        )));
    }
    Ok(views)
}
