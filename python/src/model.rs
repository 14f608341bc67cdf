//! Skeletons, profiles and lists of files: what a motion library class gives to an import.

use std::ffi::OsString;
use std::path::PathBuf;

use motiondeck_import::OpenOptions;
use motiondeck_shared::error::{Error, Message};
use motiondeck_shared::message;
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
                "`profile` is {given:?}; give a `motiondeck.Profile`, whose `fps` is an int or None"
            )));
        };
        motiondeck_import::Profile::new(&name, fps, grounded).map(Self).map_err(raise)
    }
}

/// An extra body's name, its parent's name, its position and its xyzw rotation.
pub type Body = (String, String, [f32; 3], [f32; 4]);

pub fn bodies(bodies: Vec<Body>) -> Vec<motiondeck::ExtraBody> {
    let body = |(name, parent, pos, rot): Body| motiondeck::ExtraBody::new(name, parent, pos, rot);
    bodies.into_iter().map(body).collect()
}

/// Refuses the JSON of a skeleton whose order, names or numbers are wrong.
#[pyfunction]
pub fn check_skeleton(model: &str) -> PyResult<()> {
    let skeleton = serde_json::from_str::<Skeleton>(model);
    skeleton.map(drop).map_err(|why| refusal(format!("the arrays make no skeleton: {why}")))
}

/// The file, as written, and the weight of each motion that a manifest lists.
#[pyfunction]
pub fn read_manifest(path: PathBuf) -> PyResult<Vec<(OsString, f64)>> {
    let refuse = |why: Message| raise(Error::format(why).at(path.display()));
    let manifest = motiondeck_formats::read_manifest(&path, &OpenOptions::key_names())
        .map_err(|error| refuse(message!("{}", error)))?
        .ok_or_else(|| refuse("it lists no motions; give `motions`, each with a `file`".into()))?;
    Ok(manifest.listed.into_iter().map(|(file, weight)| (file.into(), weight)).collect())
}
