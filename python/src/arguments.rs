//! Python's arguments, as the library's options, profiles, skeletons and motions.

use std::ffi::OsString;
use std::num::NonZeroU8;
use std::path::{Path, PathBuf};

use motiondeck::{
    Channel, Error, Human, Looping, Message, Motion, OpenOptions, Pairs, SampleOptions, Skeleton,
};
use motiondeck_import::export::ExportOptions;
use motiondeck_shared::message;
use motiondeck_shared::options::parse_choice;
use motiondeck_shared::quality::{Fault, Thresholds};
use numpy::PyReadonlyArrayDyn;
use numpy::prelude::*;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict, PyFrozenSet, PySet, PyString};
use serde::de::DeserializeOwned;

use crate::errors::{raise, refusal};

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
    options.looping = to_looping(looping)?;
    if !blending.is_none() {
        options.blending = variant("blending", blending)?;
    }
    Ok(options)
}

/// `format`, `joint_order`, `joint_names`, `extra_bodies`, `torch` and `force`, as `export` was
/// given them.
pub type ExportKeywords<'py> = (
    Option<Bound<'py, PyAny>>,
    Option<Bound<'py, PyAny>>,
    Bound<'py, PyAny>,
    Option<usize>,
    bool,
    bool,
);

pub fn export_options(path: &Path, keywords: ExportKeywords) -> PyResult<ExportOptions> {
    let (format, joint_order, joint_names, extra_bodies, torch, force) = keywords;
    let format = match format {
        Some(format) => variant("format", &format)?,
        None => ExportOptions::format_of(path).map_err(raise)?,
    };
    let joint_order = joint_order.map(|order| variant("joint_order", &order)).transpose()?;
    let joint_names = names("joint_names", &joint_names)?;
    Ok(ExportOptions { format, force, joint_order, joint_names, extra_bodies, torch })
}

pub fn to_looping(looping: &Bound<PyAny>) -> PyResult<Looping> {
    Ok(match looping.extract() {
        Ok(true) => Looping::Always,
        Ok(false) => Looping::Never,
        Err(_) if looping.eq("clip").unwrap_or(false) => Looping::PerClip,
        Err(_) => Err(refusal(format!("`loop` is {looping:?}; give True, False or \"clip\"")))?,
    })
}

/// The scan's thresholds, from keywords that are named after the faults.
pub fn thresholds(keywords: &Bound<PyDict>) -> PyResult<Thresholds> {
    let mut thresholds = Thresholds::default();
    for (keyword, given) in keywords {
        let fault: Fault = parse_choice(&keyword.to_string())
            .map_err(|fix| refusal(format!("`{keyword}` is not a fault; {fix}")))?;
        let number = given.extract().ok().filter(|_| !given.is_instance_of::<PyBool>());
        let number = if given.eq("off").unwrap_or(false) { Some(f32::INFINITY) } else { number };
        thresholds[fault] = number.filter(|&number| number > 0.0).ok_or_else(|| {
            refusal(format!("`{keyword}` is {given:?}; give a number above 0, or \"off\""))
        })?;
    }
    Ok(thresholds)
}

/// The variant of an enum that `given` names, by the names that serde gives the variants.
pub fn variant<T: DeserializeOwned>(keyword: &str, given: &Bound<PyAny>) -> PyResult<T> {
    let name = given.cast::<PyString>().ok().and_then(|name| name.to_cow().ok());
    parse_choice(&name.unwrap_or_default())
        .map_err(|fix| refusal(format!("`{keyword}` is {given:?}; {fix}")))
}

/// One name, several, or `None`.
pub fn names(keyword: &str, given: &Bound<PyAny>) -> PyResult<Option<Vec<String>>> {
    if given.is_none() || given.is_instance_of::<PyString>() {
        return Ok(given.extract::<Option<String>>()?.map(|name| vec![name]));
    }
    let is_set = given.is_instance_of::<PySet>() || given.is_instance_of::<PyFrozenSet>();
    if is_set && !["fields", "targets", "errors"].contains(&keyword) {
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

/// `root_pos`, `root_rot` and `dof_pos`, which `_arguments.py` has made contiguous.
pub type Poses<'py> = [PyReadonlyArrayDyn<'py, f32>; 3];
/// Each channel's name, values and blend rule.
pub type Channels<'py> = Vec<(String, PyReadonlyArrayDyn<'py, f32>, Bound<'py, PyAny>)>;

pub fn motion(fps: f64, poses: Poses, channels: Channels) -> PyResult<Motion> {
    let [root_pos, root_rot, dof_pos] = poses;
    let channels = channels.iter().map(|(name, values, blend)| {
        Ok(Channel::new(name, &values.shape()[1..], variant(name, blend)?, values.to_vec()?))
    });
    Ok(Motion {
        fps,
        root_pos: bytemuck::pod_collect_to_vec(root_pos.as_slice()?),
        root_rot: bytemuck::pod_collect_to_vec(root_rot.as_slice()?),
        dof_pos: dof_pos.to_vec()?,
        channels: channels.collect::<PyResult<_>>()?,
        ..Motion::default()
    })
}

/// A `motiondeck.Profile` as an argument.
pub struct Profile(pub motiondeck_import::Profile, pub Vec<Pairs>);

impl Profile {
    /// The profile and the pairs of an optional argument.
    pub fn parts(given: Option<Self>) -> (Option<motiondeck_import::Profile>, Vec<Pairs>) {
        given.map(|Self(profile, pairs)| (Some(profile), pairs)).unwrap_or_default()
    }
}

impl FromPyObject<'_, '_> for Profile {
    type Error = PyErr;

    fn extract(given: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        type Fields = (String, Option<u32>, bool, Option<PathBuf>, Option<PathBuf>, NonZeroU8);
        let Ok((name, fps, grounded, smpl, soma, joints)) = given.extract::<Fields>() else {
            return Err(refusal(format!(
                "`profile` is {given:?}; give a `motiondeck.Profile`, whose `fps` is an int or None, \
                 and whose `soma_joints` is from 1 to 255"
            )));
        };
        let profile = motiondeck_import::Profile::new(&name, fps, grounded).map_err(raise)?;
        let paths = [(Human::Smpl, smpl), (Human::Soma { joints: joints.get() }, soma)];
        let pairs =
            paths.into_iter().filter_map(|(human, path)| Some(Pairs { human, path: path? }));
        Ok(Self(profile, pairs.collect()))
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
