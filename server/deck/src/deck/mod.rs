//! A dataset and its cache: the one way in for Rust callers, Python, HTTP and the viewer.

mod edit;
mod fork;
mod ghost;
mod journal;
mod origin;
mod read;
mod watch;

use std::fmt;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError, RwLock, Weak};

use motiondeck_cache::{Cache, CacheBackend, Dataset, Pin, Pins};
use motiondeck_import as import;
use motiondeck_import::{ImportSpec, Note, OpenOptions, Skipped};
use motiondeck_shared::error::Result;
use motiondeck_shared::report::{ClipInfo, Stats};

pub use self::edit::let_files_rest;
use self::journal::Journal;
pub use self::origin::{Opened, Origin};
pub use self::watch::{WATCHED_REST, unchanged};
use crate::{device, host};

/// Clips, and a cache of them on one device. Clones share both, and any thread may use one.
#[derive(Clone)]
pub struct Deck(Arc<Parts>);

struct Parts {
    opened: RwLock<Opened>,
    /// Held while the dataset's successor is made, which readers need not wait for.
    revising: Mutex<()>,
    origin: Arc<dyn Origin>,
    home: Home,
    pins: Pins,
    journal: Arc<Journal>,
    /// Those made by [`Deck::variant`], which a server's rescan takes along.
    variants: Mutex<Vec<Weak<Parts>>>,
}

/// Where a deck's clips are held.
#[derive(Clone)]
pub struct Home {
    /// What its pins ask.
    pub backend: Arc<dyn CacheBackend>,
    /// This process's own, one a device and the backend first. An attached deck has none.
    pub caches: Vec<Cache>,
    _watch: host::Watch,
}

impl Home {
    pub fn own(cache: Cache) -> Self {
        Self::new(Arc::new(cache.clone()), vec![cache])
    }

    pub fn new(backend: Arc<dyn CacheBackend>, caches: Vec<Cache>) -> Self {
        Self { backend, _watch: host::Watch::new(caches.clone()), caches }
    }
}

impl Deck {
    /// Imports files, folders, manifests and `.deck`s, or reuses their last import, and opens an
    /// empty cache.
    pub fn open(sources: &[impl AsRef<Path>], options: &OpenOptions) -> Result<Self> {
        Self::open_spec(ImportSpec::new(sources, options))
    }

    /// [`Self::open`], for sources or robots that are not files, or with a trainer's profile.
    pub fn open_spec(spec: ImportSpec) -> Result<Self> {
        // The device is checked first, since an import can take minutes.
        let (cache, fallback) = device::open_cache(spec.options.device, spec.options.budget)?;
        Self::open_in(Home::own(cache), spec, fallback)
    }

    pub fn open_in(
        home: Home,
        spec: ImportSpec,
        warnings: impl IntoIterator<Item = String>,
    ) -> Result<Self> {
        let (spec, mut opened) = origin::open(spec)?;
        opened.warnings.extend(warnings);
        Ok(Self::assemble(home, Arc::new(spec), opened))
    }

    pub fn assemble(home: Home, origin: Arc<dyn Origin>, opened: Opened) -> Self {
        let (revising, journal, variants) = Default::default();
        let pins = Pins::new(Arc::clone(&home.backend));
        Self(Arc::new(Parts {
            opened: opened.into(),
            revising,
            origin,
            home,
            pins,
            journal,
            variants,
        }))
    }

    /// With the dataset as it is now, whatever becomes of this one's.
    pub fn frozen(&self) -> Self {
        let (revising, variants) = Default::default();
        let origin = Arc::clone(&self.0.origin);
        let journal = Arc::clone(&self.0.journal);
        let opened = self.opened(Opened::clone).into();
        let home = self.0.home.clone();
        let pins = self.0.pins.clone();
        Self(Arc::new(Parts { opened, revising, origin, home, pins, journal, variants }))
    }

    /// What opening assumed, skipped or fell back to. Show these to the user.
    pub fn warnings(&self) -> Vec<String> {
        self.opened(|opened| opened.warnings.clone())
    }

    /// How many clips there are. Their ids count from zero, with gaps where clips were removed.
    #[expect(clippy::len_without_is_empty, reason = "a deck with no clip does not open")]
    pub fn len(&self) -> usize {
        self.dataset().live_count()
    }

    /// Changes whenever an id, a name or a clip's content does.
    pub fn hash(&self) -> String {
        import::hash_text(&self.dataset())
    }

