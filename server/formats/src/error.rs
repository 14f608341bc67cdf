//! The one error of this crate.

use std::io;

pub(crate) type Result<T, E = FormatError> = std::result::Result<T, E>;

/// Why a file cannot be read: the cause, its place in the file and the fix, on one line.
///
/// It leaves out the file's path, so that a caller can group files that fail alike.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct FormatError {
    message: String,
    cause: Cause,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Cause {
    Content,
    Io,
    Stray,
}

impl FormatError {
    /// Whether the system failed to supply the file, as opposed to its content being wrong.
    pub fn is_io(&self) -> bool {
        self.cause == Cause::Io
    }

    /// Whether the file holds no motion at all, so that a folder scan passes over it in silence.
    pub fn is_stray(&self) -> bool {
        self.cause == Cause::Stray
    }

    pub(crate) fn new(message: impl AsRef<str>) -> Self {
        // Messages quote files, which must not break the line or drive the terminal.
        Self { message: message.as_ref().replace(char::is_control, " "), cause: Cause::Content }
    }

    /// For a file that holds no motion at all, such as a robot model or prose.
    pub(crate) fn stray(message: impl AsRef<str>) -> Self {
        Self { cause: Cause::Stray, ..Self::new(message) }
    }

    /// For a file that is `what`, which no reader takes.
    pub(crate) fn unsupported(what: &str) -> Self {
        Self::new(format!("it is {what}; docs/formats.md lists the formats that motiondeck reads"))
    }

    /// Says where in the file the error is.
    pub(crate) fn at(self, place: impl std::fmt::Display) -> Self {
        Self { cause: self.cause, ..Self::new(format!("{place}: {self}")) }
    }
}

impl From<io::Error> for FormatError {
    fn from(error: io::Error) -> Self {
        let message = match error.kind() {
            io::ErrorKind::NotFound => "no such file; check the path".into(),
            io::ErrorKind::IsADirectory => "it is a folder; name a file in it".into(),
            _ => format!("cannot read it: {error}"),
        };
        Self { message, cause: Cause::Io }
    }
}

/// Returns a [`FormatError`] with this message.
macro_rules! bail {
    ($($message:tt)*) => {
        return Err($crate::FormatError::new(format!($($message)*)))
    };
}
pub(crate) use bail;

/// Text from a file, in backquotes and short enough for a message.
pub(crate) fn quote(text: &str) -> String {
    match text.char_indices().nth(100) {
        Some((end, _)) => format!("`{}...`", &text[..end]),
        None => format!("`{text}`"),
    }
}
