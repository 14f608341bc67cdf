//! Finding the clips that move like a given one.

use std::sync::Arc;

use motiondeck_cache::sync::lock;
use motiondeck_import::similar::{Features, Part};
use motiondeck_shared::error::Result;

use super::Deck;

impl Deck {
    /// The ids of the `count` other clips that move most like `clip`, nearest first. Only clips with
    /// the same bodies count. The first call reads every clip whose features are not in the store.
    pub fn similar(&self, clip: u32, count: usize) -> Result<Vec<u32>> {
        let features = self.features()?;
        features.dataset().clip(clip)?;
        let parts = features.parts();
        let query = parts.partition_point(|part| part.id < clip);
        let nearest = features.nearest(query, &Vec::from_iter(0..parts.len()), count);
        Ok(nearest.into_iter().map(|(at, _)| parts[at].id).collect())
    }

    /// The features of the live clips, in the order of their ids.
    fn features(&self) -> Result<Arc<Features>> {
        let dataset = self.dataset();
        let known = lock(&self.local().features).clone();
        if let Some(known) = known.filter(|known| Arc::ptr_eq(known.dataset(), &dataset)) {
            return Ok(known);
        }
        let parts = dataset.live_ids().map(|id| Part::whole(&dataset, id)).collect();
        let features = Arc::new(Features::of(dataset, parts, self.store_folder().as_deref())?);
        *lock(&self.local().features) = Some(Arc::clone(&features));
        Ok(features)
    }
}
