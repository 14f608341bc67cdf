//! A server's cache as a [`CacheBackend`], so that pins and samplers work as they do on their own.
//!
//! The client maps the cache read-only, so the server writes a pin's rows. No event orders two
//! processes, so the client first waits for its own launches.

#![expect(unsafe_code, reason = "vouches for the tables that the server holds")]

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use motiondeck_cache::cuda::StreamOrder;
use motiondeck_cache::{
    Arena, AssignError, CacheBackend, ClipKey, Dataset, Fence, PinRequest, PinnedTable, Residency,
    Room, RowChanges, Span, StagedRows,
};
use motiondeck_shared::device::Device;
use motiondeck_shared::error::Result;

use super::Attachment;
use super::link::Link;
use crate::attached::protocol::{Request, TableId};
use crate::client::key_of;

/// A server loads this much from its own store in a few milliseconds.
const QUICK_LOAD_BYTES: u64 = 8 << 20;

// SAFETY: the server writes a new table for the request, and changes it only when asked through it.
unsafe impl CacheBackend for Attachment {
    fn device(&self) -> Device {
        self.gpu.as_ref().map_or(Device::Cpu, |gpu| Device::Cuda(gpu.ordinal()))
    }

    fn hold(
        &self,
        dataset: &Arc<Dataset>,
        request: &PinRequest,
        owner: &str,
    ) -> Result<Arc<dyn PinnedTable>> {
        let link = self.link()?;
        let dataset = key_of(dataset)?;
        let hold = Request::Hold { dataset, request: request.clone(), owner: owner.into() };
        let (id, span) = link.call_for_room(&hold)?;
        Ok(Arc::new(ServerTable { link, id, span, is_released: false.into() }))
    }

    fn locate(&self, dataset: &Arc<Dataset>, clip: u32) -> Result<Residency> {
        Ok(self.link()?.call(&Request::Locate { dataset: key_of(dataset)?, clip })?)
    }

    fn trim(&self) -> Result<()> {
        Ok(self.link()?.call(&Request::Trim)?)
    }
}

/// A table that the server holds for this process.
struct ServerTable {
    link: Arc<Link>,
    id: TableId,
    span: Span,
    is_released: AtomicBool,
}

// SAFETY: the server wrote the table and exported its slabs before it answered, and keeps the table
// until it is released or its link is dropped. A server that ends changes no byte.
unsafe impl PinnedTable for ServerTable {
    fn arena(&self) -> &dyn Arena {
        self.link.arena.as_deref().expect("a client with its own cache holds no table here")
    }

    fn span(&self) -> Span {
        self.span
    }

    fn is_connected(&self) -> bool {
        self.link.is_up()
    }

    /// A quick load is left to the commit, which saves a round trip. Any other is done now, while
    /// other threads can sample and Ctrl-C can abandon the changes.
    fn stage(
        self: Arc<Self>,
        dataset: &Arc<Dataset>,
        changes: RowChanges,
    ) -> Result<Box<dyn StagedRows>> {
        let incoming = changes.rows.iter().filter_map(|&(_, clip)| dataset.get(clip?));
        let bytes: u64 = incoming.map(|clip| u64::from(clip.bytes)).sum();
        let commits = bytes <= QUICK_LOAD_BYTES && !self.link.welcome.has_remote_source;
        let dataset = key_of(dataset)?;
        let mut request = Request::Stage { table: self.id, dataset, changes, commits };
        if !commits {
            self.link.call_for_room::<()>(&request)?;
            request = Request::Commit(self.id);
        }
        Ok(Box::new(ServerStaged { link: Arc::clone(&self.link), unsent: Some(request) }))
    }

    fn room(&self, outgoing: Vec<ClipKey>, clips: Vec<ClipKey>) -> Result<Room> {
        Ok(self.link.call(&Request::Room { table: self.id, outgoing, clips })?)
    }

    fn prefetch(
        &self,
        dataset: &Arc<Dataset>,
        first: u64,
        from: u64,
        clips: &[u32],
    ) -> Result<u64> {
        let dataset = key_of(dataset)?;
        let clips = clips.into();
        Ok(self.link.call(&Request::Prefetch { table: self.id, dataset, first, from, clips })?)
    }

    fn release(&self, fences: Vec<Arc<dyn Fence>>) {
        if !self.is_released.swap(true, Relaxed) {
            self.link.release(self.id, fences);
        }
    }
}

impl Drop for ServerTable {
    fn drop(&mut self) {
        self.release(Vec::new());
    }
}

/// Row changes that one more request carries out.
struct ServerStaged {
    link: Arc<Link>,
    unsent: Option<Request>,
}

impl StagedRows for ServerStaged {
    unsafe fn commit(mut self: Box<Self>, order: &StreamOrder) -> Result<bool, AssignError> {
        order.wait_for_readers()?;
        match self.unsent.take().expect("committing consumes the changes") {
            commit @ Request::Commit(_) => self.link.call(&commit),
            stage_and_commit => self.link.call_for_room(&stage_and_commit),
        }
    }
}

impl Drop for ServerStaged {
    fn drop(&mut self) {
        if let Some(Request::Commit(table)) = self.unsent {
            self.link.post(&Request::Abandon(table));
        }
    }
}
