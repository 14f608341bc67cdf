//! One clip of a manifest, checked.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::{Map, Value};

use super::portable;
use super::syntax::{AnyValue, SubMotion, WrittenMotion};
use crate::error::{Result, bail};

/// Import options by key, such as `fps`. The importer gives them their meaning.
pub type OptionKeys = Map<String, Value>;

/// A file, or part of one, and how to import it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ManifestEntry {
    /// The path as written, with forward slashes. [`super::Manifest::locate`] finds the file.
    pub file: PathBuf,
    /// The key of one clip in a file of several.
    pub clip: Option<String>,
    /// Replaces the name that the clip would get.
    pub name: Option<String>,
    /// The weight of each clip. It is finite, and not negative.
    pub weight: Option<f64>,
    /// Where the part starts, in seconds from the clip's start. It is not negative.
    pub start_s: Option<f64>,
    /// Where the part ends, which is after `start_s`.
    pub end_s: Option<f64>,
    /// A model's path, already joined to the manifest's folder.
    pub robot: Option<PathBuf>,
    /// The options that the entry gives, which its parts share. A number that is not finite is text.
    pub options: Arc<OptionKeys>,
}

/// The robot and the options of one entry, or those at a manifest's top, which all entries share.
#[derive(Default)]
pub struct Reading {
    robot: Option<PathBuf>,
    options: Arc<OptionKeys>,
}

impl Reading {
    /// Takes the `known` ones of the `keys`.
    pub fn new(
        robot: Option<&str>,
        keys: &BTreeMap<String, AnyValue>,
        folder: &Path,
        known: &[&str],
    ) -> Result<Self> {
        let options = keys.iter().filter(|(key, _)| known.contains(&key.as_str()));
        let options = options.filter_map(|(key, value)| {
            let value = match value {
                AnyValue::Plain(Value::Null) => return None,
                // YAML reads a bare `y` as true.
                AnyValue::Plain(Value::Bool(true)) if key == "up" => "y".into(),
                AnyValue::Plain(value) => value.clone(),
                AnyValue::Number(number) if number.is_finite() => (*number).into(),
                AnyValue::Number(number) => number.to_string().into(),
                AnyValue::Other(_) => Value::Null,
            };
            Some((key.clone(), value))
        });
        let robot = text("robot", robot)?.map(|robot| folder.join(portable(robot)));
        Ok(Self { robot, options: Arc::new(options.collect()) })
    }
}

impl WrittenMotion {
    /// One entry, or one for each of its parts. `known` are the keys that our own shape has.
    pub fn entries(
        &self,
        shared: &Reading,
        folder: &Path,
        known: &[&str],
    ) -> Result<Vec<ManifestEntry>> {
        let whole = self.whole(shared, folder, known)?;
        let Some(parts @ [_, ..]) = self.sub_motions.as_deref() else {
            return Ok(vec![whole.part(SubMotion { weight: None, timings: self.timings })?]);
        };
        let part = |(&part, number): (&SubMotion, usize)| {
            whole.part(part).map_err(|error| error.at(format_args!("sub-motion {number}")))
        };
        parts.iter().zip(1..).map(part).collect()
    }

    /// The keys that the motion has beside those of [`ENTRY_KEYS`](super::ENTRY_KEYS).
    pub fn other_keys(&self) -> impl Iterator<Item = &str> {
        let parts = self.sub_motions.as_ref().map(|_| "sub_motions");
        self.others.keys().map(String::as_str).chain(parts).chain(self.timings.map(|_| "timings"))
    }

    /// Roughly how much memory the motion's entries take.
    pub fn entry_bytes(&self) -> usize {
        let texts = [&self.file, &self.clip, &self.name, &self.robot].into_iter().flatten();
        let each = size_of::<ManifestEntry>() + texts.map(String::len).sum::<usize>();
        each * self.sub_motions.as_ref().map_or(1, |parts| parts.len().max(1))
    }

    fn whole(&self, shared: &Reading, folder: &Path, known: &[&str]) -> Result<ManifestEntry> {
        let Some(file) = text("file", self.file.as_deref())? else {
            bail!("it has no `file`; name the motion's file");
        };
        let own = Reading::new(self.robot.as_deref(), &self.others, folder, known)?;
        let owned = |(key, value): (&String, &Value)| (key.clone(), value.clone());
        let options = match own.options.is_empty() {
            true => Arc::clone(&shared.options),
            false => Arc::new(shared.options.iter().chain(&*own.options).map(owned).collect()),
        };
        Ok(ManifestEntry {
            file: portable(file),
            clip: text("clip", self.clip.as_deref())?.map(str::to_owned),
            name: text("name", self.name.as_deref())?.map(str::to_owned),
            weight: self.weight,
            start_s: self.start_s,
            end_s: self.end_s,
            robot: own.robot.or_else(|| shared.robot.clone()),
            options,
        })
    }
}

impl ManifestEntry {
    fn part(&self, part: SubMotion) -> Result<Self> {
        let mut entry = Self { weight: part.weight.or(self.weight), ..self.clone() };
        if let Some(timings) = part.timings {
            entry.start_s = timings.start;
            entry.end_s = timings.end.filter(|&end| end != -1.0);
        }
        let amounts = [("weight", entry.weight), ("start", entry.start_s), ("end", entry.end_s)];
        for (what, amount) in amounts {
            if let Some(amount) = amount.filter(|amount| !(amount.is_finite() && *amount >= 0.0)) {
                bail!("its {what} is {amount}; it must be a finite number, 0 or more");
            }
        }
        let start = entry.start_s.unwrap_or(0.0);
        if let Some(end) = entry.end_s.filter(|&end| end <= start) {
            bail!("it starts at {start} s and ends at {end} s; the end must be after the start");
        }
        Ok(entry)
    }
}

fn text<'a>(key: &str, value: Option<&'a str>) -> Result<Option<&'a str>> {
    /// The longest path that the system takes.
    const MAX_BYTES: usize = 4096;
    match value {
        Some("") => bail!("`{key}` is empty; fill it in"),
        Some(text) if text.len() > MAX_BYTES => bail!("`{key}` is over {MAX_BYTES} bytes long"),
        text => Ok(text),
    }
}
