//! Between those who sample and whoever keeps the ledger, which may be another process.

#![expect(unsafe_code, reason = "declares the contract that sampling relies on")]

use std::sync::Arc;

use motiondeck_shared::error::{Error, Result};
use motiondeck_shared::report::{CacheStats, HolderStats};

use crate::arena::{Arena, Fence};
use crate::cache::Residency;
use crate::dataset::Dataset;
use crate::pin::Wishlist;
use crate::span::Span;

/// One device's cache: this process's own, or a server's whose memory it has mapped.
pub trait Keeper: Send + Sync {
    /// `cpu` or `cuda:N`, as this process numbers its GPUs.
    fn device(&self) -> String;

    /// Loads clips and writes their table: all of them, or none.
    fn hold_clips(
        &self,
        dataset: &Arc<Dataset>,
        wishlist: &Wishlist,
        owner: &str,
    ) -> Result<Box<dyn Tenure>>;

    /// Writes a table of empty rows, for clips of one skeleton.
    fn hold_rows(
        &self,
        dataset: &Arc<Dataset>,
        skeleton: u32,
        rows: u32,
        owner: &str,
    ) -> Result<Box<dyn RowTenure>>;

    /// The accounts and the holders, at one instant.
    fn report(&self) -> Result<(CacheStats, Vec<HolderStats>)>;

    /// The place of a clip that is in the dataset.
    fn locate(&self, dataset: &Arc<Dataset>, clip: u32) -> Result<Residency>;

    /// Drops every unheld clip, and gives back every slab with no held page. Waits for no holder.
    fn trim(&self) -> Result<()>;
}

/// A table and the clips in it, held until this is dropped.
///
/// # Safety
/// The table and its clips are written, and stay mapped in the arena and unchanged until this is
/// dropped and its fences are passed. Only [`RowTenure::assign`] changes them.
pub unsafe trait Tenure: Send + Sync {
    /// Where this process sees the pages.
    fn arena(&self) -> &dyn Arena;

    /// Where the table is.
    fn table(&self) -> Span;

    /// Keeps the pages from reuse until a stream has passed `fence`.
    fn guard_with(&self, fence: Arc<dyn Fence>);

    /// Says that it is about to be dropped, so that a new pin waits for its room.
    fn retire(&self);
}

/// The tenure of a table whose rows change.
pub trait RowTenure: Tenure {
    /// Puts a clip in each of some distinct rows. Nothing may read the table meanwhile.
    fn assign(&self, dataset: &Arc<Dataset>, seats: &[Seat]) -> Result<Assigned, Unassigned>;

    /// Loads a few more of the upcoming clips, nearest first, and lets go of those that are no
    /// longer upcoming. Any pin takes them back. True if another call would load more.
    fn foresee(&self, dataset: &Arc<Dataset>, upcoming: &[u32]) -> Result<bool>;

    /// Says that a CUDA graph has the table's address, so that no assignment may move it.
    fn anchor(&self) {}
}

/// A row, and the id of the clip to put in it.
pub type Seat = (u32, u32);

/// How an assignment went.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Assigned {
    /// Whether it had to wait for a clip to load.
    pub stalled: bool,
}

/// A failed assignment.
#[derive(Clone, Debug, PartialEq)]
pub enum Unassigned {
    /// Every row is as it was.
    Kept(Error),
    /// Its rows have lost their clips, and the table may not be read until they have new ones.
    Lost(Error),
}

impl From<Error> for Unassigned {
    fn from(error: Error) -> Self {
        Self::Kept(error)
    }
}
