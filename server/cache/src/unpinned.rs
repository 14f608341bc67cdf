//! Sampling with no pin.

use std::sync::Arc;

use motiondeck_shared::error::{Error, Limit, Result};
use motiondeck_shared::plan::Plan;
use motiondeck_shared::query::{Query, Rows, SampleOptions};
use motiondeck_shared::sample::{Outputs, Sample};

use crate::cache::Cache;
use crate::dataset::Dataset;
use crate::pin::{Pin, Wishlist};
use crate::reader::Reader;
use crate::tenures::Held;

impl Cache {
    /// [`Self::fill`], reusing the buffers of `into`. After a failed read, `into` holds nothing.
    pub fn read(
        &self,
        dataset: &Arc<Dataset>,
        query: &Query,
        options: &SampleOptions,
        into: &mut Sample,
    ) -> Result<()> {
        // A bad request is refused before it can evict anything.
        let rows = Rows::new(query)?;
        let (skeleton, plan) = dataset.plan(query.clips, options)?;
        dataset.check_alike(query.clips, &plan)?;
        self.fill(dataset, (skeleton, &plan), &rows, Outputs::of(into, &plan, &rows))
            .inspect_err(|_| *into = Sample::default())
    }

    /// The clips are held for the call if the budget and the device have room, and otherwise read
    /// from the store. The rows have passed [`Dataset::check_alike`].
    pub fn fill(
        &self,
        dataset: &Arc<Dataset>,
        plan: (u32, &Plan),
        rows: &Rows,
        mut out: Outputs,
    ) -> Result<()> {
        let wishlist = Wishlist::new(dataset, rows.query().clips)?;
        match self.admit_brief(&wishlist.request("read")) {
            Some(hold) => match Held::load(hold, dataset, &wishlist) {
                Err(Error::Budget(_, Limit::Device)) => {}
                held => return Pin::over(Box::new(held?), dataset, wishlist).fill(plan, rows, out),
            },
            None => self.state().ledger.count_misses(wishlist.clips.len()),
        }
        dataset.read_through(plan.1, rows, &mut out)
    }
}
