//! Ending long work early, as when a Python caller presses Ctrl-C.

use std::cell::RefCell;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, PoisonError};
use std::time::Duration;

use motiondeck_shared::error::{Error, Result};

use crate::sync::{Condvar, MutexGuard};

thread_local! {
    static WATCHED: RefCell<Option<Cancel>> = const { RefCell::new(None) };
}

/// A request to stop, which loads and imports look for between their steps. Clones share it.
#[derive(Clone, Default)]
pub struct Cancel(Arc<AtomicBool>);

impl Cancel {
    /// How long a blocked thread may take to notice that its work was cancelled.
    pub const POLL: Duration = Duration::from_millis(50);

    /// The request that this thread watches, for the threads that help with its work to watch too.
    pub fn current() -> Self {
        WATCHED.with_borrow(Clone::clone).unwrap_or_default()
    }

    /// Runs work on this thread that fails soon after [`Self::cancel`].
    pub fn watch<T>(&self, work: impl FnOnce() -> T) -> T {
        let outer = WATCHED.replace(Some(self.clone()));
        let done = work();
        WATCHED.set(outer);
        done
    }

    /// Asks the work to stop. Any thread may call it.
    pub fn cancel(&self) {
        self.0.store(true, Relaxed);
    }

    /// Fails if this thread's work has been cancelled.
    pub fn check() -> Result<()> {
        if WATCHED.with_borrow(|it| it.as_ref().is_some_and(|cancel| cancel.0.load(Relaxed))) {
            return Err(Error::Cancelled);
        }
        Ok(())
    }

    /// Waits on a condition variable, unless this thread's work has been cancelled. It may wake
    /// early, so call it in a loop.
    pub fn wait<'a, T>(changed: &Condvar, guard: MutexGuard<'a, T>) -> Result<MutexGuard<'a, T>> {
        if WATCHED.with_borrow(Option::is_none) {
            return Ok(changed.wait(guard).unwrap_or_else(PoisonError::into_inner));
        }
        Self::check()?;
        Ok(changed.wait_timeout(guard, Self::POLL).unwrap_or_else(PoisonError::into_inner).0)
    }
}
