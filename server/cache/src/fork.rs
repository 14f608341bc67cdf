//! Keeping a forked child away from its parent's state.
//!
//! A child has none of its parent's other threads, so it may inherit any lock in the locked state,
//! and it shares its parent's sockets and device memory. Nothing in this module takes a lock.

use std::ops::Deref;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU32};

use once_cell::race::OnceBox;

/// How many forks separate this process from its first ancestor that used this module.
static FORKS: AtomicU32 = AtomicU32::new(0);

/// A value that only the process that made it can use. A forked child never drops it.
pub struct ForkGuard<T> {
    /// `None` only during the drop.
    value: Option<T>,
    /// [`FORKS`] in the process that made the value.
    forks: u32,
}

impl<T> ForkGuard<T> {
    /// Ties a value to the calling process.
    pub fn new(value: T) -> Self {
        install_handler();
        Self { value: Some(value), forks: FORKS.load(Relaxed) }
    }

    /// The value, or `None` in a forked child. Telling which takes no system call.
    pub fn get(&self) -> Option<&T> {
        self.value.as_ref().filter(|_| self.forks == FORKS.load(Relaxed))
    }
}

impl<T> Drop for ForkGuard<T> {
    fn drop(&mut self) {
        if self.get().is_none() {
            std::mem::forget(self.value.take());
        }
    }
}

/// A value of which each process has its own. A forked child starts again from the default.
pub struct PerProcess<T>(OnceBox<(ForkGuard<T>, PerProcess<T>)>);

impl<T: Default> PerProcess<T> {
    /// The value is made at its first use.
    pub const fn new() -> Self {
        Self(OnceBox::new())
    }

    /// The calling process's value.
    pub fn get(&self) -> &T {
        let first_use = || Box::new((ForkGuard::new(T::default()), Self::new()));
        let (value, descendants) = self.0.get_or_init(first_use);
        value.get().unwrap_or_else(|| descendants.get())
    }
}

impl<T: Default> Default for PerProcess<T> {
    fn default() -> Self {
        Self::new()
    }
}

/// A socket or a lock file that a forked child does not keep open. A child that kept it would block
/// other processes after this one has died.
pub struct CloseOnFork<T: AsRawFd> {
    file: T,
    slot: &'static AtomicI32,
}

impl<T: AsRawFd> CloseOnFork<T> {
    /// Registers a file's descriptor until the result is dropped.
    pub fn new(file: T) -> Self {
        install_handler();
        let vacant = || Box::new(Slot { descriptor: VACANT.into(), next: OnceBox::new() });
        let mut slot = SLOTS.get_or_init(vacant);
        while slot.descriptor.compare_exchange(VACANT, file.as_raw_fd(), SeqCst, SeqCst).is_err() {
            slot = slot.next.get_or_init(vacant);
        }
        Self { file, slot: &slot.descriptor }
    }
}

impl<T: AsRawFd> Deref for CloseOnFork<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.file
    }
}

impl<T: AsRawFd> Drop for CloseOnFork<T> {
    fn drop(&mut self) {
        // In a forked child the slot was vacated, and may hold another descriptor by now.
        let _ = self.slot.compare_exchange(self.file.as_raw_fd(), VACANT, SeqCst, SeqCst);
    }
}

const VACANT: RawFd = -1;

/// The descriptors of every live [`CloseOnFork`], in a list that only grows.
static SLOTS: OnceBox<Slot> = OnceBox::new();

struct Slot {
    descriptor: AtomicI32,
    next: OnceBox<Slot>,
}

#[expect(unsafe_code)]
fn install_handler() {
    // A child could inherit a `Once` locked. Two threads may both install the handler, which is
    // harmless.
    static IS_INSTALLED: AtomicBool = AtomicBool::new(false);
    if !IS_INSTALLED.load(SeqCst) {
        // SAFETY: the handler makes only async-signal-safe calls.
        unsafe { libc::pthread_atfork(None, None, Some(after_fork_in_child)) };
        IS_INSTALLED.store(true, SeqCst);
    }
}

/// Counts the fork, and points each registered descriptor at `/dev/null`, so that its owner can
/// still close the number.
#[expect(unsafe_code)]
extern "C" fn after_fork_in_child() {
    FORKS.fetch_add(1, Relaxed);
    let slots = std::iter::successors(SLOTS.get(), |slot| slot.next.get());
    let descriptors = slots.map(|slot| slot.descriptor.swap(VACANT, SeqCst));
    for descriptor in descriptors.filter(|&descriptor| descriptor != VACANT) {
        // SAFETY: the descriptor belongs to a live `CloseOnFork`, and its number stays open.
        unsafe {
            let null = libc::open(c"/dev/null".as_ptr(), libc::O_RDONLY | libc::O_CLOEXEC);
            libc::dup3(null, descriptor, libc::O_CLOEXEC);
            libc::close(null);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::UnixDatagram;

    use super::*;

    #[test]
    #[expect(unsafe_code)]
    fn a_child_has_none_of_its_parents_sockets_or_values() {
        let socket = |_| CloseOnFork::new(UnixDatagram::unbound().unwrap());
        let sockets: Vec<_> = (0..300).map(socket).collect();
        let guarded = ForkGuard::new(());
        let counter = PerProcess::<AtomicU32>::new();
        counter.get().store(7, SeqCst);
        let open_sockets = || sockets.iter().filter(|socket| socket.local_addr().is_ok()).count();
        let seen = || (open_sockets(), guarded.get().is_some(), counter.get().load(SeqCst));

        let mut status = -1;
        // SAFETY: the child takes no lock but the allocator's, which libc resets, and exits at once.
        unsafe {
            match libc::fork() {
                0 => libc::_exit(i32::from(seen() != (0, false, 0))),
                child => libc::waitpid(child, &raw mut status, 0),
            };
        }
        assert_eq!(status, 0);
        assert_eq!(seen(), (300, true, 7));
    }
}
