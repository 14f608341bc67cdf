//! The real locking under shuttle's schedules. A failure prints the seed that replays it.

#![expect(unsafe_code, reason = "wraps an arena")]

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use motiondeck_shared::device::Device;
use motiondeck_shared::query::{Query, SampleOptions, Times};
use motiondeck_shared::sample::Outputs;
use shuttle::thread::{self, yield_now};

use super::fixtures::{
    Source, assert_intact, assert_matches_reference, assert_rows_intact, assign, dataset_of_pages,
    prefetch, read, rows,
};
use crate::arena::{Arena, Call, Fence, SampleFailure};
use crate::cpu::CpuArena;
use crate::ledger::{Geometry, bytes};
use crate::span::{Span, StagingBuffer};
use crate::{Cache, CacheBackend, Dataset, Error, PinRequest, Result};

const SIZES: [u64; 4] = [2, 2, 2, 5];
/// Two small pins with their tables, or the large one.
const CAPACITY: u64 = 6;

/// Lets other threads in around every step, and turns what would be a crash into a panic.
struct WatchedArena {
    inner: CpuArena,
    mapped: std::sync::Mutex<BTreeSet<usize>>,
}

impl Arena for WatchedArena {
    fn device(&self) -> Device {
        self.inner.device()
    }

    unsafe fn map(&self, slab: Range<usize>) -> Result<()> {
        yield_now();
        assert!(self.mapped.lock().unwrap().insert(slab.start), "mapped twice");
        // SAFETY: the contract is the same.
        unsafe { self.inner.map(slab) }
    }

    unsafe fn unmap(&self, slab: Range<usize>) -> Result<()> {
        yield_now();
        assert!(self.mapped.lock().unwrap().remove(&slab.start), "unmapped twice");
        // SAFETY: the contract is the same. Mapping again zeroes it, which a late reader notices.
        unsafe { self.inner.map(slab) }
    }

    unsafe fn write(&self, staged: &StagingBuffer) -> Result<()> {
        yield_now();
        let slab = |&page: &u32| geometry().slab_bytes(geometry().slab_of(page)).start;
        assert!(staged.pages.iter().all(|page| self.mapped.lock().unwrap().contains(&slab(page))));
        // SAFETY: the contract is the same.
        unsafe { self.inner.write(staged) }
    }

    unsafe fn write_rows(&self, rows: &[(usize, Span)]) -> Result<()> {
        yield_now();
        // SAFETY: the contract is the same.
        unsafe { self.inner.write_rows(rows) }
    }

    unsafe fn sample(&self, call: &Call, out: Outputs) -> Result<(), SampleFailure> {
        yield_now();
        // SAFETY: the contract is the same.
        unsafe { self.inner.sample(call, out) }
    }
}

fn geometry() -> Geometry {
    Geometry::new(bytes(CAPACITY), CpuArena::granularity()).unwrap()
}

struct World {
    cache: Cache,
    dataset: Arc<Dataset>,
    source: Arc<Source>,
    /// The same clips, from a source that counts nothing and never fails.
    truth: Arc<Dataset>,
}

impl World {
    fn train(&self, clip: u32) -> Result<()> {
        let pin = self.cache.pin(&self.dataset, &[clip], "trainer")?;
        assert_intact(&pin, &self.truth, &[clip]);
        Ok(())
    }

    fn read(&self, clip: u32) {
        let clips = [clip];
        let options = SampleOptions::default();
        let query = Query::new(&clips, Times::Frames(&[200]));
        let found = read(&self.cache, &self.dataset, &query, &options);
        assert_matches_reference(&found, &self.truth, &query, &options);
    }
}

/// Runs a scenario under many schedules. After each, nothing may be left held or mapped.
fn explore(scenario: fn(&World)) {
    let iterations =
        std::env::var("MOTIONDECK_SHUTTLE_ITERATIONS").map_or(2000, |n| n.parse().unwrap());
    let (truth, _) = dataset_of_pages(&SIZES);
    let run = move || {
        let watched =
            |bytes| Ok(WatchedArena { inner: CpuArena::new(bytes)?, mapped: Default::default() });
        let cache = Cache::open(bytes(CAPACITY), CpuArena::granularity(), "", watched).unwrap();
        let (dataset, source) = dataset_of_pages(&SIZES);
        let world = World { cache, dataset, source, truth: Arc::clone(&truth) };
        scenario(&world);
        world.cache.state().ledger.recount();
        world.cache.trim().unwrap();
        let (stats, holders) = world.cache.stats();
        assert_eq!((stats.allocated_bytes, holders.len()), (0, 0));
    };
    let mut config = shuttle::Config::new();
    config.stack_size = 1 << 20;
    shuttle::Runner::new(shuttle::scheduler::RandomScheduler::new(iterations), config).run(run);
}

