//! What only the CUDA path has: streams, and a driver that can fail.

use motiondeck_shared::error::Limit;
use motiondeck_shared::query::{Query, SampleOptions, Times};
use motiondeck_shared::sample::Sample;
use motiondeck_standin::{Counts, Gpu as StandIn};

use super::backend::BUDGET;
use super::fixtures::{
    assert_intact, assert_matches_reference, dataset, dataset_of_pages, frames_on_every_page, read,
    skeleton,
};
use crate::cuda::Gpu;
use crate::{Cache, CacheBackend, DeviceBatch, Error, Result};

const UNKNOWN: u32 = 999;

/// Bound in this order they are dropped last to first, so the stand-in sees any leak.
pub fn cache() -> (StandIn, Gpu, Cache) {
    let driver = StandIn::new();
    let gpu = Gpu::open(driver.ordinal()).unwrap();
    let cache = Cache::on_gpu(&gpu, BUDGET, false).unwrap();
    (driver, gpu, cache)
}

#[test]
fn a_sample_on_a_stream_is_one_launch_and_nothing_else() {
    let (driver, gpu, cache) = cache();
    let (dataset, _) = dataset_of_pages(&[5, 9]);
    let pin = cache.pin(&dataset, &[0, 1], "trainer").unwrap();
    let mut query = Query::new(&[1, 0], Times::Seconds(&[0.5, 3.25, 9.0, 200.0]));
    query.steps = Some(2);
    query.yaw = Some(&[1.0, -2.0][..]);
    query.offset = Some(&[[1.0, 2.0, 3.0]; 2][..]);
    let options = SampleOptions::default();
    let batch = DeviceBatch::new(&gpu, &dataset, &query, &options).unwrap();

    let work = |counts: Counts| [counts.launches, counts.copies, counts.syncs, counts.allocations];
    let [launches, copies, syncs, allocations] = work(driver.counts());
    (0..3).for_each(|_| batch.launch(&pin).unwrap());
    assert_eq!(work(driver.counts()), [launches + 3, copies, syncs, allocations]);
    assert_matches_reference(&batch.download().unwrap(), &dataset, &query, &options);
}

#[test]
fn stores_fill_the_sectors_that_they_move() {
    let (driver, gpu, cache) = cache();
    let (dataset, _) = dataset(vec![skeleton(30, 1)], &[(0, 9)]);
    let pin = cache.pin(&dataset, &[0], "trainer").unwrap();
    let query = Query::new(&[0; 256], Times::Frames(&[4; 256]));
    let batch = DeviceBatch::new(&gpu, &dataset, &query, &SampleOptions::default()).unwrap();
    batch.launch(&pin).unwrap();
    let answer = batch.download().unwrap();

    let floats: usize = answer.fields().flat_map(|field| answer.get(field)).map(<[_]>::len).sum();
    let Counts { stored_bytes, stored_sectors, .. } = driver.counts();
    assert_eq!(stored_bytes, 4 * floats as u64);
    // A warp's 128 bytes lie on five sectors unless aligned, and a block's last request is short.
    // With a whole vector from each thread, the ratio would be over three.
    assert!(32 * stored_sectors <= stored_bytes * 3 / 2, "{stored_sectors} for {stored_bytes}");
}

#[test]
fn promise_1_pages_are_reused_only_after_every_stream_has_passed() {
    let (driver, gpu, cache) = cache();
    let (dataset, _) = dataset_of_pages(&[600, 600]);
    let (clips, frames) = frames_on_every_page(&dataset, &[0]);
    let query = Query::new(&clips, Times::Frames(&frames));
    let options = SampleOptions::default();
    let batches = [(); 2].map(|()| DeviceBatch::new(&gpu, &dataset, &query, &options).unwrap());
    let pin = cache.pin(&dataset, &[0], "trainer").unwrap();
    batches.iter().for_each(|batch| batch.launch(&pin).unwrap());

    let syncs = driver.counts().syncs;
    drop(pin);
    cache.trim().unwrap();
    assert_eq!(driver.counts().syncs, syncs, "neither a release nor a trim waits");
    assert_eq!(cache.accounts().held_clips, 1);

    let next = cache.pin(&dataset, &[1], "needs those pages").unwrap();
    for batch in batches {
        assert_matches_reference(&batch.download().unwrap(), &dataset, &query, &options);
    }
    assert_intact(&next, &dataset, &[1]);
}

#[test]
fn promise_1_closing_the_cache_waits_for_its_streams() {
    let (_driver, gpu, cache) = cache();
    let (dataset, _) = dataset_of_pages(&[5]);
    let query = Query::new(&[0], Times::Frames(&[200]));
    let options = SampleOptions::default();
    let batch = DeviceBatch::new(&gpu, &dataset, &query, &options).unwrap();
    batch.launch(&cache.pin(&dataset, &[0], "trainer").unwrap()).unwrap();
    drop(cache);
    assert_matches_reference(&batch.download().unwrap(), &dataset, &query, &options);
}

