//! What a forked child must not share with its parent.

#![allow(missing_docs, clippy::new_without_default)]

use std::ops::Deref;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Once, OnceLock};

const VACANT: RawFd = -1;

/// Not behind a lock, because a child of a process with threads may take none.
static UNINHERITED: [AtomicI32; 256] = [const { AtomicI32::new(VACANT) }; 256];

/// A socket or a lock file that a forked child does not keep open. Otherwise the child would hold
/// up the others after this process has died.
pub struct Uninherited<T: AsRawFd>(T);

impl<T: AsRawFd> Uninherited<T> {
    #[expect(unsafe_code)]
    pub fn new(file: T) -> Self {
        static HANDLER: Once = Once::new();
        HANDLER.call_once(|| {
            // SAFETY: the handler makes only calls that are safe after a fork.
            unsafe { libc::pthread_atfork(None, None, Some(let_go_in_child)) };
        });
        swap_one(VACANT, file.as_raw_fd());
        Self(file)
    }
}

impl<T: AsRawFd> Deref for Uninherited<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T: AsRawFd> Drop for Uninherited<T> {
    fn drop(&mut self) {
        swap_one(self.0.as_raw_fd(), VACANT);
    }
}

fn swap_one(old: RawFd, new: RawFd) {
    UNINHERITED.iter().any(|slot| slot.compare_exchange(old, new, SeqCst, SeqCst).is_ok());
}

/// Puts a harmless file under each number, so that its owner can still close it.
#[expect(unsafe_code)]
extern "C" fn let_go_in_child() {
    for descriptor in UNINHERITED.iter().map(|slot| slot.swap(VACANT, SeqCst)) {
        if descriptor != VACANT {
            // SAFETY: the number is an `Uninherited`'s, and stays open.
            unsafe {
                let nothing = libc::open(c"/dev/null".as_ptr(), libc::O_RDONLY | libc::O_CLOEXEC);
                libc::dup3(nothing, descriptor, libc::O_CLOEXEC);
                libc::close(nothing);
            }
        }
    }
}

/// A value that starts afresh in a forked child. The parent's is neither used nor dropped there,
/// since its threads are missing and its locks may be held.
pub struct PerProcess<T>(OnceLock<Box<Generation<T>>>);

struct Generation<T> {
    process: u32,
    value: T,
    next: PerProcess<T>,
}

impl<T: Default> PerProcess<T> {
    pub const fn new() -> Self {
        Self(OnceLock::new())
    }

    pub fn get(&self) -> &T {
        let process = std::process::id();
        let first_use = || Box::new(Generation { process, value: T::default(), next: Self::new() });
        let generation = self.0.get_or_init(first_use);
        if generation.process == process { &generation.value } else { generation.next.get() }
    }
}

impl<T> Drop for PerProcess<T> {
    fn drop(&mut self) {
        if let Some(inherited) = self.0.take().filter(|it| it.process != std::process::id()) {
            std::mem::forget(inherited.value);
        }
    }
}
