//! Tests of the whole cache. They live inside the crate so that they can recount the ledger.
//!
//! Shuttle's locks work only under its scheduler, so that feature runs its own tests alone.

#[cfg(not(feature = "shuttle"))]
mod backend;
#[cfg(not(feature = "shuttle"))]
mod blending;
#[cfg(not(feature = "shuttle"))]
mod compact;
#[cfg(not(feature = "shuttle"))]
pub mod cuda;
#[cfg(not(feature = "shuttle"))]
mod cuda_caller;
#[cfg(not(feature = "shuttle"))]
mod cuda_capture;
#[cfg(not(feature = "shuttle"))]
mod deck_file;
#[cfg(not(feature = "shuttle"))]
mod deck_format;
#[cfg(not(feature = "shuttle"))]
mod device_inputs;
pub(crate) mod fixtures;
#[cfg(not(feature = "shuttle"))]
mod model;
#[cfg(not(feature = "shuttle"))]
mod promises;
#[cfg(not(feature = "shuttle"))]
mod random_cache;
#[cfg(not(feature = "shuttle"))]
mod random_ledger;
#[cfg(not(feature = "shuttle"))]
mod revisions;
#[cfg(not(feature = "shuttle"))]
mod rows;
#[cfg(not(feature = "shuttle"))]
mod sampling;
#[cfg(feature = "shuttle")]
mod schedules;
#[cfg(not(feature = "shuttle"))]
mod tracking;
#[cfg(not(feature = "shuttle"))]
mod variety;
