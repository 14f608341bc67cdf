//! The ledger and an arena under one owner: who waits for whom, and when slabs come and go.
//!
//! Two locks, always taken in this order: `mapping`, then `state`. Neither is held while clips are
//! read, copied or sampled.

use std::sync::Arc;

use motiondeck_shared::error::{Error, Limit, Result};
use motiondeck_shared::report::{CacheStats, HolderStats};

use crate::arena::{Arena, Fence};
use crate::cancel::Cancel;
use crate::cpu::CpuArena;
use crate::cuda::{CudaArena, Gpu};
use crate::dataset::Dataset;
use crate::hold::{Hold, ViewerHold};
use crate::keeper::{Keeper, RowTenure, Tenure};
use crate::ledger::{
    Admission, ClipKey, Geometry, Grip, HolderId, Leaving, Ledger, Request, Shortfall, Want,
};
use crate::pin::{Pin, Wishlist};
use crate::refusal::Refusal;
use crate::share::Loans;
use crate::span::Image;
use crate::sync::{Condvar, Mutex, MutexGuard, lock};
use crate::tenures::Held;

/// One device's clips. Clones share it, and every pin keeps it alive.
#[derive(Clone)]
pub struct Cache(Arc<Shared>);

struct Shared {
    arena: Box<dyn Arena>,
    geometry: Geometry,
    /// Held to map a slab, which its first write does, or to unmap one, which a trim does.
    /// Slabs are lent and recalled under it too, so a slab is never recalled from under a new pin.
    mapping: Mutex<Loans>,
    state: Mutex<State>,
    changed: Condvar,
}

pub(crate) struct State {
    pub ledger: Ledger,
    /// Released pins whose pages a stream may still read.
    pub draining: Vec<(HolderId, Vec<Arc<dyn Fence>>)>,
    /// Pins waiting for room. New reads go round the cache meanwhile, so they cannot starve one.
    waiting_pins: usize,
}

/// A clip's place in a cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Residency {
    /// Whether its frames are in the cache.
    pub resident: bool,
    /// How many pins, viewers and reads hold it.
    pub holds: u32,
}

impl Cache {
    /// A cache in host memory.
    pub fn on_cpu(budget: u64) -> Result<Self> {
        let geometry = geometry(budget, CpuArena::granularity(), "the CPU")?;
        Ok(Self::new(Box::new(CpuArena::new(geometry.bytes())?), geometry))
    }

    /// A cache in a GPU's memory.
    pub fn on_gpu(gpu: &Gpu, budget: u64) -> Result<Self> {
        let geometry = geometry(budget, gpu.granularity()?, &gpu.to_string())?;
        Ok(Self::new(Box::new(CudaArena::new(gpu, geometry.bytes())?), geometry))
    }

    pub(crate) fn new(arena: Box<dyn Arena>, geometry: Geometry) -> Self {
        let state = State { ledger: Ledger::new(geometry), draining: Vec::new(), waiting_pins: 0 };
        Self(Arc::new(Shared {
            arena,
            geometry,
            mapping: Mutex::new(Loans::default()),
            state: Mutex::new(state),
            changed: Condvar::new(),
        }))
    }

    /// Loads clips and holds them until the pin is dropped: all of them, or none.
    pub fn pin(&self, dataset: &Arc<Dataset>, clips: &[u32], owner: &str) -> Result<Pin> {
        Pin::new(self, dataset, clips, owner)
    }

    /// Loads a clip and holds it for a viewer. `None` if there is no room for it.
    pub fn view(&self, dataset: &Dataset, clip: u32, owner: &str) -> Result<Option<ViewerHold>> {
        let clips = [Want::of(dataset, clip)?];
        let Some(hold) = self.admit_brief(&Request { owner, clips: &clips, table_pages: 0 }) else {
            return Ok(None);
        };
        // It may not yield until the load has stopped writing its pages.
        match hold.load(dataset, &clips) {
            Err(Error::Budget(_, Limit::Device)) => return Ok(None),
            loaded => loaded?,
        }
        hold.regrip(Grip::Yielding);
        Ok(Some(ViewerHold(hold)))
    }

    /// Drops every unheld clip, and gives back every slab with no held page. Waits for no holder.
    /// A slab that other processes have mapped stays charged until the last has unmapped it.
    pub fn trim(&self) -> Result<()> {
        let mut loans = self.loans();
        let empty = self.state().ledger.trim();
        empty.into_iter().for_each(|slab| loans.recall(slab, &self.geometry().slab_bytes(slab)));
        self.unmap_returned(&mut loans)
    }

