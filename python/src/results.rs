//! The arrays that a `sample` fills: what they are, and whether a caller's will do.

use motiondeck::{Field, Sample};
use motiondeck_shared::field::{ALL_FIELDS, Subject, form};
use motiondeck_shared::plan::Plan;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyString};

use crate::arrays::{Axes, Dtype, View, host};
use crate::errors::refusal;
use crate::inputs::Inputs;

/// One array of a result.
pub struct Wanted<'py> {
    pub name: Bound<'py, PyString>,
    pub shape: Axes<usize>,
    /// `None` for a channel.
    pub field: Option<Field>,
}

/// The plan's fields, then its channels.
pub fn wanted<'py>(py: Python<'py>, plan: &Plan, batch: &[usize]) -> Vec<Wanted<'py>> {
    static NAMES: PyOnceLock<[Py<PyString>; ALL_FIELDS.len()]> = PyOnceLock::new();
    let names = NAMES
        .get_or_init(py, || ALL_FIELDS.map(|field| PyString::intern(py, field.name()).unbind()));
    let fields = ALL_FIELDS.into_iter().filter(|&field| plan.wanted[field]).map(|field| {
        let row: &[usize] = match form(field) {
            (Subject::Root, floats) => &[floats],
            (Subject::Dofs, _) => &[plan.dofs.len()],
            (Subject::Bodies, floats) => &[plan.bodies.len(), floats],
        };
        let name = names[field as usize].bind(py).clone();
        Wanted { name, shape: batch.iter().chain(row).copied().collect(), field: Some(field) }
    });
    let channels = plan.channels.iter().map(|spec| {
        let shape = batch.iter().copied().chain(spec.shape.iter().map(|&size| size.into()));
        Wanted { name: PyString::new(py, &spec.name), shape: shape.collect(), field: None }
    });
    let mut wanted = Vec::with_capacity(ALL_FIELDS.len() + plan.channels.len());
    wanted.extend(fields.chain(channels));
    wanted
}

/// New NumPy arrays by name, and a view of each.
pub fn allocate<'py>(
    py: Python<'py>,
    wanted: &[Wanted<'py>],
) -> PyResult<(Bound<'py, PyDict>, Vec<View>)> {
    let state = PyDict::new(py);
    let mut views = Vec::with_capacity(wanted.len());
    for Wanted { name, shape, .. } in wanted {
        let (array, view) = host::empty(py, shape)?;
        views.push(view);
        state.set_item(name, array)?;
    }
    Ok((state, views))
}

/// A copy of an answer that the library holds.
pub fn of_sample<'py>(py: Python<'py>, sample: &Sample) -> PyResult<Bound<'py, PyDict>> {
    let fields =
        sample.fields().map(|field| (field.name(), sample.get(field), sample.shape(field)));
    let channels =
        sample.channels().map(|name| (name, sample.channel(name), sample.channel_shape(name)));
    let state = PyDict::new(py);
    for (name, values, shape) in fields.chain(channels) {
        let flat = host::vector(py, values.unwrap_or_default(), "float32")?;
        state.set_item(name, flat.call_method1("reshape", (shape,))?)?;
    }
    Ok(state)
}

/// A view of each of the caller's arrays. They are fit to write, and share no memory.
pub fn borrow(out: &Bound<PyDict>, wanted: &[Wanted], inputs: &Inputs) -> PyResult<Vec<View>> {
    let mut views = Vec::with_capacity(wanted.len());
    for Wanted { name, shape, .. } in wanted {
        let Some(lent) = out.get_item(name)? else {
            return Err(refusal(format!(
                "`out` lacks `{name}`; add a float32 array of the shape {shape:?}, or list only \
                 what you want in `fields`"
            )));
        };
        let view = View::of(&lent)?;
        match fault(&view, shape, inputs) {
            Some(fault) => return Err(refusal(format!("`out[{name:?}]` {fault}"))),
            None => views.push(view),
        }
    }
    if out.len() > wanted.len() {
        let is_wanted =
            |key: &Bound<PyAny>| wanted.iter().any(|wanted| key.eq(&wanted.name).unwrap_or(false));
        let extra: Vec<_> = out.keys().iter().filter(|key| !is_wanted(key)).collect();
        return Err(refusal(format!(
            "`out` has {extra:?}, which this call would leave stale; remove them, or list them in \
             `fields`"
        )));
    }
    check_apart(&views, wanted, inputs)?;
    Ok(views)
}

fn check_apart(views: &[View], wanted: &[Wanted], inputs: &Inputs) -> PyResult<()> {
    let all = views.iter().chain(inputs.named().map(|(_, input)| input));
    let extents: Vec<_> = all.map(View::extent).collect();
    let name = |at: usize| match wanted.get(at) {
        Some(Wanted { name, .. }) => format!("out[{name:?}]"),
        None => inputs.named().nth(at - wanted.len()).map_or("", |(name, _)| name).into(),
    };
    for (at, ours) in extents[..views.len()].iter().enumerate() {
        let overlaps =
            |&other: &usize| ours.start < extents[other].end && extents[other].start < ours.end;
        if let Some(other) = (0..at).chain(views.len()..extents.len()).find(overlaps) {
            let ours = name(at);
            let other = name(other);
            return Err(refusal(format!(
                "`{ours}` shares memory with `{other}`; give it an array of its own"
            )));
        }
    }
    Ok(())
}

fn fault(view: &View, shape: &[usize], inputs: &Inputs) -> Option<String> {
    Some(if view.place != inputs.place {
        format!(
            "is on {} and the inputs are on {}; move them to one device",
            view.place, inputs.place
        )
    } else if view.dtype != Dtype::Float(4) {
        format!("is {}; give float32", view.dtype)
    } else if view.shape[..] != *shape {
        format!("has the shape {:?}; give {shape:?}", view.shape)
    } else if !view.is_writable {
        "is read-only; give an array that can be written".into()
    } else if !view.is_contiguous() || !view.is_aligned() {
        "is not contiguous and aligned; give a whole array, or a range of its rows".into()
    } else {
        return None;
    })
}
