//! A manifest as it is written. JSON is YAML too, so one parser reads every shape.

use std::collections::BTreeMap;

use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;
use serde_saphyr::FlowMap;
use serde_saphyr::options::NonFiniteFloatPolicy;

use super::{MAX_MIB, OptionKeys, VERSION};
use crate::error::{Result, bail, invalid, quote};

/// The most keys, values and lists, with aliases expanded. An entry of ProtoMotions 2 takes 21.
const MAX_NODES: usize = 4_000_000;
const MAX_DEPTH: usize = 32;

/// The keys of [`Written`] that our own shape has, beside the options.
pub const TOP_KEYS: [&str; 3] = ["version", "motions", "robot"];

#[derive(Default, Deserialize)]
pub struct Written {
    /// Only motiondeck's own shape has a version.
    pub version: Option<String>,
    /// Where TWIST's paths start.
    pub root_path: Option<String>,
    /// The inner `None` is a key with nothing after it.
    #[serde(default, alias = "Motions", deserialize_with = "present")]
    pub motions: Option<Option<Vec<WrittenMotion>>>,
    #[serde(flatten)]
    pub others: BTreeMap<String, AnyValue>,
}

/// The keys of [`WrittenMotion`] that our own shape has, beside the options.
pub const ENTRY_KEYS: [&str; 7] = ["file", "clip", "name", "weight", "start_s", "end_s", "robot"];

#[derive(Deserialize)]
#[serde(expecting = "an entry such as `file: walk.csv`")]
pub struct WrittenMotion {
    #[serde(alias = "File")]
    pub file: Option<String>,
    pub clip: Option<String>,
    pub name: Option<String>,
    #[serde(alias = "Weight")]
    pub weight: Option<f64>,
    pub start_s: Option<f64>,
    pub end_s: Option<f64>,
    pub robot: Option<String>,
    /// The parts of an entry of ProtoMotions 2. An entry with none may have `timings` itself.
    pub sub_motions: Option<Vec<SubMotion>>,
    pub timings: Option<Timings>,
    #[serde(flatten)]
    pub others: BTreeMap<String, AnyValue>,
}

/// The value of an option, or of a key that only some trainer knows.
#[derive(Deserialize)]
#[serde(untagged)]
pub enum AnyValue {
    /// A [`Value`] would lose NaN and infinity.
    Number(f64),
    Plain(Value),
    Other(IgnoredAny),
}

#[derive(Clone, Copy, Deserialize)]
pub struct SubMotion {
    pub weight: Option<f64>,
    pub timings: Option<Timings>,
}

#[derive(Clone, Copy, Deserialize)]
pub struct Timings {
    pub start: Option<f64>,
    /// -1 is the clip's end.
    pub end: Option<f64>,
}

/// Gives `None` if the top level has no `motions`.
pub fn parse(text: &str) -> Result<Option<Written>> {
    #[derive(Deserialize)]
    struct Versioned {
        version: Option<String>,
    }

    match yaml::<Written>(text) {
        Ok(written) if written.motions.is_none() => Ok(None),
        Ok(written) => check_version(written.version.as_deref()).map(|()| Some(written)),
        Err(error) => {
            // A newer shape may well not parse, and then its version is the better explanation.
            let version = yaml::<Versioned>(text).ok().and_then(|top| top.version);
            check_version(version.as_deref()).and(Err(error))
        }
    }
}

/// A manifest in our own shape, with each entry on one line. Null values are left out, and a robot
/// or an option that all entries share is written once, at the top.
pub fn write_manifest(mut entries: Vec<OptionKeys>) -> Result<String> {
    #[derive(Serialize)]
    struct Manifest {
        version: u32,
        #[serde(flatten)]
        shared: OptionKeys,
        motions: Vec<FlowMap<OptionKeys>>,
    }

    entries.iter_mut().for_each(|entry| entry.retain(|_, value| !value.is_null()));
    let mut shared = entries.first().cloned().unwrap_or_default();
    shared.retain(|key, _| TOP_KEYS.contains(&key.as_str()) || !ENTRY_KEYS.contains(&key.as_str()));
    shared.retain(|key, value| entries.iter().all(|entry| entry.get(key) == Some(value)));
    entries.iter_mut().for_each(|entry| entry.retain(|key, _| !shared.contains_key(key)));

    let count = entries.len();
    let values = entries.iter().flat_map(OptionKeys::values).chain(shared.values());
    let nodes = count + values.map(|it| 2 + it.as_array().map_or(0, Vec::len)).sum::<usize>();
    let motions = entries.into_iter().map(FlowMap).collect();
    let text = serde_saphyr::to_string(&Manifest { version: VERSION, shared, motions })
        .expect("JSON values can be written as YAML");
    // The manifest's own map, its two keys and their values are five more nodes.
    if nodes + 5 > MAX_NODES || text.len() as u64 > MAX_MIB << 20 {
        bail!("a manifest of these {count} clips would be too large to open; write it in halves");
    }
    Ok(text)
}

fn check_version(version: Option<&str>) -> Result<()> {
    let Some(version) = version else { return Ok(()) };
    match version.parse::<f64>() {
        Ok(number) if number == f64::from(VERSION) => Ok(()),
        Ok(number) if number > f64::from(VERSION) => bail!(
            "it is a manifest of version {number}, and this motiondeck reads version {VERSION}; \
             upgrade motiondeck"
        ),
        _ => bail!("its version is {}; write `version: {VERSION}`", quote(version)),
    }
}

fn yaml<T: DeserializeOwned>(text: &str) -> Result<T> {
    let options = serde_saphyr::options! {
        budget: serde_saphyr::budget! {
            max_nodes: MAX_NODES,
            max_events: 2 * MAX_NODES,
            max_depth: MAX_DEPTH,
            // Entries may all share one anchor's options. What aliases expand to is still limited.
            max_aliases: MAX_NODES,
            max_merge_keys: MAX_NODES,
            enforce_alias_anchor_ratio: false,
        },
        non_finite_float_policy: NonFiniteFloatPolicy::PassThrough,
        with_snippet: false,
    };
    serde_saphyr::from_str_with_options(text, options).map_err(|error| {
        let cause = error.render_with_formatter(&serde_saphyr::UserMessageFormatter);
        let cause: String = cause.chars().take(300).collect();
        invalid!("it is not a valid manifest: {cause}; correct it there")
    })
}

fn present<'de, D: Deserializer<'de>, T: Deserialize<'de>>(from: D) -> Result<Option<T>, D::Error> {
    T::deserialize(from).map(Some)
}