    /// Unmaps the trimmed slabs that are this process's alone again, unless they are back in use.
    #[expect(unsafe_code)]
    pub(crate) fn unmap_returned(&self, loans: &mut Loans) -> Result<()> {
        let returned = loans.take_returned();
        let empty = self.state().ledger.empty_slabs();
        for slab in returned.into_iter().filter(|slab| empty.contains(slab)) {
            // SAFETY: no page of it was in use. Whoever has taken one since must get `mapping`
            // before writing it, and will map the slab again.
            unsafe { self.0.arena.unmap(self.geometry().slab_bytes(slab))? };
            self.state().ledger.set_mapped(slab, false);
        }
        Ok(())
    }

    /// The accounts.
    pub fn accounts(&self) -> CacheStats {
        self.state().ledger.stats(self.0.arena.device())
    }

    /// The accounts and the holders, at one instant.
    pub fn stats(&self) -> (CacheStats, Vec<HolderStats>) {
        let device = self.0.arena.device();
        let state = self.state();
        let holders = state.ledger.holders(Grip::Brief, &device);
        (state.ledger.stats(device), holders)
    }

    /// The place of a clip that is in the dataset.
    pub fn residency(&self, dataset: &Dataset, clip: u32) -> Residency {
        let key = ClipKey { id: clip, checksum: dataset[clip].checksum };
        let (resident, holds) = self.state().ledger.residency(key);
        Residency { resident, holds }
    }

    /// The same for every id, at one instant.
    pub fn residencies(&self, dataset: &Dataset) -> Vec<Residency> {
        let mut places = vec![Residency { resident: false, holds: 0 }; dataset.clips().len()];
        for (key, resident, holds) in self.state().ledger.residencies() {
            if dataset.clips().get(key.id as usize).is_some_and(|it| it.checksum == key.checksum) {
                places[key.id as usize] = Residency { resident, holds };
            }
        }
        places
    }

    /// The unit in which it takes memory and gives it back.
    pub fn slab_bytes(&self) -> u64 {
        self.geometry().slab_bytes(0).len() as u64
    }

    pub(crate) fn arena(&self) -> &dyn Arena {
        self.0.arena.as_ref()
    }

    pub(crate) fn geometry(&self) -> Geometry {
        self.0.geometry
    }

