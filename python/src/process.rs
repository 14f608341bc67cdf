//! Living in a Python process, which may fork, and whose threads share and close our objects.
//!
//! A lock of this crate is held only with the GIL, and never across a call into Python. Python forks
//! with the GIL held too, so a child never inherits one that is locked.

use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use pyo3::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::errors::released;

/// The process that imported this module, as opposed to its forked children.
static FIRST_PROCESS: OnceLock<u32> = OnceLock::new();

pub fn note_import() {
    FIRST_PROCESS.get_or_init(std::process::id);
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Something that a Python object owns until it is closed.
///
/// A forked child can neither use nor drop it, since its locks, threads, sockets and device memory
/// are the parent's.
pub struct Owned<T> {
    value: Mutex<Option<Arc<T>>>,
    process: u32,
    /// What it is, and how to get another.
    words: (&'static str, &'static str),
}

impl<T: Send + Sync> Owned<T> {
    /// `name` is such as "pin", and `fix` such as "pin the clips again".
    pub fn new(value: T, name: &'static str, fix: &'static str) -> Self {
        let value = Mutex::new(Some(Arc::new(value)));
        Self { value, process: std::process::id(), words: (name, fix) }
    }

    /// A share of it. Do not keep one across a call into Python, since [`Self::close`] waits.
    pub fn get(&self) -> PyResult<Arc<T>> {
        let (name, fix) = self.words;
        if self.is_inherited() {
            return Err(released(format!(
                "this {name} belongs to the process that this one was forked from; {fix} here"
            )));
        }
        let value = lock(&self.value).clone();
        value.ok_or_else(|| released(format!("this {name} was released or its deck closed; {fix}")))
    }

    /// Works on it with the GIL released.
    pub fn with<R: Send>(&self, py: Python, work: impl FnOnce(&T) -> R + Send) -> PyResult<R> {
        let value = self.get()?;
        Ok(py.detach(move || work(&value)))
    }

    pub fn is_open(&self) -> bool {
        !self.is_inherited() && lock(&self.value).is_some()
    }

    /// It, even if it is inherited. Only for what takes none of its locks.
    pub fn peek(&self) -> Option<Arc<T>> {
        lock(&self.value).clone()
    }

    /// Refuses new calls, and gives up the owner's share. `None` if it was not open.
    pub fn take(&self) -> Option<Arc<T>> {
        if self.is_inherited() { None } else { lock(&self.value).take() }
    }

    /// Refuses new calls, waits for those in progress, and then ends it with the GIL released.
    pub fn close(&self, py: Python, end: impl FnOnce(T) + Send) {
        let Some(mut shared) = self.take() else { return };
        py.detach(move || {
            loop {
                match Arc::try_unwrap(shared) {
                    Ok(value) => return end(value),
                    Err(still_shared) => shared = still_shared,
                }
                std::thread::sleep(Duration::from_micros(100));
            }
        });
    }
}

impl<T> Owned<T> {
    fn is_inherited(&self) -> bool {
        self.process != std::process::id()
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        if self.is_inherited() {
            std::mem::forget(lock(&self.value).take());
        }
    }
}

/// Where to run work that may use rayon. A fork leaves rayon's own pool with no threads, so a child
/// needs another.
pub struct Threads(Option<&'static ThreadPool>);

impl Threads {
    /// Below this the library samples on the calling thread, and never asks rayon.
    const PARALLEL_ROWS: usize = motiondeck::internal::PARALLEL_ROWS;

    pub fn for_rows(_: Python, rows: usize) -> PyResult<Self> {
        static CHILDS_POOL: Mutex<Option<(u32, &'static ThreadPool)>> = Mutex::new(None);
        if rows < Self::PARALLEL_ROWS || FIRST_PROCESS.get() == Some(&std::process::id()) {
            return Ok(Self(None));
        }
        let (mut known, process) = (lock(&CHILDS_POOL), std::process::id());
        if known.is_none_or(|(owner, _)| owner != process) {
            let pool = ThreadPoolBuilder::new().build().map_err(std::io::Error::other)?;
            *known = Some((process, Box::leak(Box::new(pool))));
        }
        Ok(Self(known.map(|(_, pool)| pool)))
    }

    pub fn run<R: Send>(self, work: impl FnOnce() -> R + Send) -> R {
        match self.0 {
            Some(pool) => pool.install(work),
            None => work(),
        }
    }
}
