//! A dataset's successors.

use std::io;
use std::sync::Arc;

use motiondeck_shared::clip::Layout;

use super::backend::{BUDGET, Backend};
use super::fixtures::{assert_intact, motion, skeleton};
use crate::{BatchResult, CacheBackend, ClipRead, ClipSource, Dataset, Repair};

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

#[test]
fn versions_share_the_records_of_the_clips_that_they_both_have() {
    let files = import(4, &[("b", 1), ("d", 2)]);
    let made = motion(&files.skeletons()[0], 9, 7);
    let first = files.with_added("a", 0, &made).unwrap();
    let last = first.with_added("c", 0, &made).unwrap().without(0).unwrap();
    let last = last.with_added("b", 0, &made).unwrap().without(3).unwrap();
    assert!((0..3).all(|id| std::ptr::eq(&first[id], &last[id])));
    assert!(std::ptr::eq(first.skeletons(), last.skeletons()));
    assert_eq!(names(&last), [None, Some("d"), Some("a"), None, Some("b")]);
    assert_eq!((last.source_order(), last.live_count()), (&[1, 2, 4][..], 3));
    assert_eq!(
        (last.id("b").ok(), last.id("c").ok(), first.id("b").ok()),
        (Some(4), None, Some(0))
    );
}

#[test]
fn only_damage_has_a_store_rebuilt() {
    struct Failing(io::ErrorKind);
    impl ClipSource for Failing {
        fn read(&self, _: &mut [ClipRead]) -> BatchResult {
            Err((0, self.0.into()))
        }
        fn advice(&self) -> String {
            String::new()
        }
    }
    struct Rebuilt(Arc<Dataset>);
    impl Repair for Rebuilt {
        fn copy(&self, _: Option<&Arc<Dataset>>) -> Result<Arc<Dataset>, crate::Error> {
            Ok(Arc::clone(&self.0))
        }
    }
    let sound = import(4, &[("a", 1)]);
    let read = |kind| {
        let failing = Dataset::from_listing(sound.listing(), Arc::new(Failing(kind))).unwrap();
        failing.with_repair(Arc::new(Rebuilt(Arc::clone(&sound)))).read_joined(&[0]).ok()
    };
    assert_eq!(read(io::ErrorKind::InvalidData), Some(bytes(&sound, "a")));
    assert_eq!(read(io::ErrorKind::OutOfMemory), None);
}
