//! Rows whose clips change, and the clips that are loaded ahead for them.

use std::collections::BTreeSet;
use std::sync::Arc;

use motiondeck_shared::error::Limit;
use proptest::collection::{btree_map, btree_set, vec};
use proptest::prelude::*;

use super::backend::{BUDGET, Backend, on_both_backends};
use super::fixtures::{assert_intact, assert_rows_intact, dataset_of_pages};
use crate::ledger::bytes;
use crate::{Cache, Dataset, Error, Reader, Roster};

on_both_backends!(
    promise_1_a_row_keeps_its_clip_through_eviction_and_trim,
    promise_3_an_assignment_that_cannot_fit_changes_nothing,
    promise_4_rows_that_lost_their_clips_in_a_failed_load_cannot_be_read,
    a_failed_load_costs_nothing_where_old_and_new_fit_together,
    a_pin_takes_back_the_farthest_of_the_look_ahead_before_it_disturbs_a_viewer,
    bad_rows_are_named,
);

fn roster(cache: &Cache, dataset: &Arc<Dataset>, rows: u32) -> Roster {
    Roster::new(cache, dataset, 0, rows, "sampler").unwrap()
}

fn foresee(roster: &Roster, dataset: &Arc<Dataset>, upcoming: &[u32]) {
    while roster.foresee(dataset, upcoming).unwrap() {}
}

fn held(cache: &Cache, dataset: &Dataset) -> Vec<u32> {
    dataset.live_ids().filter(|&id| cache.residency(dataset, id).holds > 0).collect()
}

fn promise_1_a_row_keeps_its_clip_through_eviction_and_trim(backend: &Backend) {
    let (dataset, _) = dataset_of_pages(&[300; 6]);
    let cache = backend.cache(BUDGET);
    let roster = roster(&cache, &dataset, 3);
    roster.assign(&dataset, &[(0, 0), (1, 0), (2, 1)]).unwrap();
    roster.assign(&dataset, &[(0, 1)]).unwrap();
    for clip in 2..6 {
        cache.pin(&dataset, &[clip], "other").unwrap();
        cache.trim().unwrap();
        assert_rows_intact(&roster, &dataset, &[Some(1), Some(0), Some(1)]);
    }
    roster.assign(&dataset, &[(1, 1)]).unwrap();
    assert_eq!(held(&cache, &dataset), [1]);
}

fn promise_3_an_assignment_that_cannot_fit_changes_nothing(backend: &Backend) {
    let (dataset, _) = dataset_of_pages(&[400, 400, 600, 100]);
    let cache = backend.cache(BUDGET);
    let roster = roster(&cache, &dataset, 2);
    roster.assign(&dataset, &[(0, 0), (1, 1)]).unwrap();
    let evaluation = cache.pin(&dataset, &[3], "evaluation").unwrap();
    let before = cache.accounts();

    let Err(Error::Budget(why, Limit::Budget)) = roster.assign(&dataset, &[(1, 2)]) else {
        panic!("it fit")
    };
    assert!(why.contains(&format!("need 3.9 MiB ({} bytes)", bytes(1001))), "{why}");
    assert!(why.contains("held by `evaluation` (404.0 KiB); release a pin"), "{why}");
    assert_eq!(cache.accounts(), before);
    assert_rows_intact(&roster, &dataset, &[Some(0), Some(1)]);

    // It fits only if the outgoing clip goes first.
    drop(evaluation);
    roster.assign(&dataset, &[(1, 2)]).unwrap();
    assert_rows_intact(&roster, &dataset, &[Some(0), Some(2)]);
    backend.audit(&cache);
}

fn promise_4_rows_that_lost_their_clips_in_a_failed_load_cannot_be_read(backend: &Backend) {
    let (dataset, source) = dataset_of_pages(&[600, 600]);
    let cache = backend.cache(BUDGET);
    let roster = roster(&cache, &dataset, 1);
    roster.assign(&dataset, &[(0, 0)]).unwrap();
    source.break_once(1);
    assert!(matches!(roster.assign(&dataset, &[(0, 1)]), Err(Error::Io(_))));
    let why = roster.model(None).err().unwrap().to_string();
    assert!(why.contains("environment 0 lost its clip"), "{why}");
    assert_eq!(held(&cache, &dataset), [0; 0]);

    roster.assign(&dataset, &[(0, 1)]).unwrap();
    assert_rows_intact(&roster, &dataset, &[Some(1)]);
}

