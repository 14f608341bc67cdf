//! What the cache needs from a device: memory by the slab, and a way to sample from it.

#![expect(unsafe_code, reason = "declares the contracts that the ledger upholds")]

use std::ops::Range;
use std::os::fd::BorrowedFd;

use motiondeck_shared::error::{Error, Result};
use motiondeck_shared::plan::Plan;
use motiondeck_shared::query::Rows;
use motiondeck_shared::sample::Outputs;

use crate::cuda::CudaArena;
use crate::span::Image;
use crate::table::TableView;

/// One address range as large as the budget, backed by memory only where a slab is mapped.
///
/// An arena holds bytes and decides nothing. Ranges are byte offsets, in multiples of the device's
/// granularity.
pub trait Arena: Send + Sync {
    /// `cpu` or `cuda:N`.
    fn device(&self) -> String;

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
    unsafe fn write(&self, image: &Image) -> Result<()>;

    /// Fills `out` from the clips in a table.
    ///
    /// # Safety
    /// The table and every clip in it are written, and stay mapped and unchanged meanwhile.
    unsafe fn sample(&self, call: &Call, out: Outputs) -> Result<(), SampleFailure>;

    /// The file that backs it, if it is on the CPU and shared.
    fn memory_file(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    /// Itself, if it is on a GPU.
    fn as_cuda(&self) -> Option<&CudaArena> {
        None
    }
}

/// The inputs of one `sample`. The plan's skeleton is the table view's.
#[derive(Clone, Copy)]
pub struct Call<'a> {
    pub table: TableView,
    pub plan: &'a Plan<'a>,
    pub rows: &'a Rows<'a>,
}

pub enum SampleFailure {
    /// A row's clip is not in the table, has another skeleton or lacks a channel. The pin works
    /// out which.
    Rejected,
    Device(Error),
}

impl From<Error> for SampleFailure {
    fn from(error: Error) -> Self {
        Self::Device(error)
    }
}

/// A point in a device's stream, after work that reads held pages.
pub trait Fence: Send + Sync {
    /// Whether the stream is known to be past it.
    fn passed(&self) -> bool;

    /// Blocks until the stream is past it.
    fn wait(&self) -> Result<()>;
}
