//! [`Deck`]: a dataset joined to a cache. Rust callers, Python, HTTP and the viewer all go through it.

mod edit;
mod journal;
mod similar;
mod source;

use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock};
use std::{fmt, process};

use arc_swap::ArcSwap;
use motiondeck_cache::fork::PerProcess;
use motiondeck_cache::sampler::{Sampler, SamplerDeck, SamplerOptions};
use motiondeck_cache::{Cache, Dataset, Evaluator, Pin, Pins, fill_unpinned};
use motiondeck_import::export::{ExportOptions, Exported, export_clips};
use motiondeck_import::similar::Features;
use motiondeck_import::{ImportSpec, Note, OpenOptions, Skipped, check, hash_text};
use motiondeck_shared::device::Device;
use motiondeck_shared::error::{Message, Result};
use motiondeck_shared::evaluation::{EvaluatorOptions, Protocol};
use motiondeck_shared::quality::{Flag, Thresholds};
use motiondeck_shared::query::{Query, SampleOptions, Times};
use motiondeck_shared::report::{ClipInfo, Stats};
use motiondeck_shared::sample::{Outputs, Sample};
use motiondeck_shared::training::{Outcome, TrainingEvent};

pub use self::edit::refresh_debounce;
pub use self::journal::Journal;
pub use self::source::{Contents, DeckAddress, Source};
use crate::device::{self, Caches};
use crate::host;

/// Clips, and a cache of them on one device. Clones share both, and any thread may use one.
///
/// A forked child may go on using a deck on the CPU. It gets an empty cache with the same budget, or
/// its own connection to the server, and must make its own pins.
#[derive(Clone)]
pub struct Deck {
    pub(crate) shared: Arc<Shared>,
    /// Read without a lock, so that a forked child can read it too.
    contents: Arc<ArcSwap<Contents>>,
}

pub(crate) struct Shared {
    pub source: Source,
    /// Shared with the deck's variants.
    pub caches: Arc<Caches>,
    local: PerProcess<Local>,
}

/// The part of a deck that a forked child starts afresh.
#[derive(Default)]
struct Local {
    pins: OnceLock<Pins>,
    journal: Journal,
    /// Held while the next dataset is being made, which readers do not wait for.
    editing: Mutex<()>,
    /// Kept from one call of [`Deck::similar`] to the next, until the clips change.
    features: Mutex<Option<Arc<Features>>>,
}

impl Deck {
    /// Imports files, folders, manifests and `.deck`s, or reuses their last import, and opens an
    /// empty cache.
    pub fn open(sources: &[impl AsRef<Path>], options: &OpenOptions) -> Result<Self> {
        Self::open_spec(ImportSpec::new(sources, options))
    }

    /// [`Self::open`] for what paths and options cannot express: a list of manifest entries, a
    /// skeleton with no file, or a trainer's profile.
    pub fn open_spec(spec: ImportSpec) -> Result<Self> {
        // The device is checked first, since an import can take minutes.
        let (cache, fallback) = device::open_cache(spec.options.device, spec.options.budget)?;
        Self::new(Source::files(spec), Caches::new(vec![cache]), fallback)
    }

    /// Opens a source. `warnings` are shown after those of its import.
    pub(crate) fn new(
        mut source: Source,
        caches: impl Into<Arc<Caches>>,
        warnings: impl IntoIterator<Item = Message>,
    ) -> Result<Self> {
        let mut contents = source.open()?;
        Arc::make_mut(&mut contents.report).warnings.extend(warnings);
        let shared = Arc::new(Shared { source, caches: caches.into(), local: PerProcess::new() });
        Ok(Self { shared, contents: Arc::new(ArcSwap::from_pointee(contents)) })
    }

    /// Where the cache is.
    pub fn device(&self) -> Device {
        self.shared.caches.device
    }

