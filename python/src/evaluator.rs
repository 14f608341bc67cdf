//! The native half of `motiondeck.Evaluator`: arrays become views, and scores become columns.

use std::collections::BTreeMap;
use std::sync::Arc;

use motiondeck::{ClipScore, EvaluatorInputs, EvaluatorOptions, Summary};
use motiondeck_cache::array::{RawArray, View};
use motiondeck_shared::options::parse_choice;
use numpy::PyArray1;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::arguments::{names, variant};
use crate::arrays::{Stream, view};
use crate::dataset::{Dataset, to_json};
use crate::deck::Deck;
use crate::errors::{raise, refusal};
use crate::interrupt::interruptible;
use crate::pin::Pin;
use crate::process::Owned;

type Any<'py> = Bound<'py, PyAny>;

#[pyclass(frozen, module = "motiondeck._native")]
pub struct Evaluator(Owned<motiondeck::Evaluator>);

#[pymethods]
impl Evaluator {
    /// `keywords` are `bodies`, `dofs`, `anchor` and `subsets`.
    #[new]
    fn new(deck: &Deck, protocols: &Any, dt: &Any, keywords: [Any; 4]) -> PyResult<Self> {
        let py = protocols.py();
        let [bodies, dofs, anchor, subsets] = &keywords;
        let wrong =
            |name: &str, given: &Any, fix: &str| refusal(format!("`{name}` is {given:?}; {fix}"));
        let protocol = |name: &String| {
            parse_choice(name)
                .map_err(|fix| refusal(format!("there is no protocol `{name}`; {fix}")))
        };
        let protocols = names("protocols", protocols)?.unwrap_or_default();
        let protocols = protocols.iter().map(protocol).collect::<PyResult<Vec<_>>>()?;
        let dt = dt.extract().map_err(|_| wrong("dt", dt, "give the seconds between steps"))?;
        let mut options = EvaluatorOptions::default();
        options.bodies = names("bodies", bodies)?;
        options.dofs = names("dofs", dofs)?;
        options.anchor =
            anchor.extract().map_err(|_| wrong("anchor", anchor, "give a body's name"))?;
        let given = subsets.extract::<Option<BTreeMap<String, Any>>>();
        let given =
            given.map_err(|_| wrong("subsets", subsets, "give a dict of lists of names"))?;
        for (subset, bodies) in given.into_iter().flatten() {
            let bodies = names(&subset, &bodies)?;
            options.subsets.extend(bodies.map(|bodies| (subset, bodies)));
        }
        let deck = deck.get(py)?;
        let evaluator =
            py.detach(move || deck.evaluator(&protocols, dt, &options)).map_err(raise)?;
        Ok(Self(Owned::new(evaluator, "evaluator", "make a new evaluator")))
    }

    /// Without `keeps_arrays`, their libraries reuse memory only in the order of `stream`. Keeping
    /// such arrays until the GPU has read them would make memory grow as the host runs ahead.
    #[expect(unsafe_code, reason = "leaves the arrays' memory to their libraries")]
    fn record(
        &self,
        pin: &Pin,
        arrays: [Option<Any>; 9],
        quat: &Any,
        stream: Option<(u32, usize)>,
        keeps_arrays: bool,
    ) -> PyResult<()> {
        let views = arrays.iter().map(|array| array.as_ref().map(view).transpose());
        let views = views.collect::<PyResult<Vec<_>>>()?;
        // SAFETY: `views` keeps the memory during the call, and then its library does.
        let unowned = |view: &View| unsafe { View::new(RawArray::clone(view), ()) };
        let lend = |view: &View| if keeps_arrays { view.clone() } else { unowned(view) };
        let [clips, times, body_pos, body_rot, dof_pos, dof_vel, root_ang_vel, origins, active] =
            std::array::from_fn(|at| views[at].as_ref().map(lend));
        let (Some(clips), Some(times), Some(body_pos)) = (clips, times, body_pos) else {
            return Err(refusal("`clips`, `times` or `body_pos` is None; give all three"));
        };
        let mut inputs = EvaluatorInputs::new(clips, times, body_pos);
        inputs.body_rot = body_rot;
        inputs.quat = variant("quat", quat)?;
        inputs.dof_pos = dof_pos;
        inputs.dof_vel = dof_vel;
        inputs.root_ang_vel = root_ang_vel;
        inputs.origins = origins;
        inputs.active = active;
        let stream = stream.map(|(gpu, handle)| Stream::new(gpu, handle)).transpose()?;
        let evaluator = self.0.get()?;
        let pin = &pin.0;
        let record = move || evaluator.record(pin, &inputs, stream.as_ref().map(|it| &it.0));
        quat.py().detach(record).map_err(raise)
    }

    fn dataset(&self) -> PyResult<Dataset> {
        Ok(Dataset(Arc::clone(self.0.get()?.dataset())))
    }

    /// For each protocol: its summary as JSON, and the columns of its recorded clips.
    fn read<'py>(&self, py: Python<'py>) -> PyResult<Vec<(String, Bound<'py, PyDict>)>> {
        let evaluator = self.0.get()?;
        let summaries = py.detach(move || evaluator.summaries()).map_err(raise)?;
        summaries.iter().map(|summary| Ok((to_json(summary), columns(py, summary)?))).collect()
    }

    /// For each protocol, as JSON: its summary, and one for each value of a column of the table.
    fn by(&self, deck: &Deck, column: &Any) -> PyResult<Vec<(String, String)>> {
        let name: String =
            column.extract().map_err(|_| refusal(format!("`by` is {column:?}; name a column")))?;
        let deck = deck.get(column.py())?;
        let evaluator = self.0.get()?;
        let summaries = interruptible(column.py(), move || {
            evaluator.summaries_by(deck.table(evaluator.dataset())?.clips_by(&name)?)
        })?;
        Ok(summaries.map_err(raise)?.iter().map(|(all, by)| (to_json(all), to_json(by))).collect())
    }

    fn close(&self, py: Python) -> PyResult<()> {
        self.0.close(py)
    }
}

fn columns<'py>(py: Python<'py>, summary: &Summary) -> PyResult<Bound<'py, PyDict>> {
    let columns = PyDict::new(py);
    let integers = |name: &str, of: fn(&ClipScore) -> i64| {
        columns.set_item(name, PyArray1::from_iter(py, summary.table.iter().map(of)))
    };
    let floats = |name: &str, of: &dyn Fn(&ClipScore) -> f64| {
        columns.set_item(name, PyArray1::from_iter(py, summary.table.iter().map(of)))
    };
    integers("clip", |score| score.clip.into())?;
    floats("success", &ClipScore::success)?;
    floats("first_failure", &|score| score.first_failure.map_or(f64::NAN, f64::from))?;
    floats("progress", &|score| score.progress)?;
    integers("episodes", |score| score.episodes.into())?;
    integers("unfinished", |score| score.unfinished.into())?;
    integers("exploded", |score| score.exploded.into())?;
    integers("steps", |score| score.steps.cast_signed())?;
    for (metric, name) in summary.metrics.iter().enumerate() {
        floats(name, &|score| score.values[metric])?;
    }
    Ok(columns)
}
