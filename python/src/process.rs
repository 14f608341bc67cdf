//! Objects that Python's threads share and close, in a process that may fork.
//!
//! A lock of this crate is held only with the GIL, and never across a call into Python. Python forks
//! with the GIL held too, so a child never inherits one that is locked.
//!
//! Whatever may wait for a load runs with the GIL released, and that includes destructors.

use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use motiondeck_cache::fork::ForkGuard;
use motiondeck_cache::sync::lock;
use pyo3::prelude::*;

use crate::errors::released;

/// A value that is dropped with the GIL released, since that may wait for a load, a server or the GPU.
pub struct Detached<T: Send>(Option<T>);

impl<T: Send> Detached<T> {
    pub fn new(value: T) -> Self {
        Self(Some(value))
    }
}

impl<T: Send> Deref for Detached<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.as_ref().expect("only the destructor takes the value")
    }
}

impl<T: Send> DerefMut for Detached<T> {
    fn deref_mut(&mut self) -> &mut T {
        self.0.as_mut().expect("only the destructor takes the value")
    }
}

impl<T: Send> Drop for Detached<T> {
    fn drop(&mut self) {
        let value = self.0.take();
        Python::try_attach(|py| py.detach(|| drop(value)));
    }
}

/// Something that a Python object owns until it is closed.
///
/// A forked child can neither use nor drop it, since its locks, threads, sockets and device memory
/// are the parent's.
pub struct Owned<T: Send + Sync> {
    value: ForkGuard<Detached<Mutex<Option<Arc<T>>>>>,
    /// What the value is called, and how to get another, for errors.
    words: (&'static str, &'static str),
}

impl<T: Send + Sync> Owned<T> {
    /// `name` is such as "server", and `fix` such as "serve again".
    pub fn new(value: T, name: &'static str, fix: &'static str) -> Self {
        let slot = Mutex::new(Some(Arc::new(value)));
        Self { value: ForkGuard::new(Detached::new(slot)), words: (name, fix) }
    }

    /// The value. Do not keep it across a call into Python, since [`Self::close`] waits for it.
    pub fn get(&self) -> PyResult<Arc<T>> {
        let (name, fix) = self.words;
        let Some(slot) = self.value.get() else {
            return Err(released(format!(
                "this {name} belongs to the process that this one was forked from; {fix} here"
            )));
        };
        let value = lock(slot).clone();
        value.ok_or_else(|| released(format!("this {name} was released or its deck closed; {fix}")))
    }

    /// Refuses new calls, waits for those in progress, and then drops the value with the GIL
    /// released. Ctrl-C ends the wait and leaves the value open.
    pub fn close(&self, py: Python) -> PyResult<()> {
        let Some(slot) = self.value.get() else { return Ok(()) };
        let Some(shared) = lock(slot).take() else { return Ok(()) };
        while Arc::strong_count(&shared) > 1 {
            py.detach(|| std::thread::sleep(Duration::from_micros(100)));
            if let Err(raised) = py.check_signals() {
                *lock(slot) = Some(shared);
                return Err(raised);
            }
        }
        py.detach(|| drop(shared));
        Ok(())
    }
}
