//! The order of one pin's work on callers' streams: its launches, and the writes to its rows.
//!
//! A write waits for every earlier launch, and a launch waits for the last write. Both waits are
//! events between streams, so the host goes on. A graph's replays run no host code and leave no
//! event, so the caller orders them with the stream that writes the rows.

#![expect(unsafe_code, reason = "queues work on the caller's stream")]

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};

use bytemuck::bytes_of;
use motiondeck_shared::error::{Error, Result};

use super::arena::CudaArena;
use super::gpu::Gpu;
use super::kernel::Arguments;
use super::launch::FaultMark;
use super::queue::{CallerStream, Event, Queue, StreamId};
use super::transfer::Pinned;
use crate::arena::{Arena, Fence};
use crate::span::Span;
use crate::sync::{Mutex, lock};

/// Pins share the fault words by their number, so only pins this far apart can hide each other's
/// fault.
pub(super) const FAULT_WORDS: usize = 4096;

/// The work that one pin has queued on a GPU. On the CPU there is never any.
#[derive(Default)]
pub(crate) struct Streams {
    queued: Mutex<Queued>,
    was_captured: AtomicBool,
}

#[derive(Default)]
struct Queued {
    /// The GPU, once a launch has been captured in a graph.
    captured: Option<Gpu>,
    /// Set by the first launch.
    fault: Option<FaultWord>,
    /// The end of the last write to the rows, which comes after every launch before that write.
    last_write: Option<Arc<Event>>,
    /// The point after the latest launch on each stream that has launched since that write, and
    /// so has waited for it.
    marks: Vec<(StreamId, Arc<Event>)>,
}

impl Streams {
    /// Queues one launch of the kernel that takes these arguments.
    ///
    /// # Safety
    /// The stream and the arrays are as [`Pin::run`](crate::Pin::run) asks. The table and its clips
    /// stay until [`Self::fences`] have passed, and change only through a [`StreamOrder`].
    pub unsafe fn launch<A: Arguments>(
        &self,
        arena: &CudaArena,
        stream: usize,
        arguments: impl FnOnce(FaultMark) -> Result<A>,
    ) -> Result<()> {
        let kernel = arena.kernel::<A>()?;
        // Locked until the mark has moved, so that no other launch drops it as passed.
        let mut queued = lock(&self.queued);
        let fault = queued.fault.get_or_insert_with(|| FaultWord::new(&arena.faults));
        fault.check()?;
        let launch = arguments(fault.mark())?;
        if launch.grid().0 == 0 {
            return Ok(());
        }
        // SAFETY: the caller vouches for the stream.
        let stream = unsafe { CallerStream::new(&arena.gpu, stream) };
        // SAFETY: `enter` makes the context current, and the caller vouches for the memory.
        let run = || unsafe { kernel.launch(stream.raw(), launch.grid(), bytes_of(&launch)) };
        stream.enter(|queue| {
            if !queue.records_work()? {
                return queue.guard(queued.mark_for(&arena.gpu, queue)?, run);
            }
            // A capture can neither wait for an outside event nor record one for the host.
            queued.last_write.iter().try_for_each(|write| write.wait())?;
            queued.captured = Some(arena.gpu.clone());
            self.was_captured.store(true, Relaxed);
            run()
        })
    }

    /// Whether a launch has been captured in a CUDA graph.
    pub fn was_captured(&self) -> bool {
        self.was_captured.load(Relaxed)
    }

    /// Blocks until the rows are as they were last written.
    pub fn wait_for_writes(&self) -> Result<()> {
        let last_write = lock(&self.queued).last_write.clone();
        last_write.map_or(Ok(()), |write| write.wait())
    }

    /// The points after which no launch, replay or write so far touches the table.
    ///
    /// After a capture this waits for the whole GPU. That would break any capture in progress, so it
    /// happens now, when the caller chose, and is not left to a background load.
    pub fn fences(&self) -> Vec<Arc<dyn Fence>> {
        if let Some(gpu) = self.captured() {
            let have_ended = gpu.synchronize().is_ok().into();
            return vec![Arc::new(Replays { gpu, have_ended })];
        }
        self.events().into_iter().map(|event| event as _).collect()
    }

    /// The launches so far, if there were any.
    pub fn launches(&self) -> Option<Launches> {
        let fault = lock(&self.queued).fault.clone()?;
        Some(Launches { fault, ends: self.events() })
    }

    /// Frees the events and the fault word of a pin that will queue nothing more.
    pub fn clear(&self) {
        *lock(&self.queued) = Queued::default();
    }

    /// The order in which the rows can be written on `stream`, or on one of ours.
    pub fn order<'a>(&'a self, stream: Option<&'a CallerStream>) -> StreamOrder<'a> {
        StreamOrder { streams: Some(self), stream }
    }

    fn captured(&self) -> Option<Gpu> {
        lock(&self.queued).captured.clone()
    }

    fn events(&self) -> Vec<Arc<Event>> {
        let Queued { last_write, marks, .. } = &*lock(&self.queued);
        marks.iter().map(|(_, event)| event).chain(last_write).cloned().collect()
    }
}

