//! Rows whose clips change, and the clips that are loaded ahead for them.

use std::collections::BTreeSet;
use std::sync::Arc;

use motiondeck_shared::error::Limit;
use motiondeck_shared::field::Field;
use motiondeck_shared::query::{Query, Times};
use motiondeck_shared::sample::Sample;
use proptest::collection::{btree_map, btree_set, vec};
use proptest::prelude::*;

use super::backend::{BUDGET, Backend, on_both_backends};
use super::fixtures::{
    assert_intact, assert_rows_intact, assign, dataset_of_pages, prefetch, rows,
};
use crate::ledger::bytes;
use crate::{Cache, CacheBackend, Cancel, Dataset, Error, Pin};

on_both_backends!(
    promise_1_a_row_keeps_its_clip_through_eviction_and_trim,
    promise_3_an_assignment_that_cannot_fit_changes_nothing,
    promise_3_a_failed_load_changes_nothing_where_the_old_clips_must_make_room,
    promise_3_a_cancelled_assignment_changes_nothing,
    promise_4_a_sample_on_another_thread_sees_the_old_rows_or_the_new,
    rows_on_every_page_of_a_large_table_can_be_filled_and_emptied,
    a_failed_load_costs_nothing_where_old_and_new_fit_together,
    a_pin_takes_back_the_farthest_of_the_look_ahead_before_it_disturbs_a_viewer,
    bad_rows_are_named,
);

fn held(cache: &Cache, dataset: &Arc<Dataset>) -> Vec<u32> {
    dataset.live_ids().filter(|&id| cache.locate(dataset, id).unwrap().holds > 0).collect()
}

fn promise_1_a_row_keeps_its_clip_through_eviction_and_trim(backend: &Backend) {
    let (dataset, _) = dataset_of_pages(&[300; 6]);
    let cache = backend.cache(BUDGET);
    let pin = rows(&cache, &dataset, 3);
    assign(&pin, &dataset, &[(0, 0), (1, 0), (2, 1)]).unwrap();
    assign(&pin, &dataset, &[(0, 1)]).unwrap();
    for clip in 2..6 {
        cache.pin(&dataset, &[clip], "other").unwrap();
        cache.trim().unwrap();
        assert_rows_intact(&pin, &dataset, &[Some(1), Some(0), Some(1)]);
    }
    assign(&pin, &dataset, &[(1, 1)]).unwrap();
    assert_eq!(held(&cache, &dataset), [1]);
}

fn promise_3_an_assignment_that_cannot_fit_changes_nothing(backend: &Backend) {
    let (dataset, _) = dataset_of_pages(&[400, 400, 600, 100]);
    let cache = backend.cache(BUDGET);
    let pin = rows(&cache, &dataset, 2);
    assign(&pin, &dataset, &[(0, 0), (1, 1)]).unwrap();
    let evaluation = cache.pin(&dataset, &[3], "evaluation").unwrap();
    let before = cache.accounts();

    let Err(Error::Budget(why, Limit::Budget)) = assign(&pin, &dataset, &[(1, 2)]) else {
        panic!("it fit")
    };
    assert!(why.contains(&format!("need 3.9 MiB ({} bytes)", bytes(1001))), "{why}");
    assert!(why.contains("held by `evaluation` (404.0 KiB); release a pin"), "{why}");
    assert_eq!(cache.accounts(), before);
    assert_rows_intact(&pin, &dataset, &[Some(0), Some(1)]);

    // It fits only if the outgoing clip goes first.
    drop(evaluation);
    assign(&pin, &dataset, &[(1, 2)]).unwrap();
    assert_rows_intact(&pin, &dataset, &[Some(0), Some(2)]);
    backend.audit(&cache);
}

fn promise_3_a_failed_load_changes_nothing_where_the_old_clips_must_make_room(backend: &Backend) {
    let (dataset, source) = dataset_of_pages(&[400, 400, 300, 300]);
    let (truth, _) = dataset_of_pages(&[400, 400, 300, 300]);
    let cache = backend.cache(BUDGET);
    let pin = rows(&cache, &dataset, 2);
    assign(&pin, &dataset, &[(0, 0), (1, 1)]).unwrap();
    source.break_once(3);
    assert!(matches!(assign(&pin, &dataset, &[(0, 2), (1, 3)]), Err(Error::Io(_))));
    assert_eq!(source.reads(), 4, "the old clips were never read again");
    assert_rows_intact(&pin, &truth, &[Some(0), Some(1)]);
    assert_eq!(held(&cache, &dataset), [0, 1]);

    assign(&pin, &dataset, &[(0, 2), (1, 3)]).unwrap();
    assert_rows_intact(&pin, &truth, &[Some(2), Some(3)]);
    backend.audit(&cache);
}