fn a_failed_load_costs_nothing_where_old_and_new_fit_together(backend: &Backend) {
    let (dataset, source) = dataset_of_pages(&[400; 3]);
    let cache = backend.cache(BUDGET);
    let roster = roster(&cache, &dataset, 1);
    roster.assign(&dataset, &[(0, 0)]).unwrap();
    foresee(&roster, &dataset, &[2]);
    source.break_once(1);
    assert!(matches!(roster.assign(&dataset, &[(0, 1)]), Err(Error::Io(_))));
    assert_rows_intact(&roster, &dataset, &[Some(0)]);
}

fn a_pin_takes_back_the_farthest_of_the_look_ahead_before_it_disturbs_a_viewer(backend: &Backend) {
    let (dataset, _) = dataset_of_pages(&[200; 8]);
    let cache = backend.cache(BUDGET);
    let viewer = cache.view(&dataset, 0, "viewer").unwrap().unwrap();
    let roster = roster(&cache, &dataset, 1);
    foresee(&roster, &dataset, &[4, 3, 4, 2, 1, 5]);
    cache.trim().unwrap();
    assert_eq!(held(&cache, &dataset), [0, 1, 2, 3, 4]);

    let _pin = cache.pin(&dataset, &[6, 7], "evaluation").unwrap();
    assert!(viewer.is_holding());
    assert_eq!(held(&cache, &dataset), [0, 3, 4, 6, 7]);
    assert!(!roster.assign(&dataset, &[(0, 4)]).unwrap().stalled);
    assert!(roster.assign(&dataset, &[(0, 2)]).unwrap().stalled);
}

fn bad_rows_are_named(backend: &Backend) {
    let (dataset, _) = dataset_of_pages(&[1, 1]);
    let cache = backend.cache(BUDGET);
    let roster = roster(&cache, &dataset, 2);
    for (seats, cause) in [
        (&[(0, 0), (2, 0)], "no environment or slot 2; their ids are below 2"),
        (&[(1, 0), (1, 1)], "environment 1 is named twice"),
        (&[(0, 0), (1, 2)], "no clip 2"),
    ] {
        let why = roster.assign(&dataset, seats).unwrap_err().to_string();
        assert!(why.contains(cause), "{why}");
    }
    roster.assign(&dataset, &[(0, 1)]).unwrap();
    assert_rows_intact(&roster, &dataset, &[Some(1), None]);
}

const SIZES: [u64; 8] = [1, 1, 2, 3, 5, 8, 10, 21];
const CAPACITY: u64 = 32;
const ROWS: u32 = 5;

#[derive(Clone, Debug)]
enum Step {
    Assign(Vec<(u32, u32)>),
    Foresee(Vec<u32>),
    /// In place of the earlier pin.
    Pin(Vec<u32>),
    Trim,
}

fn step() -> impl Strategy<Value = Step> {
    let clip = || 0..SIZES.len() as u32;
    prop_oneof![
        5 => btree_map(0..ROWS, clip(), 0..4).prop_map(|it| Step::Assign(Vec::from_iter(it))),
        3 => vec(clip(), 0..8).prop_map(Step::Foresee),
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
let roster = roster(&cache, dataset, ROWS);
let mut rows = vec![None; ROWS as usize];
        let mut pin = cache.pin(dataset, &[], "").unwrap();
        for step in steps {
            match step {
                Step::Assign(seats) => {
                    let mut next = rows.clone();
                    seats.iter().for_each(|&(row, clip)| next[row as usize] = Some(clip));
                    let is_assigned = roster.assign(dataset, &seats).is_ok();
                    assert_eq!(is_assigned, fits(&next, pin.clips()));
                    rows = if is_assigned { next } else { rows };
                }
                Step::Foresee(upcoming) => foresee(&roster, dataset, &upcoming),
                Step::Pin(clips) => {
                    drop(pin);
                    let pinned = cache.pin(dataset, &clips, "");
                    assert_eq!(pinned.is_ok(), fits(&rows, &clips));
                    pin = pinned.or_else(|_| cache.pin(dataset, &[], "")).unwrap();
                }
                Step::Trim => cache.trim().unwrap(),
            }
            Backend::Cpu.audit(&cache);
        }
        assert_rows_intact(&roster, dataset, &rows);
        assert_intact(&pin, dataset, pin.clips());
        drop((roster, pin));
        assert_eq!(cache.accounts().held_bytes, 0);
    }
}
