//! A table that the server holds for this process, and letting it go at the right moment.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use motiondeck_cache::fork::Process;
use motiondeck_cache::{Arena, Error, Fence, Span, Tenure};
use motiondeck_shared::error::Limit;

use super::link::Link;
use crate::attached::lock;
use crate::attached::protocol::{Failure, Grant, Request, TenureId};

/// A release is acknowledged, so that other processes find the room free once it returns. If the
/// server is suspended, the release still takes effect when that resumes.
const RELEASE_PATIENCE: Duration = Duration::from_secs(2);

/// Dropping it releases the table, once every fence has been passed.
pub struct Lease {
    pub link: Arc<Link>,
    pub tenure: TenureId,
    pub table: Span,
    process: Process,
    fences: Mutex<Vec<Arc<dyn Fence>>>,
    is_departing: AtomicBool,
}

impl Lease {
    pub fn new(link: Arc<Link>, request: impl Fn() -> Request) -> Result<Self, Failure> {
        let Grant { tenure, head, start } = link.departures.make_way(|| link.call(request()))?;
        let table = Span { head, start };
        let process = Process::current();
        Ok(Self {
            link,
            tenure,
            table,
            process,
            fences: Mutex::default(),
            is_departing: false.into(),
        })
    }

    pub fn is_inherited(&self) -> bool {
        !self.process.is_current()
    }
}

// SAFETY: the server wrote the table and lent its slabs before granting it, and keeps it until the
// lease is released or its link dropped. A server that ends changes no byte.
#[expect(unsafe_code)]
unsafe impl Tenure for Lease {
    fn table(&self) -> Span {
        self.table
    }

    fn arena(&self) -> &dyn Arena {
        self.link.mirror.as_ref().expect("a client with its own cache takes no lease").arena()
    }

    fn guard_with(&self, fence: Arc<dyn Fence>) {
        lock(&self.fences).push(fence);
    }

    fn retire(&self) {
        if !self.is_inherited() && !self.is_departing.swap(true, Relaxed) {
            *lock(&self.link.departures.count) += 1;
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let link = Arc::clone(&self.link);
        let tenure = self.tenure;
        let mut fences =
            std::mem::take(self.fences.get_mut().unwrap_or_else(PoisonError::into_inner));
        if self.is_inherited() {
            return std::mem::forget((link, fences));
        }
        self.retire();
        fences.retain(|fence| !fence.passed());
        let must_wait = !fences.is_empty();
        let release = move || {
            // If a wait fails, the pages may still be read, so they stay until the link closes.
            if fences.into_iter().all(|fence| fence.wait().is_ok()) {
                match link.begin(Request::Release { tenure }) {
                    Ok(acknowledged) => drop(acknowledged.recv_timeout(RELEASE_PATIENCE)),
                    Err(_) => link.post(Request::Release { tenure }),
                }
            }
            *lock(&link.departures.count) -= 1;
            link.departures.fell.notify_all();
        };
        if must_wait { in_background(release) } else { release() }
    }
}

/// Runs a job here and now if no thread can start.
fn in_background(job: impl FnOnce() + Send + 'static) {
    let shared = Arc::new(Mutex::new(Some(job)));
    let run = move || lock(&shared).take().map(|job| job());
    if std::thread::Builder::new().name("motiondeck-drain".into()).spawn(run.clone()).is_err() {
        run();
    }
}

/// The leases of a link that are about to be released.
///
/// Only this process waits for them. The server is not told, since it would have other processes
/// wait as well, and for ever if this one were suspended.
#[derive(Default)]
pub struct Departures {
    count: Mutex<usize>,
    fell: Condvar,
}

impl Departures {
    /// Asks for room, and again after they have gone if they may have been in the way.
    pub fn make_way<T>(&self, ask: impl Fn() -> Result<T, Failure>) -> Result<T, Failure> {
        let were_any = *lock(&self.count) > 0;
        match ask() {
            Err(Failure::Refused(Error::Budget(_, Limit::Budget))) if were_any => {
                drop(self.fell.wait_while(lock(&self.count), |count| *count > 0));
                ask()
            }
            answer => answer,
        }
    }
}
