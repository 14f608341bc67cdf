//! The native half of a `Tracker`: Python's arrays as views, and the GIL.

#![expect(unsafe_code, reason = "runs calls on Python's arrays and streams")]

use motiondeck::array::{Location, View};
use motiondeck::{
    ErrorField, InPlaceTracker, PerRobotField, TargetField, TrackerInputs, TrackerOptions,
};
use pyo3::prelude::*;
use pyo3::types::PyString;
use serde::de::DeserializeOwned;

use crate::arguments::{names, to_looping, variant};
use crate::arrays::view;
use crate::errors::{raise, refusal};
use crate::pin::Pin;
use crate::process::Detached;

type Array<'py> = Bound<'py, PyAny>;
type Shapes = Vec<(&'static str, Vec<usize>)>;
/// The times or frames, `body_pos`, `body_rot`, `clips`, `origins` and `env_ids`.
type Arguments<'py> = (
    Array<'py>,
    Array<'py>,
    Array<'py>,
    Option<Array<'py>>,
    Option<Array<'py>>,
    Option<Array<'py>>,
);

#[pyclass(module = "motiondeck._native")]
pub struct Tracker {
    blank: Detached<motiondeck::Tracker>,
    /// `None` until a call has shown the framework and the device of the arrays.
    in_place: Option<Detached<InPlaceTracker>>,
}

#[pymethods]
impl Tracker {
    #[new]
    fn new(pin: &Pin, anchor: &Array, future: Vec<f64>, keywords: [Array; 9]) -> PyResult<Self> {
        let [bodies, robot_bodies, dofs, quat, heading, looping, vel_at, targets, errors] =
            &keywords;
        let mut options = TrackerOptions::default();
        options.anchor = (anchor.extract())
            .map_err(|_| refusal(format!("`anchor` is {anchor:?}; give a body's name")))?;
        options.bodies = names("bodies", bodies)?;
        options.robot_bodies = names("robot_bodies", robot_bodies)?;
        options.dofs = names("dofs", dofs)?;
        options.quat = variant("quat", quat)?;
        options.future = future;
        options.heading = variant("heading", heading)?;
        options.looping = to_looping(looping)?;
        options.vel_at = variant("vel_at", vel_at)?;
        options.targets = fields("targets", targets)?;
        options.errors = fields("errors", errors)?;
        Ok(Self { blank: Detached::new(pin.0.tracker(&options).map_err(raise)?), in_place: None })
    }

    /// The targets to return, and each wanted error with the place of its array in `errors`.
    fn returned(&self) -> (Vec<&'static str>, Vec<(&'static str, usize)>) {
        let plan = self.blank.plan();
        let targets = TargetField::ALL.into_iter().filter(|&field| plan.returned[field]);
        let errors = ErrorField::ALL.into_iter().filter(|&field| plan.errors[field]);
        let errors = errors.map(|field| (field.name(), field.compares().1 as usize));
        (targets.map(TargetField::name).collect(), errors.collect())
    }

    /// The number of environments, and the arrays that `keep` takes: the targets and the errors.
    fn shapes(&self, body_pos: &Array) -> PyResult<(usize, Shapes, Shapes)> {
        let envs = self.blank.envs_of(&view(body_pos)?);
        let [targets, errors] = self.blank.arrays(envs);
        Ok((envs, targets, errors))
    }

    fn keep(
        &mut self,
        py: Python,
        envs: usize,
        gpu: Option<u32>,
        arrays: Vec<Array>,
    ) -> PyResult<()> {
        let views = arrays.iter().map(view).collect::<PyResult<_>>()?;
        let location = gpu.map_or(Location::Host, Location::Cuda);
        let tracker = self.blank.clone();
        let in_place = py.detach(|| InPlaceTracker::new(tracker, envs, location, views));
        self.in_place = Some(Detached::new(in_place.map_err(raise)?));
        Ok(())
    }

    fn targets(
        this: &Bound<Self>,
        inputs: Arguments,
        in_frames: bool,
        stream: Option<usize>,
    ) -> PyResult<()> {
        let (times, body_pos, body_rot, keys, origins, env_ids) = &inputs;
        let py = times.py();
        let inputs = TrackerInputs {
            keys: optional(keys)?,
            times: view(times)?,
            in_frames,
            origins: optional(origins)?,
            body_pos: view(body_pos)?,
            body_rot: view(body_rot)?,
            env_ids: optional(env_ids)?,
        };
        let mut this = borrow_alone(this)?;
        let tracker = this.in_place.as_mut().expect("Python gives the arrays first");
        // SAFETY: as with any library, a Python caller answers for its stream, and for what else
        // uses its arrays.
        py.detach(|| unsafe { tracker.targets(&inputs, stream.unwrap_or(0)) }).map_err(raise)
    }

    fn errors(
        this: &Bound<Self>,
        py: Python,
        robot: PerRobotField<Option<Array>>,
        stream: Option<usize>,
    ) -> PyResult<()> {
        let mut views = PerRobotField::default();
        for (view, array) in views.iter_mut().zip(&robot) {
            *view = optional(array)?;
        }
        let this = borrow_alone(this)?;
        let tracker = this.in_place.as_ref().expect("Python gives the arrays first");
        // SAFETY: as in `targets`.
        py.detach(|| unsafe { tracker.errors(&views, stream.unwrap_or(0)) }).map_err(raise)
    }
}

/// A call writes the tracker's arrays without the GIL, so it must be the only one.
fn borrow_alone<'py>(tracker: &Bound<'py, Tracker>) -> PyResult<PyRefMut<'py, Tracker>> {
    let why = "another thread is using this tracker; make a tracker for each thread";
    tracker.try_borrow_mut().map_err(|_| refusal(why))
}

fn optional(array: &Option<Array>) -> PyResult<Option<View>> {
    array.as_ref().map(view).transpose()
}

fn fields<T: DeserializeOwned>(keyword: &str, given: &Array) -> PyResult<Option<Vec<T>>> {
    let field = |name: &String| variant(keyword, &PyString::new(given.py(), name));
    names(keyword, given)?.map(|names| names.iter().map(field).collect()).transpose()
}
