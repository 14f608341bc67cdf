//! What the cache needs from a device: memory by the slab, and a way to sample from it.

#![expect(unsafe_code, reason = "declares the contracts that the ledger upholds")]

use std::any::Any;
use std::ops::Range;

use motiondeck_shared::device::Device;
use motiondeck_shared::error::{Error, Result};
use motiondeck_shared::plan::Plan;
use motiondeck_shared::query::Rows;
use motiondeck_shared::sample::Outputs;

use crate::span::{Span, StagingBuffer};
use crate::table::TableView;

/// One address range as large as the budget, backed by memory only where a slab is mapped.
///
/// An arena holds bytes and decides nothing. Ranges are byte offsets, in multiples of the device's
/// granularity.
pub trait Arena: Any + Send + Sync {
    /// Where the memory is.
    fn device(&self) -> Device;

    /// Backs a slab with memory.
    ///
    /// # Safety
    /// The slab is within the arena and is not mapped.
    unsafe fn map(&self, slab: Range<usize>) -> Result<()>;

    /// Gives a slab's memory back.
    ///
    /// # Safety
    /// The slab is mapped, and nothing reads or writes it until it is mapped again.
    unsafe fn unmap(&self, slab: Range<usize>) -> Result<()>;

    /// Copies pages in, and returns once they have arrived.
    ///
    /// # Safety
    /// The pages are mapped, and nothing else reads or writes them meanwhile.
    unsafe fn write(&self, staged: &StagingBuffer) -> Result<()>;

    /// Overwrites rows of a table, each given by its offset, and returns once they have arrived.
    ///
    /// # Safety
    /// The rows are on pages that were written, and nothing else reads or writes them meanwhile.
    unsafe fn write_rows(&self, rows: &[(usize, Span)]) -> Result<()>;

    /// Fills `out` from the clips in a table.
    ///
    /// # Safety
    /// The table and every clip in it are written, and stay mapped and unchanged meanwhile.
    unsafe fn sample(&self, call: &Call, out: Outputs) -> Result<(), SampleFailure>;
}

impl dyn Arena {
    /// The arena as its own type, for what only one kind of device can do.
    pub(crate) fn downcast<T: Arena>(&self) -> Option<&T> {
        (self as &dyn Any).downcast_ref()
    }
}

/// The inputs of one `sample`. The plan's skeleton is the table view's.
#[derive(Clone, Copy)]
pub struct Call<'a> {
    pub table: TableView,
    pub plan: &'a Plan<'a>,
    pub rows: &'a Rows<'a>,
}

#[derive(Debug, thiserror::Error)]
pub enum SampleFailure {
    /// A row's clip is not in the table, has another skeleton or lacks a channel. The pin works
    /// out which.
    #[error("the device did not find a clip that is pinned; run `motiondeck doctor`")]
    Rejected,
    #[error(transparent)]
    Device(#[from] Error),
}

impl SampleFailure {
    /// The fast paths only notice that some row is bad. `explain` finds which, and why.
    pub fn into_error(self, explain: impl FnOnce() -> Option<Error>) -> Error {
        match self {
            Self::Rejected => explain().unwrap_or_else(|| Error::device(self.to_string())),
            Self::Device(error) => error,
        }
    }
}

/// A point in a device's stream, after work that reads held pages.
pub trait Fence: Send + Sync {
    /// Whether the stream is known to be past this point.
    fn passed(&self) -> bool;

    /// Blocks until the stream is past this point.
    fn wait(&self) -> Result<()>;
}