    /// The id of the clip with this name.
    pub fn id(&self, name: &str) -> Result<u32> {
        self.dataset().id(name)
    }

    /// A clip's name, length and place in the cache.
    pub fn clip(&self, id: u32) -> Result<ClipInfo> {
        let dataset = self.dataset();
        let record = dataset.clip(id)?;
        let residency = self.pins().backend().locate(&dataset, id)?;
        let mut clip = ClipInfo::default();
        clip.id = id;
        clip.name = record.name.clone();
        clip.skeleton = record.skeleton;
        clip.frames = record.frames;
        clip.fps = record.fps;
        clip.duration = record.duration();
        clip.looping = record.looping;
        clip.weight = record.weight;
        clip.channels = dataset.form(id).channels.iter().map(|spec| spec.name.clone()).collect();
        clip.bytes = record.resident_bytes();
        clip.resident = residency.resident;
        clip.pins = residency.holds;
        Ok(clip)
    }

    /// The bodies of a clip's skeleton, in the order of a sample.
    pub fn body_names(&self, clip: u32) -> Result<Vec<String>> {
        Ok(self.dataset().skeleton_of(clip)?.body_names().map(Into::into).collect())
    }

    /// The dofs of a clip's skeleton, in the order of a sample.
    pub fn dof_names(&self, clip: u32) -> Result<Vec<String>> {
        Ok(self.dataset().skeleton_of(clip)?.dof_names().map(Into::into).collect())
    }

    /// Loads clips and holds them until the pin is dropped. If they do not all fit, it evicts
    /// nothing and fails with [`Error::Budget`](crate::Error::Budget).
    pub fn pin(&self, clips: &[u32]) -> Result<Pin> {
        self.pins().check()?;
        self.pin_for(&format!("process {}", std::process::id()), clips)
    }

    /// [`Self::pin`] for a pin that is sampled by row number, with row `i` on `clips[i]`.
    pub fn slots(&self, clips: &[u32]) -> Result<Pin> {
        self.pins().check()?;
        self.pins().slots(&self.dataset(), clips, &format!("process {}", std::process::id()))
    }

    /// The caches' accounts, their holders, and the host's memory. For an attached deck these are
    /// its server's.
    pub fn stats(&self) -> Result<Stats> {
        self.0.origin.server_stats().unwrap_or_else(|| Ok(host::stats(self.caches())))
    }

    #[doc(hidden)]
    pub fn server_url(&self) -> Option<String> {
        self.0.origin.server_url()
    }

    /// Drops every unheld clip and gives its memory back to the device. Waits for no holder.
    pub fn trim(&self) -> Result<()> {
        self.pins().backend().trim()?;
        self.caches().iter().skip(1).try_for_each(Cache::trim)
    }

    /// The dataset as it is now.
    #[doc(hidden)]
    pub fn dataset(&self) -> Arc<Dataset> {
        self.opened(|opened| Arc::clone(&opened.dataset))
    }

    #[doc(hidden)]
    pub fn pins(&self) -> &Pins {
        &self.0.pins
    }

    pub fn caches(&self) -> &[Cache] {
        &self.0.home.caches
    }

    #[doc(hidden)]
    pub fn skipped(&self) -> Arc<[Skipped]> {
        self.opened(|opened| Arc::clone(&opened.skipped))
    }

    #[doc(hidden)]
    pub fn notes(&self) -> Arc<[Note]> {
        self.opened(|opened| Arc::clone(&opened.notes))
    }

    /// The ids of the clips whose names match.
    pub fn search(&self, matches: impl Fn(&str) -> bool) -> Vec<u32> {
        let dataset = self.dataset();
        dataset.live_ids().filter(|&id| matches(&dataset[id].name)).collect()
    }

    /// Some live clips as a manifest, in this order.
    pub fn manifest(&self, clips: &[u32]) -> Result<String> {
        let dataset = self.dataset();
        self.0.origin.manifest(&Vec::from_iter(clips.iter().map(|&id| dataset[id].name.as_str())))
    }

    pub fn pin_for(&self, owner: &str, clips: &[u32]) -> Result<Pin> {
        self.pins().clips(&self.dataset(), clips, owner)
    }

    fn opened<T>(&self, look: impl FnOnce(&Opened) -> T) -> T {
        look(&self.0.opened.read().unwrap_or_else(PoisonError::into_inner))
    }
}

impl fmt::Debug for Deck {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_struct("Deck").field("clips", &self.len()).finish_non_exhaustive()
    }
}
