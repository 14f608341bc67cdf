//! `motiondeck.open` and `motiondeck.connect`.

use std::path::PathBuf;

use bytesize::ByteSize;
use motiondeck::{ConnectOptions, OpenOptions};
use motiondeck_import::{ImportSpec, Source, demo};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyMapping};
use serde_json::{Map, Number, Value};

use crate::arguments::{Body, Profile, bodies};
use crate::deck::Deck;
use crate::errors::{raise, refusal};
use crate::interrupt::interruptible;

/// Opens `sources`, each a path or a list of manifest entries. With `None` it opens the demo.
/// `skeletons` are JSON, and `keys` holds the options that [`option_keys`] names.
#[pyfunction]
#[expect(clippy::too_many_arguments, reason = "they are Python's keywords")]
pub fn open(
    py: Python,
    sources: Option<Vec<Bound<PyAny>>>,
    robots: Vec<PathBuf>,
    skeletons: Vec<String>,
    profile: Option<Profile>,
    extra_bodies: Vec<Body>,
    root: Option<PathBuf>,
    store: Option<PathBuf>,
    strict: bool,
    device: String,
    budget: Option<u64>,
    keys: &Bound<PyDict>,
) -> PyResult<Deck> {
    let mut options = OpenOptions::from_keys(map(keys.as_mapping())?).map_err(raise)?;
    options.robots = robots;
    options.extra_bodies = bodies(extra_bodies);
    options.root = root;
    options.store = store;
    options.strict = strict;
    options.device = parse_device(device)?;
    options.budget = budget;
    let skeletons = skeletons.iter().map(|json| serde_json::from_str(json));
    let (profile, pairs) = Profile::parts(profile);
    let mut spec = ImportSpec {
        sources: sources.iter().flatten().map(source).collect::<PyResult<_>>()?,
        options,
        skeletons: skeletons.collect::<Result<_, _>>().map_err(|why| refusal(why.to_string()))?,
        profile,
        pairs,
        ..ImportSpec::default()
    };
    let is_demo = sources.is_none();
    if is_demo && !spec.skeletons.is_empty() {
        return Err(refusal("`robot` describes files, but there is no source; give one first"));
    }
    let opened = interruptible(py, move || {
        if is_demo {
            spec.sources.push(Source::Path(demo::unpack(&mut spec.options)?));
        }
        motiondeck::Deck::open_spec(spec)
    })?;
    opened.map(Deck::new).map_err(raise)
}

/// The keywords of `open` that are also keys of a manifest's entry.
#[pyfunction]
pub fn option_keys() -> Vec<String> {
    OpenOptions::key_names()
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
    connected.map(Deck::new).map_err(raise)
}

#[pyfunction]
pub fn max_budget(py: Python, device: String) -> PyResult<u64> {
    let device = parse_device(device)?;
    py.detach(|| motiondeck::max_budget(device)).map_err(raise)
}

#[pyfunction]
pub fn parse_size(text: String) -> PyResult<u64> {
    let size = text.parse().map(|ByteSize(bytes)| bytes);
    size.map_err(|_| {
        refusal(format!("`budget` is {text:?}; give a size such as \"512MiB\" or \"2GB\""))
    })
}

fn source(given: &Bound<PyAny>) -> PyResult<Source> {
    if let Ok(path) = given.extract() {
        return Ok(Source::Path(path));
    }
    let entries = given.try_iter()?.map(|entry| value("sources", &entry?));
    Source::entries(&entries.collect::<PyResult<Vec<_>>>()?).map_err(raise)
}

/// A mapping as a manifest would hold it. Keys whose value is `None` are left out.
fn map(given: &Bound<PyMapping>) -> PyResult<Map<String, Value>> {
    let items: Vec<(String, Option<Bound<PyAny>>)> = given.items()?.extract()?;
    let set = items.into_iter().filter_map(|(key, given)| Some((key, given?)));
    set.map(|(key, given)| value(&key, &given).map(|value| (key, value))).collect()
}

fn value(key: &str, given: &Bound<PyAny>) -> PyResult<Value> {
    if let Ok(flag) = given.extract::<bool>() {
        Ok(flag.into())
    } else if let Ok(text) = given.extract::<PathBuf>() {
        Ok(text.to_string_lossy().into())
    } else if let Ok(number) = given.extract::<f64>() {
        Ok(Number::from_f64(number).map_or_else(|| number.to_string().into(), Value::Number))
    } else if let Ok(mapping) = given.cast() {
        map(mapping).map(Value::Object)
    } else if let Ok(items) = given.extract::<Vec<Bound<PyAny>>>() {
        items.iter().map(|item| value(key, item)).collect()
    } else {
        Err(refusal(format!("`{key}` is {given:?}; give text, a number, a list or a dict")))
    }
}

fn parse_device(device: String) -> PyResult<motiondeck::Device> {
    device.parse().map_err(|error: motiondeck::Error| refusal(error.to_string()))
}
