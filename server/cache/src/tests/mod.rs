//! Tests of the whole cache. They live inside the crate so that they can recount the ledger.
//!
//! Shuttle's locks work only under its scheduler, so that feature runs its own tests alone.

mod fixtures;

std::cfg_select! {
    feature = "shuttle" => {
        mod schedules;
    }
    _ => {
        mod backend;
        mod cuda;
        mod deck_file;
        mod model;
        mod promises;
        mod random_cache;
        mod random_ledger;
        mod sampling;
    }
}