#[test]
fn promise_4_a_bad_row_on_the_device_is_nan_and_a_later_call_fails() {
    let (_driver, gpu, cache) = cache();
    let (dataset, _) = dataset_of_pages(&[1, 1]);
    let pins = [(); 2].map(|()| cache.pin(&dataset, &[0], "trainer").unwrap());
    let query = Query::new(&[0, 1, u32::MAX, 0], Times::Frames(&[0; 4]));
    let batch = DeviceBatch::new(&gpu, &dataset, &query, &SampleOptions::default()).unwrap();
    batch.launch(&pins[0]).unwrap();
    let found = batch.download().unwrap();
    for field in found.fields() {
        let values = found.get(field).unwrap();
        for (row, values) in values.chunks(values.len() / 4).enumerate() {
            assert!(
                values.iter().all(|value| value.is_nan() == matches!(row, 1 | 2)),
                "{field:?}[{row}]"
            );
        }
    }
    batch.launch(&pins[1]).expect("the fault is not this pin's");
    assert!(batch.launch(&pins[0]).unwrap_err().to_string().contains("gave NaN rows"));
}

/// Each driver call fails in turn, at each of its first uses.
#[test]
fn a_failed_driver_call_leaves_a_working_cache_and_leaks_nothing() {
    let (dataset, _) = dataset_of_pages(&[400, 500]);
    let calls = [
        "cuMemCreate",
        "cuMemMap",
        "cuMemSetAccess",
        "cuMemcpyHtoDAsync",
        "cuStreamSynchronize",
        "cuLaunchKernel",
        "cuMemUnmap",
    ];
    for (call, after) in calls.into_iter().flat_map(|call| [(call, 0), (call, 1)]) {
        let (driver, gpu, cache) = cache();
        let round = || -> Result<()> {
            let pin = cache.pin(&dataset, &[0, 1], "trainer")?;
            let query = Query::new(&[1], Times::Frames(&[3]));
            (0..2).try_for_each(|_| {
                pin.sample_into(&query, &SampleOptions::default(), &mut Sample::default())
            })?;
            drop(pin);
            cache.trim()
        };
        driver.fail(call, after, UNKNOWN);
        let Err(Error::Device(why)) = round() else { panic!("{call} failed unseen") };
        assert!(why.contains("CUDA_ERROR_UNKNOWN"), "{why}");
        cache.state().ledger.recount();
        assert_eq!(cache.accounts().held_bytes, 0);

        cache.trim().unwrap();
        assert_eq!(
            (cache.accounts().allocated_bytes, driver.counts().device_bytes),
            (0, 0),
            "{call}"
        );
        assert_intact(&cache.pin(&dataset, &[0, 1], "trainer").unwrap(), &dataset, &[0, 1]);
        drop((cache, gpu));
        let counts = driver.counts();
        assert_eq!(
            (counts.device_bytes, counts.pinned_bytes, counts.live_handles),
            (0, 0, 0),
            "{call}"
        );
    }
}

#[test]
fn a_full_gpu_keeps_to_the_slabs_that_it_has_even_above_a_gap() {
    let (driver, _gpu, cache) = cache();
    let (dataset, _) = dataset_of_pages(&[511, 99, 300, 300]);
    let low = cache.pin(&dataset, &[0], "low");
    let high = cache.pin(&dataset, &[1], "high");
    drop(low);
    cache.trim().unwrap();
    driver.set_memory(2 << 20);
    for clip in [2, 3, 2] {
        assert_intact(&cache.pin(&dataset, &[clip], "trainer").unwrap(), &dataset, &[clip]);
        cache.state().ledger.recount();
    }
    assert!(matches!(
        cache.pin(&dataset, &[2, 3], "trainer"),
        Err(Error::Budget(_, Limit::Device))
    ));
    assert!(cache.locate(&dataset, 2).unwrap().resident);
    assert_intact(&high.unwrap(), &dataset, &[1]);
    cache.state().ledger.recount();
}

#[test]
fn reads_and_viewers_carry_on_when_others_have_filled_the_gpu() {
    let (driver, _gpu, cache) = cache();
    let (dataset, _) = dataset_of_pages(&[512, 9]);
    driver.set_memory(2 << 20);
    let viewer = cache.view(&dataset, 0, "fills the one slab there is").unwrap().unwrap();
    assert!(cache.view(&dataset, 1, "viewer").unwrap().is_none());
    for clips in [[0], [1]] {
        let query = Query::new(&clips, Times::Frames(&[700]));
        let options = SampleOptions::default();
        let found = read(&cache, &dataset, &query, &options);
        assert_matches_reference(&found, &dataset, &query, &options);
    }
    assert!(viewer.is_holding());
}

#[test]
fn the_budget_rounds_down_to_the_granularity() {
    let (_driver, gpu, _) = cache();
    assert_eq!(Cache::on_gpu(&gpu, 5 << 20, false).unwrap().accounts().budget_bytes, 4 << 20);
    let Err(Error::Budget(why, Limit::Budget)) = Cache::on_gpu(&gpu, 1 << 20, false) else {
        panic!("it opened")
    };
    assert!(why.contains("units of 2.0 MiB, and the budget is 1.0 MiB"), "{why}");
}

#[test]
fn two_gpus_work_from_one_thread_and_leave_it_no_context() {
    let (dataset, _) = dataset_of_pages(&[3]);
    let (_first, _, one) = cache();
    let (_second, _, other) = cache();
    let pins = [one, other].map(|cache| cache.pin(&dataset, &[0], "trainer").unwrap());
    pins.iter().for_each(|pin| assert_intact(pin, &dataset, &[0]));
    assert_eq!(cudarc::driver::result::ctx::get_current().unwrap(), None);
}
