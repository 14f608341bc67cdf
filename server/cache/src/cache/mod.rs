//! The ledger and an arena under one owner: who waits for whom, and when slabs come and go.
//!
//! There are two locks, always taken in this order: `mapping`, then `state`. Neither is held while
//! clips are read, copied or sampled, and `state` is never held across a call to the driver.

mod hold;
mod share;
mod table;

use std::sync::Arc;

use motiondeck_shared::device::Device;
use motiondeck_shared::error::{Error, Limit, Result};
use motiondeck_shared::report::{CacheStats, HolderStats};

use self::hold::Hold;
pub(crate) use self::hold::STAGING_BYTES;
pub use self::hold::{ViewerHold, fill_unpinned};
use self::share::SlabExports;
pub use self::share::{Importer, SlabEvent};
use self::table::LocalTable;
use crate::arena::{Arena, Fence};
use crate::backend::{CacheBackend, PinRequest, PinnedTable};
use crate::cancel::Cancel;
use crate::cpu::CpuArena;
use crate::cuda::{CudaArena, Gpu};
use crate::dataset::Dataset;
use crate::ledger::{
    Admission, ClipRequest, Geometry, HolderId, Ledger, Outgoing, Priority, Request, Residency,
};
use crate::span::{Page, StagingBuffer};
use crate::sync::{Condvar, Mutex, MutexGuard, lock};

/// One device's clips. Clones share the cache, and every pin keeps it alive.
#[derive(Clone)]
pub struct Cache(Arc<Shared>);

struct Shared {
    arena: Box<dyn Arena>,
    geometry: Geometry,
    /// Held to map a slab, which its first write does, or to unmap one, which a trim does. Slabs
    /// are exported and recalled under it too, so a slab is never recalled from under a new pin.
    mapping: Mutex<SlabExports>,
    state: Mutex<State>,
    changed: Condvar,
}

pub(crate) struct State {
    pub ledger: Ledger,
    /// Released holders whose pages a stream may still read, oldest first.
    draining: Vec<Arc<Draining>>,
    /// Pins waiting for room. New reads go round the cache meanwhile, so they cannot starve one.
    waiting_pins: usize,
}

struct Draining {
    holder: HolderId,
    fences: Vec<Arc<dyn Fence>>,
}

impl Draining {
    fn wait(&self) -> Result<()> {
        self.fences.iter().try_for_each(|fence| fence.wait())
    }
}

impl Cache {
    /// A cache in host memory.
    pub fn on_cpu(budget: u64) -> Result<Self> {
        Self::open(budget, CpuArena::granularity(), "the CPU", CpuArena::new)
    }

    /// A cache in a GPU's memory. For one that `is_shared`, ask [`Gpu::check_sharing`] first.
    pub fn on_gpu(gpu: &Gpu, budget: u64, is_shared: bool) -> Result<Self> {
        let reserve = |bytes| CudaArena::new(gpu, bytes, is_shared);
        Self::open(budget, gpu.granularity()?, &gpu.to_string(), reserve)
    }

    pub(crate) fn open<A: Arena>(
        budget: u64,
        granularity: u64,
        device: &str,
        reserve: impl FnOnce(usize) -> Result<A>,
    ) -> Result<Self> {
        let geometry = Geometry::new(budget, granularity).ok_or_else(|| {
            Error::budget(format!(
                "{device} allots memory in units of {}, and the budget is {}; raise the budget",
                bytesize::ByteSize(granularity),
                bytesize::ByteSize(budget)
            ))
        })?;
        let arena = Box::new(reserve(geometry.bytes())?);
        let ledger = Ledger::new(geometry, arena.device().to_string());
        let state = State { ledger, draining: Vec::new(), waiting_pins: 0 };
        Ok(Self(Arc::new(Shared {
            arena,
            geometry,
            mapping: Mutex::default(),
            state: Mutex::new(state),
            changed: Condvar::new(),
        })))
    }

    /// Loads a clip and holds it for a viewer. `None` if there is no room for it.
    pub fn view(&self, dataset: &Dataset, clip: u32, owner: &str) -> Result<Option<ViewerHold>> {
        let clips = [ClipRequest::of(dataset, clip)?];
        // A viewer's hold can be taken away, so it stays transient until the load has ended.
        let hold = self.load_if_room(dataset, &Request { owner, clips: &clips, table_pages: 0 })?;
        Ok(hold.inspect(|hold| hold.set_priority(Priority::Viewer)).map(ViewerHold))
    }

