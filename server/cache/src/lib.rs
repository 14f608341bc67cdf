//! Clips on a device under a hard byte budget, with pins that keep held frames in place.
//!
//! The `ledger` decides which pages hold what, and an `arena` (`cpu` or `cuda`) only holds the
//! bytes. [`Cache`] joins the two under a lock, and hands out [`Pin`]s that sample without it.
//!
//! Internal to motiondeck: only the `motiondeck` crate keeps its interface between releases.

mod arena;
mod cache;
mod cancel;
mod catalog;
mod cpu;
pub mod cuda;
mod dataset;
pub mod deck_file;
mod footprint;
pub mod fork;
mod hold;
pub mod host;
mod keeper;
mod ledger;
mod load;
mod pin;
mod reader;
mod refusal;
mod roster;
pub mod sampler;
mod share;
mod simd;
mod source;
mod span;
pub mod sync;
mod table;
mod tenures;
#[cfg(test)]
mod tests;
mod unpinned;

pub use arena::{Arena, Fence};
pub use cache::{Cache, Residency};
pub use cancel::Cancel;
pub use catalog::{Catalog, ClipRecord};
pub use cpu::{threads, with_threads};
pub use dataset::{Dataset, Listing, Repair};
pub use footprint::{Footprint, peak_allocation};
pub use hold::ViewerHold;
pub use keeper::{Assigned, Keeper, RowTenure, Seat, Tenure, Unassigned};
pub use motiondeck_shared::error::{Error, Result};
pub use pin::{Pin, Wishlist};
pub use reader::Reader;
pub use roster::Roster;
pub use share::{Borrower, Mirror, Notice};
pub use simd::level::instruction_set;
pub use source::{BatchResult, ClipRead, ClipSource};
pub use span::{PAGE_BYTES, Span};
