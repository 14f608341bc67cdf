//! Searching, filtering and sorting the whole dataset for a viewer's clip list.

use std::cmp::Ordering;
use std::sync::Arc;

use motiondeck_cache::Residency;
use motiondeck_deck::ServedDeck;
use motiondeck_shared::error::{Error, Result};
use motiondeck_shared::quality::Faults;
use motiondeck_shared::wire::{self, Entry, Order, Page, Quality, Selection};

use super::index::{Index, Scan};

/// A selection, and what it can filter and sort by, for each clip at one instant.
pub struct List<'a> {
    deck: &'a ServedDeck,
    index: Arc<Index>,
    selection: Selection,
    residencies: Vec<Residency>,
    scan: Option<Arc<Scan>>,
    /// Failure rates by id, where a trainer has reported any.
    rates: Vec<Option<f32>>,
}

impl<'a> List<'a> {
    pub fn new(deck: &'a ServedDeck, index: Arc<Index>, selection: Selection) -> Self {
        let dataset = &index.dataset;
        let mut residencies = vec![Residency { resident: false, holds: 0 }; dataset.clips().len()];
        for cache in deck.caches() {
            for (anywhere, here) in residencies.iter_mut().zip(cache.residencies(dataset)) {
                anywhere.resident |= here.resident;
                anywhere.holds += here.holds;
            }
        }
        let mut rates = vec![None; dataset.clips().len()];
        for (&id, tally) in deck.journal().tallies().iter().filter(|it| dataset.is_live(*it.0)) {
            rates[id as usize] = Some(tally.rate());
        }
        let scan = index.scan(selection.thresholds, selection.needs_scan());
        Self { deck, index, selection, residencies, scan, rates }
    }

    pub fn page(&self, offset: u32, limit: u32, shown: Option<u32>) -> Result<Page> {
        // Counted first, so that a list that is said to be complete is.
        let unscanned = self.unscanned();
        let ids = self.ids();
        let entry = |&id: &u32| {
            let failure_rate = self.rates[id as usize];
            Ok(Entry { clip: self.deck.clip(id)?, faults: self.faults(id), failure_rate })
        };
        let limit = limit.min(wire::MAX_LISTED_CLIPS) as usize;
        let entries =
            ids.iter().skip(offset as usize).take(limit).map(entry).collect::<Result<_>>()?;
        let shown = ids.iter().copied().zip(0..).find(|&(id, _)| Some(id) == shown);
        Ok(Page { total: ids.len() as u32, entries, shown, unscanned })
    }

    pub fn manifest(&self) -> Result<String> {
        let why = match (self.unscanned(), &self.ids()[..]) {
            (0, []) => "no clip is listed; loosen the search or the filters".into(),
            (0, ids) => return self.deck.manifest(ids),
            (left, _) => format!("the scan has {left} clips to go; export once it has ended"),
        };
        Err(Error::query(why))
    }

    /// The selected clips, in their order.
    fn ids(&self) -> Vec<u32> {
        let Index { dataset, lowercase, .. } = &*self.index;
        let search = self.selection.search.to_lowercase();
        let is_wanted = |&id: &u32| lowercase[id as usize].contains(&search) && self.matches(id);
        let mut ids: Vec<u32> = dataset.live_ids().filter(is_wanted).collect();
        let reversed = self.selection.reversed;
        ids.sort_by(|&a, &b| if reversed { self.compare(b, a) } else { self.compare(a, b) });
        ids
    }

    /// How many clips a scan that the selection depends on has left.
    fn unscanned(&self) -> u32 {
        self.scan.as_ref().filter(|_| self.selection.needs_scan()).map_or(0, |it| it.unscanned())
    }

    fn faults(&self, id: u32) -> Option<Faults> {
        self.scan.as_ref()?.faults(id)
    }

    fn matches(&self, id: u32) -> bool {
        let selection = &self.selection;
        let duration = self.index.dataset[id].duration();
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

    fn compare(&self, a: u32, b: u32) -> Ordering {
        let dataset = &self.index.dataset;
        let residency = |id: u32| self.residencies[id as usize];
        let kinds = |id| self.faults(id).into_iter().flat_map(Faults::iter).count();
        match self.selection.order {
            Order::Id => a.cmp(&b),
            Order::Name => dataset[a].name.cmp(&dataset[b].name),
            Order::Length => dataset[b].duration().total_cmp(&dataset[a].duration()),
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
