//! `motiondeck.open` and `motiondeck.connect`.

use std::path::PathBuf;

use bytesize::ByteSize;
use motiondeck::{ConnectOptions, ExtraBody, JointOrder, Layout, OpenOptions, UpAxis, Velocities};
use motiondeck_import::Variant;
use motiondeck_import::demo::unpack as unpack_demo;
use pyo3::prelude::*;

use crate::deck::Deck;
use crate::errors::{raise, refusal};
use crate::interrupt::interruptible;
use crate::model::Profile;
use crate::options::{QUAT_ORDERS, choice};

const LAYOUTS: &[(&str, Layout)] = &[("joints", Layout::Joints), ("bodies", Layout::Bodies)];
const VELOCITIES: &[(&str, Velocities)] =
    &[("file", Velocities::File), ("central", Velocities::Central)];
const JOINT_ORDERS: &[(&str, JointOrder)] =
    &[("mjcf", JointOrder::Mjcf), ("isaac", JointOrder::Isaac)];
const AXES: &[(&str, UpAxis)] = &[("x", UpAxis::X), ("y", UpAxis::Y), ("z", UpAxis::Z)];

/// `ExtraBody` in `_arguments.py`.
pub type Body = (String, String, [f32; 3], [f32; 4]);
type Word<'a, 'py> = Option<&'a Bound<'py, PyAny>>;

/// With no sources, the demo.
#[pyfunction]
#[pyo3(signature = (
    sources, *, robots, device, budget, profile, extra_bodies, layout=None, velocities=None,
    resample=None, fps=None, source_quat=None, source_joint_order=None, scale=None, up=None,
    keys=None, as_is=false, match_joints=false, root=None, store=None, strict=false,
))]
#[expect(clippy::too_many_arguments, reason = "they are Python's keywords")]
pub fn open(
    py: Python,
    sources: Option<Vec<PathBuf>>,
    robots: Vec<PathBuf>,
    device: String,
    budget: Option<u64>,
    profile: Option<Profile>,
    extra_bodies: Vec<Body>,
    layout: Word,
    velocities: Word,
    resample: Option<f64>,
    fps: Option<f64>,
    source_quat: Word,
    source_joint_order: Word,
    scale: Option<f64>,
    up: Word,
    keys: Option<String>,
    as_is: bool,
    match_joints: bool,
    root: Option<PathBuf>,
    store: Option<PathBuf>,
    strict: bool,
) -> PyResult<Deck> {
    let describes_files = [source_quat, source_joint_order, up].iter().any(Option::is_some)
        || fps.or(scale).is_some()
        || keys.is_some()
        || as_is
        || match_joints
        || root.is_some()
        || !robots.is_empty();
    if sources.is_none() && describes_files {
        return Err(refusal("some options describe files, but there is no source; give one first"));
    }
    let mut options = OpenOptions::default();
    options.robots = robots;
    options.root = root;
    options.store = store;
    options.resample = resample;
    options.fps = fps;
    options.scale = scale;
    options.device = parse_device(device)?;
    options.budget = budget;
    options.strict = strict;
    options.profile = profile.map(|profile| profile.0);
    options.extra_bodies = bodies(extra_bodies);
    options.layout = optional("layout", layout, LAYOUTS)?;
    options.velocities = optional("velocities", velocities, VELOCITIES)?;
    options.source_quat = optional("source_quat", source_quat, QUAT_ORDERS)?;
    options.source_joint_order = optional("source_joint_order", source_joint_order, JOINT_ORDERS)?;
    options.up = optional("up", up, AXES)?;
    options.keys = keys;
    options.as_is = as_is;
    options.match_joints = match_joints;
    let opened = interruptible(py, move || {
        let sources = match sources {
            Some(sources) => sources,
            None => vec![unpack_demo(&mut options)?],
        };
        motiondeck::Deck::open(&sources, &options)
    })?;
    Deck::new(py, opened.map_err(raise)?, budget)
}

#[pyfunction]
pub fn connect(
    py: Python,
    address: String,
    device: String,
    budget: Option<u64>,
    token: Option<String>,
) -> PyResult<Deck> {
    let mut options = ConnectOptions::default();
    options.device = parse_device(device)?;
    options.budget = budget;
    options.token = token;
    let connected = interruptible(py, move || motiondeck::Deck::connect(&address, &options))?;
    Deck::new(py, connected.map_err(raise)?, budget)
}

#[pyfunction]
pub fn parse_size(text: String) -> PyResult<u64> {
    let size = text.parse().map(|ByteSize(bytes)| bytes);
    size.map_err(|_| {
        refusal(format!("`budget` is {text:?}; give a size such as \"512MiB\" or \"2GB\""))
    })
}

pub fn variant(
    layout: &Bound<PyAny>,
    profile: Option<Profile>,
    extra: Vec<Body>,
) -> PyResult<Variant> {
    let layout = choice("layout", layout, LAYOUTS)?;
    let profile = profile.map(|profile| profile.0);
    Ok(Variant { layout, profile, extra_bodies: bodies(extra) })
}

fn optional<T: Copy>(keyword: &str, given: Word, known: &[(&str, T)]) -> PyResult<Option<T>> {
    given.map(|given| choice(keyword, given, known)).transpose()
}

fn parse_device(device: String) -> PyResult<motiondeck::Device> {
    device.parse().map_err(|error: motiondeck::Error| refusal(error.to_string()))
}

fn bodies(bodies: Vec<Body>) -> Vec<ExtraBody> {
    let body = |(name, parent, pos, rot): Body| ExtraBody::new(name, parent, pos, rot);
    bodies.into_iter().map(body).collect()
}
