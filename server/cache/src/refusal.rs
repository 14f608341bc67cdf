//! Telling a caller why its clips do not fit: what was needed, what is free and who holds the rest.

use bytesize::ByteSize;
use motiondeck_shared::report::HolderStats;

use crate::error::{Error, size};
use crate::ledger::{Grip, HolderId, Leaving, Ledger, Request, Shortfall, bytes};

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
        let fix = match needed + shared > self.ledger.capacity() {
            true => "pin fewer clips or raise the budget",
            false => "release a pin or lease, pin fewer clips or raise the budget",
        };
        Error::Budget(format!(
            "the pin needs {} on {}{beyond}, but {} of the {} budget is free{}; {fix}",
            size(bytes(needed)),
            self.device,
            size(bytes(free)),
            ByteSize(bytes(self.ledger.capacity())),
            self.held_by("the rest is", None),
        ))
    }

    pub fn of_exchange(&self, request: &Request, leaving: &Leaving) -> Error {
        let outgoing: usize = leaving.clips.iter().map(|&key| self.ledger.pages(key).len()).sum();
        let needed = self.ledger.pages_of(leaving.holder) - outgoing as u64 + request.pages();
        let fix = match needed > self.ledger.capacity() {
            true => "raise the budget, or use fewer environments",
            false => "release a pin or lease, raise the budget, or use fewer environments",
        };
        Error::Budget(format!(
            "the environments' clips need {} on {}, and the budget is {}{}; {fix}",
            size(bytes(needed)),
            self.device,
            ByteSize(bytes(self.ledger.capacity())),
            self.held_by("some of it is", Some(leaving.holder)),
        ))
    }

    fn held_by(&self, subject: &str, apart_from: Option<HolderId>) -> String {
        let holders = self.ledger.holders_but(apart_from, Grip::Firm, &self.device);
        let describe =
            |holder: &HolderStats| format!("`{}` ({})", holder.owner, ByteSize(holder.bytes));
        let mut named: Vec<_> = holders.iter().take(HOLDERS_NAMED).map(describe).collect();
        if holders.len() > named.len() {
            named.push(format!("{} more", holders.len() - named.len()));
        }
        match named.is_empty() {
            true => String::new(),
            false => format!("; {subject} held by {}", named.join(", ")),
        }
    }
}