fn promise_3_a_cancelled_assignment_changes_nothing(backend: &Backend) {
    let (dataset, _) = dataset_of_pages(&[1, 1]);
    let cache = backend.cache(BUDGET);
    let pin = rows(&cache, &dataset, 1);
    assign(&pin, &dataset, &[(0, 0)]).unwrap();
    let cancel = Cancel::default();
    cancel.cancel();
    assert_eq!(cancel.watch(|| assign(&pin, &dataset, &[(0, 1)])), Err(Error::Cancelled));
    assert_rows_intact(&pin, &dataset, &[Some(0)]);
}

fn promise_4_a_sample_on_another_thread_sees_the_old_rows_or_the_new(backend: &Backend) {
    // Only two of the clips fit, so each assignment overwrites the pages of the last.
    let (dataset, _) = dataset_of_pages(&[400; 4]);
    let cache = backend.cache(BUDGET);
    let pin = rows(&cache, &dataset, 2);
    let times = Times::Frames(&[50_000; 2]);
    let sample = |pin: &Pin, keys| pin.sample(&Query::new(keys, times), &Default::default());
    let whole = Backend::Cpu.cache(2 * BUDGET).pin(&dataset, &[0, 1, 2, 3], "").unwrap();
    let expected = [&[0, 1], &[2, 3]].map(|clips| sample(&whole, clips).unwrap());
    let root_pos = |sample: &Sample| sample.get(Field::RootPos).unwrap().to_vec();
    assign(&pin, &dataset, &[(0, 0), (1, 1)]).unwrap();
    std::thread::scope(|scope| {
        let reassign = |first| assign(&pin, &dataset, &[(0, first), (1, first + 1)]).unwrap();
        let writer = scope.spawn(move || [2, 0, 2, 0, 2, 0].map(reassign));
        while !writer.is_finished() {
            let found = root_pos(&sample(&pin, &[0, 1]).unwrap());
            assert!(expected.iter().any(|it| root_pos(it) == found), "{found:?}");
        }
    });
}

fn rows_on_every_page_of_a_large_table_can_be_filled_and_emptied(backend: &Backend) {
    let (dataset, _) = dataset_of_pages(&[1, 1, 1]);
    let cache = backend.cache(BUDGET);
    let pin = rows(&cache, &dataset, 1500);
    assign(&pin, &dataset, &Vec::from_iter((0..1500).map(|row| (row, row % 3)))).unwrap();
    let emptied = Vec::from_iter((0..1500).step_by(3).map(|row| (row, None)));
    pin.assign(&dataset, &emptied, None).unwrap();
    let expected = Vec::from_iter((0..1500).map(|row| Some(row % 3).filter(|&clip| clip > 0)));
    assert_rows_intact(&pin, &dataset, &expected);
    assert_eq!(held(&cache, &dataset), [1, 2]);
}

#[test]
fn a_prefetch_moves_along_its_sequence_and_tells_what_a_pin_took_back() {
    let (dataset, _) = dataset_of_pages(&[200; 8]);
    let cache = Backend::Cpu.cache(BUDGET);
    let pin = rows(&cache, &dataset, 1);
    assert_eq!(pin.prefetch(&dataset, 10, 10, &[0, 1, 0, 99, 2]), Ok(15));
    assert_eq!(pin.prefetch(&dataset, 12, 15, &[3, 4, 5, 6]), Ok(18));
    assert_eq!(held(&cache, &dataset), [0, 2, 3, 4, 5]);
    let _evaluation = cache.pin(&dataset, &[6, 7], "evaluation").unwrap();
    assert_eq!(pin.prefetch(&dataset, 12, 18, &[6]), Ok(16));
    assert_eq!(pin.prefetch(&dataset, 12, 12, &[]), Ok(12));
    assert_eq!(held(&cache, &dataset), [6, 7]);
}

fn a_failed_load_costs_nothing_where_old_and_new_fit_together(backend: &Backend) {
    let (dataset, source) = dataset_of_pages(&[400; 3]);
    let cache = backend.cache(BUDGET);
    let pin = rows(&cache, &dataset, 1);
    assign(&pin, &dataset, &[(0, 0)]).unwrap();
    prefetch(&pin, &dataset, &[2]);
    source.break_once(1);
    assert!(matches!(assign(&pin, &dataset, &[(0, 1)]), Err(Error::Io(_))));
    assert_rows_intact(&pin, &dataset, &[Some(0)]);
}

