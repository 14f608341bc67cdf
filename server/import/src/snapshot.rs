//! The state of the sources at one moment, and telling from two of them what is half written.
//!
//! A table that is cut at the end of a line reads well, so only a file's history can show that more
//! is to come: the file is open for writing, or it changes between two snapshots or while it is read.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use motiondeck_cache::{Cancel, Dataset};
use motiondeck_shared::codec;
use motiondeck_shared::error::{Error, Result};
use xxhash_rust::xxh3::xxh3_128;

use crate::options::Mirror;
use crate::plan::{Origin, Plan, SourceFile};
use crate::scan::{Content, scan};
use crate::spec::ImportSpec;
use crate::stamp::{OpenForWriting, Stamp};
use crate::{labels, parallel};

pub const UNFINISHED: &str = "it is still being written";
/// After this many waits, the files that have stopped changing are taken without the others.
const MAX_WAITS: usize = 3;

pub struct Snapshot {
    pub plan: Plan,
    /// Set if the only source is a `.deck` that needs no change, and so is opened in place.
    pub in_place: Option<Dataset>,
    pub config_files: Vec<ConfigFile>,
}

/// A file that says what the others mean: a manifest, a robot, a mesh or a label file. A `.deck`
/// that is opened in place counts as one.
#[derive(Clone, PartialEq)]
pub struct ConfigFile {
    path: PathBuf,
    stamp: Option<Stamp>,
}

impl ConfigFile {
    fn new(path: &Path) -> Self {
        Self { path: path.into(), stamp: Stamp::of(path) }
    }

    /// Always false for a URL, which has no stamp.
    pub fn is_unchanged(&self) -> bool {
        self.stamp.is_some() && self.stamp == Stamp::of(&self.path)
    }
}

impl Snapshot {
    pub fn take(spec: &ImportSpec) -> Result<Self> {
        let mut sources = Vec::new();
        let mut named_files = Vec::new();
        for source in &spec.sources {
            // The stamp comes first, so that a change during the read shows in the next snapshot.
            named_files.push(source.path().map(ConfigFile::new));
            sources.push(Content::open(source, spec)?);
        }
        let common = sources.iter().flat_map(Content::layouts).all_equal_value().ok();
        let mut plan = Plan::new(spec, spec.options.layout.or(common).unwrap_or_default())?;

        if let [Content::Deck(_, deck) | Content::Remote(_, deck)] = &sources[..]
            && deck.layout() == plan.variant.layout
            && plan.variant.is_plain()
            && spec.options.mirror == Mirror::No
            && deck.clips().iter().all(|clip| plan.edit.is_identity(clip.fps))
        {
            plan.label_files = labels::files(&plan.labels)?;
            let label_files =
                plan.label_files.iter().chain(&plan.labels).map(|it| ConfigFile::new(it));
            let config_files = named_files.into_iter().flatten().chain(label_files).collect();
            return Ok(Self { plan, in_place: Some(deck.clone()), config_files });
        }
        let named = named_files.into_iter().zip(&sources);
        let manifests = named.filter(|(_, source)| matches!(source, Content::Manifest(Some(_), _)));
        let mut config_files: Vec<_> = manifests.filter_map(|(file, _)| file).collect();
        scan(&mut plan, sources, &spec.options)?;
        config_files
            .extend(plan.robots.files().chain(&plan.label_files).map(|it| ConfigFile::new(it)));
        Ok(Self { plan, in_place: None, config_files })
    }

    /// A hash that changes with anything that an import would notice.
    pub fn signature(&self) -> u128 {
        let content = self.in_place.as_ref().map_or(self.plan.digest, Dataset::hash);
        let unreachable: Vec<_> = self.plan.unreachable.iter().map(|(_, why)| why).collect();
        let stamps: Vec<_> = self.config_files.iter().map(|file| &file.stamp).collect();
        xxh3_128(&codec::encode(&(content, unreachable, stamps)))
    }

    /// Marks the files that are open for writing, without waiting. A file that the user has just
    /// named is trusted to be finished.
    pub fn mark_open_files(&mut self) {
        let writing = OpenForWriting::find();
        self.mark_unfinished(|file| file.origin != Origin::Named && writing.has_any(file.parts()));
    }

    /// Takes a new snapshot after each `wait` until two agree, and marks the files that are still
    /// changing or open for writing.
    pub fn debounce(mut self, spec: &ImportSpec, wait: &dyn Fn()) -> Result<Self> {
        let mut earlier_config = Vec::new();
        let mut earlier_files = HashSet::new();
        for _ in 0..MAX_WAITS {
            let signature = self.signature();
            earlier_files = self.plan.files.iter().map(|file| file.fingerprint).collect();
            earlier_config = self.config_files;
            // Two large plans are never in memory at once.
            drop((self.plan, self.in_place));
            wait();
            Cancel::check()?;
            self = Self::take(spec)?;
            if self.signature() == signature {
                break;
            }
        }
        let writing = OpenForWriting::find();
        for (place, file) in self.config_files.iter().enumerate() {
            let is_stable =
                earlier_config.get(place) == Some(file) && *file == ConfigFile::new(&file.path);
            if !is_stable || writing.has_any([&file.path]) {
                let error = Error::format(format!("{UNFINISHED}; try again once it is closed"));
                return Err(error.at(file.path.display()));
            }
        }
        let has_changed = |file: &SourceFile| !earlier_files.contains(&file.fingerprint);
        self.mark_unfinished(|file| has_changed(file) || writing.has_any(file.parts()));
        Ok(self)
    }

    fn mark_unfinished(&mut self, is_unfinished: impl Fn(&SourceFile) -> bool + Sync) {
        let verdicts = parallel::map(&self.plan.files, is_unfinished);
        let unfinished = self.plan.files.iter_mut().zip(verdicts).filter(|&(_, verdict)| verdict);
        unfinished.for_each(|(file, _)| file.mark_unfinished());
        self.plan.update_digest();
    }
}
