//! Telling a caller why its clips do not fit: what was needed, what is free and who holds the rest.

use bytesize::ByteSize;
use motiondeck_shared::error::Error;
use motiondeck_shared::report::HolderStats;

use crate::ledger::{HolderId, Ledger, Outgoing, Priority, Request, Shortfall, bytes};

const HOLDERS_NAMED: usize = 5;

pub struct Refusal<'a> {
    pub ledger: &'a Ledger,
    pub device: String,
}

impl Refusal<'_> {
    pub fn of_pin(&self, &Shortfall { needed, shared, free }: &Shortfall) -> Error {
        let beyond = match shared {
            0 => String::new(),
            _ => format!(" beyond the {} that it shares with other pins", ByteSize(bytes(shared))),
        };
        let fix = if needed + shared > self.ledger.pool.capacity() {
            "pin fewer clips or raise the budget"
        } else {
            "release a pin or lease, pin fewer clips or raise the budget"
        };
        Error::budget(format!(
            "the pin needs {} on {}{beyond}, but {} of the {} budget is free{}; {fix}",
            size(bytes(needed)),
            self.device,
            size(bytes(free)),
            ByteSize(bytes(self.ledger.pool.capacity())),
            self.held_by("the rest is", None),
        ))
    }

    pub fn of_exchange(&self, request: &Request, outgoing: Outgoing) -> Error {
        let held = outgoing.clips.iter().filter(|&&key| self.ledger.has_clip(outgoing.holder, key));
        let freed: usize = held.map(|&key| self.ledger.pages(key).len()).sum();
        let needed = self.ledger.pages_of(outgoing.holder) - freed as u64 + request.pages();
        let fix = if needed > self.ledger.pool.capacity() {
            "raise the budget, or use fewer environments"
        } else {
            "release a pin or lease, raise the budget, or use fewer environments"
        };
        Error::budget(format!(
            "the environments' clips need {} on {}, and the budget is {}{}; {fix}",
            size(bytes(needed)),
            self.device,
            ByteSize(bytes(self.ledger.pool.capacity())),
            self.held_by("some of it is", Some(outgoing.holder)),
        ))
    }

    fn held_by(&self, subject: &str, apart_from: Option<HolderId>) -> String {
        let holders = self.ledger.holders(Priority::Pinned, apart_from, &self.device);
        let describe =
            |holder: &HolderStats| format!("`{}` ({})", holder.owner, ByteSize(holder.bytes));
        let mut named: Vec<_> = holders.iter().take(HOLDERS_NAMED).map(describe).collect();
        if holders.len() > named.len() {
            named.push(format!("{} more", holders.len() - named.len()));
        }
        if named.is_empty() {
            String::new()
        } else {
            format!("; {subject} held by {}", named.join(", "))
        }
    }
}

/// A size for a message. The exact count tells apart sizes that round alike.
fn size(bytes: u64) -> String {
    match bytes {
        0..1024 => format!("{bytes} bytes"),
        _ => format!("{} ({bytes} bytes)", bytesize::ByteSize(bytes)),
    }
}
