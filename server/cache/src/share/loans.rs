//! Which processes have which slabs mapped. A GPU frees a slab only when the last has let go.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::ops::Range;
use std::os::fd::OwnedFd;

/// What a borrower's process must do, in the order given. Ranges are offsets in the arena.
pub enum Notice {
    /// Map this slab.
    Lend(Range<usize>, OwnedFd),
    /// Unmap this slab, and then say so.
    Recall(Range<usize>),
}

pub struct Account {
    /// Never blocks.
    pub tell: Box<dyn Fn(Notice) + Send>,
    pub lent: BTreeSet<usize>,
    /// Oldest first. A slab may be lent again before the answer comes, and so be in both.
    pub recalled: VecDeque<usize>,
}

#[derive(Default)]
pub struct Loans {
    accounts: HashMap<u64, Account>,
    next_account: u64,
    /// Slabs that a trim would have unmapped.
    awaited: BTreeSet<usize>,
}

impl Loans {
    pub fn open(&mut self, tell: Box<dyn Fn(Notice) + Send>) -> u64 {
        self.next_account += 1;
        let account = Account { tell, lent: BTreeSet::new(), recalled: VecDeque::new() };
        self.accounts.insert(self.next_account, account);
        self.next_account
    }

    pub fn account(&mut self, id: u64) -> &mut Account {
        self.accounts.get_mut(&id).expect("an account lasts as long as its borrower")
    }

    pub fn close(&mut self, id: u64) {
        self.accounts.remove(&id);
    }

    /// Asks for a slab back from every process that has it.
    pub fn recall(&mut self, slab: usize, bytes: &Range<usize>) {
        self.awaited.insert(slab);
        for account in self.accounts.values_mut() {
            if account.lent.remove(&slab) {
                account.recalled.push_back(slab);
                (account.tell)(Notice::Recall(bytes.clone()));
            }
        }
    }

    /// Takes the recalled slabs that no other process has any more.
    pub fn take_returned(&mut self) -> Vec<usize> {
        let has = |it: &Account, slab| it.lent.contains(&slab) || it.recalled.contains(&slab);
        let is_back = |&slab: &usize| !self.accounts.values().any(|account| has(account, slab));
        self.awaited.extract_if(.., is_back).collect()
    }
}
