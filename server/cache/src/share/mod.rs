//! One cache's memory in several processes.
//!
//! The owner keeps the ledger and writes every byte. Each [`Borrower`] there stands for a process
//! that samples from a read-only [`Mirror`] of the arena. How the two talk is not decided here.

mod borrower;
mod loans;
mod memory_file;
mod mirror;
mod owner;

pub use self::borrower::Borrower;
pub(crate) use self::loans::Loans;
pub use self::loans::Notice;
pub(crate) use self::memory_file::{HUGE_PAGE_BYTES, MemoryFile};
pub use self::mirror::Mirror;
