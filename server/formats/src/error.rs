//! Helpers for the errors and notes of readers and writers.
//!
//! A message leaves out the file's path, so that a caller can group the files that share it.

use std::io;

pub use motiondeck_shared::error::{Error, Flag, Message, Result};
pub use motiondeck_shared::message;

/// Makes an [`Error::Format`], with the arguments of [`message!`].
macro_rules! invalid {
    ($($message:tt)*) => { $crate::error::Error::format($crate::error::message!($($message)*)) };
}

/// Returns the error that [`invalid!`] makes.
macro_rules! bail {
    ($($message:tt)*) => { return Err($crate::error::invalid!($($message)*)) };
}
pub(crate) use bail;
pub(crate) use invalid;

/// The error for a file that the system failed to supply, as opposed to one whose content is wrong.
pub fn unreadable(error: io::Error) -> Error {
    match error.kind() {
        io::ErrorKind::NotFound => Error::io("no such file; check the path"),
        io::ErrorKind::IsADirectory => Error::io("it is a folder; name a file in it"),
        _ => Error::io(format!("cannot read it: {error}")),
    }
}

/// The message for a file that is `what`, which no reader takes.
pub fn unsupported(what: impl Into<Message>) -> Message {
    message!("it is {}; docs/formats.md lists the formats that motiondeck reads", what.into())
}

/// The advice for a file that does not fit the robot.
pub fn pass_its_robot() -> Message {
    message!("pass the robot that it was made for with {}", Flag::Robot)
}

/// Text from a file, in backquotes and short enough for a message.
pub fn quote(text: &str) -> String {
    match text.char_indices().nth(100) {
        Some((end, _)) => format!("`{}...`", &text[..end]),
        None => format!("`{text}`"),
    }
}

/// Assumptions and warnings about a file, each kept once however many clips or rows raise it.
#[derive(Debug, Default)]
pub struct Notes(pub Vec<Message>);

impl Notes {
    pub fn add(&mut self, note: impl Into<Message>) {
        let note = note.into();
        if !self.0.contains(&note) {
            self.0.push(note);
        }
    }
}
