//! The libraries' log records, passed to Python's `logging.getLogger("motiondeck")`.
//!
//! A thread that logs may hold a lock that another thread waits for with the GIL, so logging only
//! queues the record. (pyo3-log takes the GIL on the spot.) The queue is emptied when a call returns
//! to Python, or else by a short-lived thread that holds none of our locks.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::thread;
use std::time::Duration;

use log::{Level, LevelFilter, Log, Metadata, Record};
use motiondeck_cache::fork::PerProcess;
use motiondeck_cache::sync::lock;
use pyo3::prelude::*;

/// Records beyond these are dropped while Python does not take them.
const MOST_QUEUED: usize = 1000;
/// Lets a call that is about to return deliver its own records, on its caller's thread.
const DELAY: Duration = Duration::from_millis(50);

#[derive(Default)]
struct Logger {
    queue: Mutex<VecDeque<(Level, String)>>,
    /// Held by a background thread while it is in Python, which is not safe once Python is exiting.
    is_exiting: Mutex<bool>,
}

static LOGGER: PerProcess<Logger> = PerProcess::new();

struct ToPython;

impl Log for ToPython {
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.target().starts_with("motiondeck")
    }

    fn log(&self, record: &Record) {
        if !self.enabled(record.metadata()) {
            return;
        }
        // A record may quote a name from a file, and usually goes to a terminal.
        let text = record.args().to_string().replace(char::is_control, " ");
        let mut queue = lock(&LOGGER.get().queue);
        if queue.is_empty() {
            // If no thread can start, the next call delivers the records.
            let _ = thread::Builder::new().name("motiondeck-log".into()).spawn(deliver_later);
        }
        if queue.len() < MOST_QUEUED {
            queue.push_back((record.level(), text));
        }
    }

    fn flush(&self) {}
}

/// Sends records to Python from now on. Importing the module does not, so that the command line can
/// set a logger of its own.
pub fn install() {
    if log::set_logger(&ToPython).is_ok() {
        log::set_max_level(LevelFilter::Info);
    }
}

/// Passes the queued records to Python.
pub fn deliver(py: Python) {
    let next = || lock(&LOGGER.get().queue).pop_front();
    while let Some((level, text)) = next() {
        let method = level.as_str().to_lowercase().replace("warn", "warning");
        let logger =
            py.import("logging").and_then(|it| it.call_method1("getLogger", ("motiondeck",)));
        if let Err(error) = logger.and_then(|logger| logger.call_method1(method, (text,))) {
            error.write_unraisable(py, None);
        }
    }
}

fn deliver_later() {
    thread::sleep(DELAY);
    let is_exiting = lock(&LOGGER.get().is_exiting);
    if !*is_exiting {
        Python::try_attach(deliver);
    }
}

/// Delivers the last records, and keeps background threads out of Python. It runs at exit.
#[pyfunction]
pub fn stop_logging(py: Python) {
    py.detach(|| *lock(&LOGGER.get().is_exiting) = true);
    deliver(py);
}
