//! Long work that Ctrl-C ends.
//!
//! Python runs signal handlers only when its main thread asks, and a handler may call back into
//! motiondeck. So the work, which holds locks and may be stuck in a system call, runs on a worker
//! thread, while the caller waits and checks for signals.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Mutex;
use std::sync::mpsc::{self, Receiver, SendError, SyncSender};
use std::time::Duration;
use std::{io, thread};

use motiondeck_cache::Cancel;
use motiondeck_cache::fork::PerProcess;
use motiondeck_cache::sync::lock;
use pyo3::prelude::*;

use crate::logging;

/// How long cancelled work has to clean up. Work that is stuck on a disk, a server or another
/// process is left to finish in the background.
const GRACE: Duration = Duration::from_millis(500);
/// How long a worker waits for another job before it exits.
const LINGER: Duration = Duration::from_secs(2);
/// A worker's stack is as large as a main thread's, for the readers of nested formats.
const STACK_BYTES: usize = 8 << 20;

type Job = Box<dyn FnOnce() + Send>;
/// A channel with no buffer, so that sending to a worker that has exited gives the job back.
type Worker = SyncSender<Job>;

static IDLE: PerProcess<Mutex<Vec<Worker>>> = PerProcess::new();

/// Runs `work` with the GIL released. If a signal handler raises, the work is cancelled and
/// whatever it made is dropped.
pub fn interruptible<T: Send + 'static>(
    py: Python,
    work: impl FnOnce() -> T + Send + 'static,
) -> PyResult<T> {
    logging::install();
    let cancel = Cancel::default();
    let watched = cancel.clone();
    let (sender, mut receiver) = mpsc::channel();
    let job = move || drop(sender.send(watched.watch(|| catch_unwind(AssertUnwindSafe(work)))));
    let worker = start(Box::new(job))?;
    // By `&mut`, since a receiver can be sent to another thread but not shared with one.
    let wait = |receiver: &mut Receiver<_>, time| py.detach(move || receiver.recv_timeout(time));
    loop {
        if let Ok(done) = wait(&mut receiver, Cancel::POLL) {
            lock(IDLE.get()).push(worker);
            logging::deliver(py);
            return Ok(done.unwrap_or_else(|panic| resume_unwind(panic)));
        }
        if let Err(raised) = py.check_signals() {
            cancel.cancel();
            py.detach(move || drop(receiver.recv_timeout(GRACE)));
            return Err(raised);
        }
    }
}

/// Gives a job to an idle worker, or to a new one.
fn start(mut job: Job) -> io::Result<Worker> {
    let idle = || lock(IDLE.get()).pop();
    while let Some(worker) = idle() {
        match worker.send(job) {
            Ok(()) => return Ok(worker),
            Err(SendError(unsent)) => job = unsent,
        }
    }
    let (worker, jobs) = mpsc::sync_channel::<Job>(0);
    thread::Builder::new().name("motiondeck".into()).stack_size(STACK_BYTES).spawn(move || {
        job();
        while let Ok(job) = jobs.recv_timeout(LINGER) {
            job();
        }
    })?;
    Ok(worker)
}
