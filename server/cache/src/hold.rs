//! Owning a place in the ledger, and giving it up at the right moment.

use std::sync::Arc;

use crate::arena::Fence;
use crate::cache::Cache;
use crate::ledger::{Grip, HolderId};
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
