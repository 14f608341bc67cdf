//! Sampling with no pin.

use motiondeck_shared::error::{Error, Limit, Result};
use motiondeck_shared::plan::Plan;
use motiondeck_shared::query::{Query, Rows, SampleOptions};
use motiondeck_shared::sample::Outputs;

use super::Cache;
use crate::arena::Call;
use crate::backend::PinRequest;
use crate::dataset::Dataset;
use crate::ledger::Request;
use crate::span::{Span, pages_for};

/// Samples clips that no pin holds into the arrays that `outputs` gives. The clips are held in
/// `cache` for the call if it has room to spare, and are otherwise read from the store.
#[expect(unsafe_code)]
pub fn fill_unpinned<'o>(
    cache: Option<&Cache>,
    dataset: &Dataset,
    query: &Query,
    options: &SampleOptions,
    outputs: impl FnOnce(&Plan, &Rows) -> Outputs<'o>,
) -> Result<()> {
    // A bad request is refused before it can evict anything.
    let rows = Rows::new(query)?;
    let plan = dataset.plan(query.clips, options)?;
    dataset.check_alike(query.clips, &plan)?;
    let mut out = outputs(&plan, &rows);
    let Some(cache) = cache.filter(|_| rows.count() > 0) else {
        return dataset.read_through(&plan, &rows, &mut out);
    };

    let (clips, layout) = PinRequest::clips(query.clips).resolve(dataset)?;
    let request = Request { owner: "read", clips: &clips, table_pages: pages_for(layout.bytes()) };
    match cache.admit_transient(&request) {
        None => cache.state().ledger.count_misses(clips.len()),
        Some(hold) => match hold.load_table(dataset, &clips, &layout) {
            Err(Error::Budget(_, Limit::Device)) => {}
            Err(error) => return Err(error),
            Ok(()) => {
                let skeleton = dataset[query.clips[0]].skeleton;
                let table = layout.view(Span::on(&hold.table_pages()), skeleton);
                let table = table.expect("the table has its first clip's skeleton");
                // SAFETY: `hold` keeps the table and its clips, and the plan is for their skeleton.
                let filled =
                    unsafe { cache.arena().sample(&Call { table, plan: &plan, rows: &rows }, out) };
                return filled.map_err(|failure| failure.into_error(|| None));
            }
        },
    }
    dataset.read_through(&plan, &rows, &mut out)
}