    /// The clips as they are now. The result never changes, whatever becomes of the deck.
    pub fn dataset(&self) -> Arc<Dataset> {
        Arc::clone(&self.contents.load().dataset)
    }

    /// What opening assumed, skipped or fell back to. Show these to the user.
    pub fn warnings(&self) -> Vec<String> {
        self.warning_messages().iter().map(Message::to_string).collect()
    }

    /// [`Self::warnings`] for a front end that spells options its own way.
    pub fn warning_messages(&self) -> Vec<Message> {
        self.contents().report.warnings.clone()
    }

    /// Each file or clip that could not be read, with the reason.
    pub fn skipped(&self) -> Vec<Skipped> {
        self.contents().report.skipped.clone()
    }

    /// Each assumption and warning of the import, file by file.
    pub fn notes(&self) -> Vec<Note> {
        self.contents().report.notes.clone()
    }

    /// How many clips there are. Their ids count from zero, with gaps where clips were removed.
    #[expect(clippy::len_without_is_empty, reason = "a deck with no clip does not open")]
    pub fn len(&self) -> usize {
        self.dataset().live_count()
    }

    /// A digest that changes whenever an id, a name or a clip's content does.
    pub fn hash(&self) -> String {
        hash_text(&self.dataset())
    }

    /// The id of the clip with this name.
    pub fn id(&self, name: &str) -> Result<u32> {
        self.dataset().id(name)
    }