fn a_pin_takes_back_the_farthest_of_the_look_ahead_before_it_disturbs_a_viewer(backend: &Backend) {
    let (dataset, _) = dataset_of_pages(&[200; 8]);
    let cache = backend.cache(BUDGET);
    let viewer = cache.view(&dataset, 0, "viewer").unwrap().unwrap();
    let pin = rows(&cache, &dataset, 1);
    prefetch(&pin, &dataset, &[4, 3, 4, 2, 1, 5]);
    cache.trim().unwrap();
    assert_eq!(held(&cache, &dataset), [0, 1, 2, 3, 4]);

    let _evaluation = cache.pin(&dataset, &[6, 7], "evaluation").unwrap();
    assert!(viewer.is_holding());
    assert_eq!(held(&cache, &dataset), [0, 3, 4, 6, 7]);
    assert!(!assign(&pin, &dataset, &[(0, 4)]).unwrap());
    assert!(assign(&pin, &dataset, &[(0, 2)]).unwrap());
}

fn bad_rows_are_named(backend: &Backend) {
    let (dataset, _) = dataset_of_pages(&[1, 1]);
    let cache = backend.cache(BUDGET);
    let pin = rows(&cache, &dataset, 2);
    for (changes, cause) in [
        (&[(0, 0), (2, 0)], "no environment or slot 2; their ids are below 2"),
        (&[(1, 0), (1, 1)], "environment 1 is named twice"),
        (&[(0, 0), (1, 2)], "no clip 2"),
    ] {
        let why = assign(&pin, &dataset, changes).unwrap_err().to_string();
        assert!(why.contains(cause), "{why}");
    }
    assign(&pin, &dataset, &[(0, 1)]).unwrap();
    assert_rows_intact(&pin, &dataset, &[Some(1), None]);
}

const SIZES: [u64; 8] = [1, 1, 2, 3, 5, 8, 10, 21];
const CAPACITY: u64 = 32;
const ROWS: u32 = 5;

#[derive(Clone, Debug)]
enum Step {
    Assign(Vec<(u32, u32)>),
    Prefetch(Vec<u32>),
    /// In place of the earlier pin.
    Pin(Vec<u32>),
    Trim,
}

fn step() -> impl Strategy<Value = Step> {
    let clip = || 0..SIZES.len() as u32;
    prop_oneof![
        5 => btree_map(0..ROWS, clip(), 0..4).prop_map(|it| Step::Assign(Vec::from_iter(it))),
        3 => vec(clip(), 0..8).prop_map(Step::Prefetch),
        2 => btree_set(clip(), 0..3).prop_map(|it| Step::Pin(Vec::from_iter(it))),
        1 => Just(Step::Trim),
    ]
}

/// Whatever is loaded ahead, a change succeeds just if the clips in use and two tables fit.
fn fits(rows: &[Option<u32>], pinned: &[u32]) -> bool {
    let clips: BTreeSet<&u32> = rows.iter().flatten().chain(pinned).collect();
    clips.into_iter().map(|&clip| SIZES[clip as usize]).sum::<u64>() + 2 <= CAPACITY
}

proptest! {
    #[test]
    fn only_the_clips_in_use_decide_what_fits(steps in vec(step(), 0..30)) {
        static DATASET: std::sync::OnceLock<Arc<Dataset>> = std::sync::OnceLock::new();
        let dataset = DATASET.get_or_init(|| dataset_of_pages(&SIZES).0);
        let cache = Backend::Cpu.cache(bytes(CAPACITY));
        let pin = rows(&cache, dataset, ROWS);
        let mut rows = vec![None; ROWS as usize];
        let mut other = cache.pin(dataset, &[], "").unwrap();
        for step in steps {
            match step {
                Step::Assign(changes) => {
                    let mut next = rows.clone();
                    changes.iter().for_each(|&(row, clip)| next[row as usize] = Some(clip));
                    let is_assigned = assign(&pin, dataset, &changes).is_ok();
                    assert_eq!(is_assigned, fits(&next, &other.clips()));
                    rows = if is_assigned { next } else { rows };
                }
                Step::Prefetch(upcoming) => prefetch(&pin, dataset, &upcoming),
                Step::Pin(clips) => {
                    drop(other);
                    let pinned = cache.pin(dataset, &clips, "");
                    assert_eq!(pinned.is_ok(), fits(&rows, &clips));
                    other = pinned.or_else(|_| cache.pin(dataset, &[], "")).unwrap();
                }
                Step::Trim => cache.trim().unwrap(),
            }
            Backend::Cpu.audit(&cache);
        }
        assert_rows_intact(&pin, dataset, &rows);
        assert_intact(&other, dataset, &other.clips());
        drop((pin, other));
        assert_eq!(cache.accounts().held_bytes, 0);
    }
}
