//! The client of the dataset [`protocol`](crate::protocol), over either transport.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;
use std::{fmt, io, mem, thread};

use motiondeck_cache::deck_file::{check_agreement, decode_visuals, record_is_valid};
use motiondeck_cache::fork::PerProcess;
use motiondeck_cache::labels::Labels;
use motiondeck_cache::sync::lock;
use motiondeck_cache::{BatchResult, ClipRead, ClipSource, Dataset, Listing};
use motiondeck_import::Variant;
use motiondeck_shared::codec;
use motiondeck_shared::device::Device;
use motiondeck_shared::error::{Error, Result};
use motiondeck_shared::shape::Visuals;
use motiondeck_shared::training::TrainingEvent;
use xxhash_rust::xxh3::xxh3_64;

use crate::protocol::{
    DatasetKey, DatasetRequest, ImportReport, Index, MAX_ANSWER_BYTES, MAX_REQUEST_BYTES,
    TrainingEvents, Verb, clips_in, skeleton_checksum,
};

/// A load is split into requests of this size, so that the server reads one while it sends another.
const REQUEST_BYTES: usize = 1 << 20;
/// Events beyond this are dropped. It leaves half of a request for their clips' names.
const MAX_UNSENT_BYTES: usize = MAX_REQUEST_BYTES / 2;
/// Events that come at every step gather for this long, and go in one request.
const SEND_INTERVAL: Duration = Duration::from_millis(100);
/// How long closing a deck waits for its last events to be sent.
const FLUSH_TIMEOUT: Duration = Duration::from_millis(500);
pub const DAMAGED: &str =
    "arrives short or with a wrong checksum, so something on the way changes it";

/// The options of [`Deck::connect`](crate::Deck::connect).
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct ConnectOptions {
    /// Where to sample: which of an attached server's caches, or where a remote deck's own lives.
    pub device: Device,
    /// The limit of a cache of this process's own. The default is a quarter of the device's memory.
    pub budget: Option<u64>,
    /// The token of a server that is reached over HTTP.
    pub token: Option<String>,
}

/// Leaves the token out, since the text may end up in a log.
impl fmt::Debug for ConnectOptions {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let mut options = formatter.debug_struct("ConnectOptions");
        options.field("device", &self.device).field("budget", &self.budget).finish_non_exhaustive()
    }
}

/// Carries dataset requests to a server: over its Unix socket, or over HTTP. Every method blocks.
pub trait Transport: Send + Sync {
    /// Sends a request, and gives its answer as the server sent it.
    fn ask(&self, request: DatasetRequest) -> Result<Vec<u8>>;

    /// Fills the batches, in any order, and stops at the first that fails for good.
    fn fill(&self, batches: Vec<ClipBatch>) -> Result<()> {
        let fill = |mut it: ClipBatch| it.fill(&self.ask(it.request())?).map_err(Error::io);
        batches.into_iter().try_for_each(fill)
    }

    /// Sends a request once, and ignores any failure.
    fn post(&self, request: DatasetRequest);

    /// Tells the server that a [`DatasetKey::handle`] will not be used again.
    fn forget(&self, _handle: u64) {}

    /// See [`ClipSource::batch_bytes`].
    fn batch_bytes(&self) -> usize {
        REQUEST_BYTES
    }

    /// See [`ClipSource::advice`].
    fn advice(&self) -> String;
}

/// Clips that one request asks for.
pub struct ClipBatch<'a, 'into> {
    key: &'a DatasetKey,
    pub reads: &'a mut [ClipRead<'into>],
}

impl ClipBatch<'_, '_> {
    pub fn request(&self) -> DatasetRequest {
        let clips = self.reads.iter().map(|(clip, _)| (clip.name.clone(), clip.checksum));
        DatasetRequest { key: self.key.clone(), verb: Verb::Clips(clips.collect()) }
    }

    /// Takes the answer, or says what is damaged in it.
    pub fn fill(&mut self, mut answer: &[u8]) -> Result<(), String> {
        for (clip, into) in &mut *self.reads {
            let intact = answer.split_off(..into.len()).filter(|it| xxh3_64(it) == clip.checksum);
            into.copy_from_slice(intact.ok_or_else(|| format!("clip `{}` {DAMAGED}", clip.name))?);
        }
        Ok(())
    }
}

/// One of a server's datasets: its own, or a variant.
pub struct DatasetClient {
    pub transport: Arc<dyn Transport>,
    pub variant: Option<Variant>,
    events: PerProcess<Arc<SendQueue>>,
}

impl DatasetClient {
    pub fn new(transport: Arc<dyn Transport>, variant: Option<Variant>) -> Self {
        Self { transport, variant, events: PerProcess::new() }
    }

    /// Fetches the server's latest dataset, with the server's ids.
    pub fn fetch(&self, rescan: bool) -> Result<(Dataset, ImportReport)> {
        static HANDLES: AtomicU64 = AtomicU64::new(0);
        let handle = HANDLES.fetch_add(1, Relaxed);
        let key = DatasetKey { variant: self.variant.clone(), handle, hash: 0 };
        let request = DatasetRequest { key: key.clone(), verb: Verb::Index { rescan } };
        let index = codec::decode::<Index, MAX_ANSWER_BYTES>(&self.transport.ask(request)?).ok();
        let damaged = || Error::io(format!("the index is damaged; {}", self.transport.advice()));
        let Index { hash, listing, report } = index.filter(is_valid).ok_or_else(damaged)?;
        let skeletons = listing.catalog.skeletons.iter();
        let source = ServerSource {
            transport: Arc::clone(&self.transport),
            key: DatasetKey { hash, ..key },
            skeletons: skeletons.map(|it| (skeleton_checksum(it), it.bodies().len())).collect(),
        };
        Ok((Dataset::from_listing(listing, Arc::new(source))?, report.into_owned()))
    }

