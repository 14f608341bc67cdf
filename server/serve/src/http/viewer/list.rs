//! Searching, filtering and sorting the whole dataset for a viewer's clip list.

use std::cmp::Ordering;
use std::sync::Arc;

use motiondeck_cache::{Dataset, Residency};
use motiondeck_deck::ServedDeck;
use motiondeck_shared::error::Result;
use motiondeck_shared::quality::Faults;
use motiondeck_shared::wire::{self, Entry, Order, Page, Quality, Selection};

use super::scan::{PerDataset, Scan, Scans};

/// What every viewer's list shares.
#[derive(Default)]
pub struct Lister {
    /// The clips' names, by id.
    lowercase: PerDataset<Vec<String>>,
    pub scans: Scans,
}

/// What a selection can filter and sort by, for each clip at one instant.
struct Snapshot {
    dataset: Arc<Dataset>,
    residencies: Vec<Residency>,
    scan: Option<Arc<Scan>>,
    /// Failure rates by id, where a trainer has reported any.
    rates: Vec<Option<f32>>,
}

impl Lister {
    pub fn page(
        &self,
        deck: &ServedDeck,
        selection: &Selection,
        offset: u32,
        limit: u32,
        shown: Option<u32>,
    ) -> Result<Page> {
        let snapshot = self.snapshot(deck, selection);
        let ids = self.select(&snapshot, selection);
        let entry = |&id: &u32| {
            let failure_rate = snapshot.rates[id as usize];
            Ok(Entry { clip: deck.clip(id)?, faults: snapshot.faults(id), failure_rate })
        };
        let rows =
            ids.iter().skip(offset as usize).take(limit.min(wire::MAX_LISTED_CLIPS) as usize);
        Ok(Page {
            total: ids.len() as u32,
            entries: rows.map(entry).collect::<Result<_>>()?,
            shown: ids.iter().copied().zip(0..).find(|&(id, _)| Some(id) == shown),
            unscanned: snapshot.unscanned(selection),
        })
    }

    /// The selected clips in their order, and how many clips a scan that they depend on has left.
    pub fn ids(&self, deck: &ServedDeck, selection: &Selection) -> (Vec<u32>, u32) {
        let snapshot = self.snapshot(deck, selection);
        (self.select(&snapshot, selection), snapshot.unscanned(selection))
    }

    fn snapshot(&self, deck: &ServedDeck, selection: &Selection) -> Snapshot {
        let dataset = deck.dataset();
        let mut residencies = vec![Residency { resident: false, holds: 0 }; dataset.clips().len()];
        for cache in deck.caches() {
            for (anywhere, here) in residencies.iter_mut().zip(cache.residencies(&dataset)) {
                anywhere.resident |= here.resident;
                anywhere.holds += here.holds;
            }
        }
        let mut rates = vec![None; dataset.clips().len()];
        for (&id, tally) in deck.journal().tallies().iter().filter(|(id, _)| dataset.is_live(**id))
        {
            rates[id as usize] = Some(tally.rate());
        }
        let scan = self.scans.get(&dataset, selection.thresholds, selection.needs_scan());
        Snapshot { dataset, residencies, scan, rates }
    }

    fn select(&self, snapshot: &Snapshot, selection: &Selection) -> Vec<u32> {
        let lowercase = snapshot.dataset.clips().iter().map(|clip| clip.name.to_lowercase());
        let names = self.lowercase.get(&snapshot.dataset, || lowercase.collect());
        let search = selection.search.to_lowercase();
        let is_wanted =
            |&id: &u32| names[id as usize].contains(&search) && snapshot.matches(id, selection);
        let mut ids: Vec<u32> = snapshot.dataset.live_ids().filter(is_wanted).collect();
        ids.sort_by(|&a, &b| {
            let order = snapshot.compare(a, b, selection.order);
            if selection.reversed { order.reverse() } else { order }
        });
        ids
    }
}

impl Snapshot {
    fn unscanned(&self, selection: &Selection) -> u32 {
        self.scan.as_ref().filter(|_| selection.needs_scan()).map_or(0, |scan| scan.unscanned())
    }

    fn faults(&self, id: u32) -> Option<Faults> {
        self.scan.as_ref()?.faults(id)
    }

    fn matches(&self, id: u32, selection: &Selection) -> bool {
        let duration = self.dataset[id].duration();
        let has = |quality| {
            self.faults(id).is_some_and(|faults| match quality {
                Quality::Clean => faults.is_empty(),
                Quality::Flagged => !faults.is_empty(),
                Quality::Has(fault) => faults.contains(fault),
            })
        };
        selection.shortest.is_none_or(|shortest| duration >= shortest)
            && selection.longest.is_none_or(|longest| duration <= longest)
            && selection.resident.is_none_or(|it| it == self.residencies[id as usize].resident)
            && selection.quality.is_none_or(has)
            && selection.failing_over.is_none_or(|least| self.rate(id) > least)
    }

    fn compare(&self, a: u32, b: u32, order: Order) -> Ordering {
        let residency = |id: u32| self.residencies[id as usize];
        let kinds = |id| self.faults(id).into_iter().flat_map(Faults::iter).count();
        match order {
            Order::Id => a.cmp(&b),
            Order::Name => self.dataset[a].name.cmp(&self.dataset[b].name),
            Order::Length => self.dataset[b].duration().total_cmp(&self.dataset[a].duration()),
            Order::Residency => (residency(b).holds > 0, residency(b).resident)
                .cmp(&(residency(a).holds > 0, residency(a).resident)),
            Order::Faults => kinds(b).cmp(&kinds(a)),
            Order::FailureRate => self.rate(b).total_cmp(&self.rate(a)),
        }
    }

    /// A clip's failure rate, or -1 if no trainer has reported on it.
    fn rate(&self, id: u32) -> f32 {
        self.rates[id as usize].unwrap_or(-1.0)
    }
}
