//! Allocations, the address space through which work reaches them, and checked access to both.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::fs::File;
use std::ops::Range;

use crate::driver::Handle;
use crate::error::{Error, Result};
use crate::kernel::Window;
use crate::pages::{Addresses, Pages};
use crate::stream::Tick;
use crate::vmm::Reservation;

#[derive(Default)]
pub struct Memory {
    pub allocations: HashMap<Handle, Allocation>,
    /// By first address, as are the reservations.
    pub regions: BTreeMap<u64, Region>,
    pub reservations: BTreeMap<u64, Reservation>,
}

pub struct Allocation {
    pub device: usize,
    pub size: u64,
    /// Whether the handle from `cuMemCreate` has yet to be released.
    pub has_handle: bool,
    pub origin: Origin,
    bytes: Pages,
    /// For each word, when the work that last wrote it was issued; zero if none has.
    /// Pinned and imported memory have none, since others write it unseen.
    stamps: Option<Pages>,
}

pub enum Origin {
    Plain,
    Pinned,
    Created { file: File, exportable: bool },
    Imported,
}

impl Allocation {
    pub fn new(device: usize, size: u64, origin: Origin, bytes: Pages) -> Result<Self> {
        let stamps = match origin {
            Origin::Pinned | Origin::Imported => None,
            _ => Some(Pages::zeroed(size.next_multiple_of(4))?),
        };
        Ok(Self { device, size, has_handle: false, origin, bytes, stamps })
    }
}

/// The addresses at which a whole allocation appears.
pub struct Region {
    pub device: usize,
    pub allocation: Handle,
    pub size: u64,
    pub kind: Kind,
    pub access: Access,
    /// Work that was issued up to this time had no right to the region.
    pub since: Tick,
}

pub enum Kind {
    Plain { _addresses: Addresses },
    Pinned { device_map: bool },
    Mapped,
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Access {
    None,
    Read,
    ReadWrite,
}

#[repr(u32)]
#[derive(Clone, Copy, Default, PartialEq)]
#[allow(dead_code, reason = "some are only made by kernels/prelude.h")]
pub enum Problem {
    #[default]
    None,
    Unmapped,
    ReadOnly,
    Misaligned,
    NeverWritten,
    Race,
}

/// What was wrong with an access, if anything.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Finding {
    pub problem: Problem,
    size: u32,
    address: u64,
}

impl Finding {
    /// The error with which a GPU would stop.
    pub fn fault(&self) -> Option<Error> {
        match self.problem {
            Problem::Unmapped | Problem::ReadOnly => Some(Error::ILLEGAL_ADDRESS),
            Problem::Misaligned => Some(Error::MISALIGNED_ADDRESS),
            Problem::None | Problem::NeverWritten | Problem::Race => None,
        }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let problem = match self.problem {
            Problem::None => "are in order",
            Problem::Unmapped => "were out of bounds, inaccessible, or freed under pending work",
            Problem::ReadOnly => "are read-only",
            Problem::Misaligned => "are misaligned",
            Problem::NeverWritten => "were never written",
            Problem::Race => "were overwritten by later work that did not wait for this",
        };
        write!(f, "{} bytes at {:#x} {problem}", self.size, self.address)
    }
}

/// The part of an access that falls in one allocation.
pub struct Piece {
    allocation: Handle,
    offset: usize,
    of_access: Range<usize>,
}

impl Region {
    pub fn is_pinned(&self) -> bool {
        matches!(self.kind, Kind::Pinned { .. })
    }

    fn allows(&self, access: Access, issued: Tick) -> bool {
        self.access >= access && self.since < issued
    }
}

impl Memory {
    pub fn region_at(&self, address: u64) -> Option<(u64, &Region)> {
        let (&start, region) = self.regions.range(..=address).next_back()?;
        (address - start < region.size).then_some((start, region))
    }

    /// All that a kernel can reach: its own device's memory, and pinned memory from any context.
    pub fn windows(&self, device: usize, issued: Tick) -> Vec<Window> {
        (self.regions.iter())
            .filter(|(_, region)| region.device == device || region.is_pinned())
            .filter(|(_, region)| region.allows(Access::Read, issued))
            .map(|(&start, region)| {
                let Allocation { bytes, stamps, .. } = &self.allocations[&region.allocation];
                Window {
                    start,
                    size: region.size,
                    bytes: bytes.start(),
                    stamps: stamps.as_ref().map_or(std::ptr::null_mut(), |s| s.start().cast()),
                    writable: region.access == Access::ReadWrite,
                }
            })
            .collect()
    }

    /// Splits an access by allocation, if it is allowed. Only mappings may be crossed.
    pub fn pieces(&self, at: u64, size: usize, access: Access, issued: Tick) -> Option<Vec<Piece>> {
        let mut pieces = Vec::new();
        let mut done = 0;
        while done < size {
            let address = at + done as u64;
            let (start, region) = self.region_at(address)?;
            let offset = (address - start) as usize;
            let length = (size - done).min(region.size as usize - offset);
            let fits = length == size || matches!(region.kind, Kind::Mapped);
            if !fits || !region.allows(access, issued) {
                return None;
            }
            let of_access = done..done + length;
            pieces.push(Piece { allocation: region.allocation, offset, of_access });
            done += length;
        }
        Some(pieces)
    }

    pub fn read(&mut self, at: u64, into: &mut [u8], issued: Tick) -> Finding {
        self.visit(at, into.len(), Access::Read, issued, |bytes, part| {
            into[part].copy_from_slice(bytes);
        })
    }

    pub fn write(&mut self, at: u64, from: &[u8], issued: Tick) -> Finding {
        self.visit(at, from.len(), Access::ReadWrite, issued, |bytes, part| {
            bytes.copy_from_slice(&from[part]);
        })
    }

    fn visit(
        &mut self,
        address: u64,
        size: usize,
        access: Access,
        issued: Tick,
        mut copy: impl FnMut(&mut [u8], Range<usize>),
    ) -> Finding {
        let finding = |problem| Finding { problem, size: size as u32, address };
        let Some(pieces) = self.pieces(address, size, access, issued) else {
            return finding(Problem::Unmapped);
        };
        let mut problem = Problem::None;
        for Piece { allocation, offset, of_access } in pieces {
            let allocation = self.allocations.get_mut(&allocation).expect("a region keeps it");
            if let Some(stamps) = &mut allocation.stamps {
                let words = offset / 4..(offset + of_access.len()).div_ceil(4);
                let stamps = &mut stamps.words()[words];
                if stamps.iter().max().is_some_and(|&latest| latest > issued) {
                    problem = Problem::Race;
                }
                if access == Access::ReadWrite {
                    stamps.fill(issued);
                }
            }
            copy(allocation.bytes.bytes(offset, of_access.len()), of_access);
        }
        finding(problem)
    }
}