    /// The accounts.
    pub fn accounts(&self) -> CacheStats {
        self.settled_state().ledger.stats()
    }

    /// The accounts and the holders, at one instant.
    pub fn stats(&self) -> (CacheStats, Vec<HolderStats>) {
        let ledger = &self.settled_state().ledger;
        (ledger.stats(), ledger.holders(Priority::Transient, None))
    }

    /// The residency of every id, at one instant.
    pub fn residencies(&self, dataset: &Dataset) -> Vec<Residency> {
        let mut all = vec![Residency::default(); dataset.id_bound() as usize];
        for (key, residency) in self.settled_state().ledger.residencies() {
            if key.id < dataset.id_bound() && dataset[key.id].checksum == key.checksum {
                all[key.id as usize] = residency;
            }
        }
        all
    }

    /// The unit in which the cache takes memory and gives it back.
    pub fn slab_bytes(&self) -> u64 {
        self.0.geometry.slab_bytes(0).len() as u64
    }

    fn arena(&self) -> &dyn Arena {
        self.0.arena.as_ref()
    }

    /// Takes the `mapping` lock.
    fn exports(&self) -> MutexGuard<'_, SlabExports> {
        lock(&self.0.mapping)
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.0.state)
    }

    /// Locks the state, after releasing the draining holders whose streams have passed.
    fn settled_state(&self) -> MutexGuard<'_, State> {
        let state = self.state();
        if state.draining.is_empty() {
            return state;
        }
        let mut passed = state.draining.clone();
        drop(state);
        passed.retain(|draining| draining.fences.iter().all(|fence| fence.passed()));
        if !passed.is_empty() {
            self.update(|State { ledger, draining, .. }| {
                passed.iter().for_each(|passed| ledger.release(passed.holder));
                draining.retain(|draining| ledger.is_holding(draining.holder));
            });
        }
        // Destroying the events calls the driver too.
        drop(passed);
        self.state()
    }

    /// Changes the state, then wakes those who wait for room or for a load.
    fn update(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.state());
        self.0.changed.notify_all();
    }

    /// Copies pages into the arena, mapping their slabs first.
    ///
    /// # Safety
    /// The ledger has given the caller these pages to fill, and nothing reads them yet.
    #[expect(unsafe_code)]
    unsafe fn write(&self, staged: &StagingBuffer) -> Result<()> {
        self.map(&staged.pages)?;
        // SAFETY: the pages are the caller's alone, and a trim leaves their slabs mapped.
        unsafe { self.0.arena.write(staged) }
    }

    /// Maps the slabs of these pages, lowest first.
    #[expect(unsafe_code)]
    fn map(&self, pages: &[Page]) -> Result<()> {
        let _mapping = self.exports();
        let unmapped = self.state().ledger.pool.unmapped_slabs(pages);
        for slab in unmapped {
            // SAFETY: the slab is not mapped, and only the holder of `mapping` can change that.
            unsafe { self.0.arena.map(self.0.geometry.slab_bytes(slab))? };
            self.state().ledger.pool.set_mapped(slab, true);
        }
        Ok(())
    }

    /// Unmaps the trimmed slabs that no other process has any more, unless they are back in use.
    #[expect(unsafe_code)]
    fn unmap_returned(&self, exports: &mut SlabExports) -> Result<()> {
        let returned = exports.take_returned();
        let empty = self.state().ledger.pool.mapped_slabs(false);
        for slab in returned.into_iter().filter(|slab| empty.contains(slab)) {
            // SAFETY: no page of the slab was in use. Whoever has taken one since must get
            // `mapping` before writing it, and will map the slab again.
            unsafe { self.0.arena.unmap(self.0.geometry.slab_bytes(slab))? };
            self.state().ledger.pool.set_mapped(slab, false);
        }
        Ok(())
    }

    /// Loads clips under a transient hold, unless the budget or the device has no room to spare.
    fn load_if_room(&self, dataset: &Dataset, request: &Request) -> Result<Option<Hold>> {
        let Some(hold) = self.admit_transient(request) else { return Ok(None) };
        match hold.load(dataset, request.clips) {
            Err(Error::Budget(_, Limit::Device)) => Ok(None),
            loaded => loaded.map(|()| Some(hold)),
        }
    }

    fn admit_transient(&self, request: &Request) -> Option<Hold> {
        let mut state = self.settled_state();
        if state.waiting_pins > 0 {
            return None;
        }
        let holder = state.ledger.admit_if_room(request, Priority::Transient)?;
        Some(Hold::new(self, holder))
    }

    /// Fills the hold of a request. A device that is full below the budget may still have room for
    /// the request where unheld clips are, so it then gets a second hold there.
    fn fill_or_evict(
        &self,
        hold: Hold,
        request: &Request,
        fill: impl Fn(&Hold) -> Result<()>,
    ) -> Result<Hold> {
        let full = match fill(&hold) {
            Err(full @ Error::Budget(_, Limit::Device)) => full,
            filled => return filled.map(|()| hold),
        };
        drop(hold);
        let hold = self.admit(|it| it.admit_without_growing(request), |_| full.clone())?;
        fill(&hold).map(|()| hold)
    }

    /// Admits a request into the room of the outgoing clips. Every slab that the device will give
    /// is mapped first, so that nothing can be refused once those clips are gone.
    fn admit_in_exchange(&self, request: &Request, outgoing: Outgoing) -> Result<Hold> {
        let Geometry { pages, slab_pages } = self.0.geometry;
        let first_pages: Vec<Page> = (0..pages as Page).step_by(slab_pages as usize).collect();
        loop {
            let mapped = self.map(&first_pages);
            let mut was_fully_mapped = true;
            let decide = |ledger: &mut Ledger| {
                was_fully_mapped = ledger.pool.is_fully_mapped();
                ledger.admit_in_exchange(request, outgoing)
            };
            match self.admit(decide, |ledger| ledger.refuse_exchange(request, outgoing)) {
                // If every slab was mapped a moment ago, a trim came between, so try again.
                Err(Error::Budget(..)) if !was_fully_mapped => mapped?,
                admitted => return admitted,
            }
        }
    }

    /// Asks the ledger until it admits or refuses, and waits for transient holders in between.
    fn admit(
        &self,
        mut decide: impl FnMut(&mut Ledger) -> Admission,
        explain: impl Fn(&Ledger) -> Error,
    ) -> Result<Hold> {
        let mut state = self.settled_state();
        loop {
            Cancel::check()?;
            match decide(&mut state.ledger) {
                Admission::Admitted(holder) => return Ok(Hold::new(self, holder)),
                Admission::Refused => return Err(explain(&state.ledger)),
                Admission::Wait => {}
            }
            state.waiting_pins += 1;
            let waited = match state.draining.first().cloned() {
                // No one announces that a stream has moved on, so wait on the device itself.
                Some(draining) => {
                    drop(state);
                    draining.wait()
                }
                None => Cancel::wait(&self.0.changed, state).map(drop),
            };
            state = self.settled_state();
            state.waiting_pins -= 1;
            waited?;
        }
    }
}

