//! Making a deck's pins, and keeping track of what outlives them.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use motiondeck_shared::error::{Error, Result};

use super::rows::RowClips;
use super::{Contents, Kind, Pin, Shared, Table};
use crate::backend::{CacheBackend, PinRequest};
use crate::cache::Cache;
use crate::cuda::Launches;
use crate::dataset::Dataset;
use crate::fork::ForkGuard;
use crate::sync::{Mutex, RwLock, lock, write};

/// The pins of one deck. Clones share them.
#[derive(Clone)]
pub struct Pins {
    /// The cache that holds the pins' clips.
    pub backend: Arc<dyn CacheBackend>,
    registry: Arc<Registry>,
}

#[derive(Default)]
pub(super) struct Registry {
    /// By number: the pins that hold clips, including released ones that a graph may still read.
    holding: Mutex<HashMap<u64, Arc<Shared>>>,
    /// The launches of released pins that had not ended when they were last polled.
    launches: Mutex<Vec<Launches>>,
    /// The error of a bad row that one of those launches met, until it is reported.
    fault: Mutex<Option<Error>>,
}

impl Pins {
    /// No pins yet.
    pub fn new(backend: Arc<dyn CacheBackend>) -> Self {
        Self { backend, registry: Arc::default() }
    }

    /// Loads clips and holds them: all of them, or none. The pin is sampled by clip id.
    pub fn clips(&self, dataset: &Arc<Dataset>, clips: &[u32], owner: &str) -> Result<Pin> {
        self.pin(dataset, PinRequest::clips(clips), Kind::Clips, owner)
    }

    /// A pin of rows in which row `i` is on `clips[i]`. A repeated clip is held once.
    pub fn slots(&self, dataset: &Arc<Dataset>, clips: &[u32], owner: &str) -> Result<Pin> {
        let none = || Error::query("there are no clips to load; give at least one");
        let skeleton = dataset.clip(*clips.first().ok_or_else(none)?)?.skeleton;
        let count = clips.len().try_into().unwrap_or(u32::MAX);
        let pin = self.pin(dataset, PinRequest::Rows { skeleton, count }, Kind::Slots, owner)?;
        let changes: Vec<_> = (0..).zip(clips.iter().copied().map(Some)).collect();
        pin.assign(dataset, &changes, None).map(|_| pin)
    }

    /// A sampler's pin of empty rows, for clips of one skeleton.
    pub fn environments(
        &self,
        dataset: &Arc<Dataset>,
        skeleton: u32,
        count: u32,
        owner: &str,
    ) -> Result<Pin> {
        self.pin(dataset, PinRequest::Rows { skeleton, count }, Kind::Environments, owner)
    }

    /// Fails, once, if a launch of a released pin has met a bad row. Does not wait.
    pub fn check(&self) -> Result<()> {
        self.registry.check()
    }

    /// Releases every pin, captured ones included, waits for their launches, and then checks them.
    pub fn close(&self) -> Result<()> {
        let holding = lock(&self.registry.holding).clone();
        holding.iter().for_each(|(&number, shared)| self.registry.release(number, shared, true));
        // A device that has failed says so to whoever uses it next, and closing goes on.
        lock(&self.registry.launches).iter().for_each(|launches| _ = launches.wait());
        self.check()
    }

    fn pin(
        &self,
        dataset: &Arc<Dataset>,
        request: PinRequest,
        kind: Kind,
        owner: &str,
    ) -> Result<Pin> {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let (_, table_layout) = request.resolve(dataset)?;
        let pinned = self.backend.hold(dataset, &request, owner)?;
        let mut skeletons: Vec<u32> = table_layout.skeletons.iter().map(|place| place.id).collect();
        if skeletons.is_empty() {
            // A pin of no clips still answers an empty query with the usual shapes.
            skeletons.push(dataset[dataset.first_id()].skeleton);
        }
        let clips = match request {
            PinRequest::Clips(clips) => clips,
            PinRequest::Rows { .. } => Vec::new(),
        };
        let rows =
            RowClips { by_row: vec![None; table_layout.rows as usize], counts: HashMap::default() };
        let backend = Arc::clone(&self.backend);
        let shared = Arc::new(Shared {
            assigning: Mutex::default(),
            table: RwLock::new(Some(Table { pinned, backend, is_invalid: false })),
            contents: Mutex::new(Some(Contents { dataset: Arc::clone(dataset), clips, rows })),
            streams: Default::default(),
            filling: 0.into(),
        });
        let number = NEXT.fetch_add(1, Relaxed);
        lock(&self.registry.holding).insert(number, Arc::clone(&shared));
        let with_id = |id| (id, dataset.skeletons()[id as usize].clone());
        Ok(Pin {
            shared: ForkGuard::new((shared, Arc::clone(&self.registry))),
            number,
            kind,
            owner: owner.into(),
            device: self.backend.device(),
            table_layout,
            clip_layout: dataset.layout(),
            skeletons: skeletons.into_iter().map(with_id).collect(),
        })
    }
}

impl Registry {
    /// See [`Pin::release`].
    pub fn release(&self, number: u64, shared: &Shared, graphs_done: bool) {
        let mut table = write(&shared.table);
        let contents = lock(&shared.contents).take();
        let freed = table.take_if(|_| graphs_done || !shared.streams.was_captured());
        drop(table);
        if contents.is_none() && freed.is_none() {
            return;
        }
        let launches = shared.streams.launches();
        if let Some(Table { pinned, .. }) = freed {
            if launches.is_none() {
                // Only a write to the rows can be pending. After it, the room is free at once.
                let _ = shared.streams.wait_for_writes();
            }
            pinned.release(shared.streams.fences());
            lock(&self.holding).remove(&number);
            shared.streams.clear();
        }
        lock(&self.launches).extend(launches);
        self.poll();
    }

    /// See [`Pins::check`].
    pub fn check(&self) -> Result<()> {
        self.poll();
        lock(&self.fault).take().map_or(Ok(()), Err)
    }

    fn poll(&self) {
        lock(&self.launches).retain(|launches| {
            let polled =
                launches.poll().inspect_err(|error| *lock(&self.fault) = Some(error.clone()));
            polled == Ok(false)
        });
    }
}

impl Drop for Registry {
    fn drop(&mut self) {
        // Only captured pins are left, and no one has said that their graphs are done.
        lock(&self.holding).drain().for_each(std::mem::forget);
    }
}

impl Cache {
    /// A pin of clips that belongs to no deck. See [`Pins::clips`].
    pub fn pin(&self, dataset: &Arc<Dataset>, clips: &[u32], owner: &str) -> Result<Pin> {
        Pins::new(Arc::new(self.clone())).clips(dataset, clips, owner)
    }
}
