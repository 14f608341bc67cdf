//! Clips on a device under a hard byte budget, with pins that keep held frames in place.
//!
//! The modules are layers, and each uses only those before it:
//!
//! 1. `labels`, `dataset` and `deck_file`: which clips there are, and their bytes.
//! 2. `ledger`: which pages hold what. `table`: how a kernel finds a pin's clips.
//! 3. `arena`, with `simd`, `cpu` and `cuda`: the bytes on a device, and the kernels that sample them.
//! 4. `backend`: what a pin asks of a cache. `cache` answers it from a ledger and an arena.
//! 5. `pin`: clips held in place, which are sampled and tracked without the cache's locks.
//! 6. `sampler`: draws from a whole dataset into a pin's rows. `evaluator`: scores a policy on a pin's clips.
//!
//! Internal to motiondeck: only the `motiondeck` crate keeps its interface between releases.

mod arena;
pub mod array;
mod backend;
mod cache;
mod cancel;
mod catalog;
mod cpu;
pub mod cuda;
mod dataset;
pub mod deck_file;
mod evaluator;
mod footprint;
pub mod fork;
pub mod host;
pub mod labels;
mod ledger;
mod pin;
pub mod sampler;
mod simd;
mod source;
mod span;
pub mod sync;
mod table;
#[cfg(test)]
mod tests;

pub use arena::{Arena, Fence};
pub use backend::{AssignError, CacheBackend, PinRequest, PinnedTable, RowChanges, StagedRows};
pub use cache::{Cache, Importer, SlabEvent, ViewerHold, fill_unpinned};
pub use cancel::Cancel;
pub use catalog::{Catalog, ClipRecord};
pub use cpu::{threads, with_threads};
pub use dataset::{Dataset, Listing, Repair};
pub use evaluator::{Evaluator, EvaluatorInputs};
pub use footprint::{Footprint, peak_allocation};
pub use ledger::{ClipKey, Residency, Room};
pub use motiondeck_shared::error::{Error, Result};
pub use pin::{
    Call, DeviceBatch, InPlaceTracker, Inputs, Pin, Pins, Tracker, TrackerInputs, step_on_gpu,
};
pub use simd::level::instruction_set;
pub use source::{BatchResult, ClipRead, ClipSource};
pub use span::{PAGE_BYTES, Span};
