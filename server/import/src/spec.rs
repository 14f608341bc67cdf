//! What to import.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use motiondeck_cache::Dataset;
use motiondeck_formats::Manifest;
use motiondeck_shared::error::Result;
use motiondeck_shared::skeleton::Skeleton;
use serde_json::Value;

use crate::options::OpenOptions;
use crate::profile::{Pairs, Profile, Variant};

/// Everything that an import needs. [`ImportSpec::import`] runs it.
#[derive(Clone, Default)]
pub struct ImportSpec {
    /// The sources, in the order of the dataset's clips.
    pub sources: Vec<Source>,
    /// The user's options.
    pub options: OpenOptions,
    /// Robots that have no file. They come after [`OpenOptions::robots`].
    pub skeletons: Vec<Skeleton>,
    /// The trainer whose tables to make.
    pub profile: Option<Profile>,
    /// Human motion to add to the clips as channels.
    pub pairs: Vec<Pairs>,
    /// Whether the sources are a simulator's rollouts, which are cut short where it exploded.
    pub are_rollouts: bool,
    /// Opens the sources that are URLs. Without it, every source is taken for a path.
    pub open_url: Option<UrlOpener>,
    /// How long a file must go unchanged before the first import reads it. `None` does not wait.
    pub debounce: Option<Duration>,
}

/// Gives a URL without its secrets, and the clips there. For a local path it gives `None`.
type UrlOpener = fn(&Path) -> Result<Option<(String, Dataset)>>;

/// Where some clips come from.
#[derive(Clone)]
pub enum Source {
    /// A motion file, a folder, a manifest, a `.deck` or a URL.
    Path(PathBuf),
    /// A manifest that has no file. [`Source::entries`] makes one.
    Entries(Arc<Manifest>),
}

impl Source {
    /// Takes maps with the keys of a manifest's entries. Relative paths start at the working folder.
    pub fn entries(entries: &[Value]) -> Result<Self> {
        Ok(Self::Entries(Manifest::from_entries(entries, &OpenOptions::key_names())?.into()))
    }

    /// The source's path or URL, if it has one.
    pub fn path(&self) -> Option<&Path> {
        match self {
            Self::Path(path) => Some(path),
            Self::Entries(_) => None,
        }
    }
}

impl ImportSpec {
    /// A spec for sources that are all paths or URLs.
    pub fn new(sources: &[impl AsRef<Path>], options: &OpenOptions) -> Self {
        let sources = sources.iter().map(|path| Source::Path(path.as_ref().into())).collect();
        Self { sources, options: options.clone(), ..Self::default() }
    }

    /// The sources that are paths or URLs.
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.sources.iter().filter_map(Source::path)
    }

    /// A spec that imports the same sources in another layout, or for another trainer.
    pub fn with_variant(&self, variant: &Variant) -> Self {
        let Variant { layout, profile, extra_bodies, pairs } = variant.clone();
        let options = OpenOptions { layout: Some(layout), extra_bodies, ..self.options.clone() };
        Self { options, profile, pairs, ..self.clone() }
    }

    /// Makes every path absolute. A spec that is kept needs this, because a trainer may change its
    /// working folder later, as Hydra does.
    pub fn absolute(mut self) -> Self {
        let sources = self.sources.iter_mut().filter_map(|source| match source {
            Source::Path(path) if !is_url(path) => Some(path),
            _ => None,
        });
        let OpenOptions { robots, labels, root, store, .. } = &mut self.options;
        let pairs = self.pairs.iter_mut().map(|pairs| &mut pairs.path);
        for path in sources.chain(robots).chain(labels).chain(root).chain(store).chain(pairs) {
            *path = std::path::absolute(&path).unwrap_or(path.clone());
        }
        self
    }
}

/// Whether a source is a URL and not a path.
pub fn is_url(source: &Path) -> bool {
    source.to_string_lossy().contains("://")
}
