//! The options of an import.
//!
//! [`OpenOptions`] is their one description. clap derives the flags from it. The fields that serde
//! does not skip are the keys of a manifest's entry, and Python's keywords pass through them too.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::str::FromStr;

use itertools::Itertools;
use motiondeck_formats::{Keys, OptionKeys};
use motiondeck_shared::clip::Layout;
use motiondeck_shared::device::Device;
use motiondeck_shared::error::{Error, Flag, Message, Result};
use motiondeck_shared::message;
use motiondeck_shared::motion::GIVEN_FPS_RANGE;
use motiondeck_shared::options::{JointOrder, Repair, UpAxis, Velocities, parse_choice};
use motiondeck_shared::query::QuatOrder;
use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Value, json};

use crate::profile::ExtraBody;
use crate::store;

/// How `Deck::open` reads its sources. The fields are the command line's options.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "clap", derive(clap::Args), group(skip))]
#[cfg_attr(feature = "clap", command(about = None, long_about = None))]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct OpenOptions {
    /// The robot: MJCF, URDF or a DeepMimic character. Give several for a folder that mixes robots.
    #[cfg_attr(feature = "clap", arg(long = "robot", value_name = "FILE"))]
    #[serde(skip)]
    pub robots: Vec<PathBuf>,
    /// How clips are stored and blended. The default is a .deck's own, or else joints.
    #[cfg_attr(feature = "clap", arg(long))]
    #[serde(deserialize_with = "choice")]
    pub layout: Option<Layout>,
    /// Where the velocities of the bodies layout come from. The default is the file.
    #[cfg_attr(feature = "clap", arg(long, value_name = "FROM"))]
    #[serde(deserialize_with = "choice")]
    pub velocities: Option<Velocities>,
    /// Bring every clip to this frame rate, keeping its duration.
    #[cfg_attr(feature = "clap", arg(long, value_name = "FPS", allow_negative_numbers = true))]
    #[serde(deserialize_with = "number")]
    pub resample: Option<f64>,
    /// Mend these faults in the clips that have them, as in `ground,skating,spikes`.
    #[cfg_attr(feature = "clap", arg(long, value_name = "REPAIRS", value_delimiter = ','))]
    #[serde(deserialize_with = "choices")]
    pub repair: Vec<Repair>,
    /// Add the channel `contacts`, with a flag for each body, to clips that have none.
    #[cfg_attr(feature = "clap", arg(long))]
    pub contacts: bool,
    /// The frame rate of files that store none, such as CSV.
    #[cfg_attr(feature = "clap", arg(long, value_name = "N", allow_negative_numbers = true))]
    #[serde(deserialize_with = "number")]
    pub fps: Option<f64>,
    /// The quaternion order of files that cannot tell. By default the motion decides.
    #[cfg_attr(feature = "clap", arg(long, value_name = "ORDER"))]
    #[serde(deserialize_with = "choice")]
    pub source_quat: Option<QuatOrder>,
    /// The joint order of files that cannot tell. By default the motion decides.
    #[cfg_attr(feature = "clap", arg(long, value_name = "ORDER"))]
    #[serde(deserialize_with = "choice")]
    pub source_joint_order: Option<JointOrder>,
    /// Metres in one of a file's units, such as 0.01 for centimetres. The default is 1, or is
    /// inferred for BVH.
    #[cfg_attr(feature = "clap", arg(long, value_name = "METRES", allow_negative_numbers = true))]
    #[serde(deserialize_with = "number")]
    pub scale: Option<f64>,
    /// The axis of the files that points up. By default the motion decides.
    #[cfg_attr(feature = "clap", arg(long, value_name = "AXIS", ignore_case = true))]
    #[serde(deserialize_with = "choice")]
    pub up: Option<UpAxis>,
    /// Where files of no known format keep their arrays: `root_pos=KEY,root_rot=KEY,dof_pos=KEY`
    /// or `qpos=KEY`.
    #[cfg_attr(feature = "clap", arg(long))]
    #[serde(deserialize_with = "text_or_pairs")]
    pub keys: Option<String>,
    /// Read files as the options say, even where the motion shows another order or robot.
    #[cfg_attr(feature = "clap", arg(long))]
    pub as_is: bool,
    /// Fit named joints to another revision of the robot: drop extra ones, and hold missing ones
    /// at zero.
    #[cfg_attr(feature = "clap", arg(long))]
    pub match_joints: bool,
    /// Add `NAME_mirror` for each clip, with left and right swapped.
    #[cfg_attr(feature = "clap", arg(long, action = clap::ArgAction::SetTrue))]
    pub mirror: Mirror,
    /// Labels by clip name: CSV, Parquet, JSON Lines, BABEL's JSON or a folder of HumanML3D's
    /// texts. Repeat it for several.
    #[cfg_attr(feature = "clap", arg(long, value_name = "FILE"))]
    #[serde(serialize_with = "lossy_paths", deserialize_with = "paths")]
    pub labels: Vec<PathBuf>,
    /// Where a manifest's paths start, for one from another machine.
    #[cfg_attr(feature = "clap", arg(long, value_name = "DIR"))]
    #[serde(skip)]
    pub root: Option<PathBuf>,
    /// Where to keep encoded clips. The default is in the user's cache folder.
    #[cfg_attr(feature = "clap", arg(long, value_name = "DIR"))]
    #[serde(skip)]
    pub store: Option<PathBuf>,
    /// Fail on an unreadable file in a folder or a manifest, and do not skip it.
    #[cfg_attr(feature = "clap", arg(long))]
    #[serde(skip)]
    pub strict: bool,
    /// Bodies to add to every clip's skeleton.
    #[cfg_attr(feature = "clap", arg(skip))]
    #[serde(skip)]
    pub extra_bodies: Vec<ExtraBody>,
    /// Where the cache lives.
    #[cfg_attr(feature = "clap", arg(skip))]
    #[serde(skip)]
    pub device: Device,
    /// The cache's hard limit in bytes. The default is a quarter of the device's memory.
    #[cfg_attr(feature = "clap", arg(skip))]
    #[serde(skip)]
    pub budget: Option<u64>,
}

