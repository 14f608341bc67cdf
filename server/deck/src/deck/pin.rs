//! The public pin.

use std::fmt;

use motiondeck_cache::Reader;
use motiondeck_shared::error::Result;
use motiondeck_shared::query::{Query, SampleOptions};
use motiondeck_shared::sample::Sample;

/// Clips that stay resident and unchanged until this is dropped. It may outlive its [`Deck`](crate::Deck).
pub struct Pin(pub motiondeck_cache::Pin);

impl Pin {
    /// The state of pinned clips at the query's times.
    pub fn sample(&self, query: &Query, options: &SampleOptions) -> Result<Sample> {
        let mut sample = Sample::default();
        self.sample_into(query, options, &mut sample)?;
        Ok(sample)
    }

    /// The same, reusing the memory of an earlier answer. After an error, `out` is empty.
    pub fn sample_into(
        &self,
        query: &Query,
        options: &SampleOptions,
        out: &mut Sample,
    ) -> Result<()> {
        self.0.sample(query, options, out)
    }
}

impl fmt::Debug for Pin {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_struct("Pin").finish_non_exhaustive()
    }
}
