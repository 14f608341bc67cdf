//! The seam between a pin and the cache that holds its clips, which may be in another process.

#![expect(unsafe_code, reason = "declares the contract that sampling relies on")]

use std::sync::Arc;

use motiondeck_shared::device::Device;
use motiondeck_shared::error::{Error, Result};
use serde::{Deserialize, Serialize};

use crate::arena::{Arena, Fence};
use crate::cuda::StreamOrder;
use crate::dataset::Dataset;
use crate::ledger::{ClipKey, ClipRequest, Residency, Room};
use crate::span::Span;
use crate::table::TableLayout;

/// One device's cache: this process's own, or a server's whose memory this process has mapped.
///
/// # Safety
/// [`Self::hold`] gives a table for exactly that dataset and request, which only its caller changes
/// or releases.
pub unsafe trait CacheBackend: Send + Sync {
    /// The cache's device, as this process numbers its GPUs.
    fn device(&self) -> Device;

    /// Loads a request's clips and writes their table: all of them, or none.
    fn hold(
        &self,
        dataset: &Arc<Dataset>,
        request: &PinRequest,
        owner: &str,
    ) -> Result<Arc<dyn PinnedTable>>;

    /// The residency of a clip that is in the dataset.
    fn locate(&self, dataset: &Arc<Dataset>, clip: u32) -> Result<Residency>;

    /// Drops every unheld clip, and gives back every slab with no held page. Waits for no holder.
    fn trim(&self) -> Result<()>;
}

/// What a new pin holds.
#[derive(Clone, Serialize, Deserialize)]
pub enum PinRequest {
    /// Clips by id, sorted and distinct.
    Clips(Vec<u32>),
    /// Rows that are empty at first.
    Rows {
        /// The id of the skeleton that every row's clip will have.
        skeleton: u32,
        /// How many rows there are.
        count: u32,
    },
}

impl PinRequest {
    /// A request for clips that are given in any order, with any repeats.
    pub fn clips(clips: &[u32]) -> Self {
        let mut ids = clips.to_vec();
        ids.sort_unstable();
        ids.dedup();
        Self::Clips(ids)
    }

    /// Checks the request, and works out its clips' sizes and its table's layout.
    pub(crate) fn resolve(&self, dataset: &Dataset) -> Result<(Vec<ClipRequest>, TableLayout)> {
        match *self {
            Self::Clips(ref ids) if ids.is_sorted_by(|a, b| a < b) => {
                let clips = ids.iter().map(|&id| ClipRequest::of(dataset, id));
                Ok((clips.collect::<Result<_>>()?, TableLayout::of_clips(dataset, ids)))
            }
            Self::Clips(_) => Err(Error::query("a pin's clips must be sorted and distinct")),
            Self::Rows { skeleton, count } => {
                Ok((Vec::new(), TableLayout::of_rows(dataset, skeleton, count)?))
            }
        }
    }
}

/// A table in a cache, and the clips that it points to.
///
/// # Safety
/// The table and its clips are written, and stay mapped and unchanged until the table is dropped,
/// or until it is released and the fences have passed. Only [`StagedRows::commit`] changes them.
pub unsafe trait PinnedTable: Send + Sync {
    /// The arena in which this process sees the pages.
    fn arena(&self) -> &dyn Arena;

    /// Where the table is in the arena.
    fn span(&self) -> Span;

    /// False once the table's server has gone. The table can then be read, but not changed.
    fn is_connected(&self) -> bool {
        true
    }

    /// Whether all these clips are known to be resident.
    fn has_resident(&self, _dataset: &Dataset, _clips: &mut dyn Iterator<Item = u32>) -> bool {
        false
    }

    /// Does the slow and fallible half of changing rows, which is to get the new clips. The table
    /// does not change, and may be read meanwhile.
    fn stage(
        self: Arc<Self>,
        dataset: &Arc<Dataset>,
        changes: RowChanges,
    ) -> Result<Box<dyn StagedRows>>;

    /// The room that the table would have for `clips` once the `outgoing` ones had gone.
    fn room(&self, outgoing: Vec<ClipKey>, clips: Vec<ClipKey>) -> Result<Room>;

    /// See [`Pin::prefetch`](crate::Pin::prefetch).
    fn prefetch(&self, dataset: &Arc<Dataset>, first: u64, from: u64, clips: &[u32])
    -> Result<u64>;

    /// Makes a new pin wait for the table's room, where it would otherwise be refused.
    fn begin_release(&self) {}

    /// Gives up the table and its clips once every fence has passed. Does not wait for the fences.
    fn release(&self, fences: Vec<Arc<dyn Fence>>);
}

/// A change to a table of rows.
#[derive(Clone, Serialize, Deserialize)]
pub struct RowChanges {
    /// Distinct rows, each with the id of its new clip, or `None` to empty it.
    pub rows: Vec<(u32, Option<u32>)>,
    /// The clips that no row is on afterwards.
    pub outgoing: Vec<ClipKey>,
}

/// Row changes whose clips are at hand. Dropping this abandons the changes.
pub trait StagedRows: Send {
    /// Writes the rows, and releases the outgoing clips behind the work that `order` stands for.
    /// Returns whether the changes had to wait for a clip to load.
    ///
    /// # Safety
    /// The table has not been released. Nothing reads it during this call but the work that `order`
    /// stands for, and the outgoing clips are exactly those that no row is on afterwards.
    unsafe fn commit(self: Box<Self>, order: &StreamOrder) -> Result<bool, AssignError>;
}

/// A commit that failed.
#[derive(Debug, Serialize, Deserialize, thiserror::Error)]
#[error("{0}")]
pub enum AssignError {
    /// Every row is as it was.
    Unchanged(#[from] Error),
    /// The device or the server failed part way through, so the table must not be read again.
    Invalidated(Error),
}

impl From<AssignError> for Error {
    fn from(failure: AssignError) -> Self {
        let (AssignError::Unchanged(error) | AssignError::Invalidated(error)) = failure;
        error
    }
}
