//! The library's error.

use motiondeck_shared::query::QueryError;

/// What went wrong. Each message is one line that says what, where, and how to fix it.
///
/// Match a kind as `Error::Budget { .. }`.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A pin does not fit beside what others hold, and nothing was evicted; or the device has run
    /// out of memory; or the budget is too small for any cache.
    #[error("{0}")]
    #[non_exhaustive]
    Budget(String),
    /// A source or a robot is missing or cannot be read.
    #[error("{0}")]
    #[non_exhaustive]
    Format(String),
    /// The dataset has no such clip.
    #[error("{0}")]
    #[non_exhaustive]
    NotFound(String),
    /// A request holds a bad name, length or number.
    #[error("{0}")]
    #[non_exhaustive]
    Query(String),
    /// The device is unusable, or its driver refused.
    #[error("{0}")]
    #[non_exhaustive]
    Device(String),
    /// The store or the network failed.
    #[error("{0}")]
    #[non_exhaustive]
    Io(String),
    /// The server that keeps the cache or supplies the clips cannot be reached. Pins still work.
    #[error("{0}")]
    #[non_exhaustive]
    ServerGone(String),
}

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

#[doc(hidden)]
impl From<motiondeck_cache::Error> for Error {
    fn from(error: motiondeck_cache::Error) -> Self {
        use motiondeck_cache::Error::*;
        match error {
            Budget(message) | DeviceFull(message) => Self::Budget(message),
            NotFound(message) => Self::NotFound(message),
            Query(QueryError(message)) => Self::Query(message),
            Device(message) => Self::Device(message),
            Store(message) => Self::Io(message),
            ServerGone(message) => Self::ServerGone(message),
        }
    }
}

#[doc(hidden)]
impl From<QueryError> for Error {
    fn from(QueryError(message): QueryError) -> Self {
        Self::Query(message)
    }
}
