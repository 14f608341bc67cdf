//! Owning a place in the ledger, and giving it up at the right moment.

use std::sync::Arc;

use crate::arena::Fence;
use crate::cache::Cache;
use crate::ledger::{ClipKey, Grip, HolderId};
use crate::span::{Page, Span};
use crate::sync::{Mutex, lock};

/// A ledger holder. Dropping it releases its pages, once every fence has been passed.
pub struct Hold {
    pub cache: Cache,
    pub id: HolderId,
    fences: Mutex<Vec<Arc<dyn Fence>>>,
}

impl Hold {
    pub fn new(cache: Cache, id: HolderId) -> Self {
        Self { cache, id, fences: Mutex::new(Vec::new()) }
    }

    /// Keeps the pages from reuse until a stream has passed `fence`.
    pub fn guard_with(&self, fence: Arc<dyn Fence>) {
        lock(&self.fences).push(fence);
    }

    pub fn regrip(&self, grip: Grip) {
        self.cache.update(|state| state.ledger.regrip(self.id, grip));
    }

    /// Where some of its clips are.
    pub fn spans(&self, clips: impl Iterator<Item = ClipKey>) -> Vec<Span> {
        let state = self.cache.state();
        clips.map(|key| Span::on(state.ledger.pages(key))).collect()
    }

    pub fn table_pages(&self) -> Vec<Page> {
        self.cache.state().ledger.table_pages(self.id).to_vec()
    }

    /// Takes over the loaded clips of a hold that has no table and shares none with this.
    pub fn absorb(&self, other: Self) {
        self.cache.update(|state| state.ledger.transfer(other.id, self.id));
    }

    /// Releases those of these clips that it holds. Nothing may be reading them through it.
    pub fn let_go(&self, mut clips: Vec<ClipKey>) {
        clips.sort_unstable();
        let goes = |key: &ClipKey| clips.binary_search(key).is_ok();
        self.cache.update(|state| state.ledger.let_go(self.id, goes));
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        let mut fences = std::mem::take(&mut *lock(&self.fences));
        fences.retain(|fence| !fence.passed());
        self.cache.update(|state| {
            if fences.is_empty() {
                state.ledger.release(self.id);
            } else {
                state.ledger.regrip(self.id, Grip::Brief);
                state.draining.push((self.id, fences));
            }
        });
    }
}

/// Keeps one clip resident through every eviction and trim, but never costs a trainer a pin.
///
/// It has no table: its frames are read with [`Cache::read`], which holds them for the call or
/// takes them from the store. That is why a pin can take it back at any instant.
pub struct ViewerHold(pub(crate) Hold);

impl ViewerHold {
    /// False once a pin has needed the room.
    pub fn is_holding(&self) -> bool {
        self.0.cache.state().ledger.is_holding(self.0.id)
    }
}
