//! `sample` over held clips, whether a pin's or a sampler's.

#![expect(unsafe_code, reason = "lends callers' arrays to the cache")]

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use motiondeck_cache::Dataset;
use motiondeck_shared::field::PerField;
use motiondeck_shared::plan::Plan;
use motiondeck_shared::query::Rows;
use motiondeck_shared::sample::Outputs;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};

use crate::arrays::{Place, View};
use crate::dataset;
use crate::errors::{raise, refusal};
use crate::inputs::{Inputs, Lent};
use crate::launches::Launches;
use crate::options::Options;
use crate::process::{Owned, lock};
use crate::results::{self, Wanted};

/// What a reader's keys are.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Keys {
    /// Dataset ids, in a pin. With `true`, they are of several skeletons.
    Clips { are_mixed: bool },
    /// A drop-in class's row numbers.
    Slots,
    /// A sampler's row numbers.
    Environments,
}

type Held = Owned<Arc<dyn motiondeck_cache::Reader>>;

/// The native half of `_sampling.sample`.
#[pyclass(frozen, module = "motiondeck._native")]
pub struct Reader {
    held: Held,
    /// The clips, after a release that CUDA graphs may outlast.
    for_graphs: Mutex<Option<Held>>,
    was_captured: AtomicBool,
    keys: Keys,
    device: Place,
}

impl Reader {
    /// `device` is the keeper's.
    pub fn new(held: Arc<dyn motiondeck_cache::Reader>, keys: Keys, device: &str) -> Self {
        let held = match keys {
            Keys::Environments => Owned::new(held, "sampler", "make a new sampler"),
            _ => Owned::new(held, "pin", "pin the clips again"),
        };
        let gpu = device.strip_prefix("cuda:").and_then(|gpu| gpu.parse().ok());
        Self {
            held,
            for_graphs: Mutex::default(),
            was_captured: false.into(),
            keys,
            device: gpu.map_or(Place::Host, Place::Cuda),
        }
    }

    /// Checks a call's inputs, and finds the clip that decides the shapes of its results.
    fn begin(&self, py: Python, lent: &Lent) -> PyResult<(Inputs, Arc<Dataset>, u32)> {
        let keyword = if self.keys == Keys::Environments { "env_ids" } else { "clips" };
        let inputs = Inputs::new(lent, keyword)?;
        let first = inputs.first_clip()?;
        let model = match self.keys {
            // A reset locks a sampler's rows while it loads, and may itself be waiting for Python.
            Keys::Environments => self.held.with(py, |held| held.model(first))?,
            Keys::Clips { .. } | Keys::Slots => self.held.get()?.model(first),
        };
        let (dataset, model) = model.map_err(raise)?;
        match (inputs.place, self.device) {
            (Place::Host, _) => {}
            (place, device) if place != device => {
                return Err(refusal(format!(
                    "the arrays are on {place} and the deck is on {device}; move them there, or \
                     open the deck with device=\"cuda:N\" for their GPU"
                )));
            }
            _ if self.keys == (Keys::Clips { are_mixed: true }) => {
                return Err(refusal(
                    "this pin has clips of several skeletons, and ids on a GPU cannot choose the \
                     shapes of a result; make one pin for each skeleton",
                ));
            }
            _ => {}
        }
        Ok((inputs, dataset, model))
    }

    fn fill(&self, py: Python, plan: (u32, &Plan), inputs: &Inputs, out: Targets) -> PyResult<()> {
        let mut fields = PerField::from_fn(|_| &mut [][..]);
        let mut channels = Vec::new();
        for (wanted, view) in out {
            // SAFETY: the results are new, or `results::borrow` found that none overlap.
            let floats = unsafe { view.floats_mut() };
            match wanted.field {
                Some(field) => fields[field] = floats,
                None => channels.push(floats),
            }
        }
        self.held.with(py, |held| {
            inputs.with_query(|query| {
                let rows = Rows::new(query).map_err(raise)?;
                let out = Outputs::over(plan.1, &rows, fields, channels);
                held.fill(plan, &rows, out).map_err(raise)
            })
        })?
    }

