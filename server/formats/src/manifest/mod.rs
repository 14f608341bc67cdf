//! Manifests: lists of motion files with weights and ranges, in our shape or a trainer's.

mod entry;
mod locate;
mod syntax;

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

pub use self::entry::ManifestEntry;
use self::locate::{Bases, Rule};
use self::syntax::{ENTRY_KEYS, TOP_KEYS, Written, WrittenMotion};
use crate::error::{Result, bail, quote, unreadable};
use crate::json::strict_object;
use crate::text;

/// The version of our own shape that this release reads.
const VERSION: u32 = 1;
/// TWIST's 15,130 entries take 1.2 MiB.
const MAX_MIB: u64 = 64;
/// In memory, where each sub-motion has its own copy of its entry.
const MAX_ENTRIES_MIB: usize = 256;
/// A manifest opens its list of motions within this many bytes.
const HEAD_BYTES: u64 = 64 << 10;

/// A list of clips.
#[derive(Clone, Debug)]
pub struct Manifest {
    /// In the manifest's order. There is at least one.
    pub entries: Vec<ManifestEntry>,
    /// Where its relative paths are meant to start: its `root_path`, or else its folder.
    pub base: PathBuf,
    /// Warnings.
    pub notes: Vec<String>,
    bases: Bases,
}

/// Reads a manifest, whatever its extension. Any other file gives `None`, and is hardly read.
pub fn read_manifest(path: &Path) -> Result<Option<Manifest>> {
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
    let json = text.contains("\"Motions\"").then(|| strict_object(&text)).flatten();
    syntax::parse(json.as_deref().unwrap_or(&text))?
        .map(|written| Manifest::new(written, folder))
        .transpose()
}

impl Manifest {
    /// Finds an entry's file or folder. `root` is `--root`, which replaces where paths start.
    pub fn locate(&self, entry: &ManifestEntry, root: Option<&Path>) -> Result<PathBuf> {
        self.bases.locate(&entry.file, root)
    }

    fn new(written: Written, folder: &Path) -> Result<Self> {
        let is_ours = written.version.is_some();
        if is_ours {
            let foreign = written.root_path.as_ref().map(|_| "root_path");
            check_keys(written.others.keys().map(String::as_str).chain(foreign), &TOP_KEYS)?;
        }
        let motions = written.motions.flatten().unwrap_or_default();
        let rule = match written.root_path {
            _ if is_ours => Rule::OnlyBeside,
            Some(root_path) => Rule::Below(portable(&root_path)),
            None if motions.iter().any(|motion| motion.sub_motions.is_some()) => Rule::Beside,
            None => Rule::Unknown,
        };

        if motions.iter().map(WrittenMotion::entry_bytes).sum::<usize>() > MAX_ENTRIES_MIB << 20 {
            bail!("its entries and sub-motions take over {MAX_ENTRIES_MIB} MiB; split it");
        }
        let mut entries = Vec::new();
        for (motion, number) in motions.iter().zip(1..) {
            let place = || match &motion.file {
                Some(file) => format!("entry {number} ({})", quote(file)),
                None => format!("entry {number}"),
            };
            entries.extend(motion.entries(folder, is_ours).map_err(|error| error.at(place()))?);
        }
        if entries.is_empty() {
            bail!("it lists no motions; add a line such as `- file: walk.csv` below `motions:`");
        }
        let base = if let Rule::Below(root) = &rule { folder.join(root) } else { folder.into() };
        let bases = Bases::new(folder, rule, entries.iter().map(|entry| entry.file.as_path()));
        let ignored = motions.iter().flat_map(|motion| motion.others.keys());
        let notes = misspelling(ignored.map(String::as_str).collect()).into_iter().collect();
        Ok(Self { entries, base, notes, bases })
    }
}

/// Whether YAML or JSON text seems to have this key, at any depth.
fn has_key(text: &str, key: &str) -> bool {
    let capitalised = key[..1].to_uppercase() + &key[1..];
    let is_key = |(at, _)| {
        let (before, after): (&str, &str) = (&text[..at], &text[at + key.len()..]);
        !before.ends_with(|c: char| c.is_alphanumeric() || c == '_')
            && after.trim_start_matches(['"', '\'']).trim_start().starts_with(':')
    };
    text.match_indices(key).chain(text.match_indices(&capitalised)).any(is_key)
}

/// Refuses the first of these keys, which our own shape does not have.
fn check_keys<'a>(mut unknown: impl Iterator<Item = &'a str>, known: &[&str]) -> Result<()> {
    let Some(key) = unknown.next() else { return Ok(()) };
    match nearest(key, known, 0.8) {
        Some(name) => bail!("unknown key {}; did you mean `{name}`?", quote(key)),
        None => bail!("unknown key {}; the keys here are {}", quote(key), known.join(", ")),
    }
}

/// A trainer's manifest may have any key, but one that is nearly ours was probably meant to be.
fn misspelling(ignored: BTreeSet<&str>) -> Option<String> {
    ignored.into_iter().find_map(|key| {
        let name = nearest(key, &ENTRY_KEYS, 0.93)?;
        Some(format!("ignored the key {}; did you mean `{name}`?", quote(key)))
    })
}

fn nearest<'a>(key: &str, known: &[&'a str], min_likeness: f64) -> Option<&'a str> {
    let lower: String = key.to_lowercase().chars().take(40).collect();
    let scored = known.iter().map(|&name| (strsim::jaro_winkler(&lower, name), name));
    let (likeness, name) = scored.max_by(|a, b| a.0.total_cmp(&b.0))?;
    (likeness >= min_likeness).then_some(name)
}

/// A path that may have been written on Windows, or from the home folder.
fn portable(path: &str) -> PathBuf {
    let path = path.replace('\\', "/");
    match (path.strip_prefix("~/"), std::env::home_dir()) {
        (Some(rest), Some(home)) => home.join(rest),
        _ => path.into(),
    }
}
