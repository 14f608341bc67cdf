//! Manifests: lists of motion files with weights and ranges, in our shape or a trainer's.

mod entry;
mod locate;
mod syntax;

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use serde_json::Value;

use self::entry::Reading;
pub use self::entry::{ManifestEntry, OptionKeys};
use self::locate::{backwards, bases};
pub use self::syntax::write_manifest;
use self::syntax::{AnyValue, ENTRY_KEYS, TOP_KEYS, Written, WrittenMotion};
use crate::error::{Result, bail, quote, unreadable};
use crate::text;

/// The version of our own shape that this release reads.
const VERSION: u32 = 1;
/// The largest manifest. TWIST's 15,130 entries take 1.2 MiB.
const MAX_MIB: u64 = 64;
/// The most memory for entries, where each sub-motion has its own copy of its entry.
const MAX_ENTRIES_MIB: usize = 256;
/// A manifest opens its list of motions within this many bytes.
const HEAD_BYTES: u64 = 64 << 10;

/// A list of clips.
#[derive(Clone, Debug)]
pub struct Manifest {
    /// The entries in the manifest's order, with one for each sub-motion. There is at least one.
    pub entries: Vec<ManifestEntry>,
    /// The file and weight of each motion as it is written, whatever sub-motions it has.
    pub listed: Vec<(PathBuf, f64)>,
    /// Where its relative paths are meant to start: its `root_path`, or else its folder.
    pub base: PathBuf,
    /// Warnings.
    pub notes: Vec<String>,
    /// Empty if the manifest gives none.
    root_path: PathBuf,
    /// What [`bases`] gives.
    bases: (Vec<Vec<PathBuf>>, String),
    /// Every listed path, last name first, so that paths which end alike are neighbours.
    backwards: BTreeSet<Vec<OsString>>,
}

/// Reads a manifest, whatever its extension. Any other file gives `None`, and is hardly read.
///
/// `options` are the keys that go to [`ManifestEntry::options`].
pub fn read_manifest(path: &Path, options: &[String]) -> Result<Option<Manifest>> {
    let mut file = File::open(path).map_err(unreadable)?;
    if !has_key(&text::head(file.by_ref().take(HEAD_BYTES))?, "motions") {
        return Ok(None);
    }
    let text = text::read_open(file, MAX_MIB)?;
    if !has_key(&text, "file") && !has_key(&text, "version") {
        return Ok(None);
    }
    let folder = path.parent().unwrap_or(path);
    // DeepMimic's JSON may have comments, which would be parts of paths in YAML.
    let is_json = text.contains("\"Motions\"") && text::is_json_object(&text);
    syntax::parse(&if is_json { text::without_json_comments(&text) } else { text })?
        .map(|written| Manifest::new(written, folder, options))
        .transpose()
}

impl Manifest {
    /// A manifest in our own shape, from maps with an entry's keys. Its paths start at the working
    /// folder. `options` are the keys that go to [`ManifestEntry::options`].
    pub fn from_entries(entries: &[Value], options: &[String]) -> Result<Self> {
        let parse = |(entry, number): (&Value, usize)| {
            serde_path_to_error::deserialize(entry).or_else(|why| {
                bail!(
                    "in entry {number}, `{}` is not valid: {}; correct it",
                    why.path(),
                    why.inner()
                )
            })
        };
        let motions = entries.iter().zip(1..).map(parse).collect::<Result<_>>()?;
        let version = Some(VERSION.to_string());
        let written = Written { version, motions: Some(Some(motions)), ..Written::default() };
        Self::new(written, &std::env::current_dir().unwrap_or_default(), options)
    }

