//! The promises, each as a short story.

use std::sync::{Arc, Barrier};
use std::thread;

use motiondeck_shared::error::Limit;
use motiondeck_shared::query::{Query, SampleOptions, Times};

use super::backend::{BUDGET, Backend, on_both_backends};
use super::fixtures::{assert_intact, assert_matches_reference, dataset_of_pages, read};
use crate::ledger::bytes;
use crate::{Cache, CacheBackend, Dataset, Error};

on_both_backends!(
    promise_1_held_frames_outlast_eviction_trim_and_the_cache_itself,
    promise_1_a_viewer_outlasts_eviction_and_trim,
    promise_2_the_budget_counts_tables_and_loads_in_flight,
    promise_3_a_pin_that_cannot_fit_evicts_nothing_and_says_why,
    promise_4_a_failed_load_gives_an_error_and_then_the_right_pose,
    a_viewer_yields_only_to_a_pin_that_would_otherwise_fail,
    the_least_recently_released_clip_goes_first,
    a_trim_returns_every_slab_with_no_held_page,
    two_versions_of_one_id_are_two_clips,
    concurrent_misses_share_one_load,
);

fn resident(cache: &Cache, dataset: &Arc<Dataset>) -> Vec<u32> {
    (0..dataset.clips().len() as u32)
        .filter(|&id| cache.locate(dataset, id).unwrap().resident)
        .collect()
}

fn promise_1_held_frames_outlast_eviction_trim_and_the_cache_itself(backend: &Backend) {
    let (dataset, _) = dataset_of_pages(&[300; 8]);
    let cache = backend.cache(BUDGET);
    let pin = cache.pin(&dataset, &[0], "trainer").unwrap();
    for round in 0..50 {
        cache.pin(&dataset, &[1 + round % 7], "other").unwrap();
        if round % 10 == 9 {
            cache.trim().unwrap();
        }
        assert_intact(&pin, &dataset, &[0]);
    }
    assert_eq!(cache.accounts().evictions, 40);
    drop(cache);
    assert_intact(&pin, &dataset, &[0]);
}

fn promise_1_a_viewer_outlasts_eviction_and_trim(backend: &Backend) {
    let (dataset, _) = dataset_of_pages(&[300; 8]);
    let cache = backend.cache(BUDGET);
    let viewer = cache.view(&dataset, 0, "viewer").unwrap().unwrap();
    for clip in 1..8 {
        cache.pin(&dataset, &[clip], "trainer").unwrap();
    }
    assert_eq!(resident(&cache, &dataset), [0, 6, 7]);
    cache.trim().unwrap();
    assert_eq!(resident(&cache, &dataset), [0]);
    assert!(viewer.is_holding());
}

fn promise_2_the_budget_counts_tables_and_loads_in_flight(backend: &Backend) {
    let (dataset, _) = dataset_of_pages(&[1023, 1024, 600, 600]);
    let cache = backend.cache(BUDGET);
    assert!(matches!(
        cache.pin(&dataset, &[1], "no room for its table"),
        Err(Error::Budget(_, Limit::Budget))
    ));
    let exact = cache.pin(&dataset, &[0], "exact").unwrap();
    assert_eq!(cache.accounts().held_bytes, BUDGET);
    drop(exact);

    let start = Barrier::new(2);
    let race = |clip| {
        start.wait();
        cache.pin(&dataset, &[clip], "racer")
    };
    let pins = thread::scope(|scope| {
        let other = scope.spawn(|| race(2));
        (race(3), other.join().unwrap())
    });
    assert!(pins.0.is_ok() != pins.1.is_ok(), "there is room for exactly one");
    backend.audit(&cache);
}

fn promise_3_a_pin_that_cannot_fit_evicts_nothing_and_says_why(backend: &Backend) {
    let (dataset, _) = dataset_of_pages(&[511, 100, 100, 500]);
    let cache = backend.cache(BUDGET);
    let _training = cache.pin(&dataset, &[0], "training").unwrap();
    cache.pin(&dataset, &[1], "earlier").unwrap();
    let viewer = cache.view(&dataset, 2, "viewer").unwrap().unwrap();
    let before = cache.accounts();

    let Err(Error::Budget(why, Limit::Budget)) = cache.pin(&dataset, &[1, 3], "evaluation") else {
        panic!("it fit")
    };
    assert!(why.contains(&format!("needs 2.3 MiB ({} bytes)", bytes(601))), "{why}");
    assert!(
        why.contains(&format!("2.0 MiB ({} bytes) of the 4.0 MiB budget is free", bytes(512))),
        "{why}"
    );
    assert!(why.contains("held by `training` (2.0 MiB);"), "{why}");
    let Err(Error::Budget(why, Limit::Budget)) = cache.pin(&dataset, &[0, 1, 3], "overlapping")
    else {
        panic!("it fit")
    };
    assert!(why.contains(&format!("needs 2.3 MiB ({} bytes)", bytes(601))), "{why}");
    assert!(
        why.contains("beyond the 2.0 MiB that it shares with other pins, but 2.0 MiB"),
        "{why}"
    );
    assert_eq!(cache.accounts(), before);
    assert!(viewer.is_holding());
}

