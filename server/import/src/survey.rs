//! A look at the sources that reads no motion, and telling from two of them what is half written.
//!
//! A table cut at the end of a line reads well, so only the file's history can show that more is to
//! come: it is open for writing, or it changes between two looks, or while it is read.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use motiondeck_cache::{Cancel, Dataset};
use motiondeck_formats::companions;
use motiondeck_shared::clip::Layout;
use motiondeck_shared::codec;
use motiondeck_shared::error::{Error, Result};
use xxhash_rust::xxh3::xxh3_128;

use super::edit::Edit;
use super::plan::{Origin, Plan, SourceFile};
use super::profile::Variant;
use super::source::{Kind, Source, common_layout};
use super::stamp::Stamp;
use super::writers::Writers;
use super::{pool, scan};
use crate::options::OpenOptions;

/// After so many waits, what has come to rest is taken without the others.
const MOST_WAITS: usize = 3;

pub struct Survey {
    pub found: Found,
    /// The files that say what the others mean: manifests, robots and meshes, or a lone `.deck`.
    pub guides: Vec<Guide>,
}

pub enum Found {
    /// One that is opened in place.
    Deck(Box<Dataset>),
    Files(Box<Plan>),
}

#[derive(Clone, PartialEq)]
pub struct Guide {
    path: PathBuf,
    stamp: Option<Stamp>,
}

impl Guide {
    fn new(path: &Path) -> Self {
        Self { path: path.into(), stamp: Stamp::of(path) }
    }

    /// Never so for a URL.
    pub fn is_unchanged(&self) -> bool {
        self.stamp.is_some() && self.stamp == Stamp::of(&self.path)
    }
}

impl Survey {
    pub fn take(sources: &[impl AsRef<Path>], options: &OpenOptions) -> Result<Self> {
        let open = |path| Ok((Guide::new(path), Source::open(path, options)?));
        let opened = sources.iter().map(AsRef::as_ref).map(open).collect::<Result<Vec<_>>>()?;
        let (guides, mut sources): (Vec<_>, Vec<_>) = opened.into_iter().unzip();
        let layout = options.layout.or(common_layout(&sources)).unwrap_or_default();
        match sources.pop() {
            Some(Source { kind: Kind::Deck(deck), .. })
                if sources.is_empty() && is_as_wanted(&deck, layout, options) =>
            {
                return Ok(Self { found: Found::Deck(Box::new(deck)), guides });
            }
            last => sources.extend(last),
        }
        let manifests = guides.into_iter().zip(&sources);
        let manifests = manifests.filter(|(_, source)| matches!(source.kind, Kind::Manifest(_)));
        let mut guides: Vec<Guide> = manifests.map(|(guide, _)| guide).collect();

        let local: Vec<_> =
            sources.iter().map(|it| it.local_path(options)).collect::<Result<_>>()?;
        let sources = sources.into_iter().zip(&local).map(|(it, path)| Source {
            url: None,
            path,
            kind: it.kind,
        });
        let plan = scan::scan(sources.collect(), layout, options)?;
        guides.extend(plan.robots.files().map(|path| Guide::new(path)));
        Ok(Self { found: Found::Files(Box::new(plan)), guides })
    }

    /// Changes with anything that an import would notice.
    pub fn signature(&self) -> u128 {
        let (content, unreachable) = match &self.found {
            Found::Deck(deck) => (deck.hash(), &[][..]),
            Found::Files(plan) => (plan.digest, &plan.unreachable[..]),
        };
        let unreachable: Vec<_> = unreachable.iter().map(|(_, why)| why).collect();
        let guides: Vec<_> = self.guides.iter().map(|guide| &guide.stamp).collect();
        xxh3_128(&codec::encode(&(content, unreachable, guides)))
    }

    /// With no waiting. A file that the user has just named is taken on their word.
    pub fn without_unfinished(mut self) -> Self {
        let writers = Writers::find();
        self.set_aside(|file| file.origin != Origin::Named && is_open(&writers, file));
        self
    }

    /// Looks again after each `wait`, until two looks agree.
    pub fn settled(
        mut self,
        sources: &[impl AsRef<Path>],
        options: &OpenOptions,
        wait: &dyn Fn(),
    ) -> Result<Self> {
        let mut guides = Vec::new();
        let mut fingerprints = HashSet::new();
        for _ in 0..MOST_WAITS {
            let signature = self.signature();
            (guides, fingerprints) = self.into_stamps();
            wait();
            Cancel::check()?;
            self = Self::take(sources, options)?;
            if self.signature() == signature {
                break;
            }
        }
        let writers = Writers::find();
        let is_unfinished = |guide: &&Guide| {
            !guides.contains(guide)
                || **guide != Guide::new(&guide.path)
                || writers.have(&guide.path)
        };
        if let Some(guide) = self.guides.iter().find(is_unfinished) {
            let path = guide.path.display();
            return Err(Error::format(format!(
                "{path}: {UNFINISHED}; try again once it is closed"
            )));
        }
        self.set_aside(|file| !fingerprints.contains(&file.fingerprint) || is_open(&writers, file));
        Ok(self)
    }

    /// All that the next look is compared with, in a fraction of the memory.
    fn into_stamps(self) -> (Vec<Guide>, HashSet<u128>) {
        let Found::Files(plan) = self.found else { return (self.guides, HashSet::new()) };
        (self.guides, plan.files.iter().map(|file| file.fingerprint).collect())
    }

    fn set_aside(&mut self, is_unfinished: impl Fn(&SourceFile) -> bool + Sync) {
        if let Found::Files(plan) = &mut self.found {
            let verdicts = pool::map(&plan.files, is_unfinished, || {});
            let unfinished = plan.files.iter_mut().zip(verdicts).filter(|&(_, verdict)| verdict);
            unfinished.for_each(|(file, _)| file.set_aside());
            plan.seal();
        }
    }
}

pub const UNFINISHED: &str = "it is still being written";

fn is_open(writers: &Writers, file: &SourceFile) -> bool {
    writers.have(&file.path) || companions(&file.path).iter().any(|path| writers.have(path))
}

fn is_as_wanted(deck: &Dataset, layout: Layout, options: &OpenOptions) -> bool {
    let edit = Edit::new(options, layout);
    deck.layout() == layout
        && Variant::new(options, layout).is_plain()
        && deck.clips().iter().all(|clip| edit.keeps(clip.fps))
}
