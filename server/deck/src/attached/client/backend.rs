//! A server's cache as a [`CacheBackend`], so that pins and samplers work as they do on their own.
//!
//! The client maps the cache read-only, so the server writes a pin's rows. No event orders two
//! processes, so the client first waits for its own launches.

#![expect(unsafe_code, reason = "vouches for the tables that the server holds")]

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

use motiondeck_cache::cuda::StreamOrder;
use motiondeck_cache::sync::lock;
use motiondeck_cache::{
    Arena, AssignError, CacheBackend, Cancel, Dataset, Fence, PinRequest, PinnedTable, Residency,
    RowChanges, Span, StagedRows,
};
use motiondeck_shared::device::Device;
use motiondeck_shared::error::{Error, Limit, Result};
use serde::de::DeserializeOwned;

use super::Attachment;
use super::link::Link;
use crate::attached::protocol::{Failure, HoldId, Request};
use crate::client::key_of;

/// A release is acknowledged, so that other processes find the room free once it returns. If the
/// server is suspended, the release still takes effect when the server resumes.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Attached(pub Arc<Attachment>);

// SAFETY: the server writes a new table for the request, and changes it only when asked through it.
unsafe impl CacheBackend for Attached {
    fn device(&self) -> Device {
        self.0.cache.device()
    }

    fn hold(
        &self,
        dataset: &Arc<Dataset>,
        request: &PinRequest,
        owner: &str,
    ) -> Result<Arc<dyn PinnedTable>> {
        let link = self.0.link()?;
        let key = key_of(dataset)?;
        let (id, span) = ask_for_room(&link, || Request::Hold {
            dataset: key.clone(),
            request: request.clone(),
            owner: owner.into(),
        })?;
        Ok(Arc::new(ServerTable { link, id, span, is_released: false.into() }))
    }

    fn locate(&self, dataset: &Arc<Dataset>, clip: u32) -> Result<Residency> {
        Ok(self.0.link()?.call(Request::Locate { dataset: key_of(dataset)?, clip })?)
    }

    fn trim(&self) -> Result<()> {
        Ok(self.0.link()?.call(Request::Trim)?)
    }
}

/// A table that the server holds for this process.
struct ServerTable {
    link: Arc<Link>,
    id: HoldId,
    span: Span,
    is_released: AtomicBool,
}

// SAFETY: the server wrote the table and exported its slabs before it answered, and keeps the table
// until it is released or its link is dropped. A server that ends changes no byte.
unsafe impl PinnedTable for ServerTable {
    fn arena(&self) -> &dyn Arena {
        self.link.arena.as_ref().expect("a client with its own cache holds no table here").arena()
    }

    fn span(&self) -> Span {
        self.span
    }

    fn is_connected(&self) -> bool {
        self.link.is_up()
    }

    fn stage(
        self: Arc<Self>,
        dataset: &Arc<Dataset>,
        changes: RowChanges,
    ) -> Result<Box<dyn StagedRows>> {
        let key = key_of(dataset)?;
        let (id, stalled) = ask_for_room(&self.link, || Request::Stage {
            table: self.id,
            dataset: key.clone(),
            changes: changes.clone(),
        })?;
        Ok(Box::new(ServerStaged { link: Arc::clone(&self.link), id: Some(id), stalled }))
    }

    fn prefetch(
        &self,
        dataset: &Arc<Dataset>,
        first: u64,
        from: u64,
        clips: &[u32],
    ) -> Result<u64> {
        let dataset = key_of(dataset)?;
        let request =
            Request::Prefetch { table: self.id, dataset, first, from, clips: clips.into() };
        Ok(self.link.call(request)?)
    }

    fn release(&self, mut fences: Vec<Arc<dyn Fence>>) {
        if self.is_released.swap(true, Relaxed) {
            return;
        }
        fences.retain(|fence| !fence.passed());
        let must_wait = !fences.is_empty();
        let link = Arc::clone(&self.link);
        let id = self.id;
        *lock(&link.releases.count) += 1;
        let release = move || {
            // If a wait fails, the pages may still be read, so they stay until the link closes.
            if fences.iter().all(|fence| fence.wait().is_ok()) {
                match link.begin(Request::Release(id)) {
                    Ok(acknowledged) => drop(acknowledged.recv_timeout(RELEASE_TIMEOUT)),
                    Err(_) => link.post(Request::Release(id)),
                }
            }
            *lock(&link.releases.count) -= 1;
            link.releases.ended.notify_all();
        };
        // Other processes need the room even while this one is idle, so a thread does the waiting.
        let thread = std::thread::Builder::new().name("motiondeck-drain".into());
        if !must_wait || thread.spawn(release.clone()).is_err() {
            release();
        }
    }
}

impl Drop for ServerTable {
    fn drop(&mut self) {
        self.release(Vec::new());
    }
}

/// Row changes that the server has staged.
struct ServerStaged {
    link: Arc<Link>,
    /// `None` once the server has been told to commit them.
    id: Option<HoldId>,
    stalled: bool,
}

impl StagedRows for ServerStaged {
    fn stalled(&self) -> bool {
        self.stalled
    }

    unsafe fn commit(mut self: Box<Self>, order: &StreamOrder) -> Result<(), AssignError> {
        order.wait_for_readers()?;
        let request = Request::Commit(self.id.take().expect("committing consumes the changes"));
        // Only the answer tells whether the rows changed, so Ctrl-C must not end the wait for it.
        Cancel::default().watch(|| self.link.call(request)).map_err(|failure| match failure {
            Failure::Interrupted(error) => AssignError::Invalidated(error),
            other => AssignError::Unchanged(other.into()),
        })
    }
}

impl Drop for ServerStaged {
    fn drop(&mut self) {
        if let Some(id) = self.id {
            self.link.post(Request::Release(id));
        }
    }
}

/// The releases of a link that are waiting for this process's streams.
///
/// Only this process waits for them. The server is not told, since it would have other processes
/// wait as well, and for ever if this one were suspended.
#[derive(Default)]
pub struct PendingReleases {
    count: Mutex<usize>,
    ended: Condvar,
}

/// Makes a request that needs room, and repeats it after any pending releases if it is refused.
fn ask_for_room<T: DeserializeOwned>(link: &Link, request: impl Fn() -> Request) -> Result<T> {
    let PendingReleases { count, ended } = &link.releases;
    let were_pending = *lock(count) > 0;
    match link.call(request()) {
        Err(Failure::Refused(Error::Budget(_, Limit::Budget))) if were_pending => {}
        answer => return Ok(answer?),
    }
    let mut pending = lock(count);
    while *pending > 0 {
        pending = Cancel::wait(ended, pending)?;
    }
    drop(pending);
    Ok(link.call(request())?)
}