fn promise_4_a_failed_load_gives_an_error_and_then_the_right_pose(backend: &Backend) {
    let (dataset, source) = dataset_of_pages(&[500, 500, 300, 300]);
    let cache = backend.cache(BUDGET);
    // The pages that the next load gets are full of another clip's frames.
    cache.pin(&dataset, &[0, 1], "earlier").unwrap();
    source.break_once(3);
    let Err(Error::Io(why)) = cache.pin(&dataset, &[2, 3], "trainer") else { panic!("it loaded") };
    assert_eq!(&*why, "cannot read clip `000003`: the disk is on fire; try again");
    assert_eq!(
        (cache.accounts().held_bytes, cache.locate(&dataset, 3).unwrap().resident),
        (0, false)
    );
    assert_intact(&cache.pin(&dataset, &[2, 3], "trainer").unwrap(), &dataset, &[2, 3]);
}

fn a_viewer_yields_only_to_a_pin_that_would_otherwise_fail(backend: &Backend) {
    let (dataset, _) = dataset_of_pages(&[100, 10, 913, 1013]);
    let cache = backend.cache(BUDGET);
    let large = cache.view(&dataset, 0, "viewer").unwrap().unwrap();
    let small = cache.view(&dataset, 1, "viewer").unwrap().unwrap();
    cache.pin(&dataset, &[2], "fits beside both").unwrap();
    assert!(large.is_holding() && small.is_holding());
    let pin = cache.pin(&dataset, &[3], "fits beside the small one").unwrap();
    assert!(!large.is_holding() && small.is_holding());

    assert!(cache.view(&dataset, 0, "viewer").unwrap().is_none());
    let query = Query::new(&[0], Times::Frames(&[77]));
    let options = SampleOptions::default();
    let found = read(&cache, &dataset, &query, &options);
    assert_matches_reference(&found, &dataset, &query, &options);
    drop(pin);
    assert!(cache.view(&dataset, 0, "viewer").unwrap().is_some());
}

fn the_least_recently_released_clip_goes_first(backend: &Backend) {
    let (dataset, _) = dataset_of_pages(&[300; 5]);
    let cache = backend.cache(BUDGET);
    for clip in [0, 1, 2, 0, 3] {
        cache.pin(&dataset, &[clip], "trainer").unwrap();
    }
    assert_eq!(resident(&cache, &dataset), [0, 2, 3]);
    let stats = cache.accounts();
    assert_eq!((stats.hits, stats.misses, stats.evictions), (1, 4, 1));
}

fn a_trim_returns_every_slab_with_no_held_page(backend: &Backend) {
    let (dataset, _) = dataset_of_pages(&[511, 500]);
    let cache = backend.cache(BUDGET);
    let training = cache.pin(&dataset, &[0], "training").unwrap();
    cache.pin(&dataset, &[1], "evaluation").unwrap();
    let allocated_after_trim = || {
        cache.trim().unwrap();
        backend.audit(&cache);
        cache.accounts().allocated_bytes
    };
    assert_eq!(allocated_after_trim(), BUDGET / 2);
    drop(training);
    assert_eq!(allocated_after_trim(), 0);
    assert_eq!(cache.accounts().peak_allocated_bytes, BUDGET);
    assert_intact(&cache.pin(&dataset, &[0, 1], "again").unwrap(), &dataset, &[0, 1]);
}

fn two_versions_of_one_id_are_two_clips(backend: &Backend) {
    let (old, _) = dataset_of_pages(&[3]);
    let (new, _) = dataset_of_pages(&[4]);
    let cache = backend.cache(BUDGET);
    let pins = [&old, &new].map(|dataset| cache.pin(dataset, &[0], "trainer").unwrap());
    assert_intact(&pins[0], &old, &[0]);
    assert_intact(&pins[1], &new, &[0]);
}

fn concurrent_misses_share_one_load(backend: &Backend) {
    let (dataset, source) = dataset_of_pages(&[200; 4]);
    let (truth, _) = dataset_of_pages(&[200; 4]);
    let cache = backend.cache(BUDGET);
    let start = Barrier::new(8);
    thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| {
                start.wait();
                assert_intact(
                    &cache.pin(&dataset, &[0, 1, 2, 3], "rank").unwrap(),
                    &truth,
                    &[0, 1, 2, 3],
                );
            });
        }
    });
    assert_eq!(source.reads(), 4);
}