impl OpenOptions {
    /// Options from the keys of a manifest's entry, such as `("fps", 30)`. Of two values for one
    /// key, the later counts.
    pub fn from_keys(keys: impl IntoIterator<Item = (String, Value)>) -> Result<Self> {
        let mut given = OptionKeys::new();
        let mut options = Self::default();
        // serde's errors do not name their field, so the keys are tried one by one.
        for (key, value) in keys {
            given.insert(key.clone(), value.clone());
            options = Self::deserialize(&given)
                .map_err(|why| Error::query(format!("`{key}` is {value}; {why}")))?;
        }
        Ok(options)
    }

    /// The options that are set and that a manifest's entry can hold, by key.
    pub fn to_keys(&self) -> OptionKeys {
        let mut keys = self.all_keys();
        keys.retain(|_, value| !matches!(value, Value::Null | Value::Bool(false)));
        keys.retain(|_, value| !value.as_array().is_some_and(Vec::is_empty));
        keys
    }

    /// The keys that [`Self::from_keys`] takes.
    pub fn key_names() -> Vec<String> {
        Self::default().all_keys().into_iter().map(|(key, _)| key).collect()
    }

    fn all_keys(&self) -> OptionKeys {
        serde_json::from_value(json!(self)).expect("a struct of plain values is a map")
    }

    /// These options without those that apply after a file is read.
    pub(crate) fn for_reading(&self) -> Self {
        Self {
            layout: None,
            velocities: None,
            resample: None,
            repair: Vec::new(),
            contacts: false,
            mirror: Mirror::No,
            labels: Vec::new(),
            ..self.clone()
        }
    }

    /// Refuses a value that means nothing. `name` gives an option's name for the error.
    pub(crate) fn check(&self, name: fn(Flag) -> Message) -> Result<()> {
        for (flag, fps) in [(Flag::Fps, self.fps), (Flag::Resample, self.resample)] {
            fps.map_or(Ok(()), |fps| check_fps(name(flag), fps)).map_err(Error::Format)?;
        }
        if let Some(scale) = self.scale.filter(|scale| !(scale.is_finite() && *scale > 0.0)) {
            let fix = "give the metres in one of the file's units, such as 0.01";
            return Err(Error::Format(message!("{} is {scale}; {fix}", name(Flag::Scale))));
        }
        if let Some(Err(why)) = self.keys.as_deref().map(str::parse::<Keys>) {
            return Err(Error::Format(message!("{} is not valid: {why}", name(Flag::Keys))));
        }
        self.extra_bodies.iter().try_for_each(ExtraBody::check)
    }

