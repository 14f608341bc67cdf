//! Ending long work early, as when a Python caller presses Ctrl-C.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::error::{Error, Result};

thread_local! {
    static WATCHED: RefCell<Option<Cancel>> = const { RefCell::new(None) };
}

/// A request to stop, which loads and imports look for between their steps. Clones share it.
#[derive(Clone, Default)]
pub struct Cancel(Arc<AtomicBool>);

impl Cancel {
    /// Runs work on this thread that fails soon after [`Self::cancel`].
    pub fn watch<T>(self, work: impl FnOnce() -> T) -> T {
        let outer = WATCHED.replace(Some(self));
        let done = work();
        WATCHED.set(outer);
        done
    }

    /// From any thread.
    pub fn cancel(&self) {
        self.0.store(true, Relaxed);
    }

    /// Fails if this thread's work has been cancelled.
    pub fn check() -> Result<()> {
        match WATCHED.with_borrow(|it| it.as_ref().is_some_and(|cancel| cancel.0.load(Relaxed))) {
            true => Err(Error::Store("the work was cancelled".into())),
            false => Ok(()),
        }
    }
}