    /// Takes the `mapping` lock.
    pub(crate) fn loans(&self) -> MutexGuard<'_, Loans> {
        lock(&self.0.mapping)
    }

    /// Locks the state, first releasing the pins that their streams have passed.
    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        let mut state = lock(&self.0.state);
        let State { ledger, draining, .. } = &mut *state;
        let passed = draining.extract_if(.., |(_, fences)| fences.iter().all(|f| f.passed()));
        if passed.map(|(holder, _)| ledger.release(holder)).count() > 0 {
            self.0.changed.notify_all();
        }
        state
    }

    /// Changes the state, then wakes those who wait for room or for a load.
    pub(crate) fn update(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.state());
        self.0.changed.notify_all();
    }

    pub(crate) fn await_update<'a>(
        &self,
        state: MutexGuard<'a, State>,
    ) -> Result<MutexGuard<'a, State>> {
        Cancel::wait(&self.0.changed, state)
    }

    /// Copies pages into the arena, mapping their slabs first.
    ///
    /// # Safety
    /// The ledger has given the caller these pages to fill, and nothing reads them yet.
    #[expect(unsafe_code)]
    pub(crate) unsafe fn write(&self, image: &Image) -> Result<()> {
        let mapping = self.loans();
        let unmapped = self.state().ledger.unmapped_slabs(&image.pages);
        for slab in unmapped {
            // SAFETY: it is not mapped, and only the holder of `mapping` can change that.
            unsafe { self.0.arena.map(self.0.geometry.slab_bytes(slab))? };
            self.state().ledger.set_mapped(slab, true);
        }
        drop(mapping);
        // SAFETY: the pages are the caller's alone, and a trim leaves their slabs mapped.
        unsafe { self.0.arena.write(image) }
    }

    pub(crate) fn empty_hold(&self, owner: &str, grip: Grip) -> Hold {
        let request = Request { owner, clips: &[], table_pages: 0 };
        let holder = self.state().ledger.admit_if_room(&request, grip);
        Hold::new(self.clone(), holder.expect("nothing always fits"))
    }

    pub(crate) fn admit_brief(&self, request: &Request) -> Option<Hold> {
        let mut state = self.state();
        if state.waiting_pins > 0 {
            return None;
        }
        let holder = state.ledger.admit_if_room(request, Grip::Brief)?;
        Some(Hold::new(self.clone(), holder))
    }

    pub(crate) fn admit_firm(&self, request: &Request) -> Result<Hold> {
        self.admit(|ledger| ledger.admit_firm(request), |refusal, short| refusal.of_pin(short))
    }

    /// Fills the hold of a request. A device that is full below the budget may still have room for
    /// it where unheld clips are, so it then gets a second hold there.
    pub(crate) fn fill_or_evict<T>(
        &self,
        hold: Hold,
        request: &Request,
        fill: impl Fn(Hold) -> Result<T>,
    ) -> Result<T> {
        match fill(hold) {
            Err(full @ Error::Budget(_, Limit::Device)) => {
                fill(self.admit(|it| it.admit_without_growing(request), |_, _| full.clone())?)
            }
            filled => filled,
        }
    }

    /// Also tells whether any of the clips has yet to load.
    pub(crate) fn admit_in_exchange(
        &self,
        request: &Request,
        leaving: &Leaving,
    ) -> Result<(Hold, bool)> {
        let mut stalls = false;
        let decide = |ledger: &mut Ledger| {
            stalls = request.clips.iter().any(|want| !ledger.residency(want.key).0);
            ledger.admit_in_exchange(request, leaving)
        };
        let hold = self.admit(decide, |refusal, _| refusal.of_exchange(request, leaving))?;
        Ok((hold, stalls))
    }

    fn admit(
        &self,
        mut decide: impl FnMut(&mut Ledger) -> Admission,
        explain: impl Fn(Refusal, &Shortfall) -> Error,
    ) -> Result<Hold> {
        let mut state = self.state();
        loop {
            Cancel::check()?;
            match decide(&mut state.ledger) {
                Admission::Admitted(holder) => return Ok(Hold::new(self.clone(), holder)),
                Admission::Refused(short) => {
                    let ledger = &state.ledger;
                    let device = self.0.arena.device();
                    return Err(explain(Refusal { ledger, device }, &short));
                }
                Admission::Wait => {}
            }
            state.waiting_pins += 1;
            let waited;
            (state, waited) = match state.draining.first().map(|(_, fences)| fences.clone()) {
                // No one announces that a stream has moved on, so wait on the device itself.
                Some(fences) => {
                    drop(state);
                    let waited = fences.iter().try_for_each(|fence| fence.wait());
                    (self.state(), waited)
                }
                None => match self.await_update(state) {
                    Ok(state) => (state, Ok(())),
                    Err(cancelled) => (self.state(), Err(cancelled)),
                },
            };
            state.waiting_pins -= 1;
            waited?;
        }
    }
}

impl Keeper for Cache {
    fn device(&self) -> String {
        self.0.arena.device()
    }

    fn hold_clips(
        &self,
        dataset: &Arc<Dataset>,
        wishlist: &Wishlist,
        owner: &str,
    ) -> Result<Box<dyn Tenure>> {
        let request = wishlist.request(owner);
        let load = |hold| Held::load(hold, dataset, wishlist);
        Ok(Box::new(self.fill_or_evict(self.admit_firm(&request)?, &request, load)?))
    }

    fn hold_rows(
        &self,
        dataset: &Arc<Dataset>,
        skeleton: u32,
        rows: u32,
        owner: &str,
    ) -> Result<Box<dyn RowTenure>> {
        Ok(Box::new(Held::empty_rows(self, dataset, skeleton, rows, owner)?))
    }

    fn report(&self) -> Result<(CacheStats, Vec<HolderStats>)> {
        Ok(self.stats())
    }

    fn locate(&self, dataset: &Arc<Dataset>, clip: u32) -> Result<Residency> {
        Ok(self.residency(dataset, clip))
    }

    fn trim(&self) -> Result<()> {
        Cache::trim(self)
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        // The arena goes next, and a kernel may still be reading it.
        for fence in lock(&self.state).draining.iter().flat_map(|(_, fences)| fences) {
            let _ = fence.wait();
        }
    }
}

pub(crate) fn geometry(budget: u64, granularity: u64, device: &str) -> Result<Geometry> {
    Geometry::new(budget, granularity).ok_or_else(|| {
        Error::budget(format!(
            "{device} allots memory in units of {}, and the budget is {}; raise the budget",
            bytesize::ByteSize(granularity),
            bytesize::ByteSize(budget)
        ))
    })
}