    fn new(written: Written, folder: &Path, options: &[String]) -> Result<Self> {
        let known: Vec<_> =
            ENTRY_KEYS.into_iter().chain(options.iter().map(String::as_str)).collect();
        let is_ours = written.version.is_some();
        let shared = if is_ours { top(&written, folder, options)? } else { Reading::default() };
        let bases = bases(&written, folder);
        let root_path = portable(&written.root_path.unwrap_or_default());
        let motions = written.motions.flatten().unwrap_or_default();

        if motions.iter().map(WrittenMotion::entry_bytes).sum::<usize>() > MAX_ENTRIES_MIB << 20 {
            bail!("its entries and sub-motions take over {MAX_ENTRIES_MIB} MiB; split it");
        }
        let mut entries = Vec::new();
        let mut listed = Vec::new();
        for (motion, number) in motions.iter().zip(1..) {
            let place = || match &motion.file {
                Some(file) => format!("entry {number} ({})", quote(file)),
                None => format!("entry {number}"),
            };
            if is_ours {
                check_keys(motion.other_keys(), &known).map_err(|why| why.at(place()))?;
            }
            let parts = motion.entries(&shared, folder, &known).map_err(|why| why.at(place()))?;
            listed.push((parts[0].file.clone(), motion.weight.unwrap_or(1.0)));
            entries.extend(parts);
        }
        if entries.is_empty() {
            bail!("it lists no motions; add a line such as `- file: walk.csv` below `motions:`");
        }
        let base = folder.join(&root_path);
        let backwards = entries.iter().map(|entry| backwards(&entry.file)).collect();
        let others = motions.iter().flat_map(|motion| motion.others.keys()).map(String::as_str);
        let notes = misspelling(others.collect(), &known).into_iter().collect();
        Ok(Self { entries, listed, base, notes, root_path, bases, backwards })
    }
}

/// What the top of a manifest in our own shape says about all of its entries.
fn top(written: &Written, folder: &Path, options: &[String]) -> Result<Reading> {
    let options = Vec::from_iter(options.iter().map(String::as_str));
    let foreign = written.root_path.as_ref().map(|_| "root_path");
    let keys = written.others.keys().map(String::as_str).chain(foreign);
    check_keys(keys, &[&TOP_KEYS[..], &options].concat())?;
    let robot = match written.others.get("robot") {
        None | Some(AnyValue::Plain(Value::Null)) => None,
        Some(AnyValue::Plain(Value::String(path))) => Some(path.as_str()),
        Some(_) => bail!("its `robot` is not a path; name one model, and others in their entries"),
    };
    Reading::new(robot, &written.others, folder, &options)
}

/// Whether YAML or JSON text seems to have this key, at any depth.
fn has_key(text: &str, key: &str) -> bool {
    let capitalised = key[..1].to_uppercase() + &key[1..];
    let is_key = |(at, _)| {
        let before: &str = &text[..at];
        let after: &str = &text[at + key.len()..];
        !before.ends_with(|c: char| c.is_alphanumeric() || c == '_')
            && after.trim_start_matches(['"', '\'']).trim_start().starts_with(':')
    };
    text.match_indices(key).chain(text.match_indices(&capitalised)).any(is_key)
}

/// Refuses the first of these keys that is not known.
fn check_keys<'a>(mut keys: impl Iterator<Item = &'a str>, known: &[&str]) -> Result<()> {
    let Some(key) = keys.find(|key| !known.contains(key)) else { return Ok(()) };
    match nearest(key, known, 0.8) {
        Some(name) => bail!("unknown key {}; did you mean `{name}`?", quote(key)),
        None => bail!("unknown key {}; the keys here are {}", quote(key), known.join(", ")),
    }
}

/// A trainer's manifest may have any key, but one that is nearly ours was probably meant to be.
fn misspelling(keys: BTreeSet<&str>, known: &[&str]) -> Option<String> {
    keys.into_iter().filter(|key| !known.contains(key)).find_map(|key| {
        let name = nearest(key, known, 0.93)?;
        Some(format!("ignored the key {}; did you mean `{name}`?", quote(key)))
    })
}

fn nearest<'a>(key: &str, known: &[&'a str], min_likeness: f64) -> Option<&'a str> {
    let lower: String = key.to_lowercase().chars().take(40).collect();
    let scored = known.iter().map(|&name| (strsim::jaro_winkler(&lower, name), name));
    let (likeness, name) = scored.max_by(|a, b| a.0.total_cmp(&b.0))?;
    (likeness >= min_likeness).then_some(name)
}

/// Reads a path that may have been written on Windows, or may start with `~/`.
fn portable(path: &str) -> PathBuf {
    let path = path.replace('\\', "/");
    match (path.strip_prefix("~/"), std::env::home_dir()) {
        (Some(rest), Some(home)) => home.join(rest),
        _ => path.into(),
    }
}