    /// Queues an event about clips of `dataset` for the server's viewer, and never waits. An event
    /// that cannot be sent is dropped.
    pub fn send_event(&self, event: TrainingEvent, dataset: Arc<Dataset>) {
        let queue = self.events.get();
        let mut unsent = lock(&queue.unsent);
        if unsent.bytes + size(&event) > MAX_UNSENT_BYTES {
            return;
        }
        unsent.bytes += size(&event);
        unsent.events.push(event);
        unsent.dataset = Some(dataset);
        if !unsent.has_sender {
            let queue = Arc::clone(queue);
            let transport = Arc::clone(&self.transport);
            let sender = thread::Builder::new().name("motiondeck-send".into());
            unsent.has_sender = sender.spawn(move || queue.send_all(&*transport)).is_ok();
        }
    }
}

impl Drop for DatasetClient {
    fn drop(&mut self) {
        let queue = self.events.get();
        let mut unsent = lock(&queue.unsent);
        unsent.is_closing = true;
        queue.changed.notify_all();
        drop(queue.changed.wait_timeout_while(unsent, FLUSH_TIMEOUT, |it| it.has_sender));
    }
}

/// The key by which its server knows a dataset that [`DatasetClient::fetch`] gave.
pub fn key_of(dataset: &Dataset) -> Result<DatasetKey> {
    let source: &dyn Any = dataset.source();
    let source = source.downcast_ref::<ServerSource>();
    Ok(source.ok_or_else(|| Error::query("these clips are of another deck"))?.key.clone())
}

fn is_valid(Index { listing: Listing { catalog, clips, source_order }, .. }: &Index) -> bool {
    !source_order.is_empty() && clips.iter().all(|clip| record_is_valid(catalog, clip))
}

/// The bytes of one version of a server's dataset.
struct ServerSource {
    transport: Arc<dyn Transport>,
    key: DatasetKey,
    /// By skeleton id: its checksum, and how many bodies it has.
    skeletons: Vec<(u64, usize)>,
}

impl ClipSource for ServerSource {
    fn read(&self, reads: &mut [ClipRead]) -> BatchResult {
        let mut batches = Vec::new();
        let mut rest = &mut *reads;
        while !rest.is_empty() {
            let totals = rest.iter().scan(0, |total, (_, into)| {
                *total += into.len();
                Some(*total)
            });
            let count = totals.take_while(|&total| total <= REQUEST_BYTES).count().max(1);
            batches.extend(
                rest.split_off_mut(..count).map(|reads| ClipBatch { key: &self.key, reads }),
            );
        }
        self.transport.fill(batches).map_err(|error| (0, error.into()))?;
        check_agreement(reads)
    }

    fn batch_bytes(&self) -> usize {
        self.transport.batch_bytes()
    }

    fn visuals(&self, skeleton: u32) -> io::Result<Visuals> {
        let (checksum, bodies) = self.skeletons[skeleton as usize];
        let verb = Verb::Visuals(skeleton, checksum);
        let answer = self.transport.ask(DatasetRequest { key: self.key.clone(), verb })?;
        decode_visuals(&answer, bodies).ok_or_else(|| io::Error::other("they are damaged"))
    }

    fn labels(&self) -> io::Result<Labels> {
        let request = DatasetRequest { key: self.key.clone(), verb: Verb::Labels };
        let answer = self.transport.ask(request)?;
        Labels::decode(&answer).ok_or_else(|| io::Error::other("they are damaged"))
    }

    fn advice(&self) -> String {
        self.transport.advice()
    }
}

impl Drop for ServerSource {
    fn drop(&mut self) {
        self.transport.forget(self.key.handle);
    }
}

/// Training events on their way to the server. A thread sends them for as long as there are any.
#[derive(Default)]
struct SendQueue {
    unsent: Mutex<Unsent>,
    changed: Condvar,
}

#[derive(Default)]
struct Unsent {
    events: Vec<TrainingEvent>,
    bytes: usize,
    /// The dataset that names the events' clips. `None` if there are no events.
    dataset: Option<Arc<Dataset>>,
    has_sender: bool,
    is_closing: bool,
}

impl SendQueue {
    fn send_all(&self, transport: &dyn Transport) {
        while let Some((mut events, dataset)) = self.take() {
            let mut names = BTreeMap::new();
            for &mut id in events.iter_mut().flat_map(clips_in).filter(|id| dataset.is_live(**id)) {
                names.entry(id).or_insert_with(|| dataset[id].name.clone());
            }
            drop(dataset);
            let verb = Verb::Events(TrainingEvents { events, names });
            transport.post(DatasetRequest { key: DatasetKey::default(), verb });
            let unsent = lock(&self.unsent);
            drop(self.changed.wait_timeout_while(unsent, SEND_INTERVAL, |it| !it.is_closing));
        }
    }

    /// Takes the queued events. If there are none, the sending thread must end.
    fn take(&self) -> Option<(Vec<TrainingEvent>, Arc<Dataset>)> {
        let mut unsent = lock(&self.unsent);
        unsent.bytes = 0;
        unsent.has_sender = unsent.dataset.is_some();
        self.changed.notify_all();
        Some((mem::take(&mut unsent.events), unsent.dataset.take()?))
    }
}

fn size(event: &TrainingEvent) -> usize {
    let arrays = match event {
        TrainingEvent::Outcomes(outcomes) => size_of_val(&outcomes[..]),
        TrainingEvent::Rollout(it) => {
            size_of::<f32>() * (3 * it.root_pos.len() + 4 * it.root_rot.len() + it.dof_pos.len())
        }
    };
    size_of::<TrainingEvent>() + arrays
}
