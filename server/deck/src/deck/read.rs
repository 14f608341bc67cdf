//! Reading with no pin: from the cache if the clips fit, and otherwise from the store.

use std::sync::Arc;

use motiondeck_cache::{Dataset, ViewerHold};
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

    pub fn read(&self, query: &Query, options: &SampleOptions) -> Result<Sample> {
        let dataset = self.dataset();
        let mut sample = Sample::default();
        let rows = Rows::new(query)?;
        let (skeleton, plan) = dataset.plan(query.clips, options)?;
        self.fill(&dataset, (skeleton, &plan), &rows, Outputs::of(&mut sample, &plan, &rows))?;
        Ok(sample)
    }

    /// The same into the caller's arrays, from the dataset that the plan was made for.
    pub fn fill(
        &self,
        dataset: &Arc<Dataset>,
        plan: (u32, &Plan),
        rows: &Rows,
        mut out: Outputs,
    ) -> Result<()> {
        // A bad request is refused before it can evict anything.
        dataset.check_alike(rows.query().clips, plan.1)?;
        match self.caches().first() {
            Some(cache) => cache.fill(dataset, plan, rows, out),
            // A hold in the server's cache could cost another process its pin.
            None => dataset.read_through(plan.1, rows, &mut out),
        }
    }

    /// `None` if pins leave no room for the clip.
    pub fn view(&self, clip: u32) -> Result<Option<ViewerHold>> {
        let Some(cache) = self.caches().first() else { return Ok(None) };
        cache.view(&self.dataset(), clip, "viewer")
    }
}
