//! The library's errors as Python's, in words that suit a Python caller.

use motiondeck::Error;
use motiondeck_shared::error::Message;
use pyo3::prelude::*;

mod class {
    pyo3::import_exception!(motiondeck._errors, Error);
    pyo3::import_exception!(motiondeck._errors, BudgetError);
    pyo3::import_exception!(motiondeck._errors, FormatError);
    pyo3::import_exception!(motiondeck._errors, QueryError);
    pyo3::import_exception!(motiondeck._errors, ReleasedError);
    pyo3::import_exception!(motiondeck._errors, ServerGoneError);
}

/// Flags that are also keywords, each with the values that a message may suggest for it.
const FLAGS: &[(&str, &[&str])] = &[
    ("as-is", &[]),
    ("budget", &[]),
    ("device", &["cpu", "auto"]),
    ("fps", &[]),
    ("host", &[]),
    ("keys", &[]),
    ("layout", &["joints", "bodies"]),
    ("match-joints", &[]),
    ("port", &[]),
    ("resample", &[]),
    ("robot", &[]),
    ("root", &[]),
    ("scale", &[]),
    ("source-joint-order", &["mjcf", "isaac"]),
    ("source-quat", &["xyzw", "wxyz"]),
    ("store", &[]),
    ("strict", &[]),
    ("token", &[]),
    ("no-auth", &[]),
    ("up", &["x", "y", "z"]),
    ("velocities", &["file", "central"]),
];

/// The exception for one of the library's errors. For `map_err`.
pub fn raise<E: Into<Error>>(error: E) -> PyErr {
    let error = error.into();
    let message = with_keywords(&Message::from(&error).with_keywords());
    match error {
        Error::Budget { .. } => class::BudgetError::new_err(message),
        Error::Format { .. } | Error::NoMotion { .. } => class::FormatError::new_err(message),
        Error::NotFound { .. } | Error::Query { .. } => class::QueryError::new_err(message),
        Error::Released { .. } => class::ReleasedError::new_err(message),
        Error::ServerGone { .. } => class::ServerGoneError::new_err(message),
        _ => class::Error::new_err(message),
    }
}

/// A `QueryError`.
pub fn refusal(message: impl Into<String>) -> PyErr {
    class::QueryError::new_err(message.into())
}

/// A `ReleasedError`.
pub fn released(message: impl Into<String>) -> PyErr {
    class::ReleasedError::new_err(message.into())
}

/// Respells `--source-quat wxyz` as `source_quat="wxyz"`. What is in backticks, such as a name or
/// a whole command, stays as it is.
pub fn with_keywords(message: &str) -> String {
    let mut done = String::new();
    let mut rest = message;
    while let Some((before, after)) = rest.split_once("--") {
        done += before;
        let is_quoted = done.matches('`').count() % 2 == 1;
        let starts_word = done.is_empty() || done.ends_with([' ', '(']);
        let (flag, following) = first_word(after);
        rest = after;
        match FLAGS.iter().find(|(known, _)| *known == flag) {
            Some((_, values)) if starts_word && !is_quoted => {
                let (value, beyond) = first_word(following.strip_prefix(' ').unwrap_or_default());
                let (value, unread) = match value {
                    _ if matches!(flag, "as-is" | "match-joints" | "strict" | "no-auth") => {
                        ("True".into(), following)
                    }
                    _ if values.contains(&value) => (format!("{value:?}"), beyond),
                    _ if value.parse::<f64>().is_ok_and(f64::is_finite) => (value.into(), beyond),
                    _ => (String::new(), following),
                };
                done += &format!("{}={value}", flag.replace('-', "_"));
                rest = unread;
            }
            _ => done += "--",
        }
    }
    // A message may quote a name from a file, and tracebacks and warnings go to a terminal.
    (done + rest).replace(char::is_control, " ")
}

fn first_word(text: &str) -> (&str, &str) {
    let is_inside = |c: char| c.is_ascii_alphanumeric() || c == '-' || c == '.';
    let word = &text[..text.find(|c| !is_inside(c)).unwrap_or(text.len())];
    // A full stop is part of a number, but not when it ends the sentence.
    text.split_at(word.trim_end_matches('.').len())
}
