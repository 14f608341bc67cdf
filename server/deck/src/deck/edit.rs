//! Changing which clips a deck has. Pins and samplers keep the dataset that they saw.

use std::sync::{Arc, PoisonError};
use std::thread;
use std::time::Duration;

use motiondeck_cache::Dataset;
use motiondeck_import::{Variant, check_fps};
use motiondeck_shared::error::{Error, Result};
use motiondeck_shared::motion::Motion;

use super::{Deck, Opened};

/// Short, since whoever asks for a refresh takes the files to be finished.
pub fn let_files_rest() {
    thread::sleep(Duration::from_millis(500));
}

impl Deck {
    /// Takes up what has changed in its sources or on its server. New clips get new ids, and a
    /// changed clip keeps its own. A file that is still being written is left for the next time.
    pub fn refresh(&self) -> Result<()> {
        self.refresh_after(&let_files_rest).map(drop)
    }

    /// Gives what it started from, which of two callers at once is not what either last saw.
    pub(super) fn refresh_after(&self, wait: &dyn Fn()) -> Result<Opened> {
        let mut before = None;
        let revised = self.revise(|now| self.0.origin.refresh(before.insert(now), wait));
        self.opened(Opened::clone).sweep();
        revised.map(|_| before.expect("a revision starts from something"))
    }

    /// Adds a clip for the skeleton that has as many dofs as it does, and gives its id.
    #[doc(hidden)]
    pub fn add(&self, name: &str, motion: &Motion) -> Result<u32> {
        if name.is_empty() {
            return Err(Error::query("a clip's name is empty; give it one"));
        }
        check_fps("`fps`".into(), motion.fps).map_err(Error::query)?;
        let add = |dataset: &Dataset| {
            let skeleton = skeleton_for(dataset, name, motion)?;
            let mut motion = motion.clone();
            motion.unwrap_hinges(&dataset.skeletons()[skeleton as usize]);
            dataset.with_added(name, skeleton, &motion)
        };
        Ok(self.edit("add", add)?.id_bound() - 1)
    }

    /// Removes a clip. Its id is never used again.
    #[doc(hidden)]
    pub fn remove(&self, id: u32) -> Result<()> {
        self.edit("remove", |dataset| dataset.without(id)).map(drop)
    }

    /// Its sources imported another way, in the same cache.
    #[doc(hidden)]
    pub fn variant(&self, variant: &Variant) -> Result<Self> {
        let (origin, opened) = self.0.origin.variant(variant)?;
        let deck = Self::assemble(self.0.home.clone(), origin, opened);
        let mut variants = self.0.variants.lock().unwrap_or_else(PoisonError::into_inner);
        variants.retain(|variant| variant.strong_count() > 0);
        variants.push(Arc::downgrade(&deck.0));
        Ok(deck)
    }

    fn edit(
        &self,
        verb: &str,
        change: impl FnOnce(&Dataset) -> Result<Dataset>,
    ) -> Result<Arc<Dataset>> {
        if !self.0.origin.is_embedded() {
            return Err(Error::query(format!(
                "a connected deck cannot {verb} clips, since its server numbers them; use `open`"
            )));
        }
        self.revise(|now| Ok(Opened { dataset: Arc::new(change(&now.dataset)?), ..now }))
    }

    fn revise(&self, successor: impl FnOnce(Opened) -> Result<Opened>) -> Result<Arc<Dataset>> {
        let _alone = self.0.revising.lock().unwrap_or_else(PoisonError::into_inner);
        let next = successor(self.opened(Opened::clone))?;
        let dataset = Arc::clone(&next.dataset);
        let mut opened = self.0.opened.write().unwrap_or_else(PoisonError::into_inner);
        let last = std::mem::replace(&mut *opened, next);
        // Closing the last reader of a replaced store deletes it, which readers need not wait for.
        drop(opened);
        if !Arc::ptr_eq(&last.dataset, &dataset) {
            self.journal().announce();
        }
        Ok(dataset)
    }
}

fn skeleton_for(dataset: &Dataset, name: &str, motion: &Motion) -> Result<u32> {
    let mut ids = dataset.skeletons_in_use().to_vec();
    let frames = motion.frames();
    let values = motion.dof_pos.len();
    if ids.len() > 1 {
        ids.retain(|&id| dataset.skeletons()[id as usize].dof_count() * frames == values);
    }
    match ids[..] {
        [id] => Ok(id),
        _ => Err(Error::query(format!(
            "cannot add `{name}`: {} of the deck's skeletons have its {} dofs; add it to a deck \
             of its robot alone",
            ids.len(),
            values / frames.max(1)
        ))),
    }
}
