//! A server as the origin of a deck.

use std::sync::{Arc, PoisonError, RwLock};

use motiondeck_cache::Dataset;
use motiondeck_import::Variant;
use motiondeck_shared::error::Result;
use motiondeck_shared::training::TrainingEvent;

use super::outbox::Outbox;
use super::protocol::Index;
use super::supplier::Supplier;
use crate::deck::{Opened, Origin};

pub struct Remote {
    supplier: Supplier,
    outbox: Outbox,
    /// Names the clips that news is about.
    latest: RwLock<Arc<Dataset>>,
}

impl Remote {
    pub fn open(supplier: Supplier) -> Result<(Arc<dyn Origin>, Opened)> {
        let opened = fetch(&supplier)?;
        let outbox = Outbox::new(&supplier.server);
        let latest = Arc::clone(&opened.dataset).into();
        Ok((Arc::new(Self { supplier, outbox, latest }), opened))
    }
}

impl Origin for Remote {
    fn refresh(&self, current: &Opened, _wait: &dyn Fn()) -> Result<Opened> {
        let current = &current.dataset;
        let mut opened = fetch(&self.supplier)?;
        if !continues(&opened.dataset, current) {
            opened.dataset = Arc::new(current.revised(&opened.dataset)?);
        }
        *self.latest.write().unwrap_or_else(PoisonError::into_inner) = Arc::clone(&opened.dataset);
        Ok(opened)
    }

    /// The server has the source files, so its import is exact.
    fn variant(&self, variant: &Variant) -> Result<(Arc<dyn Origin>, Opened)> {
        Self::open(Supplier { variant: Some(variant.clone()), ..self.supplier.clone() })
    }

    fn forward(&self, news: &TrainingEvent) {
        self.outbox.post(news, &self.latest.read().unwrap_or_else(PoisonError::into_inner));
    }
}

fn fetch(supplier: &Supplier) -> Result<Opened> {
    let Index { listing, skipped, warnings } = supplier.index()?;
    let source = Arc::new(supplier.source(&listing.catalog));
    let dataset = Arc::new(Dataset::from_listing(listing, source)?);
    Ok(Opened { dataset, skipped: skipped.into(), notes: Arc::default(), warnings, basis: None })
}

/// Whether every id still means what it did, which may not be so once the server has restarted.
fn continues(fresh: &Dataset, old: &Dataset) -> bool {
    let catalog = &fresh.listing().catalog;
    let old_catalog = &old.listing().catalog;
    catalog.layout == old_catalog.layout
        && catalog.skeletons.starts_with(&old_catalog.skeletons)
        && catalog.channel_sets.starts_with(&old_catalog.channel_sets)
        && fresh.id_bound() >= old.id_bound()
        && old.clips().iter().zip(fresh.clips()).all(|(old, fresh)| old.name == fresh.name)
}
