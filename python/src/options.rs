//! Keyword arguments, as the library's options.

use motiondeck::{Looping, SampleOptions};
use motiondeck_shared::options::parse_choice;
use pyo3::prelude::*;
use pyo3::types::{PyFrozenSet, PySet, PyString};
use serde::de::DeserializeOwned;

use crate::errors::refusal;

/// The choices of one `sample`.
#[pyclass(frozen, module = "motiondeck._native")]
pub struct Options(pub SampleOptions);

#[pymethods]
impl Options {
    #[new]
    fn new(
        fields: Option<&Bound<PyAny>>,
        bodies: Option<&Bound<PyAny>>,
        dofs: Option<&Bound<PyAny>>,
        quat: &Bound<PyAny>,
        looping: &Bound<PyAny>,
        vel_at: &Bound<PyAny>,
        blending: Option<&Bound<PyAny>>,
    ) -> PyResult<Self> {
        let mut options = SampleOptions::default();
        if let Some(fields) = fields {
            options.set_fields(names("fields", fields)?);
        }
        options.bodies = bodies.map(|bodies| names("bodies", bodies)).transpose()?;
        options.dofs = dofs.map(|dofs| names("dofs", dofs)).transpose()?;
        options.quat = variant("quat", quat)?;
        options.vel_at = variant("vel_at", vel_at)?;
        options.looping = match looping.extract() {
            Ok(true) => Looping::Always,
            Ok(false) => Looping::Never,
            Err(_) if looping.eq("clip").unwrap_or(false) => Looping::PerClip,
            Err(_) => {
                return Err(refusal(format!(
                    "`loop` is {looping:?}; give True, False or \"clip\""
                )));
            }
        };
        if let Some(blending) = blending {
            options.blending = variant("blending", blending)?;
        }
        Ok(Self(options))
    }
}

/// The variant of an enum that `given` names, by the names that serde gives the variants.
pub fn variant<T: DeserializeOwned>(keyword: &str, given: &Bound<PyAny>) -> PyResult<T> {
    let name = given.cast::<PyString>().ok().and_then(|name| name.to_cow().ok());
    parse_choice(&name.unwrap_or_default())
        .map_err(|fix| refusal(format!("`{keyword}` is {given:?}; {fix}")))
}

/// One name, or several.
fn names(keyword: &str, given: &Bound<PyAny>) -> PyResult<Vec<String>> {
    if given.is_instance_of::<PyString>() {
        return Ok(vec![given.extract()?]);
    }
    if keyword != "fields"
        && (given.is_instance_of::<PySet>() || given.is_instance_of::<PyFrozenSet>())
    {
        return Err(refusal(format!(
            "`{keyword}` is a set, whose order differs in each process; give a list"
        )));
    }
    let wrong = |value: &Bound<PyAny>| {
        refusal(format!("`{keyword}` holds {value:?}; give a list of names"))
    };
    let items = given.try_iter().map_err(|_| wrong(given))?;
    items.map(|item| item.and_then(|item| item.extract().map_err(|_| wrong(&item)))).collect()
}
