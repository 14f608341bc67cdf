//! Another process, as the cache's owner sees it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::Notice;
use crate::cache::Cache;
use crate::error::Result;

/// Drop it once its process has unmapped everything or died, and not before.
pub struct Borrower {
    cache: Cache,
    account: u64,
    is_gone: Arc<AtomicBool>,
}

impl Borrower {
    /// `tell` queues a notice for the process, and never blocks.
    pub fn new(cache: &Cache, tell: impl Fn(Notice) + Send + 'static) -> Self {
        let (is_gone, account) = (Arc::default(), cache.loans().open(Box::new(tell)));
        Self { cache: cache.until(Arc::clone(&is_gone)), account, is_gone }
    }

    /// The cache, for work on the process's behalf.
    pub fn cache(&self) -> &Cache {
        &self.cache
    }

    /// Lends each slab of a GPU that is in use and that the process lacks. Call it after loading
    /// clips for the process, and before telling it so.
    pub fn lend(&self) -> Result<()> {
        let Some(arena) = self.cache.arena().as_cuda() else { return Ok(()) };
        let mut loans = self.cache.loans();
        let account = loans.account(self.account);
        let in_use = self.cache.state().ledger.slabs_in_use();
        for slab in in_use {
            if !account.lent.contains(&slab) {
                let bytes = self.cache.geometry().slab_bytes(slab);
                (account.tell)(Notice::Lend(bytes.clone(), arena.export(bytes)?));
                account.lent.insert(slab);
            }
        }
        Ok(())
    }

    /// The process has answered its oldest [`Notice::Recall`].
    pub fn take_back(&self) -> Result<()> {
        let mut loans = self.cache.loans();
        loans.account(self.account).recalled.pop_front();
        self.cache.unmap_returned(&mut loans)
    }

    /// Makes the loads in progress for the process fail soon, so that they let go of their room.
    pub fn abandon(&self) {
        self.is_gone.store(true, Ordering::Relaxed);
        self.cache.update(|_| {});
    }
}

impl Drop for Borrower {
    fn drop(&mut self) {
        let mut loans = self.cache.loans();
        loans.close(self.account);
        // A slab that will not unmap stays charged, and the next trim reports it.
        let _ = self.cache.unmap_returned(&mut loans);
    }
}
