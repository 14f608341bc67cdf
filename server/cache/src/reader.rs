//! Sampling from a held table, which pins and rosters do alike.

#![expect(unsafe_code, reason = "hands a tenure's pages to its arena")]

use std::sync::Arc;

use cudarc::driver::sys::CUstream;
use motiondeck_shared::error::{Error, Result};
use motiondeck_shared::plan::Plan;
use motiondeck_shared::query::{Query, Rows, SampleOptions};
use motiondeck_shared::sample::{Outputs, Sample};

use crate::arena::{Call, SampleFailure};
use crate::cuda::{DeviceArrays, Streams};
use crate::dataset::Dataset;
use crate::keeper::Tenure;
use crate::table::{TableLayout, TableView};

/// Held clips, found by key: a pin's keys are dataset ids, and a roster's are row numbers.
pub trait Reader: Send + Sync {
    /// The clip that decides a call's skeleton and channels, given the call's first key if the host
    /// knows it. Pass it to [`Dataset::plan`].
    fn model(&self, first: Option<u32>) -> Result<(Arc<Dataset>, u32)>;

    /// Samples into host memory. Takes no lock that another holder's load holds.
    fn fill(&self, plan: (u32, &Plan), rows: &Rows, out: Outputs) -> Result<()>;

    /// Queues one launch and returns: no copy, no device allocation and no wait. The pages are not
    /// reused until the stream has passed it.
    ///
    /// The host never sees the inputs, so a bad row comes out as NaN and a later call fails.
    ///
    /// # Safety
    /// `stream` is a live stream of the cache's device. The arrays are on that device, as large as
    /// the plan needs, and stay allocated until the stream has passed.
    unsafe fn launch(
        &self,
        stream: CUstream,
        plan: (u32, &Plan),
        arrays: &DeviceArrays,
    ) -> Result<()>;

    /// The streams that it has launched on.
    fn streams(&self) -> &Streams;

    /// Whether a launch has been captured in a CUDA graph. A replay runs no host code, so keep
    /// such a reader until its graphs are done with. Dropping it then waits for the whole GPU.
    fn was_captured(&self) -> bool {
        self.streams().was_captured()
    }

    /// [`Self::fill`], reusing the buffers of `into`. After an error, `into` holds nothing.
    fn sample(&self, query: &Query, options: &SampleOptions, into: &mut Sample) -> Result<()> {
        let mut fill = || {
            let rows = Rows::new(query)?;
            let (dataset, model) = self.model(query.clips.first().copied())?;
            let (skeleton, plan) = dataset.plan(&[model], options)?;
            self.fill((skeleton, &plan), &rows, Outputs::of(into, &plan, &rows))
        };
        fill().inspect_err(|_| *into = Sample::default())
    }
}

/// A tenure in use. Dropping it leaves the pages held until every launch on them has ended.
pub(crate) struct Access<T: Tenure + ?Sized> {
    pub tenure: Box<T>,
    pub streams: Streams,
    layout: TableLayout,
}

impl<T: Tenure + ?Sized> Access<T> {
    /// `layout` is that of the tenure's table.
    pub fn new(tenure: Box<T>, layout: TableLayout) -> Self {
        Self { tenure, streams: Streams::default(), layout }
    }

    /// The fast paths only notice that some row is bad; `explain` finds which, and why.
    pub fn fill(
        &self,
        (skeleton, plan): (u32, &Plan),
        rows: &Rows,
        out: Outputs,
        explain: impl Fn() -> Option<Error>,
    ) -> Result<()> {
        if rows.count() == 0 {
            return Ok(());
        }
        let lost = "the device did not find a clip that is pinned; run `motiondeck doctor`";
        let rejection = || explain().unwrap_or_else(|| Error::device(lost));
        let call = Call { table: self.view(skeleton).map_err(|_| rejection())?, plan, rows };
        // SAFETY: the tenure vouches for the table and its clips.
        unsafe { self.tenure.arena().sample(&call, out) }.map_err(|failure| match failure {
            SampleFailure::Rejected => rejection(),
            SampleFailure::Device(error) => error,
        })
    }

    /// # Safety
    /// As for [`Reader::launch`].
    pub unsafe fn launch(
        &self,
        stream: CUstream,
        (skeleton, plan): (u32, &Plan),
        arrays: &DeviceArrays,
    ) -> Result<()> {
        let arena = self.tenure.arena();
        let table = self.view(skeleton)?;
        // SAFETY: the caller vouches for the stream and the arrays, and `drop` for the pages.
        unsafe { self.streams.launch(arena, stream, &table, plan, arrays) }
    }

    fn view(&self, skeleton: u32) -> Result<TableView> {
        let view = self.layout.view(self.tenure.table(), skeleton);
        view.ok_or_else(|| Error::query(format!("no clip of skeleton {skeleton} is pinned")))
    }
}

impl<T: Tenure + ?Sized> Drop for Access<T> {
    fn drop(&mut self) {
        self.streams.fences().into_iter().for_each(|fence| self.tenure.guard_with(fence));
    }
}
