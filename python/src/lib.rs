//! `motiondeck._native`: the part of the Python package that is written in Rust.

use pyo3::prelude::*;

#[pymodule(name = "_native")]
fn native(module: &Bound<PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))
}
