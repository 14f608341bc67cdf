//! What a deck knows of its clips without loading them.

use std::sync::Arc;

use motiondeck_cache::ClipRecord;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyString};

use crate::arrays::host;
use crate::errors::{raise, refusal};

/// The clips at one instant. It never changes, so a forked child may read it too.
#[pyclass(frozen, module = "motiondeck._native")]
pub struct Dataset(pub Arc<motiondeck_cache::Dataset>);

#[pymethods]
impl Dataset {
    fn __len__(&self) -> usize {
        self.0.live_count()
    }

    fn hash(&self) -> String {
        format!("{:032x}", self.0.hash())
    }

    fn names(&self) -> Vec<&str> {
        self.0.clips().iter().map(|clip| clip.name.as_str()).collect()
    }

    /// One of the arrays that a deck has by id, or a list of ids.
    fn column<'py>(&self, py: Python<'py>, name: &str) -> PyResult<Bound<'py, PyAny>> {
        let clips = || self.0.clips().iter();
        let floats = |of: fn(&ClipRecord) -> f64| {
            host::vector(py, &Vec::from_iter(clips().map(of)), "float64")
        };
        let integers = |values: &mut dyn Iterator<Item = u32>| {
            host::vector(py, &Vec::from_iter(values.map(i64::from)), "int64")
        };
        match name {
            "durations" => floats(ClipRecord::duration),
            "fps" => floats(|clip| clip.fps),
            "weights" => floats(|clip| clip.weight),
            "loops" => host::vector(py, &Vec::from_iter(clips().map(|clip| clip.looping)), "bool"),
            "num_frames" => integers(&mut clips().map(|clip| clip.frames)),
            "bytes" => integers(&mut clips().map(|clip| clip.resident_bytes() as u32)),
            "skeletons" => integers(&mut clips().map(|clip| clip.skeleton)),
            "source_order" => integers(&mut self.0.source_order().iter().copied()),
            "live_ids" => integers(&mut self.0.live_ids()),
            _ => Err(refusal(format!("there is no column `{name}`"))),
        }
    }

    fn ids<'py>(&self, clips: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        id_array(&self.0, clips)
    }

    /// All of a skeleton, for `_model.py`.
    fn model_json(&self, id: usize) -> PyResult<String> {
        let skeleton =
            self.0.skeletons().get(id).ok_or_else(|| refusal("there is no such skeleton"))?;
        Ok(to_json(skeleton))
    }
}

pub fn to_json(report: &impl serde::Serialize) -> String {
    serde_json::to_string(report).expect("reports are plain data")
}

/// The id of a clip that exists, given by name or id.
pub fn id(dataset: &motiondeck_cache::Dataset, clip: &Bound<PyAny>) -> PyResult<u32> {
    if clip.is_instance_of::<PyString>() {
        return dataset.id(&clip.extract::<String>()?).map_err(raise);
    }
    match clip.extract() {
        Ok(id) if !clip.is_instance_of::<PyBool>() => dataset.clip(id).map(|_| id).map_err(raise),
        _ => Err(refusal(format!(
            "{clip:?} is not a clip; give a name, or an integer id below {}",
            dataset.id_bound()
        ))),
    }
}

pub fn ids(dataset: &motiondeck_cache::Dataset, clips: &Bound<PyAny>) -> PyResult<Vec<u32>> {
    clips.try_iter()?.map(|clip| id(dataset, &clip?)).collect()
}

pub fn id_array<'py>(
    dataset: &motiondeck_cache::Dataset,
    clips: &Bound<'py, PyAny>,
) -> PyResult<Bound<'py, PyAny>> {
    let ids: Vec<i64> = ids(dataset, clips)?.into_iter().map(i64::from).collect();
    host::vector(clips.py(), &ids, "int64")
}
