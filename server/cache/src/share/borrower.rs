//! Another process, as the cache's owner sees it.

use motiondeck_shared::error::Result;

use super::Notice;
use crate::cache::Cache;
use crate::cancel::Cancel;

/// Drop it once its process has unmapped everything or died, and not before.
pub struct Borrower {
    cache: Cache,
    account: u64,
    departure: Cancel,
}

impl Borrower {
    /// `tell` queues a notice for the process, and never blocks.
    pub fn new(cache: &Cache, tell: impl Fn(Notice) + Send + 'static) -> Self {
        let account = cache.loans().open(Box::new(tell));
        Self { cache: cache.clone(), account, departure: Cancel::default() }
    }

    /// Does work on the process's behalf, which fails soon after [`Self::abandon`].
    pub fn serve<T>(&self, work: impl FnOnce(&Cache) -> T) -> T {
        self.departure.clone().watch(|| work(&self.cache))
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
        self.departure.cancel();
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
