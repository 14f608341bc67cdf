//! Which processes have which slabs mapped. A GPU frees a slab only when the last has unmapped it.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::ops::Range;
use std::os::fd::OwnedFd;

/// What an importing process must do, in the order given. Ranges are offsets in the arena.
pub enum SlabEvent {
    /// Map this slab.
    Map(Range<usize>, OwnedFd),
    /// Unmap this slab, and then say so.
    Unmap(Range<usize>),
}

/// The slabs that one other process has mapped.
pub struct Account {
    /// Queues an event for the process, and never blocks.
    pub send: Box<dyn Fn(SlabEvent) + Send>,
    pub exported: BTreeSet<usize>,
    /// Oldest first. A slab may be exported again before the answer comes, and so be in both.
    pub recalled: VecDeque<usize>,
}

#[derive(Default)]
pub struct SlabExports {
    accounts: HashMap<u64, Account>,
    next_account: u64,
    /// Slabs that a trim would have unmapped.
    awaited: BTreeSet<usize>,
}

impl SlabExports {
    pub fn open(&mut self, send: Box<dyn Fn(SlabEvent) + Send>) -> u64 {
        self.next_account += 1;
        let account = Account { send, exported: BTreeSet::new(), recalled: VecDeque::new() };
        self.accounts.insert(self.next_account, account);
        self.next_account
    }

    pub fn account(&mut self, id: u64) -> &mut Account {
        self.accounts.get_mut(&id).expect("an account lasts as long as its importer")
    }

    pub fn close(&mut self, id: u64) {
        self.accounts.remove(&id);
    }

    /// Asks for a slab back from every process that has it.
    pub fn recall(&mut self, slab: usize, bytes: &Range<usize>) {
        self.awaited.insert(slab);
        for account in self.accounts.values_mut() {
            if account.exported.remove(&slab) {
                account.recalled.push_back(slab);
                (account.send)(SlabEvent::Unmap(bytes.clone()));
            }
        }
    }

    /// Takes the recalled slabs that no other process has any more.
    pub fn take_returned(&mut self) -> Vec<usize> {
        let has = |it: &Account, slab| it.exported.contains(&slab) || it.recalled.contains(&slab);
        let is_back = |&slab: &usize| !self.accounts.values().any(|account| has(account, slab));
        self.awaited.extract_if(.., is_back).collect()
    }
}
