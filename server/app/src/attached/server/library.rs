//! The datasets that clients can ask for: the server's own, its variants, and their older editions.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use motiondeck_cache::{Dataset, Error};
use motiondeck_shared::training::News;

use crate::attached::lock;
use crate::attached::protocol::{Edition, Failure};
use crate::{Deck, Variant};

pub struct Library {
    pub deck: Deck,
    variants: Mutex<Vec<(Variant, Deck)>>,
    /// By hash. Each lasts while some client has it, so that its forked workers find it too.
    editions: Mutex<HashMap<u128, Weak<Dataset>>>,
}

impl Library {
    pub fn new(deck: &Deck) -> Self {
        Self { deck: deck.clone(), variants: Mutex::default(), editions: Mutex::default() }
    }

    /// Imports the variant if no client has asked for it before.
    pub fn open(&self, variant: Option<&Variant>) -> Result<Deck, Failure> {
        let Some(variant) = variant else { return Ok(self.deck.clone()) };
        if let Some(deck) = find(&lock(&self.variants), variant) {
            return Ok(deck);
        }
        // With no lock, since it can take minutes. The store is built once all the same.
        let deck = self.deck.variant(variant).map_err(|why| Failure::Import(why.to_string()))?;
        let mut variants = lock(&self.variants);
        Ok(find(&variants, variant).unwrap_or_else(|| {
            variants.push((variant.clone(), deck.clone()));
            deck
        }))
    }

    /// The one copy of the datasets with this one's hash.
    pub fn shelve(&self, dataset: &Arc<Dataset>) -> Arc<Dataset> {
        let (hash, mut editions) = (dataset.hash(), lock(&self.editions));
        editions.retain(|_, edition| edition.strong_count() > 0);
        editions.get(&hash).and_then(Weak::upgrade).unwrap_or_else(|| {
            editions.insert(hash, Arc::downgrade(dataset));
            Arc::clone(dataset)
        })
    }

    /// For a client that had the edition from another connection, perhaps to an earlier server.
    pub fn recover(&self, edition: &Edition) -> Result<Arc<Dataset>, Failure> {
        let shelved = lock(&self.editions).get(&edition.hash).and_then(Weak::upgrade);
        let dataset = match shelved {
            Some(dataset) => dataset,
            None => self.open(edition.variant.as_ref())?.dataset(),
        };
        match dataset.hash() == edition.hash {
            true => Ok(self.shelve(&dataset)),
            false => Err(Failure::Refused(Error::ServerGone(format!(
                "the server is back with a different dataset (hash {:032x}, not {:032x}), in which \
                 ids may mean other clips; restart it with the clips that it had, or call `refresh()` \
                 on the deck and then on its samplers, and make drop-in libraries anew",
                dataset.hash(),
                edition.hash
            )))),
        }
    }

    /// Files a trainer's news under the ids of the server's own deck, which the viewer shows.
    pub fn take_news(&self, variant: Option<&Variant>, mut news: News) -> Option<()> {
        if let Some(variant) = variant {
            let (from, to) = (find(&lock(&self.variants), variant)?.dataset(), self.deck.dataset());
            let renumber = |id: &mut u32| {
                from.clip(*id).and_then(|it| to.id(&it.name)).map(|new| *id = new).ok()
            };
            match &mut news {
                News::Outcomes(outcomes) => {
                    outcomes.retain_mut(|it| renumber(&mut it.clip).is_some())
                }
                News::Rollout(rollout) => renumber(&mut rollout.clip)?,
            }
        }
        self.deck.take_news(news).ok()
    }
}

fn find(variants: &[(Variant, Deck)], wanted: &Variant) -> Option<Deck> {
    variants.iter().find(|(variant, _)| variant == wanted).map(|(_, deck)| deck.clone())
}