#[test]
fn promise_1_held_frames_survive_racing_pins_reads_and_trims() {
    explore(|world| {
        thread::scope(|scope| {
            scope.spawn(|| [0, 1].map(|clip| world.train(clip).unwrap()));
            scope.spawn(|| [2, 0].map(|clip| world.train(clip).unwrap()));
            scope.spawn(|| [1, 3].map(|clip| world.read(clip)));
            scope.spawn(|| [(); 2].map(|()| world.cache.trim().unwrap()));
        });
    });
}

#[test]
fn a_pin_of_the_whole_budget_is_never_refused_for_reads_or_viewers() {
    explore(|world| {
        thread::scope(|scope| {
            scope.spawn(|| world.train(3).unwrap());
            scope.spawn(|| [0, 1].map(|clip| world.read(clip)));
            scope.spawn(|| {
                let _hold = world.cache.view(&world.dataset, 2, "viewer").unwrap();
                world.read(2);
            });
        });
    });
}

#[test]
fn concurrent_misses_share_one_load() {
    explore(|world| {
        thread::scope(|scope| {
            for _ in 0..3 {
                scope.spawn(|| world.train(0).unwrap());
            }
        });
        assert_eq!(world.source.reads(), 1);
    });
}

#[test]
fn promise_4_a_failed_load_fails_its_own_pin_alone() {
    explore(|world| {
        world.source.break_once(0);
        let outcomes = thread::scope(|scope| {
            [(); 3].map(|()| scope.spawn(|| world.train(0))).map(|thread| thread.join().unwrap())
        });
        let failures: Vec<_> = outcomes.into_iter().filter_map(Result::err).collect();
        assert!(matches!(failures[..], [Error::Io(_)]), "{failures:?}");
    });
}

/// Passes when the stream gets there by itself, or when someone waits for it.
#[derive(Default)]
struct SlowStream(AtomicBool);

impl Fence for SlowStream {
    fn passed(&self) -> bool {
        self.0.load(SeqCst)
    }

    fn wait(&self) -> Result<()> {
        yield_now();
        self.0.store(true, SeqCst);
        Ok(())
    }
}

#[test]
fn a_pin_waits_for_a_pin_that_is_being_released_and_for_a_released_ones_stream() {
    explore(|world| {
        let pin = world.cache.pin(&world.dataset, &[0], "old").unwrap();
        let table = world.cache.hold(&world.dataset, &PinRequest::clips(&[1]), "older").unwrap();
        let stream = Arc::new(SlowStream::default());
        pin.begin_release();
        table.begin_release();
        thread::scope(|scope| {
            scope.spawn(move || assert_intact(&pin, &world.truth, &[0]));
            scope.spawn(|| table.release(vec![stream.clone()]));
            scope.spawn(|| world.cache.trim().unwrap());
            scope.spawn(|| {
                world.train(3).unwrap();
                assert!(stream.passed());
            });
        });
    });
}

#[test]
fn promise_3_an_exchange_survives_racing_reads_trims_and_samples() {
    explore(|world| {
        let pin = rows(&world.cache, &world.dataset, 1);
        assign(&pin, &world.dataset, &[(0, 0)]).unwrap();
        thread::scope(|scope| {
            scope.spawn(|| [3, 1].map(|clip| assign(&pin, &world.dataset, &[(0, clip)]).unwrap()));
            scope.spawn(|| [1, 3].map(|clip| world.read(clip)));
            scope.spawn(|| world.cache.trim().unwrap());
            scope.spawn(|| {
                pin.sample(&Query::new(&[0], Times::Frames(&[9])), &Default::default()).unwrap()
            });
        });
        assert_rows_intact(&pin, &world.truth, &[Some(1)]);
    });
}

#[test]
fn a_look_ahead_never_costs_a_reset_or_a_pin_its_room() {
    explore(|world| {
        let pin = rows(&world.cache, &world.dataset, 1);
        thread::scope(|scope| {
            scope.spawn(|| {
                for clip in [0, 1] {
                    assign(&pin, &world.dataset, &[(0, clip)]).unwrap();
                    assert_rows_intact(&pin, &world.truth, &[Some(clip)]);
                }
            });
            scope.spawn(|| [[1, 2], [0, 1]].map(|it| prefetch(&pin, &world.dataset, &it)));
            scope.spawn(|| world.cache.trim().unwrap());
        });
        thread::scope(|scope| {
            scope.spawn(|| prefetch(&pin, &world.dataset, &[0]));
            scope.spawn(|| world.train(2).unwrap());
        });
    });
}
