//! Searching, filtering and sorting the whole dataset for a viewer's clip list.

use std::cmp::Ordering;
use std::sync::Arc;

use motiondeck_cache::{Dataset, Residency};
use motiondeck_deck::Deck;
use motiondeck_import::check::Scanner;
use motiondeck_shared::error::Result;
use motiondeck_shared::quality::Faults;
use motiondeck_shared::wire::{self, Entry, Order, Page, Quality, Selection};

use super::memo::Memo;
use super::survey::{Survey, Verdicts};

/// What every viewer's list shares.
#[derive(Default)]
pub struct Lister {
    /// The names, by id.
    lowercase: Memo<Vec<String>>,
    survey: Survey,
}

/// What a selection may ask of each clip, at one instant.
struct Facts {
    dataset: Arc<Dataset>,
    residencies: Vec<Residency>,
    verdicts: Verdicts,
    /// By id, where a trainer has reported.
    rates: Vec<Option<f32>>,
}

impl Lister {
    pub fn page(
        &self,
        deck: &Deck,
        selection: &Selection,
        (offset, limit): (u32, u32),
        shown: Option<u32>,
    ) -> Result<Page> {
        let facts = self.facts(deck, selection);
        let ids = self.select(&facts, selection);
        let entry = |&id: &u32| {
            let failure_rate = facts.rates[id as usize];
            Ok(Entry { clip: deck.clip(id)?, faults: facts.verdicts.of(id), failure_rate })
        };
        let rows =
            ids.iter().skip(offset as usize).take(limit.min(wire::MAX_LISTED_CLIPS) as usize);
        Ok(Page {
            total: ids.len() as u32,
            entries: rows.map(entry).collect::<Result<_>>()?,
            shown: ids.iter().copied().zip(0..).find(|&(id, _)| Some(id) == shown),
            unscanned: if selection.needs_scan() { facts.verdicts.unscanned() } else { 0 },
        })
    }

    /// The selected clips in their order, and how many a scan that it depends on has yet to reach.
    pub fn ids(&self, deck: &Deck, selection: &Selection) -> (Vec<u32>, u32) {
        let facts = self.facts(deck, selection);
        let unscanned = if selection.needs_scan() { facts.verdicts.unscanned() } else { 0 };
        (self.select(&facts, selection), unscanned)
    }

    /// For the dataset as it is now.
    pub fn scanner(&self, deck: &Deck) -> Arc<Scanner> {
        self.survey.scanner(&deck.dataset())
    }

    fn facts(&self, deck: &Deck, selection: &Selection) -> Facts {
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
        let verdicts = self.survey.verdicts(&dataset, selection.thresholds, selection.needs_scan());
        Facts { dataset, residencies, verdicts, rates }
    }

    fn select(&self, facts: &Facts, selection: &Selection) -> Vec<u32> {
        let names = self.lowercase(&facts.dataset);
        let search = selection.search.to_lowercase();
        let is_wanted =
            |&id: &u32| names[id as usize].contains(&search) && facts.fit(id, selection);
        let mut ids: Vec<u32> = facts.dataset.live_ids().filter(is_wanted).collect();
        ids.sort_by(|&a, &b| {
            if !selection.reversed {
                facts.compare(a, b, selection.order)
            } else {
                facts.compare(b, a, selection.order)
            }
        });
        ids
    }

    fn lowercase(&self, dataset: &Arc<Dataset>) -> Arc<Vec<String>> {
        let names = dataset.clips().iter().map(|clip| clip.name.to_lowercase());
        self.lowercase.of(dataset, || names.collect())
    }
}

impl Facts {
    fn fit(&self, id: u32, selection: &Selection) -> bool {
        let duration = self.dataset[id].duration();
        let has = |quality| {
            self.verdicts.of(id).is_some_and(|faults| match quality {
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
        let place = |id: u32| self.residencies[id as usize];
        let kinds = |id| self.verdicts.of(id).into_iter().flat_map(Faults::iter).count();
        match order {
            Order::Id => a.cmp(&b),
            Order::Name => self.dataset[a].name.cmp(&self.dataset[b].name),
            Order::Length => self.dataset[b].duration().total_cmp(&self.dataset[a].duration()),
            Order::Residency => (place(b).holds > 0, place(b).resident)
                .cmp(&(place(a).holds > 0, place(a).resident)),
            Order::Faults => kinds(b).cmp(&kinds(a)),
            Order::FailureRate => self.rate(b).total_cmp(&self.rate(a)),
        }
    }

    /// Below zero if no trainer has reported on it.
    fn rate(&self, id: u32) -> f32 {
        self.rates[id as usize].unwrap_or(-1.0)
    }
}
