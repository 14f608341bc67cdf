//! Clips held in place, and sampling from them.
//!
//! A pin's locks are taken in this order: `assigning`, `table`, `contents`. Only `assigning` is held
//! while a clip is read from its source, and `contents` is never held while anything waits.

#![expect(unsafe_code, reason = "hands a pinned table to its arena")]

mod batch;
mod call;
mod registry;
mod rows;
mod tracker;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use motiondeck_shared::clip::Layout;
use motiondeck_shared::device::Device;
use motiondeck_shared::error::{Error, Result};
use motiondeck_shared::plan::Plan;
use motiondeck_shared::query::{Query, Rows, SampleOptions};
use motiondeck_shared::sample::{Outputs, Sample};
use motiondeck_shared::skeleton::Skeleton;

pub use self::batch::{DeviceBatch, step_on_gpu};
pub use self::call::{Call, Inputs};
pub use self::registry::Pins;
use self::registry::Registry;
use self::rows::RowClips;
pub use self::tracker::{InPlaceTracker, Tracker, TrackerInputs};
use crate::arena;
use crate::backend::{CacheBackend, PinnedTable};
use crate::cuda::Streams;
use crate::dataset::Dataset;
use crate::fork::ForkGuard;
use crate::sync::{Mutex, RwLock, lock, read};
use crate::table::{TableLayout, TableView};

/// Clips that stay resident and unchanged until the pin is released or dropped.
///
/// A pin of clips is sampled by clip id. A pin of rows is sampled by row number, and
/// [`assign`](Self::assign) gives its rows other clips. Any number of threads may use a pin, and it
/// may outlive its deck. In a forked child its calls fail, and dropping it does nothing.
pub struct Pin {
    shared: ForkGuard<(Arc<Shared>, Arc<Registry>)>,
    /// Tells this pin from every other in the process.
    number: u64,
    kind: Kind,
    owner: String,
    device: Device,
    table_layout: TableLayout,
    clip_layout: Layout,
    /// The skeletons in the table, with their ids. Plans borrow these, so that a pin of rows need
    /// not keep the dataset that it was made from.
    skeletons: Vec<(u32, Skeleton)>,
}

/// What a pin's keys are, which its messages follow.
#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Clips,
    Slots,
    Environments,
}

/// The part of a pin that its registry can release.
struct Shared {
    /// Held for the whole of an assignment, so that assignments take turns.
    assigning: Mutex<()>,
    /// Samples share the table, and changing or releasing it keeps them out. A captured pin's table
    /// outlasts the pin's release.
    table: RwLock<Option<Table>>,
    /// `None` once the pin is released.
    contents: Mutex<Option<Contents>>,
    streams: Streams,
    /// How many samples into host memory are under way.
    filling: AtomicUsize,
}

struct Table {
    pinned: Arc<dyn PinnedTable>,
    backend: Arc<dyn CacheBackend>,
    /// Whether the device or the server failed while rows were being written.
    is_invalid: bool,
}

/// The host's one record of which clips a pin holds.
struct Contents {
    /// The dataset that the pin was made from, or last assigned from.
    dataset: Arc<Dataset>,
    /// The ids of a pin of clips, sorted.
    clips: Vec<u32>,
    rows: RowClips,
}

impl Pin {
    /// The state of pinned clips at the query's times.
    pub fn sample(&self, query: &Query, options: &SampleOptions) -> Result<Sample> {
        let mut sample = Sample::default();
        self.sample_into(query, options, &mut sample)?;
        Ok(sample)
    }

    /// [`Self::sample`], reusing the memory of an earlier answer. After an error, `out` is empty.
    pub fn sample_into(
        &self,
        query: &Query,
        options: &SampleOptions,
        out: &mut Sample,
    ) -> Result<()> {
        let reused = &mut *out;
        self.fill(query, options, move |plan, rows| Outputs::of(reused, plan, rows))
            .inspect_err(|_| *out = Sample::default())
    }

