//! Owning a holder in the ledger, and releasing it at the right moment.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use motiondeck_shared::error::Result;

use super::Cache;
use crate::arena::Fence;
use crate::dataset::Dataset;
use crate::ledger::{ClipRequest, HolderId, Priority};
use crate::span::{Page, Span};
use crate::table::TableLayout;

/// A holder in a cache's ledger, which is released when this is dropped.
pub struct Hold {
    pub cache: Cache,
    pub id: HolderId,
    is_released: AtomicBool,
}

impl Hold {
    pub fn new(cache: &Cache, id: HolderId) -> Self {
        Self { cache: cache.clone(), id, is_released: false.into() }
    }

    pub fn set_priority(&self, priority: Priority) {
        self.cache.update(|state| state.ledger.set_priority(self.id, priority));
    }

    pub fn table_pages(&self) -> Vec<Page> {
        self.cache.state().ledger.table_pages(self.id).to_vec()
    }

    /// Loads the clips that the holder was admitted with, and writes their table.
    #[expect(unsafe_code)]
    pub fn load_table(
        &self,
        dataset: &Dataset,
        clips: &[ClipRequest],
        layout: &TableLayout,
    ) -> Result<()> {
        self.load(dataset, clips)?;
        let state = self.cache.state();
        let locate = |clip: &ClipRequest| (clip.key.id, Span::on(state.ledger.pages(clip.key)));
        let spans: Vec<_> = clips.iter().map(locate).collect();
        drop(state);
        let staged = layout.stage(dataset, &self.table_pages(), spans.into_iter());
        // SAFETY: a table's pages belong to its holder, and nothing reads them yet.
        unsafe { self.cache.write(&staged) }
    }

    /// Takes over the loaded clips of a hold that has no table.
    pub fn merge(&self, mut other: Self) {
        *other.is_released.get_mut() = true;
        self.cache.update(|state| state.ledger.merge(other.id, self.id));
    }

    /// Releases the holder once every fence has passed. Later calls do nothing.
    pub fn release_after(&self, fences: Vec<Arc<dyn Fence>>) {
        if !self.is_released.swap(true, Relaxed) {
            self.cache.release_after(self.id, fences);
        }
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.release_after(Vec::new());
    }
}

/// Keeps one clip resident through every eviction and trim, but never costs a trainer a pin.
///
/// A viewer's hold has no table. Its frames are read with [`fill_unpinned`](super::fill_unpinned),
/// so a pin can take the clip's room at any instant.
pub struct ViewerHold(pub(super) Hold);

impl ViewerHold {
    /// False once a pin has needed the room.
    pub fn is_holding(&self) -> bool {
        self.0.cache.state().ledger.is_holding(self.0.id)
    }
}
