//! `motiondeck._native`: the part of the Python package that is written in Rust.
//!
//! Python knows the array libraries, and lends their arrays to this half, which checks them and does
//! the work with the GIL released.

mod arrays;
mod dataset;
mod deck;
mod errors;
mod interrupt;
mod logging;
mod model;
mod motion;
mod open;
mod options;
mod pin;
mod process;
mod sampler;
mod server;

use std::ffi::OsString;
use std::process::ExitCode;

use pyo3::prelude::*;

/// Runs the command line, and gives its exit status.
#[pyfunction]
fn run_command(py: Python, arguments: Vec<OsString>) -> u8 {
    let code = py.detach(|| motiondeck::cli::run(arguments));
    // An `ExitCode` does not tell its number.
    (0..=u8::MAX).find(|&number| ExitCode::from(number) == code).unwrap_or(1)
}

// Its locks rely on the GIL: see `process`.
#[pymodule(name = "_native", gil_used = true)]
fn native(module: &Bound<PyModule>) -> PyResult<()> {
    module.add_class::<arrays::DeviceArray>()?;
    module.add_class::<arrays::ManagedTensor>()?;
    module.add_class::<dataset::Dataset>()?;
    module.add_class::<deck::Deck>()?;
    module.add_class::<options::Options>()?;
    module.add_class::<arrays::DeviceCopier>()?;
    module.add_class::<pin::Pin>()?;
    module.add_class::<sampler::Sampler>()?;
    module.add_class::<server::Server>()?;
    module.add_function(wrap_pyfunction!(arrays::copy_to_host, module)?)?;
    module.add_function(wrap_pyfunction!(model::check_skeleton, module)?)?;
    module.add_function(wrap_pyfunction!(model::read_manifest, module)?)?;
    module.add_function(wrap_pyfunction!(open::connect, module)?)?;
    module.add_function(wrap_pyfunction!(open::open, module)?)?;
    module.add_function(wrap_pyfunction!(open::option_keys, module)?)?;
    module.add_function(wrap_pyfunction!(open::parse_size, module)?)?;
    module.add_function(wrap_pyfunction!(run_command, module)?)?;
    // Handlers run in reverse order, so `logging`, imported first, shuts down after ours has run.
    module.py().import("logging")?;
    let stop_logging = wrap_pyfunction!(logging::stop_logging, module)?;
    module.py().import("atexit")?.call_method1("register", (stop_logging,))?;
    module.add("__version__", env!("CARGO_PKG_VERSION"))
}
