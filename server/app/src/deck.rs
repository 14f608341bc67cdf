//! A dataset and its cache: the one way in for Rust callers, HTTP and the viewer.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use motiondeck_cache::{Cache, Dataset, ViewerHold};
use motiondeck_shared::skeleton::Skeleton;

use crate::error::Result;
use crate::import::{self, Skipped};
use crate::{ClipInfo, OpenOptions, Query, Sample, SampleOptions, Stats, device, host};

/// Clips, and a cache of them on one device. Clones share both, and any thread may use one.
#[derive(Clone)]
pub struct Deck(Arc<Parts>);

struct Parts {
    dataset: Arc<Dataset>,
    cache: Cache,
    skipped: Vec<Skipped>,
    warnings: Vec<String>,
}

impl Deck {
    /// Imports files, folders, manifests and `.deck`s, or reuses their last import, and opens an
    /// empty cache.
    pub fn open(sources: &[impl AsRef<Path>], options: &OpenOptions) -> Result<Self> {
        // The device is checked first, since an import can take minutes.
        let (cache, fallback) = device::open_cache(options.device, options.budget)?;
        let import = import::import(sources, options)?;
        let warnings = import.warnings().into_iter().chain(fallback).collect();
        Ok(Self(Arc::new(Parts {
            dataset: Arc::new(import.dataset),
            cache,
            skipped: import.skipped,
            warnings,
        })))
    }

    /// What opening assumed, skipped or fell back to. Show these to the user.
    pub fn warnings(&self) -> Vec<String> {
        self.0.warnings.clone()
    }

    /// How many clips there are. Their ids count from zero.
    #[expect(clippy::len_without_is_empty, reason = "a deck with no clip does not open")]
    pub fn len(&self) -> usize {
        self.dataset().clips().len()
    }

    /// Changes whenever an id, a name or a clip's content does.
    pub fn hash(&self) -> String {
        import::hash_text(self.dataset())
    }

    /// The id of the clip with this name.
    pub fn id(&self, name: &str) -> Result<u32> {
        Ok(self.dataset().id(name)?)
    }

    /// A clip's name, length and place in the cache.
    pub fn clip(&self, id: u32) -> Result<ClipInfo> {
        let record = self.dataset().clip(id)?;
        let residency = self.0.cache.residency(self.dataset(), id);
        let mut clip = ClipInfo::default();
        (clip.id, clip.name, clip.skeleton) = (id, record.name.clone(), record.skeleton);
        (clip.frames, clip.fps, clip.duration) = (record.frames, record.fps, record.duration());
        (clip.looping, clip.weight) = (record.looping, record.weight);
        clip.channels =
            self.dataset().form(id).channels.iter().map(|spec| spec.name.clone()).collect();
        clip.bytes = record.resident_bytes();
        (clip.resident, clip.pins) = (residency.resident, residency.holds);
        Ok(clip)
    }

    /// The bodies of a clip's skeleton, in the order of a sample.
    pub fn body_names(&self, clip: u32) -> Result<Vec<String>> {
        Ok(self.skeleton_of(clip)?.body_names().map(Into::into).collect())
    }

    /// The dofs of a clip's skeleton, in the order of a sample.
    pub fn dof_names(&self, clip: u32) -> Result<Vec<String>> {
        Ok(self.skeleton_of(clip)?.dof_names().map(Into::into).collect())
    }

    /// Loads clips and holds them until the pin is dropped. If they do not all fit, it evicts
    /// nothing and fails with [`Error::Budget`](crate::Error::Budget).
    pub fn pin(&self, clips: &[u32]) -> Result<Pin> {
        self.pin_for(&format!("process {}", std::process::id()), clips)
    }

    /// The cache's accounts, its holders, and the host's memory.
    pub fn stats(&self) -> Stats {
        let (cache, holders) = self.0.cache.stats();
        let mut stats = Stats::default();
        (stats.caches, stats.holders, stats.host) = (vec![cache], holders, host::stats());
        stats
    }

    /// Drops every unheld clip and gives its memory back to the device. Waits for no holder.
    pub fn trim(&self) -> Result<()> {
        Ok(self.0.cache.trim()?)
    }

    pub(crate) fn dataset(&self) -> &Arc<Dataset> {
        &self.0.dataset
    }

    pub(crate) fn cache(&self) -> &Cache {
        &self.0.cache
    }

    pub(crate) fn skipped(&self) -> &[Skipped] {
        &self.0.skipped
    }

    pub(crate) fn skeleton_of(&self, clip: u32) -> Result<&Skeleton> {
        Ok(&self.dataset().skeletons()[self.dataset().clip(clip)?.skeleton as usize])
    }

    /// The ids of the clips whose names match.
    pub(crate) fn search(&self, matches: impl Fn(&str) -> bool) -> Vec<u32> {
        let clips = (0..).zip(self.dataset().clips());
        clips.filter(|(_, clip)| matches(&clip.name)).map(|(id, _)| id).collect()
    }

    pub(crate) fn pin_for(&self, owner: &str, clips: &[u32]) -> Result<Pin> {
        Ok(Pin(self.0.cache.pin(self.dataset(), clips, owner)?))
    }

    /// Samples with no pin: from the cache if the clips fit, and otherwise from the store.
    pub(crate) fn read(&self, query: &Query, options: &SampleOptions) -> Result<Sample> {
        let mut sample = Sample::default();
        self.0.cache.read(self.dataset(), query, options, &mut sample)?;
        Ok(sample)
    }

    /// `None` if pins leave no room for the clip.
    pub(crate) fn view(&self, clip: u32) -> Result<Option<ViewerHold>> {
        Ok(self.0.cache.view(self.dataset(), clip, "viewer")?)
    }
}

impl fmt::Debug for Deck {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_struct("Deck").field("clips", &self.len()).finish_non_exhaustive()
    }
}

/// Clips that stay resident and unchanged until this is dropped. It may outlive its [`Deck`].
pub struct Pin(pub(crate) motiondeck_cache::Pin);

impl Pin {
    /// The state of pinned clips at the query's times.
    pub fn sample(&self, query: &Query, options: &SampleOptions) -> Result<Sample> {
        let mut sample = Sample::default();
        self.sample_into(query, options, &mut sample)?;
        Ok(sample)
    }

    /// The same, reusing the memory of an earlier answer. After an error, `out` is empty.
    pub fn sample_into(
        &self,
        query: &Query,
        options: &SampleOptions,
        out: &mut Sample,
    ) -> Result<()> {
        Ok(self.0.sample(query, options, out)?)
    }
}

impl fmt::Debug for Pin {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_struct("Pin").finish_non_exhaustive()
    }
}
