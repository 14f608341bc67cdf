//! Long work that Ctrl-C ends.

use std::panic::resume_unwind;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use motiondeck_cache::Cancel;
use pyo3::prelude::*;

const POLL: Duration = Duration::from_millis(50);
/// How long cancelled work has to clean up. If it is stuck on a disk, a server or another process,
/// it is left to do that by itself.
const GRACE: Duration = Duration::from_millis(500);
/// As much as a main thread has, for the readers of nested formats.
const STACK_BYTES: usize = 8 << 20;

/// Runs `work` on another thread, so that this one can run Python's signal handlers. If one
/// raises, the work is cancelled and whatever it made is dropped.
pub fn interruptible<T: Send + 'static>(
    py: Python,
    work: impl FnOnce() -> T + Send + 'static,
) -> PyResult<T> {
    let cancel = Cancel::default();
    let (sender, mut receiver) = mpsc::channel();
    let watched = cancel.clone();
    let worker = thread::Builder::new().name("motiondeck".into()).stack_size(STACK_BYTES);
    let worker = worker.spawn(move || drop(sender.send(watched.watch(work))))?;
    // By `&mut`, since a receiver can be sent to another thread but not shared with one.
    let wait = |receiver: &mut Receiver<T>, time| py.detach(move || receiver.recv_timeout(time));
    loop {
        match wait(&mut receiver, POLL) {
            Ok(done) => return Ok(done),
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => {
                resume_unwind(worker.join().expect_err("only a panic sends nothing"))
            }
        }
        if let Err(raised) = py.check_signals() {
            cancel.cancel();
            drop(wait(&mut receiver, GRACE));
            return Err(raised);
        }
    }
}
