//! Ending long work early, as when a Python caller presses Ctrl-C.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use motiondeck_shared::error::{Error, Result};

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
        if WATCHED.with_borrow(|it| it.as_ref().is_some_and(|cancel| cancel.0.load(Relaxed))) {
            Err(Error::io("the work was cancelled"))
        } else {
            Ok(())
        }
    }
}
