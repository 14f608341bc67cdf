//! Keyword arguments, as the library's options.

use motiondeck::{Looping, SampleOptions};
use motiondeck_shared::options::parse_choice;
use pyo3::prelude::*;
use pyo3::types::{PyFrozenSet, PySet, PyString};
use serde::de::DeserializeOwned;

use crate::errors::refusal;

/// `fields`, `bodies`, `dofs`, `quat`, `loop`, `vel_at` and `blending`, as `sample` was given them.
pub type Keywords<'py> = [Bound<'py, PyAny>; 7];

pub fn sample_options(keywords: Keywords) -> PyResult<SampleOptions> {
    let [fields, bodies, dofs, quat, looping, vel_at, blending] = &keywords;
    let mut options = SampleOptions::default();
    if let Some(fields) = names("fields", fields)? {
        options.set_fields(fields);
    }
    options.bodies = names("bodies", bodies)?;
    options.dofs = names("dofs", dofs)?;
    options.quat = variant("quat", quat)?;
    options.vel_at = variant("vel_at", vel_at)?;
    options.looping = match looping.extract() {
        Ok(true) => Looping::Always,
        Ok(false) => Looping::Never,
        Err(_) if looping.eq("clip").unwrap_or(false) => Looping::PerClip,
        Err(_) => Err(refusal(format!("`loop` is {looping:?}; give True, False or \"clip\"")))?,
    };
    if !blending.is_none() {
        options.blending = variant("blending", blending)?;
    }
    Ok(options)
}

/// The variant of an enum that `given` names, by the names that serde gives the variants.
pub fn variant<T: DeserializeOwned>(keyword: &str, given: &Bound<PyAny>) -> PyResult<T> {
    let name = given.cast::<PyString>().ok().and_then(|name| name.to_cow().ok());
    parse_choice(&name.unwrap_or_default())
        .map_err(|fix| refusal(format!("`{keyword}` is {given:?}; {fix}")))
}

/// One name, several, or `None`.
fn names(keyword: &str, given: &Bound<PyAny>) -> PyResult<Option<Vec<String>>> {
    if given.is_none() || given.is_instance_of::<PyString>() {
        return Ok(given.extract::<Option<String>>()?.map(|name| vec![name]));
    }
    let is_set = given.is_instance_of::<PySet>() || given.is_instance_of::<PyFrozenSet>();
    if is_set && keyword != "fields" {
        return Err(refusal(format!(
            "`{keyword}` is a set, whose order differs in each process; give a list"
        )));
    }
    let wrong = |value: &Bound<PyAny>| {
        refusal(format!("`{keyword}` holds {value:?}; give a list of names"))
    };
    let items = given.try_iter().map_err(|_| wrong(given))?;
    items
        .map(|item| item.and_then(|item| item.extract().map(Some).map_err(|_| wrong(&item))))
        .collect()
}
