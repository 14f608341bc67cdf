//! The cache's rules, written as naively as possible: no pages, no totals, only lists to scan.

use std::collections::{BTreeMap, BTreeSet};

use crate::ledger::{Ledger, Priority, bytes};

#[derive(Debug, PartialEq)]
pub enum Verdict {
    Admitted,
    Wait,
    Refused,
}

#[derive(Clone)]
pub struct Holder {
    pub priority: Priority,
    pub clips: BTreeSet<u32>,
    pub table: u64,
}

#[derive(Default)]
pub struct Model {
    capacity: u64,
    sizes: Vec<u64>,
    pub holders: BTreeMap<usize, Holder>,
    /// Least recently released first.
    resident: Vec<u32>,
    pub loaded: BTreeSet<u32>,
    hits: u64,
    pub misses: u64,
    evictions: u64,
}

impl Model {
    pub fn new(capacity: u64, sizes: &[u64]) -> Self {
        Self { capacity, sizes: sizes.to_vec(), ..Self::default() }
    }

    pub fn admit(&mut self, name: usize, new: Holder) -> Verdict {
        let fits = |model: &Self, priority| {
            model.pages(model.at_least(priority).chain([&new])) <= model.capacity
        };
        if !fits(
            self,
            if new.priority == Priority::Pinned { Priority::Pinned } else { Priority::Transient },
        ) {
            return Verdict::Refused;
        }
        while !fits(self, Priority::Viewer) {
            let pinned = clips_of(self.at_least(Priority::Pinned).chain([&new]));
            let viewed = &clips_of(self.at_least(Priority::Viewer)) - &pinned;
            let largest = viewed.into_iter().max_by_key(|&clip| self.sizes[clip as usize]).unwrap();
            for (name, holder) in self.holders.clone() {
                if holder.priority == Priority::Viewer && holder.clips.contains(&largest) {
                    self.release(name);
                }
            }
        }
        if !fits(self, Priority::Transient) {
            return Verdict::Wait;
        }

        for &clip in &new.clips {
            if self.resident.contains(&clip) {
                self.hits += 1;
            } else {
                self.misses += 1;
                self.resident.push(clip);
            }
        }
        self.holders.insert(name, new);
        while self.resident_pages() > self.capacity {
            self.evictions += 1;
            self.forget(self.unheld()[0]);
        }
        Verdict::Admitted
    }

    pub fn release(&mut self, name: usize) {
        let Some(holder) = self.holders.remove(&name) else { return };
        for clip in holder.clips {
            if self.unheld().contains(&clip) {
                let loaded = self.loaded.contains(&clip);
                self.forget(clip);
                if loaded {
                    self.resident.push(clip);
                    self.loaded.insert(clip);
                }
            }
        }
    }

    pub fn trim(&mut self) {
        self.unheld().into_iter().for_each(|clip| self.forget(clip));
    }

    pub fn assert_agrees(&self, ledger: &Ledger) {
        ledger.recount();
        let stats = ledger.stats();
        let held = clips_of(self.holders.values());
        assert_eq!(ledger.eviction_order(), self.unheld());
        assert_eq!(ledger.holders(Priority::Transient, None).len(), self.holders.len());
        assert_eq!(stats.resident_bytes, bytes(self.resident_pages()));
        assert_eq!(stats.held_bytes, bytes(self.pages(self.holders.values())));
        assert_eq!(
            (stats.resident_clips, stats.held_clips),
            (self.resident.len() as u64, held.len() as u64)
        );
        assert_eq!(
            (stats.hits, stats.misses, stats.evictions),
            (self.hits, self.misses, self.evictions)
        );
    }

    fn at_least(&self, priority: Priority) -> impl Iterator<Item = &Holder> + Clone {
        self.holders.values().filter(move |holder| holder.priority >= priority)
    }

    fn pages<'a>(&self, holders: impl Iterator<Item = &'a Holder> + Clone) -> u64 {
        let clips = clips_of(holders.clone()).into_iter().map(|clip| self.sizes[clip as usize]);
        clips.chain(holders.map(|holder| holder.table)).sum()
    }

    fn resident_pages(&self) -> u64 {
        let clips = self.resident.iter().map(|&clip| self.sizes[clip as usize]);
        clips.chain(self.holders.values().map(|holder| holder.table)).sum()
    }

    fn unheld(&self) -> Vec<u32> {
        let held = clips_of(self.holders.values());
        self.resident.iter().copied().filter(|clip| !held.contains(clip)).collect()
    }

    fn forget(&mut self, clip: u32) {
        self.resident.retain(|&other| other != clip);
        self.loaded.remove(&clip);
    }
}

fn clips_of<'a>(holders: impl Iterator<Item = &'a Holder>) -> BTreeSet<u32> {
    holders.flat_map(|holder| holder.clips.iter().copied()).collect()
}
