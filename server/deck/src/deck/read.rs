//! Reading with no pin: from the cache if the clips fit, and otherwise from the store.

use motiondeck_cache::{Dataset, ViewerHold, fill_unpinned};
use motiondeck_shared::error::Result;
use motiondeck_shared::plan::Plan;
use motiondeck_shared::query::{Query, Rows, SampleOptions, Times};
use motiondeck_shared::sample::{Outputs, Sample};

use super::Deck;

impl Deck {
    /// Every frame of one clip, with the frame number as the first axis.
    #[doc(hidden)]
    pub fn read_clip(&self, id: u32, options: &SampleOptions) -> Result<Sample> {
        let frames: Vec<i64> = (0..self.dataset().clip(id)?.frames.into()).collect();
        self.read(&Query::new(&vec![id; frames.len()], Times::Frames(&frames)), options)
    }

    /// The state of any clips at the query's times. It needs no pin, and no room in the cache.
    pub fn read(&self, query: &Query, options: &SampleOptions) -> Result<Sample> {
        let mut sample = Sample::default();
        let out = &mut sample;
        self.fill(&self.dataset(), query, options, move |plan, rows| Outputs::of(out, plan, rows))?;
        Ok(sample)
    }

    /// [`Self::read`] from one version of the dataset, into the arrays that `outputs` gives.
    pub fn fill<'o>(
        &self,
        dataset: &Dataset,
        query: &Query,
        options: &SampleOptions,
        outputs: impl FnOnce(&Plan, &Rows) -> Outputs<'o>,
    ) -> Result<()> {
        // An attached deck reads the store, since a hold could cost another process its pin.
        fill_unpinned(self.caches().first(), dataset, query, options, outputs)
    }

    /// Holds a clip for a viewer. `None` if pins leave no room for it.
    pub fn view(&self, clip: u32) -> Result<Option<ViewerHold>> {
        let Some(cache) = self.caches().first() else { return Ok(None) };
        cache.view(&self.dataset(), clip, "viewer")
    }
}