    /// A clip's name, length and place in the cache.
    pub fn clip(&self, id: u32) -> Result<ClipInfo> {
        let dataset = self.dataset();
        let record = dataset.clip(id)?;
        let residency = self.pins()?.backend.locate(&dataset, id)?;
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
    /// nothing and fails with [`Error::Budget`].
    pub fn pin(&self, clips: &[u32]) -> Result<Pin> {
        self.pin_in(&self.dataset(), clips)
    }

    /// [`Self::pin`] for the clips as they were in an earlier [`Self::dataset`] of this deck.
    pub fn pin_in(&self, dataset: &Arc<Dataset>, clips: &[u32]) -> Result<Pin> {
        self.check_launches()?;
        self.pins()?.clips(dataset, clips, &owner())
    }

    /// [`Self::pin`] for a pin that is sampled by row number, with row `i` on `clips[i]`.
    pub fn slots(&self, clips: &[u32]) -> Result<Pin> {
        self.named_slots(clips, None)
    }

    /// [`Self::slots`] for a holder that the stats, and errors for want of room, call by a name.
    pub fn named_slots(&self, clips: &[u32], name: Option<&str>) -> Result<Pin> {
        self.check_launches()?;
        let owner = name.map_or_else(owner, |name| format!("{name} in {}", owner()));
        self.pins()?.slots(&self.dataset(), clips, &owner)
    }

    /// A sampler for environments numbered from zero, none of which has a clip yet.
    pub fn sampler(&self, num_envs: usize, options: &SamplerOptions) -> Result<Sampler> {
        Sampler::new(Box::new(self.clone()), self.pins()?.clone(), num_envs, options)
    }

    /// An evaluator of the clips as they are now, for a policy that takes a step every `dt` seconds.
    pub fn evaluator(
        &self,
        protocols: &[Protocol],
        dt: f64,
        options: &EvaluatorOptions,
    ) -> Result<Evaluator> {
        let deck = self.clone();
        // Only a rollout can be refused.
        let show = move |outcomes| _ = deck.record_event(TrainingEvent::Outcomes(outcomes));
        Evaluator::new(self.dataset(), self.device(), protocols, dt, options, Box::new(show))
    }

    /// The state of any clips at the query's times. It needs no pin, and no room in the cache.
    pub fn read(&self, query: &Query, options: &SampleOptions) -> Result<Sample> {
        // An attached deck has no cache of its own, and asks the server for the clips' bytes. A
        // hold in the server's cache could cost another process its pin.
        read(self.shared.caches.own()?.first(), &self.dataset(), query, options)
    }

    /// [`Self::read`] for every frame of one clip, with the frame number as the first axis.
    pub fn read_clip(&self, id: u32, options: &SampleOptions) -> Result<Sample> {
        let frames: Vec<i64> = (0..self.dataset().clip(id)?.frames.into()).collect();
        self.read(&Query::new(&vec![id; frames.len()], Times::Frames(&frames)), options)
    }

    /// Writes clips as the deck holds them, added ones too: every file, or none. The default is all
    /// the clips, in source order.
    #[doc(hidden)]
    pub fn export(
        &self,
        path: &Path,
        clips: Option<&[u32]>,
        options: &ExportOptions,
    ) -> Result<Exported> {
        let dataset = self.dataset();
        let spec = self.shared.source.spec();
        export_clips(&dataset, clips.unwrap_or(dataset.source_order()), spec, path, options)
    }

    /// The flags of these clips, in their order. A scan's results are kept in the store.
    #[doc(hidden)]
    pub fn check(&self, clips: &[u32], thresholds: &Thresholds) -> Result<Vec<Vec<Flag>>> {
        check::flags(&self.dataset(), clips, thresholds, self.store_folder().as_deref())
    }

    /// The caches' accounts, their holders, and the host's memory. For an attached deck these are
    /// its server's.
    pub fn stats(&self) -> Result<Stats> {
        match (self.shared.caches.own()?, self.shared.source.attachment()) {
            ([], Some(server)) => server.stats(),
            (own, _) => Ok(host::stats(own)),
        }
    }

    /// Drops every unheld clip and gives its memory back to the device. Waits for no holder.
    pub fn trim(&self) -> Result<()> {
        self.shared.caches.trim()
    }

    /// Fails, once, if a GPU launch of a pin that has since been released met a bad row. It does
    /// not wait for launches. Making a pin checks this too.
    pub fn check_launches(&self) -> Result<()> {
        self.local().pins.get().map_or(Ok(()), Pins::check)
    }

    /// Releases all of the deck's pins and samplers, even those that a CUDA graph has captured.
    /// Then it waits for their launches, and [checks](Self::check_launches) them.
    pub fn release_all(&self) -> Result<()> {
        self.local().pins.get().map_or(Ok(()), Pins::close)
    }

    pub(crate) fn pins(&self) -> Result<&Pins> {
        let backend = self.shared.caches.backend()?;
        Ok(self.local().pins.get_or_init(|| Pins::new(backend)))
    }

    pub(crate) fn contents(&self) -> Arc<Contents> {
        self.contents.load_full()
    }

    /// A deck that keeps the dataset as it is now, and shares all else with this one.
    pub(crate) fn frozen(&self) -> Self {
        Self { shared: Arc::clone(&self.shared), contents: Arc::new(self.contents().into()) }
    }

    pub(crate) fn journal(&self) -> &Journal {
        &self.local().journal
    }

    fn local(&self) -> &Local {
        self.shared.local.get()
    }
}

impl fmt::Debug for Deck {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_struct("Deck").field("clips", &self.len()).finish_non_exhaustive()
    }
}

impl SamplerDeck for Deck {
    fn dataset(&self) -> Arc<Dataset> {
        Deck::dataset(self)
    }

    fn record(&self, outcomes: Vec<Outcome>) {
        // Only a rollout can be refused.
        let _ = self.record_event(TrainingEvent::Outcomes(outcomes));
    }
}

fn read(
    cache: Option<&Cache>,
    dataset: &Dataset,
    query: &Query,
    options: &SampleOptions,
) -> Result<Sample> {
    let mut sample = Sample::default();
    let out = &mut sample;
    fill_unpinned(cache, dataset, query, options, move |plan, rows| Outputs::of(out, plan, rows))?;
    Ok(sample)
}

/// How a pin of this process is listed among a cache's holders.
fn owner() -> String {
    format!("process {}", process::id())
}
