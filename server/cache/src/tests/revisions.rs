//! A dataset's successors.

use std::sync::Arc;

use motiondeck_shared::clip::Layout;

use super::backend::{BUDGET, Backend};
use super::fixtures::{assert_intact, motion, skeleton};
use crate::Dataset;

/// Each clip is a name and the seed of its frames.
fn import(bodies: usize, clips: &[(&str, u64)]) -> Arc<Dataset> {
    let skeleton = skeleton(bodies, 0);
    let motions: Vec<_> = clips.iter().map(|&(_, seed)| motion(&skeleton, 9, seed)).collect();
    let named = clips.iter().map(|&(name, _)| name.into()).zip(&motions);
    Arc::new(Dataset::in_memory(&skeleton, Layout::Joints, named).unwrap())
}

fn names(dataset: &Dataset) -> Vec<Option<&str>> {
    (0..dataset.id_bound()).map(|id| Some(dataset.clip(id).ok()?.name.as_str())).collect()
}

fn bytes(dataset: &Dataset, name: &str) -> Vec<u8> {
    let id = dataset.id(name).unwrap();
    let mut bytes = vec![0; dataset[id].bytes as usize];
    dataset.read(id, &mut bytes).unwrap();
    bytes
}

#[test]
fn a_changed_clip_keeps_its_id_and_no_id_is_used_again() {
    let first = import(4, &[("b", 1), ("d", 2), ("f", 3)]);
    let fresh = import(5, &[("f", 4), ("c", 5), ("a", 6), ("b", 1)]);
    let second = first.revised(&fresh).unwrap();
    assert_eq!(names(&second), [Some("b"), None, Some("f"), Some("a"), Some("c")]);
    assert_eq!(second.source_order(), [2, 4, 3, 0]);
    assert_eq!(second.skeleton_of(2).unwrap(), &fresh.skeletons()[0]);
    for name in ["a", "b", "c", "f"] {
        assert_eq!(bytes(&second, name), bytes(&fresh, name));
    }
    let third = second.revised(&first).unwrap();
    assert_eq!(names(&third), [Some("b"), None, Some("f"), None, None, Some("d")]);
    assert_eq!(third.skeletons().len(), 2);
    assert_eq!(first.revised(&first).unwrap().hash(), first.hash());
}

#[test]
fn what_was_added_or_removed_stays_so_through_a_refresh() {
    let files = import(4, &[("b", 1), ("d", 2)]);
    let made = motion(&files.skeletons()[0], 9, 7);
    let edited = files.with_added("a", 0, &made).unwrap().without(0).unwrap();
    let refreshed = edited.revised(&files).unwrap();
    assert_eq!(names(&refreshed), [None, Some("d"), Some("a")]);
    assert_eq!(bytes(&refreshed, "a"), bytes(&import(4, &[("a", 7)]), "a"));
    assert_eq!(refreshed.hash(), edited.hash());
    assert_ne!(files.without(0).unwrap().hash(), import(4, &[("d", 2)]).hash());

    let taken = edited.with_added("d", 0, &made).err().unwrap().to_string();
    assert!(taken.contains("there is a clip named `d`"), "{taken}");
    let clash = edited.revised(&import(4, &[("a", 1)])).err().unwrap().to_string();
    assert!(clash.contains("a new file is named `a`"), "{clash}");
}

#[test]
fn promise_1_a_pin_keeps_a_clip_that_is_removed() {
    let before = import(4, &[("a", 1), ("b", 2)]);
    let cache = Backend::Cpu.cache(BUDGET);
    let pin = cache.pin(&before, &[0], "trainer").unwrap();
    let after = Arc::new(before.without(0).unwrap());
    cache.trim().unwrap();
    assert_intact(&pin, &before, &[0]);
    let why = cache.pin(&after, &[0], "trainer").err().unwrap().to_string();
    assert_eq!(why, "clip 0 (`a`) was removed from the dataset");
}
