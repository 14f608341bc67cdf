//! What can go wrong in the cache. Each message says what, where and how to fix it.

use motiondeck_shared::query::QueryError;

/// A failed pin, load or sample.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize, thiserror::Error)]
pub enum Error {
    /// The clips do not fit beside what others hold.
    #[error("{0}")]
    Budget(String),
    /// The dataset has no such clip.
    #[error("{0}")]
    NotFound(String),
    /// The request holds a bad name, length or number.
    #[error(transparent)]
    Query(#[from] QueryError),
    /// The device or its driver refused.
    #[error("{0}")]
    Device(String),
    /// The device has no memory for a slab, though the budget has room.
    #[error("{0}")]
    DeviceFull(String),
    /// Stored clips cannot be read or written.
    #[error("{0}")]
    Store(String),
    /// The server that keeps the cache or supplies the clips cannot be reached.
    #[error("{0}")]
    ServerGone(String),
}

impl Error {
    pub(crate) fn query(message: String) -> Self {
        Self::Query(QueryError(message))
    }
}

/// `io::Error::downcast` gives it back.
impl From<Error> for std::io::Error {
    fn from(error: Error) -> Self {
        Self::other(error)
    }
}

/// The cache's result type.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A size for a message. The exact count tells apart sizes that round alike.
pub(crate) fn size(bytes: u64) -> String {
    match bytes {
        0..1024 => format!("{bytes} bytes"),
        _ => format!("{} ({bytes} bytes)", bytesize::ByteSize(bytes)),
    }
}
