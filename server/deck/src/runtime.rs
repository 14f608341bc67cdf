//! The process's one tokio runtime, started when serving or a remote source first needs it.

use std::io;
use std::sync::{Mutex, PoisonError};

use tokio::runtime::{Builder, Handle};

/// Handlers hand their work to blocking threads, so a few workers are enough on any machine.
const MOST_WORKERS: usize = 4;

/// A forked child gets a runtime of its own, and leaves its parent's untouched.
pub fn handle() -> io::Result<Handle> {
    static STARTED: Mutex<Option<(u32, &Handle)>> = Mutex::new(None);
    let mut started = STARTED.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some((_, handle)) = started.filter(|&(owner, _)| owner == std::process::id()) {
        return Ok(handle.clone());
    }
    let workers = std::thread::available_parallelism().map_or(1, usize::from).min(MOST_WORKERS);
    let mut builder = Builder::new_multi_thread();
    let runtime =
        builder.worker_threads(workers).thread_name("motiondeck-io").enable_all().build()?;
    // It is never dropped, so neither a process's exit nor a child waits for its threads.
    let handle = Box::leak(Box::new(runtime)).handle();
    *started = Some((std::process::id(), handle));
    Ok(handle.clone())
}
