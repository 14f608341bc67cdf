//! Clips held in place.

#![expect(unsafe_code, reason = "passes on the contract of a launch")]

use std::sync::Arc;

use cudarc::driver::sys::CUstream;
use motiondeck_shared::error::{Error, Result};
use motiondeck_shared::plan::Plan;
use motiondeck_shared::query::Rows;
use motiondeck_shared::sample::Outputs;

use crate::cuda::{DeviceArrays, Streams};
use crate::dataset::Dataset;
use crate::keeper::{Keeper, Tenure};
use crate::ledger::{Request, Want};
use crate::reader::{Access, Reader};
use crate::span::{PAGE_BYTES, pages_for};
use crate::table::TableLayout;

/// What a pin will need, worked out before the cache is locked.
pub struct Wishlist {
    /// Distinct, in id order.
    pub(crate) clips: Vec<Want>,
    pub(crate) layout: TableLayout,
}

impl Wishlist {
    /// For clips in any order, with any repeats.
    pub fn new(dataset: &Dataset, clips: &[u32]) -> Result<Self> {
        let mut ids = clips.to_vec();
        ids.sort_unstable();
        ids.dedup();
        let clips = ids.iter().map(|&id| Want::of(dataset, id)).collect::<Result<_>>()?;
        Ok(Self { clips, layout: TableLayout::of_clips(dataset, &ids) })
    }

    /// Distinct, in order.
    pub fn ids(&self) -> Vec<u32> {
        self.clips.iter().map(|want| want.key.id).collect()
    }

    /// What the pin takes of a budget, its table included.
    pub fn bytes(&self) -> u64 {
        self.request("").pages() * PAGE_BYTES as u64
    }

    pub(crate) fn request<'a>(&'a self, owner: &'a str) -> Request<'a> {
        Request { owner, clips: &self.clips, table_pages: pages_for(self.layout.bytes()) }
    }
}

/// Clips that stay resident and unchanged until this is dropped.
pub struct Pin {
    pub(crate) access: Access<dyn Tenure>,
    dataset: Arc<Dataset>,
    clips: Vec<u32>,
    has_one_skeleton: bool,
}

impl Pin {
    /// Loads clips and holds them: all of them, or none.
    pub fn new(
        keeper: &dyn Keeper,
        dataset: &Arc<Dataset>,
        clips: &[u32],
        owner: &str,
    ) -> Result<Self> {
        let wishlist = Wishlist::new(dataset, clips)?;
        Ok(Self::over(keeper.hold_clips(dataset, &wishlist, owner)?, dataset, wishlist))
    }

    pub(crate) fn over(tenure: Box<dyn Tenure>, dataset: &Arc<Dataset>, wish: Wishlist) -> Self {
        let clips = wish.ids();
        let has_one_skeleton = wish.layout.skeleton_count() <= 1;
        let access = Access::new(tenure, wish.layout);
        let dataset = Arc::clone(dataset);
        Self { access, dataset, clips, has_one_skeleton }
    }

    /// The dataset as it was when the pin was made.
    pub fn dataset(&self) -> &Arc<Dataset> {
        &self.dataset
    }

    /// Distinct ids, in order.
    pub fn clips(&self) -> &[u32] {
        &self.clips
    }

    /// If not, the host has to see a call's ids to know the shapes of its answer.
    pub fn has_one_skeleton(&self) -> bool {
        self.has_one_skeleton
    }

    /// Says that the pin is about to be dropped, so that a new pin waits for its room and is not
    /// refused. For a pin that calls in progress still share.
    pub fn retire(&self) {
        self.access.tenure.retire();
    }

    fn explain_rejection(&self, clips: &[u32], plan: &Plan) -> Option<Error> {
        if let Err(error) = self.dataset.check_alike(clips, plan) {
            return Some(error);
        }
        let &id = clips.iter().find(|id| self.clips.binary_search(id).is_err())?;
        Some(Error::query(format!(
            "clip {id} (`{}`) is not among the {} pinned; use a pin or lease that holds it",
            self.dataset[id].name,
            self.clips.len()
        )))
    }
}

impl Reader for Pin {
    fn model(&self, first: Option<u32>) -> Result<(Arc<Dataset>, u32)> {
        let any = || self.clips.first().copied().unwrap_or_else(|| self.dataset.first_id());
        Ok((Arc::clone(&self.dataset), first.unwrap_or_else(any)))
    }

    fn fill(&self, plan: (u32, &Plan), rows: &Rows, out: Outputs) -> Result<()> {
        self.access.fill(plan, rows, out, || self.explain_rejection(rows.query().clips, plan.1))
    }

    unsafe fn launch(
        &self,
        stream: CUstream,
        plan: (u32, &Plan),
        arrays: &DeviceArrays,
    ) -> Result<()> {
        // SAFETY: the contracts are the same.
        unsafe { self.access.launch(stream, plan, arrays) }
    }

    fn streams(&self) -> &Streams {
        &self.access.streams
    }
}
