//! Attached mode: one server keeps the caches, and the processes of its machine sample from them.
//!
//! Clients ask over a Unix socket for clips to be held. The server loads them and writes their
//! tables, and clients read those in place, so a sample involves the server in no way.

pub mod address;
mod client;
pub mod outbox;
pub mod peer;
pub mod protocol;
pub mod wire;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use self::client::connect;

/// Ignores poison, because pins release in `Drop`, where a second panic would abort the trainer.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