    /// [`Self::sample`] into the arrays that `outputs` gives for the call's plan.
    pub fn fill<'o>(
        &self,
        query: &Query,
        options: &SampleOptions,
        outputs: impl FnOnce(&Plan, &Rows) -> Outputs<'o>,
    ) -> Result<()> {
        let rows = Rows::new(query)?;
        let (skeleton, plan) = self.plan(query.clips.first().copied(), options)?;
        self.fill_planned(skeleton, [(&plan, &rows, outputs(&plan, &rows))])
    }

    /// Gives up the clips once the samples in progress have ended. Later calls fail, and releasing
    /// twice is harmless. Dropping a pin releases it with `graphs_done` false.
    ///
    /// A CUDA graph replays with no host code. So a pin that [was captured](Self::was_captured)
    /// keeps its clips until `graphs_done` promises that no such graph will run again. That release
    /// waits for the whole GPU.
    ///
    /// # Errors
    /// An earlier launch of a released pin of this deck met a bad row. The pin is released anyway.
    pub fn release(&self, graphs_done: bool) -> Result<()> {
        let Some((shared, registry)) = self.shared.get() else { return Ok(()) };
        registry.release(self.number, shared, graphs_done);
        registry.check()
    }

    /// Releases the pin as dropping it does, which leaves a bad row for a later call to report.
    pub(crate) fn release_unchecked(&self) {
        if let Some((shared, registry)) = self.shared.get() {
            registry.release(self.number, shared, false);
        }
    }

    /// Says that the pin will be dropped as soon as the calls that share it have ended, so that a
    /// new pin waits for its room and is not refused.
    pub fn begin_release(&self) {
        let _ = self.with_table(|table| table.pinned.begin_release());
    }

    /// Whether the pin can still be used.
    pub fn is_open(&self) -> bool {
        self.with_contents(|_| ()).is_ok()
    }

    /// Whether a launch has been captured in a CUDA graph.
    pub fn was_captured(&self) -> bool {
        self.shared().is_ok_and(|shared| shared.streams.was_captured())
    }

    /// Whether a sample into host memory is under way. This is a hint, and orders nothing.
    pub(crate) fn is_filling(&self) -> bool {
        self.shared().is_ok_and(|shared| shared.filling.load(Relaxed) > 0)
    }

    /// Where the clips are.
    pub fn device(&self) -> Device {
        self.device
    }

    /// The dataset that the pin was made from, or that its rows were last assigned from.
    pub fn dataset(&self) -> Result<Arc<Dataset>> {
        self.with_contents(|contents| Arc::clone(&contents.dataset))
    }

    /// The ids of the clips that the pin holds, sorted and distinct.
    pub fn clips(&self) -> Vec<u32> {
        let all = |Contents { clips, rows, .. }: &mut Contents| {
            rows.counts.keys().map(|key| key.id).chain(clips.iter().copied()).collect()
        };
        let mut ids: Vec<u32> = self.with_contents(all).unwrap_or_default();
        ids.sort_unstable();
        ids.dedup();
        ids
    }

    /// Whether the pin is sampled by row number, and not by clip id.
    pub fn has_rows(&self) -> bool {
        self.kind != Kind::Clips
    }

    /// Resolves options against the clip of a call's first key, or against any of the pin's clips if
    /// the host cannot see that key. Also gives the id of the clip's skeleton.
    fn plan(&self, first: Option<u32>, options: &SampleOptions) -> Result<(u32, Plan<'_>)> {
        self.with_contents(|Contents { dataset, clips, rows }| {
            let clip = match first {
                Some(row) if self.has_rows() => Some(rows.clip(row)?),
                Some(id) => Some(check_pinned(dataset, clips, id)?),
                None if self.has_rows() => rows.by_row.iter().flatten().next().map(|key| key.id),
                None => clips.first().copied(),
            };
            let alike =
                || dataset.live_ids().find(|&id| dataset[id].skeleton == self.skeletons[0].0);
            let clip = clip.or_else(alike);
            // A row's clip may have another skeleton in a later dataset, but the row does not.
            let id = clip.filter(|_| !self.has_rows()).map(|clip| dataset[clip].skeleton);
            let found = self.skeletons.iter().find(|(known, _)| id.is_none_or(|id| id == *known));
            let (id, skeleton) = found.expect("a pin has the skeletons of its clips");
            let known = clip.filter(|&clip| clip < dataset.id_bound());
            let channels = known.map_or(&[][..], |clip| dataset.form(clip).channels);
            Ok((*id, Plan::resolve(self.clip_layout, skeleton, channels, options)?))
        })?
    }

    /// Fills some samples, between which no row changes its clip. Each plan is this pin's own, for
    /// the skeleton with that id.
    fn fill_planned<const N: usize>(
        &self,
        skeleton: u32,
        samples: [(&Plan, &Rows, Outputs); N],
    ) -> Result<()> {
        let Shared { streams, filling, .. } = self.shared()?;
        let mut samples = samples.into_iter().filter(|(_, rows, _)| rows.count() > 0).peekable();
        if samples.peek().is_none() {
            return Ok(());
        }
        self.read_table(skeleton, |pinned, table| {
            streams.wait_for_writes()?;
            samples.try_for_each(|(plan, rows, out)| {
                let call = arena::Call { table, plan, rows };
                filling.fetch_add(1, Relaxed);
                // SAFETY: the table is written, and the read lock keeps it from changing.
                let filled = unsafe { pinned.arena().sample(&call, out) };
                filling.fetch_sub(1, Relaxed);
                let explain = || self.check_keys(rows.query().clips, plan).err();
                filled.map_err(|failure| failure.into_error(explain))
            })
        })
    }

    /// Finds the key that made a fast path reject a call.
    fn check_keys(&self, keys: &[u32], plan: &Plan) -> Result<()> {
        self.with_contents(|Contents { dataset, clips, rows }| {
            if self.has_rows() {
                let clips = keys.iter().map(|&row| rows.clip(row)).collect::<Result<Vec<_>>>()?;
                return dataset.check_channels(&clips, plan);
            }
            dataset.check_alike(keys, plan)?;
            keys.iter().try_for_each(|&id| check_pinned(dataset, clips, id).map(drop))
        })?
    }

    /// Runs `work` while the table can neither change nor be released.
    fn read_table(
        &self,
        skeleton: u32,
        work: impl FnOnce(&dyn PinnedTable, TableView) -> Result<()>,
    ) -> Result<()> {
        self.with_table(|Table { pinned, is_invalid, .. }| {
            if *is_invalid {
                return Err(Error::device(
                    "the device or the server failed while environments were being reset; repeat \
                     that reset",
                ));
            }
            let view = self.table_layout.view(pinned.span(), skeleton);
            let empty = || Error::query("the pin has no clips");
            work(pinned.as_ref(), view.ok_or_else(empty)?)
        })?
    }

    fn with_table<T>(&self, work: impl FnOnce(&Table) -> T) -> Result<T> {
        let table = read(&self.shared()?.table);
        table.as_ref().filter(|_| self.is_open()).map(work).ok_or_else(|| self.released())
    }

    fn with_contents<T>(&self, work: impl FnOnce(&mut Contents) -> T) -> Result<T> {
        lock(&self.shared()?.contents).as_mut().map(work).ok_or_else(|| self.released())
    }

    fn shared(&self) -> Result<&Shared> {
        let shared = self.shared.get().map(|(shared, _)| shared.as_ref());
        shared.ok_or_else(|| {
            let (noun, fix) = self.kind.words();
            Error::released(format!(
                "this {noun} belongs to the process that this one was forked from; {fix} here"
            ))
        })
    }

    fn released(&self) -> Error {
        let (noun, fix) = self.kind.words();
        Error::released(format!("this {noun} was released or its deck closed; {fix}"))
    }
}

impl Kind {
    /// What a user calls the pin, and how to get another.
    fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::Clips | Self::Slots => ("pin", "pin the clips again"),
            Self::Environments => ("sampler", "make a new sampler"),
        }
    }
}

fn check_pinned(dataset: &Dataset, pinned: &[u32], id: u32) -> Result<u32> {
    if pinned.binary_search(&id).is_ok() {
        return Ok(id);
    }
    Err(Error::query(format!(
        "clip {id} (`{}`) is not among the {} pinned; use a pin or lease that holds it",
        dataset.clip(id)?.name,
        pinned.len()
    )))
}

impl Drop for Pin {
    fn drop(&mut self) {
        self.release_unchecked();
    }
}

impl fmt::Debug for Pin {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_struct("Pin").field("device", &self.device).finish_non_exhaustive()
    }
}
