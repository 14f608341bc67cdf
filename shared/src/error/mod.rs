//! The one error of every crate.

mod message;

use std::{fmt, io};

use serde::{Deserialize, Serialize};

pub use self::message::{Flag, Message};

/// What went wrong. Each message is one line that says what, where, and how to fix it.
///
/// Match a kind as `Error::Budget { .. }`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[error("{0}")]
#[non_exhaustive]
pub enum Error {
    /// A pin does not fit beside what others hold, and nothing was evicted; or the device has run
    /// out of memory; or the budget is too small for any cache.
    Budget(Message, Limit),
    /// A source or a robot is missing or cannot be read.
    Format(Message),
    /// A file holds no motion at all: it is a robot model, say. A folder scan passes over it.
    NoMotion(Message),
    /// The dataset has no such clip.
    NotFound(Message),
    /// A request holds a bad name, length or number.
    Query(Message),
    /// The device is unusable, or its driver refused.
    Device(Message),
    /// The store or the network failed.
    Io(Message),
    /// The server that keeps the cache or supplies the clips cannot be reached. Pins still work.
    ServerGone(Message),
    /// The pin or sampler was released, or belongs to the process that this one was forked from.
    Released(Message),
    /// The caller cancelled the work, as Ctrl-C does in Python.
    #[error("the work was cancelled")]
    Cancelled,
    /// A bug in motiondeck, such as a panic in a server.
    Internal(Message),
}

/// The result of every fallible call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The limit that an [`Error::Budget`] ran into.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Limit {
    /// The cache's budget.
    Budget,
    /// The device's free memory, although the budget has room.
    Device,
    /// The host's free memory, which a call's own arrays need.
    Host,
}

impl Error {
    /// This error with `place` (a path, a line, a key) in front of its message.
    #[must_use]
    pub fn at(mut self, place: impl fmt::Display) -> Self {
        match &mut self {
            Self::Budget(message, _)
            | Self::Format(message)
            | Self::NoMotion(message)
            | Self::NotFound(message)
            | Self::Query(message)
            | Self::Device(message)
            | Self::Io(message)
            | Self::ServerGone(message)
            | Self::Released(message)
            | Self::Internal(message) => *message = crate::message!("{place}: {message}"),
            Self::Cancelled => {}
        }
        self
    }
}

#[doc(hidden)]
impl Error {
    pub fn budget(message: impl Into<Message>) -> Self {
        Self::Budget(message.into(), Limit::Budget)
    }

    pub fn device_full(message: impl Into<Message>) -> Self {
        Self::Budget(message.into(), Limit::Device)
    }

    pub fn format(message: impl Into<Message>) -> Self {
        Self::Format(message.into())
    }

    pub fn not_found(message: impl Into<Message>) -> Self {
        Self::NotFound(message.into())
    }

    pub fn query(message: impl Into<Message>) -> Self {
        Self::Query(message.into())
    }

    pub fn device(message: impl Into<Message>) -> Self {
        Self::Device(message.into())
    }

    pub fn io(message: impl Into<Message>) -> Self {
        Self::Io(message.into())
    }

    pub fn released(message: impl Into<Message>) -> Self {
        Self::Released(message.into())
    }

    pub fn server_gone(message: impl Into<Message>) -> Self {
        Self::ServerGone(message.into())
    }
}

/// `io::Error::downcast` gives the error back.
impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        Self::other(error)
    }
}
