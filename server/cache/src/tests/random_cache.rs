//! Random steps on a whole cache, with every held page read back after each.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use motiondeck_shared::error::Limit;
use motiondeck_shared::query::{Query, SampleOptions, Times};
use proptest::collection::{btree_set, vec};
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, TestRunner};

use super::backend::{BUDGET, BUDGET_PAGES, Backend, on_both_backends};
use super::fixtures::{
    Source, assert_intact, assert_matches_reference, dataset_of_pages, frames_on_every_page, read,
};
use super::model::{Holder, Model, Verdict};
use crate::ledger::Priority;
use crate::{Cache, CacheBackend, Dataset, Error, Pin, ViewerHold};

const SIZES: [u64; 12] = [1, 2, 9, 30, 64, 100, 127, 180, 255, 256, 300, 511];

on_both_backends!(the_cache_agrees_with_the_model_after_every_step);

#[derive(Clone, Debug)]
enum Step {
    Pin(BTreeSet<u32>),
    FailedLoad(u32),
    Read(BTreeSet<u32>),
    View(u32),
    Release(Index),
    Trim,
}

fn step() -> impl Strategy<Value = Step> {
    let clip = || 0..SIZES.len() as u32;
    prop_oneof![
        5 => btree_set(clip(), 1..4).prop_map(Step::Pin),
        2 => clip().prop_map(Step::FailedLoad),
        3 => btree_set(clip(), 1..4).prop_map(Step::Read),
        2 => clip().prop_map(Step::View),
        6 => any::<Index>().prop_map(Step::Release),
        1 => Just(Step::Trim),
    ]
}

struct Run<'a> {
    cache: Cache,
    dataset: &'a Arc<Dataset>,
    source: &'a Source,
    model: Model,
    pins: BTreeMap<usize, Pin>,
    viewers: BTreeMap<usize, ViewerHold>,
}

impl Run<'_> {
    fn apply(&mut self, name: usize, step: Step) {
        let list = |clips: &BTreeSet<u32>| clips.iter().copied().collect::<Vec<_>>();
        match step {
            Step::Pin(clips) => {
                match (
                    self.cache.pin(self.dataset, &list(&clips), ""),
                    self.admit(name, Priority::Pinned, clips),
                ) {
                    (Ok(pin), true) => drop(self.pins.insert(name, pin)),
                    (Err(Error::Budget(_, Limit::Budget)), false) => {}
                    (found, expected) => panic!("{:?}, but the model says {expected}", found.err()),
                }
            }
            Step::FailedLoad(clip) if self.model.loaded.contains(&clip) => {}
            Step::FailedLoad(clip) => {
                self.source.break_once(clip);
                let failure = self.cache.pin(self.dataset, &[clip], "").err().unwrap();
                self.source.break_once(u32::MAX);
                let verdict = self.model.admit(
                    name,
                    Holder { priority: Priority::Pinned, clips: [clip].into(), table: 1 },
                );
                self.model.release(name);
                assert_eq!(matches!(failure, Error::Io(_)), verdict == Verdict::Admitted);
            }
            Step::Read(clips) => {
                let (ids, frames) = frames_on_every_page(self.dataset, &list(&clips));
                let query = Query::new(&ids, Times::Frames(&frames));
                let options = SampleOptions::default();
                let found = read(&self.cache, self.dataset, &query, &options);
                assert_matches_reference(&found, self.dataset, &query, &options);
                if !self.admit(name, Priority::Transient, clips.clone()) {
                    self.model.misses += clips.len() as u64;
                }
                self.model.release(name);
            }
            Step::View(clip) => {
                let hold = self.cache.view(self.dataset, clip, "").unwrap();
                assert_eq!(hold.is_some(), self.admit(name, Priority::Viewer, [clip].into()));
                self.viewers.extend(hold.map(|hold| (name, hold)));
            }
            Step::Release(_) if self.model.holders.is_empty() => {}
            Step::Release(which) => {
                let name =
                    *self.model.holders.keys().nth(which.index(self.model.holders.len())).unwrap();
                drop((self.pins.remove(&name), self.viewers.remove(&name)));
                self.model.release(name);
            }
            Step::Trim => {
                self.cache.trim().unwrap();
                self.model.trim();
            }
        }
    }

    /// Admits a holder to the model, and loads its clips.
    fn admit(&mut self, name: usize, priority: Priority, clips: BTreeSet<u32>) -> bool {
        let table = u64::from(priority != Priority::Viewer);
        let admitted = self.model.admit(name, Holder { priority, clips: clips.clone(), table })
            == Verdict::Admitted;
        if admitted {
            self.model.loaded.extend(clips);
        }
        admitted
    }

    fn check(&self) {
        self.model.assert_agrees(&self.cache.state().ledger);
        for (name, pin) in &self.pins {
            assert_intact(
                pin,
                self.dataset,
                &Vec::from_iter(self.model.holders[name].clips.clone()),
            );
        }
        for (name, viewer) in &self.viewers {
            assert_eq!(viewer.is_holding(), self.model.holders.contains_key(name));
        }
    }
}

fn the_cache_agrees_with_the_model_after_every_step(backend: &Backend) {
    let (dataset, source) = dataset_of_pages(&SIZES);
    let evictions = std::cell::Cell::new(0);
    let run = |steps: Vec<Step>| {
        let cache = backend.cache(BUDGET);
        let model = Model::new(BUDGET_PAGES, &SIZES);
        let pins = Default::default();
        let viewers = Default::default();
        let mut run = Run { cache, dataset: &dataset, source: &source, model, pins, viewers };
        for (name, step) in steps.into_iter().enumerate() {
            run.apply(name, step);
            run.check();
            backend.audit(&run.cache);
        }
        evictions.update(|count| count + run.cache.accounts().evictions);
        Ok(())
    };
    // A case here moves megabytes, so it runs an eighth as many as the ledger's test.
    let config = Config {
        failure_persistence: None,
        ..Config::with_cases(Config::default().cases.div_ceil(8))
    };
    TestRunner::new(config).run(&vec(step(), 40..80), run).unwrap();
    assert!(evictions.get() > 0);
}
