//! Reading with no pin: from the cache if the clips fit, and otherwise from the store.

use motiondeck_cache::ViewerHold;
use motiondeck_shared::query::Rows;
use motiondeck_shared::sample::Outputs;

use super::Deck;
use crate::error::Result;
use crate::{Query, Sample, SampleOptions, Times};

impl Deck {
    /// Every frame of one clip, with the frame number as the first axis.
    #[doc(hidden)]
    pub fn read_clip(&self, id: u32, options: &SampleOptions) -> Result<Sample> {
        let frames: Vec<i64> = (0..self.dataset().clip(id)?.frames.into()).collect();
        self.read(&Query::new(&vec![id; frames.len()], Times::Frames(&frames)), options)
    }

    pub(crate) fn read(&self, query: &Query, options: &SampleOptions) -> Result<Sample> {
        let (dataset, mut sample) = (self.dataset(), Sample::default());
        if let Some(cache) = self.caches().first() {
            cache.read(&dataset, query, options, &mut sample)?;
            return Ok(sample);
        }
        let (rows, (_, plan)) = (Rows::new(query)?, dataset.plan(query.clips, options)?);
        dataset.check_alike(query.clips, &plan)?;
        // A hold in the server's cache could cost another process its pin.
        dataset.read_through(&plan, &rows, &mut Outputs::of(&mut sample, &plan, &rows))?;
        Ok(sample)
    }

    /// `None` if pins leave no room for the clip.
    pub(crate) fn view(&self, clip: u32) -> Result<Option<ViewerHold>> {
        let Some(cache) = self.caches().first() else { return Ok(None) };
        Ok(cache.view(&self.dataset(), clip, "viewer")?)
    }
}
