//! `motiondeck._native`: the part of the Python package that is written in Rust.
//!
//! Python knows the array libraries, and lends their arrays to this half, which checks them and does
//! the work with the GIL released.

mod arguments;
mod arrays;
mod dataset;
mod deck;
mod errors;
mod evaluator;
mod interrupt;
mod logging;
mod open;
mod pin;
mod process;
mod sampler;
mod table;
mod tracker;

// Its locks rely on the GIL: see `process`.
#[pyo3::pymodule(name = "_native", gil_used = true)]
mod native {
    use std::ffi::OsString;
    use std::process::ExitCode;

    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::{
        arguments::{check_skeleton, read_manifest},
        arrays::{DeviceArray, ManagedTensor, Stream, copy_to_host},
        dataset::Dataset,
        deck::{Deck, Server},
        evaluator::Evaluator,
        open::{connect, max_budget, open, option_keys, parse_size},
        pin::Pin,
        sampler::Sampler,
        table::table,
        tracker::Tracker,
    };

    /// Runs the command line, and gives its exit status.
    #[pyfunction]
    fn run_command(py: Python, arguments: Vec<OsString>) -> u8 {
        let code = py.detach(|| motiondeck::cli::run(arguments));
        // An `ExitCode` does not tell its number.
        (0..=u8::MAX).find(|&number| ExitCode::from(number) == code).unwrap_or(1)
    }

    #[pymodule_init]
    fn init(module: &Bound<PyModule>) -> PyResult<()> {
        motiondeck_import::progress::enable();
        // Handlers run in reverse order, so `logging`, imported first, shuts down after ours has run.
        module.py().import("logging")?;
        let stop_logging = wrap_pyfunction!(crate::logging::stop_logging, module)?;
        module.py().import("atexit")?.call_method1("register", (stop_logging,))?;
        module.add("__version__", env!("CARGO_PKG_VERSION"))
    }
}
