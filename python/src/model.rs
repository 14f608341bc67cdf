//! Skeletons, profiles and lists of files: what a motion library class gives to an import.

use motiondeck_shared::skeleton::Skeleton;
use pyo3::prelude::*;

use crate::errors::{raise, refusal};

/// A `motiondeck.Profile` as an argument.
pub struct Profile(pub motiondeck_import::Profile);

impl FromPyObject<'_, '_> for Profile {
    type Error = PyErr;

    fn extract(given: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let Ok((name, fps, grounded)) = given.extract::<(String, Option<u32>, bool)>() else {
            return Err(refusal(format!(
                "`profile` is {given:?}; give a `motiondeck.Profile`, with a whole number as any `fps`"
            )));
        };
        motiondeck_import::Profile::new(&name, fps, grounded).map(Self).map_err(raise)
    }
}

/// Refuses the JSON of a skeleton whose order, names or numbers are wrong.
#[pyfunction]
pub fn check_skeleton(model: &str) -> PyResult<()> {
    let skeleton = serde_json::from_str::<Skeleton>(model);
    skeleton.map(drop).map_err(|why| refusal(format!("the arrays make no skeleton: {why}")))
}
