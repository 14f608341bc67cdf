//! What a deck knows of its clips without loading them.

use std::sync::Arc;

use motiondeck::ClipRecord;
use numpy::PyArray1;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyString};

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
        let integers = |values: &mut dyn Iterator<Item = u32>| {
            PyArray1::from_iter(py, values.map(i64::from)).into_any()
        };
        Ok(match name {
            "durations" => PyArray1::from_iter(py, clips().map(ClipRecord::duration)).into_any(),
            "fps" => PyArray1::from_iter(py, clips().map(|clip| clip.fps)).into_any(),
            "weights" => PyArray1::from_iter(py, clips().map(|clip| clip.weight)).into_any(),
            "loops" => PyArray1::from_iter(py, clips().map(|clip| clip.looping)).into_any(),
            "num_frames" => integers(&mut clips().map(|clip| clip.frames)),
            "bytes" => integers(&mut clips().map(|clip| clip.resident_bytes() as u32)),
            "skeletons" => integers(&mut clips().map(|clip| clip.skeleton)),
            "source_order" => integers(&mut self.0.source_order().iter().copied()),
            "live_ids" => integers(&mut self.0.live_ids()),
            _ => return Err(refusal(format!("there is no column `{name}`"))),
        })
    }

    /// The ids of clips that exist, each given by name or id.
    pub fn ids<'py>(&self, clips: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyArray1<i64>>> {
        let ids = clips.try_iter()?.map(|clip| id(&self.0, &clip?).map(i64::from));
        Ok(PyArray1::from_vec(clips.py(), ids.collect::<PyResult<_>>()?))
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

    /// The skeleton with an id from `skeleton_id` as JSON, for `_model.py`.
    fn model_json(&self, id: usize) -> String {
        to_json(&self.0.skeletons()[id])
    }
}

pub fn to_json(report: &impl serde::Serialize) -> String {
    serde_json::to_string(report).expect("reports are plain data")
}

fn id(dataset: &motiondeck::Dataset, clip: &Bound<PyAny>) -> PyResult<u32> {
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
