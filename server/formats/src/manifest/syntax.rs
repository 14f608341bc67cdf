//! A manifest as it is written. JSON is YAML too, so one parser reads every shape.

use std::collections::BTreeMap;

use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Deserializer};
use serde_saphyr::options::NonFiniteFloatPolicy;

use super::VERSION;
use crate::error::{Error, Result, bail, quote};

/// Keys, values and lists, with aliases expanded. An entry of ProtoMotions 2 takes 21.
const MAX_NODES: usize = 4_000_000;
const MAX_DEPTH: usize = 32;

type OtherKeys = BTreeMap<String, IgnoredAny>;

/// The keys of [`Written`] that our own shape has.
pub const TOP_KEYS: [&str; 2] = ["version", "motions"];

#[derive(Deserialize)]
pub struct Written {
    /// Only ours has one.
    pub version: Option<String>,
    /// TWIST's.
    pub root_path: Option<String>,
    /// The inner `None` is a key with nothing after it.
    #[serde(default, alias = "Motions", deserialize_with = "present")]
    pub motions: Option<Option<Vec<WrittenMotion>>>,
    #[serde(flatten)]
    pub others: OtherKeys,
}

/// The keys of [`WrittenMotion`] that our own shape has.
pub const ENTRY_KEYS: [&str; 18] = [
    "file",
    "clip",
    "name",
    "weight",
    "start_s",
    "end_s",
    "robot",
    "fps",
    "source_quat",
    "source_joint_order",
    "scale",
    "up",
    "keys",
    "as_is",
    "match_joints",
    "resample",
    "layout",
    "velocities",
];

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
    pub fps: Option<f64>,
    pub source_quat: Option<String>,
    pub source_joint_order: Option<String>,
    pub scale: Option<f64>,
    pub up: Option<String>,
    pub keys: Option<WrittenKeys>,
    pub as_is: Option<bool>,
    pub match_joints: Option<bool>,
    pub resample: Option<f64>,
    pub layout: Option<String>,
    pub velocities: Option<String>,
    /// ProtoMotions 2's. An entry with no parts is its own one part, and may have `timings`.
    pub sub_motions: Option<Vec<SubMotion>>,
    pub timings: Option<Timings>,
    #[serde(flatten)]
    pub others: OtherKeys,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "`keys` such as `{qpos: states}`")]
pub enum WrittenKeys {
    Text(String),
    Map(BTreeMap<String, String>),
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
            // A newer shape may well not parse, and its version says more than that does.
            let version = yaml::<Versioned>(text).ok().and_then(|top| top.version);
            check_version(version.as_deref()).and(Err(error))
        }
    }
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
        Error::format(format!("it is not a valid manifest: {cause}; correct it there"))
    })
}

fn present<'de, D: Deserializer<'de>, T: Deserialize<'de>>(from: D) -> Result<Option<T>, D::Error> {
    T::deserialize(from).map(Some)
}