impl Queued {
    /// Finds a stream's mark. A stream that has none first waits for the last write, and its new
    /// mark replaces those that have been passed.
    fn mark_for(&mut self, gpu: &Gpu, queue: &Queue) -> Result<&Event> {
        let id = queue.id()?;
        if let Some(found) = self.marks.iter().position(|(stream, _)| *stream == id) {
            return Ok(&self.marks[found].1);
        }
        self.last_write.iter().try_for_each(|write| queue.wait_for(write))?;
        self.marks.retain(|(_, event)| !event.passed());
        Ok(&self.marks.push_mut((id, Arc::new(Event::new(gpu)?))).1)
    }
}

/// The GPU work that reads a table, which a change to the table's rows has to follow. The default
/// stands for no work.
#[derive(Default)]
pub struct StreamOrder<'a> {
    streams: Option<&'a Streams>,
    /// The caller's stream, with which any replays are ordered.
    stream: Option<&'a CallerStream>,
}

impl StreamOrder<'_> {
    /// Blocks until nothing that has been queued so far reads the table.
    pub fn wait_for_readers(&self) -> Result<()> {
        let Some(streams) = self.streams else { return Ok(()) };
        match (streams.captured(), self.stream) {
            (None, _) => {}
            (Some(gpu), None) => return gpu.synchronize(),
            (Some(_), Some(stream)) => stream.enter(Queue::synchronize)?,
        }
        streams.events().iter().try_for_each(|event| event.wait())
    }

    /// Whether events alone can order a write. They cannot if a graph may replay on any stream.
    pub(crate) fn can_queue(&self) -> bool {
        self.streams.is_some_and(|streams| self.stream.is_some() || !streams.was_captured())
    }

    /// Writes rows of a table. Gives the point until which the rows' old clips may still be read.
    ///
    /// # Safety
    /// The rows are distinct and of the table that this order is for, which no host thread is
    /// reading. Unless [`Self::can_queue`], [`Self::wait_for_readers`] has returned.
    pub(crate) unsafe fn write_rows(
        &self,
        arena: &dyn Arena,
        rows: &[(usize, Span)],
    ) -> Result<Option<Arc<dyn Fence>>> {
        let streams = self.streams.filter(|_| self.can_queue());
        let Some((streams, arena)) = streams.zip(arena.downcast::<CudaArena>()) else {
            // SAFETY: the caller says that nothing reads the rows.
            return unsafe { arena.write_rows(rows) }.map(|()| None);
        };
        let stream = self.stream.unwrap_or(&arena.row_stream.borrowed);
        // SAFETY: the write follows all other work on the table.
        let end = unsafe { arena.queue_rows(stream, &streams.events(), rows) }?;
        let mut queued = lock(&streams.queued);
        queued.last_write = Some(Arc::clone(&end));
        queued.marks.clear();
        let has_launched = queued.fault.is_some();
        Ok(has_launched.then_some(end))
    }
}

/// The end of all work on a GPU. Nothing less is known to come after a graph's replays, which may
/// be on any stream and leave no mark.
struct Replays {
    gpu: Gpu,
    have_ended: AtomicBool,
}

impl Fence for Replays {
    fn passed(&self) -> bool {
        self.have_ended.load(Relaxed)
    }

    fn wait(&self) -> Result<()> {
        if !self.passed() {
            self.gpu.synchronize()?;
            self.have_ended.store(true, Relaxed);
        }
        Ok(())
    }
}

/// The word of pinned memory in which the kernel marks one pin's bad rows.
#[derive(Clone)]
struct FaultWord {
    words: Arc<Pinned>,
    tag: u32,
}

impl FaultWord {
    fn new(words: &Arc<Pinned>) -> Self {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        Self { words: Arc::clone(words), tag: NEXT.fetch_add(1, Relaxed) | 1 << 31 }
    }

    fn mark(&self) -> FaultMark {
        let offset = size_of::<u32>() * (self.tag as usize % FAULT_WORDS);
        FaultMark { address: self.words.address + offset as u64, tag: self.tag }
    }

    /// Fails, once, if a launch has met a bad row.
    fn check(&self) -> Result<()> {
        let word = self.words.word(self.tag as usize % FAULT_WORDS);
        if word.compare_exchange(self.tag, 0, Relaxed, Relaxed).is_err() {
            return Ok(());
        }
        Err(Error::query(
            "an earlier sample gave NaN rows: each clip must be held, be of one skeleton and have \
             the channels, each environment must exist and have been reset, and each time, yaw, \
             offset and origin must be finite",
        ))
    }
}

/// A released pin's launches, which may yet meet a bad row.
pub(crate) struct Launches {
    fault: FaultWord,
    ends: Vec<Arc<Event>>,
}

impl Launches {
    /// Blocks until the launches have ended.
    pub fn wait(&self) -> Result<()> {
        self.ends.iter().try_for_each(|end| end.wait())
    }

    /// Whether the launches have ended. Fails, once, if one has met a bad row.
    pub fn poll(&self) -> Result<bool> {
        let have_ended = self.ends.iter().all(|end| end.passed());
        self.fault.check().map(|()| have_ended)
    }
}
