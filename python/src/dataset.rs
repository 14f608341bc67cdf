//! What a deck knows of its clips without loading them.

use std::sync::Arc;

use motiondeck::ClipRecord;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyString};

use crate::arrays::host;
use crate::errors::{raise, refusal};

/// The clips at one instant. It never changes, so a forked child may read it too.
#[pyclass(frozen, module = "motiondeck._native")]
pub struct Dataset(pub Arc<motiondeck::Dataset>);

#[pymethods]
impl Dataset {
    fn __len__(&self) -> usize {
        self.0.live_count()
    }

    fn hash(&self) -> String {
        motiondeck_import::hash_text(&self.0)
    }

    fn names(&self) -> Vec<&str> {
        self.0.records().map(|clip| clip.name.as_str()).collect()
    }

    /// One of the arrays that a deck has by id, or a list of ids.
    fn column<'py>(&self, py: Python<'py>, name: &str) -> PyResult<Bound<'py, PyAny>> {
        let clips = || self.0.records();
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

    /// The id of a clip's skeleton, or with `None` of the one that all the clips have.
    fn skeleton_id(&self, clip: Option<u32>) -> PyResult<u32> {
        match (clip, self.0.skeletons_in_use()) {
            (Some(clip), _) => Ok(self.0.clip(clip).map_err(raise)?.skeleton),
            (None, &[only]) => Ok(only),
            (None, used) => Err(refusal(format!(
                "the clips have {} skeletons; ask for one with deck.skeleton(clip)",
                used.len()
            ))),
        }
    }

    /// A whole skeleton as JSON, for `_model.py`.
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
pub fn id(dataset: &motiondeck::Dataset, clip: &Bound<PyAny>) -> PyResult<u32> {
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

pub fn ids(dataset: &motiondeck::Dataset, clips: &Bound<PyAny>) -> PyResult<Vec<u32>> {
    clips.try_iter()?.map(|clip| id(dataset, &clip?)).collect()
}

pub fn id_array<'py>(
    dataset: &motiondeck::Dataset,
    clips: &Bound<'py, PyAny>,
) -> PyResult<Bound<'py, PyAny>> {
    let ids: Vec<i64> = ids(dataset, clips)?.into_iter().map(i64::from).collect();
    host::vector(clips.py(), &ids, "int64")
}
