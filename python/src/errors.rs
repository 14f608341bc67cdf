//! The library's errors as Python's exceptions, with options spelled as keywords.

use motiondeck::Error;
use motiondeck_shared::error::{Limit, Message};
use pyo3::exceptions::PyMemoryError;
use pyo3::prelude::*;

mod class {
    pyo3::import_exception!(motiondeck._errors, Error);
    pyo3::import_exception!(motiondeck._errors, BudgetError);
    pyo3::import_exception!(motiondeck._errors, FormatError);
    pyo3::import_exception!(motiondeck._errors, QueryError);
    pyo3::import_exception!(motiondeck._errors, ReleasedError);
    pyo3::import_exception!(motiondeck._errors, ServerGoneError);
}

/// The exception for one of the library's errors.
pub fn raise<E: Into<Error>>(error: E) -> PyErr {
    let error = error.into();
    let message = Message::from(&error).with_keywords();
    match error {
        Error::Budget(_, Limit::Host) => PyMemoryError::new_err(message),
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
