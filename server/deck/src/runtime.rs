//! The process's one tokio runtime, started when serving or a remote source first needs it.

use std::io;
use std::sync::Mutex;

use motiondeck_cache::fork::PerProcess;
use motiondeck_cache::sync::lock;
use tokio::runtime::{Builder, Handle, Runtime};

/// Handlers hand their work to blocking threads, so a few workers are enough on any machine.
const MOST_WORKERS: usize = 4;

/// The runtime of the calling process. It is never dropped, so exiting does not wait for it.
pub fn handle() -> io::Result<Handle> {
    static RUNTIME: PerProcess<Mutex<Option<Runtime>>> = PerProcess::new();
    let mut runtime = lock(RUNTIME.get());
    if let Some(runtime) = &*runtime {
        return Ok(runtime.handle().clone());
    }
    let workers = std::thread::available_parallelism().map_or(1, usize::from).min(MOST_WORKERS);
    let mut builder = Builder::new_multi_thread();
    builder.worker_threads(workers).thread_name("motiondeck-io").enable_all();
    Ok(runtime.insert(builder.build()?).handle().clone())
}