    /// True if the reader has been captured in a graph.
    fn launch(
        &self,
        py: Python,
        plan: (u32, &Plan),
        inputs: &Inputs,
        out: Targets,
        stream: usize,
    ) -> PyResult<bool> {
        let mut arrays = inputs.on_device();
        let mut channels = 0;
        for (wanted, view) in out {
            match wanted.field {
                Some(field) => arrays.out[field] = view.address as u64,
                None => {
                    arrays.channels[channels] = view.address as u64;
                    channels += 1;
                }
            }
        }
        // SAFETY: the arrays are on the cache's device and of the plan's shapes. As for any library's
        // launch, the caller answers for the stream, and for keeping the arrays until it has passed.
        let launch = |held: &Arc<dyn motiondeck_cache::Reader>| unsafe {
            held.launch(std::ptr::without_provenance_mut(stream), plan, &arrays)
                .map(|()| held.was_captured())
        };
        self.held.with(py, launch)?.map_err(raise)
    }
}

type Targets<'a, 'py> =
    std::iter::Zip<std::slice::Iter<'a, Wanted<'py>>, std::slice::IterMut<'a, View>>;

#[pymethods]
impl Reader {
    /// The shape of each array that `sample` would fill.
    fn shapes<'py>(
        &self,
        py: Python<'py>,
        inputs: Lent,
        options: &Options,
    ) -> PyResult<Bound<'py, PyDict>> {
        let (inputs, dataset, model) = self.begin(py, &inputs)?;
        let (_, plan) = dataset.plan(&[model], &options.0).map_err(raise)?;
        let shapes = PyDict::new(py);
        for Wanted { name, shape, .. } in results::wanted(py, &plan, &inputs.batch) {
            shapes.set_item(name, PyTuple::new(py, shape)?)?;
        }
        Ok(shapes)
    }

    /// Fills `out`, or else new NumPy arrays, and returns that.
    fn sample<'py>(
        &self,
        py: Python<'py>,
        inputs: Lent,
        options: &Options,
        out: Option<Bound<'py, PyDict>>,
        stream: Option<usize>,
    ) -> PyResult<Bound<'py, PyDict>> {
        let (inputs, dataset, model) = self.begin(py, &inputs)?;
        let (skeleton, plan) = dataset.plan(&[model], &options.0).map_err(raise)?;
        let wanted = results::wanted(py, &plan, &inputs.batch);
        let (state, mut views) = match out {
            Some(out) => results::borrow(&out, &wanted, &inputs).map(|views| (out, views))?,
            None if inputs.place == Place::Host => results::allocate(py, &wanted)?,
            None => {
                return Err(refusal("these arrays said that they were on the host; give `out`"));
            }
        };
        let plan = (skeleton, &plan);
        let out = wanted.iter().zip(&mut views);
        if inputs.place == Place::Host {
            self.fill(py, plan, &inputs, out)?;
        } else if self.launch(py, plan, &inputs, out, stream.unwrap_or(0))? {
            self.was_captured.store(true, Relaxed);
        }
        Ok(state)
    }

    /// The ids of names and ids, in the dataset as it was when the clips were pinned.
    fn ids<'py>(&self, clips: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        if !matches!(self.keys, Keys::Clips { .. }) {
            return Err(refusal("rows are given by number here, not by name"));
        }
        let (dataset, _) = self.held.get()?.model(None).map_err(raise)?;
        dataset::id_array(&dataset, clips)
    }

    /// Gives the launches so far, of which some may yet meet a bad row.
    fn release(&self, py: Python, graphs_done: bool) -> PyResult<Option<Launches>> {
        let end = |held: Arc<dyn motiondeck_cache::Reader>| {
            let launches = held.streams().launches();
            (launches, (!graphs_done && held.was_captured()).then_some(held))
        };
        let kept = if graphs_done { lock(&self.for_graphs).take() } else { None };
        let Some((launches, captured)) = kept.as_ref().unwrap_or(&self.held).close(py, end)? else {
            return Ok(None);
        };
        if let Some(held) = captured {
            *lock(&self.for_graphs) = Some(Owned::new(held, "pin", "pin the clips again"));
        }
        Ok(launches.map(Launches::from))
    }

    #[getter]
    fn was_captured(&self) -> bool {
        self.was_captured.load(Relaxed)
    }

    #[getter]
    fn is_open(&self) -> bool {
        self.held.is_open()
    }
}