    pub(crate) fn store_folder(&self) -> Result<PathBuf> {
        self.store.clone().map_or_else(store::default_folder, Ok)
    }
}

/// Whether an import gives each clip, its mirror or both. A manifest says `false`, `true` or `only`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "Value", try_from = "Value")]
pub enum Mirror {
    /// The clip alone.
    #[default]
    No,
    /// The clip and its mirror.
    Yes,
    /// The mirror alone.
    Only,
}

impl FromStr for Mirror {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "false" => Ok(Self::No),
            "true" => Ok(Self::Yes),
            "only" => Ok(Self::Only),
            _ => Err("it must be true, false or `only`"),
        }
    }
}

impl TryFrom<Value> for Mirror {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        value.as_str().unwrap_or(&value.to_string()).parse()
    }
}

impl From<Mirror> for Value {
    fn from(mirror: Mirror) -> Self {
        if mirror == Mirror::Only { "only".into() } else { (mirror == Mirror::Yes).into() }
    }
}

/// The one rule for a frame rate that a user gives. `name` is the number's name in the error.
pub fn check_fps(name: Message, fps: f64) -> Result<(), Message> {
    if GIVEN_FPS_RANGE.contains(&fps) {
        return Ok(());
    }
    let fix = "give frames a second, such as 30 or 29.97, and not the time between frames";
    Err(message!("{} is {fps}; {fix}", name))
}

/// Reads the name of an enum's variant, in any case.
fn choice<'de, D: Deserializer<'de>, T: DeserializeOwned>(from: D) -> Result<Option<T>, D::Error> {
    let name = Value::deserialize(from)?.as_str().unwrap_or_default().to_lowercase();
    parse_choice(&name).map(Some).map_err(D::Error::custom)
}

/// Reads a list of such names, or text with commas between them.
fn choices<'de, D: Deserializer<'de>, T: DeserializeOwned>(from: D) -> Result<Vec<T>, D::Error> {
    let names = match Value::deserialize(from)? {
        Value::Array(names) => names,
        Value::String(text) => text.split(',').map(|name| name.trim().into()).collect(),
        other => vec![other],
    };
    let chosen = names.into_iter().filter_map(|name| choice(name).transpose());
    chosen.try_collect().map_err(D::Error::custom)
}

/// Reads a path, or a list of them.
fn paths<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<PathBuf>, D::Error> {
    let value = Value::deserialize(from)?;
    let items = value.as_array().map_or(std::slice::from_ref(&value), Vec::as_slice);
    let paths: Option<_> = items.iter().map(|item| item.as_str().map(PathBuf::from)).collect();
    paths.ok_or_else(|| D::Error::custom("it must be a path, or a list of paths"))
}

/// serde would fail on a path that is not UTF-8.
fn lossy_paths<S: Serializer>(paths: &[PathBuf], to: S) -> Result<S::Ok, S::Error> {
    to.collect_seq(paths.iter().map(|path| path.to_string_lossy()))
}

/// Reads a number, or its text, which is the only way for a [`Value`] to hold NaN or infinity.
fn number<'de, D: Deserializer<'de>>(from: D) -> Result<Option<f64>, D::Error> {
    let value = Value::deserialize(from)?;
    let number = value.as_f64().or_else(|| value.as_str()?.parse().ok());
    number.map(Some).ok_or_else(|| D::Error::custom("it must be a number"))
}

/// Reads `a=b,c=d`, or the mapping `{a: b, c: d}` as that text.
fn text_or_pairs<'de, D: Deserializer<'de>>(from: D) -> Result<Option<String>, D::Error> {
    let value = Value::deserialize(from)?;
    let pairs = BTreeMap::<String, String>::deserialize(&value).ok();
    let joined = pairs.map(|it| it.iter().map(|(part, key)| format!("{part}={key}")).join(","));
    let why = "it must be text, or a mapping such as {qpos: states}";
    value.as_str().map(Into::into).or(joined).map(Some).ok_or_else(|| D::Error::custom(why))
}
