//! The bytes of a binary file, wherever they lie, and the limits on what they may turn into.

mod budget;
mod cursor;
mod span;

use std::io::{self, ErrorKind};

pub use self::budget::Budget;
pub use self::cursor::Cursor;
pub use self::span::{Packing, Span};
use crate::error::{Error, unreadable};

pub fn truncated() -> Error {
    Error::format("its data ends early, so the file is truncated; copy or download it again")
}

/// Blames the system only for its own errors. The rest are a decompressor's.
pub fn stream_error(error: io::Error) -> Error {
    let error = match error.downcast::<Error>() {
        Ok(ours) => return ours,
        Err(error) => error,
    };
    match error.kind() {
        _ if error.raw_os_error().is_some() => unreadable(error),
        ErrorKind::UnexpectedEof => truncated(),
        _ => Error::format("its compressed data is damaged; copy or download it again"),
    }
}
