//! The datasets that clients can ask for: the server's own, its variants, and their older editions.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use motiondeck_cache::{Dataset, Error};
use motiondeck_deck::Deck;
use motiondeck_deck::attached::lock;
use motiondeck_deck::attached::protocol::{Description, Edition, Failure};
use motiondeck_import::Variant;
use motiondeck_shared::codec::encode;
use motiondeck_shared::training::TrainingEvent;

pub struct Library {
    pub deck: Deck,
    /// Each lasts while some client has one of its editions.
    variants: Mutex<Vec<(Variant, Weak<Volume>)>>,
    /// By hash. Each lasts while some client has it, so that its forked workers find it too.
    editions: Mutex<HashMap<u128, Weak<Dataset>>>,
}

/// A variant's deck.
pub struct Volume {
    deck: Deck,
    /// The server's own dataset when it last looked at the sources.
    beside: Mutex<Weak<Dataset>>,
}

/// An edition that a client has.
pub struct Loan {
    pub dataset: Arc<Dataset>,
    /// Keeps them open. Two variants may come out alike, and so share an edition.
    volumes: Vec<Arc<Volume>>,
}

impl Loan {
    /// Takes over what another loan of the same edition keeps open.
    pub fn absorb(&mut self, other: Self) {
        self.volumes.retain(|ours| !other.volumes.iter().any(|theirs| Arc::ptr_eq(ours, theirs)));
        self.volumes.extend(other.volumes);
    }
}

impl Library {
    pub fn new(deck: &Deck) -> Self {
        Self { deck: deck.clone(), variants: Mutex::default(), editions: Mutex::default() }
    }

    /// The latest edition, and what a client is told of it.
    pub fn describe(
        &self,
        variant: Option<&Variant>,
        rescan: bool,
    ) -> Result<(Loan, Vec<u8>), Failure> {
        let (deck, volumes) = self.latest(variant, rescan)?;
        // The listing is not the loan's, since datasets of one hash may differ in weights and order.
        let dataset = deck.dataset();
        let description = Description {
            hash: dataset.hash(),
            listing: dataset.listing(),
            skipped: deck.skipped().to_vec(),
            notes: deck.notes().to_vec(),
            warnings: deck.warnings(),
        };
        Ok((Loan { dataset: self.shelve(&dataset), volumes }, encode(&description)))
    }

    /// The server's deck or a variant, brought up to date, and what keeps it open.
    fn latest(
        &self,
        variant: Option<&Variant>,
        rescan: bool,
    ) -> Result<(Deck, Vec<Arc<Volume>>), Failure> {
        let own = Arc::downgrade(&self.deck.dataset());
        let volume = variant.map(|variant| self.open(variant, &own)).transpose()?;
        let deck = volume.as_ref().map_or(&self.deck, |volume| &volume.deck).clone();
        // What the server has seen of its sources, a variant sees too.
        if rescan || volume.iter().any(|volume| !lock(&volume.beside).ptr_eq(&own)) {
            deck.refresh().map_err(|why| Failure::Import(why.to_string()))?;
            volume.iter().for_each(|volume| lock(&volume.beside).clone_from(&own));
        }
        Ok((deck, Vec::from_iter(volume)))
    }

    /// For a client that had the edition from another connection, perhaps to an earlier server.
    pub fn recover(&self, edition: &Edition) -> Result<Loan, Failure> {
        let variant = edition.variant.as_ref();
        let shelved = lock(&self.editions).get(&edition.hash).cloned();
        if let Some(dataset) = shelved.as_ref().and_then(Weak::upgrade) {
            let volume = variant.and_then(|variant| find(&lock(&self.variants), variant));
            return Ok(Loan { dataset, volumes: Vec::from_iter(volume) });
        }
        let (deck, volumes) = self.latest(variant, false)?;
        let loan = Loan { dataset: self.shelve(&deck.dataset()), volumes };
        if loan.dataset.hash() == edition.hash {
            Ok(loan)
        } else {
            Err(Failure::Refused(Error::server_gone(format!(
                "the server is back with a different dataset (hash {:032x}, not {:032x}), in which \
             ids may mean other clips; restart it with the clips that it had, or call `refresh()` \
             on the deck and then on its samplers, and make drop-in libraries anew",
                loan.dataset.hash(),
                edition.hash
            ))))
        }
    }

    /// Imports the variant unless a client has it.
    fn open(&self, variant: &Variant, beside: &Weak<Dataset>) -> Result<Arc<Volume>, Failure> {
        if let Some(volume) = find(&lock(&self.variants), variant) {
            return Ok(volume);
        }
        // With no lock, since it can take minutes. The store is built once all the same.
        let deck = self.deck.variant(variant).map_err(|why| Failure::Import(why.to_string()))?;
        let mut variants = lock(&self.variants);
        Ok(find(&variants, variant).unwrap_or_else(|| {
            let volume = Arc::new(Volume { deck, beside: beside.clone().into() });
            variants.retain(|(_, volume)| volume.strong_count() > 0);
            variants.push((variant.clone(), Arc::downgrade(&volume)));
            volume
        }))
    }

    /// The one copy of the datasets with this one's hash.
    fn shelve(&self, dataset: &Arc<Dataset>) -> Arc<Dataset> {
        let hash = dataset.hash();
        let mut editions = lock(&self.editions);
        editions.retain(|_, edition| edition.strong_count() > 0);
        editions.get(&hash).and_then(Weak::upgrade).unwrap_or_else(|| {
            editions.insert(hash, Arc::downgrade(dataset));
            Arc::clone(dataset)
        })
    }

    /// Files a trainer's news under the ids of the server's own deck, which the viewer shows.
    pub fn record_event(&self, variant: Option<&Variant>, mut news: TrainingEvent) -> Option<()> {
        if let Some(variant) = variant {
            let from = find(&lock(&self.variants), variant)?.deck.dataset();
            let to = self.deck.dataset();
            let renumber = |id: &mut u32| {
                from.clip(*id).and_then(|it| to.id(&it.name)).map(|new| *id = new).ok()
            };
            match &mut news {
                TrainingEvent::Outcomes(outcomes) => {
                    outcomes.retain_mut(|it| renumber(&mut it.clip).is_some())
                }
                TrainingEvent::Rollout(rollout) => renumber(&mut rollout.clip)?,
            }
        }
        self.deck.record_event(news).ok()
    }
}

fn find(variants: &[(Variant, Weak<Volume>)], wanted: &Variant) -> Option<Arc<Volume>> {
    variants.iter().filter(|(variant, _)| variant == wanted).find_map(|(_, it)| it.upgrade())
}