#[expect(unsafe_code)]
// SAFETY: `hold` writes a new table for the request, and keeps no reference to it.
unsafe impl CacheBackend for Cache {
    fn device(&self) -> Device {
        self.0.arena.device()
    }

    fn hold(
        &self,
        dataset: &Arc<Dataset>,
        request: &PinRequest,
        owner: &str,
    ) -> Result<Arc<dyn PinnedTable>> {
        Ok(Arc::new(LocalTable::new(self, dataset, request, owner)?))
    }

    fn locate(&self, dataset: &Arc<Dataset>, clip: u32) -> Result<Residency> {
        let key = ClipRequest::of(dataset, clip)?.key;
        Ok(self.settled_state().ledger.residency(key))
    }

    /// A slab that other processes have mapped stays charged until the last has unmapped it.
    fn trim(&self) -> Result<()> {
        let mut exports = self.exports();
        let empty = self.settled_state().ledger.trim();
        empty.into_iter().for_each(|slab| exports.recall(slab, &self.0.geometry.slab_bytes(slab)));
        self.unmap_returned(&mut exports)
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        // The arena is dropped next, and a kernel may still be reading it.
        let draining = std::mem::take(&mut lock(&self.state).draining);
        draining.iter().for_each(|draining| _ = draining.wait());
    }
}
