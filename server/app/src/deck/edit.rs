//! Changing which clips a deck has. Pins and samplers keep the dataset that they saw.

use std::sync::{Arc, PoisonError};

use motiondeck_cache::Dataset;
use motiondeck_shared::motion::Motion;

use super::{Deck, Opened};
use crate::Variant;
use crate::error::{Error, Result};

impl Deck {
    /// Takes up what has changed in its sources or on its server. New clips get new ids, and a
    /// changed clip keeps its own.
    pub fn refresh(&self) -> Result<()> {
        self.revise(|current| self.0.origin.refresh(&current.dataset)).map(drop)
    }

    /// Adds a clip for the skeleton that has as many dofs as it does, and gives its id.
    #[doc(hidden)]
    pub fn add(&self, name: &str, motion: &Motion) -> Result<u32> {
        if name.is_empty() {
            return Err(Error::Query("a clip's name is empty; give it one".into()));
        }
        let add = |dataset: &Dataset| {
            Ok(dataset.with_added(name, skeleton_for(dataset, name, motion)?, motion)?)
        };
        Ok(self.edit("add", add)?.id_bound() - 1)
    }

    /// Removes a clip. Its id is never used again.
    #[doc(hidden)]
    pub fn remove(&self, id: u32) -> Result<()> {
        self.edit("remove", |dataset| Ok(dataset.without(id)?)).map(drop)
    }

    /// Its sources imported another way, in the same cache.
    #[doc(hidden)]
    pub fn variant(&self, variant: &Variant) -> Result<Self> {
        let (origin, opened) = self.0.origin.variant(variant)?;
        Ok(Self::assemble(self.0.home.clone(), origin, opened))
    }

    fn edit(
        &self,
        verb: &str,
        change: impl FnOnce(&Dataset) -> Result<Dataset>,
    ) -> Result<Arc<Dataset>> {
        if !self.0.origin.is_embedded() {
            return Err(Error::Query(format!(
                "a connected deck cannot {verb} clips, since its server numbers them; use `open`"
            )));
        }
        self.revise(|now| Ok(Opened { dataset: Arc::new(change(&now.dataset)?), ..now }))
    }

    fn revise(&self, successor: impl FnOnce(Opened) -> Result<Opened>) -> Result<Arc<Dataset>> {
        let _alone = self.0.revising.lock().unwrap_or_else(PoisonError::into_inner);
        let next = successor(self.opened(Opened::clone))?;
        let dataset = Arc::clone(&next.dataset);
        *self.0.opened.write().unwrap_or_else(PoisonError::into_inner) = next;
        Ok(dataset)
    }
}

fn skeleton_for(dataset: &Dataset, name: &str, motion: &Motion) -> Result<u32> {
    let mut ids: Vec<u32> = dataset.live_ids().map(|id| dataset[id].skeleton).collect();
    ids.sort_unstable();
    ids.dedup();
    let (frames, values) = (motion.frames(), motion.dof_pos.len());
    if ids.len() > 1 {
        ids.retain(|&id| dataset.skeletons()[id as usize].dof_count() * frames == values);
    }
    match ids[..] {
        [id] => Ok(id),
        _ => Err(Error::Query(format!(
            "cannot add `{name}`: {} of the deck's skeletons have its {} dofs; add it to a deck \
             of its robot alone",
            ids.len(),
            values / frames.max(1)
        ))),
    }
}
