//! Sampling with no pin, into the caller's own arrays.

use std::sync::Arc;

use motiondeck_shared::plan::Plan;
use motiondeck_shared::query::Rows;
use motiondeck_shared::sample::Outputs;

use crate::cache::Cache;
use crate::dataset::Dataset;
use crate::error::{Error, Result};
use crate::pin::{Pin, Wishlist};
use crate::reader::Reader;
use crate::tenures::Held;

impl Cache {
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
                Err(Error::DeviceFull(_)) => {}
                held => return Pin::over(Box::new(held?), dataset, wishlist).fill(plan, rows, out),
            },
            None => self.state().ledger.count_misses(wishlist.clips.len()),
        }
        dataset.read_through(plan.1, rows, &mut out)
    }
}
