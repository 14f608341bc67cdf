//! Allocations, the address space through which work reaches them, and checked access to both.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::ops::Range;

use crate::driver::{Driver, Handle};
use crate::error::{Error, Result, require};
use crate::kernel::Window;
use crate::pages::{Addresses, Pages};
use crate::stream::Tick;
use crate::vmm::Reservation;

/// What `cuMemAlloc` promises.
const ALIGNMENT: u64 = 256;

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
    bytes: Pages,
    /// For each word, when the work that last wrote it was issued; zero if none has.
    /// Pinned memory has none, since the host writes it unseen.
    stamps: Option<Pages>,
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

impl Driver {
    /// The free and total bytes of the current device.
    pub fn memory_info(&self) -> Result<(u64, u64)> {
        let device = &self.devices[self.current()?];
        Ok((device.total_bytes.saturating_sub(device.counts.device_bytes), device.total_bytes))
    }

    pub fn allocate_on_device(&mut self, device: usize, size: u64) -> Result<Handle> {
        require(size > 0, Error::INVALID_VALUE)?;
        let owner = &mut self.devices[device];
        let used = owner.counts.device_bytes.saturating_add(size);
        require(used <= owner.total_bytes, Error::OUT_OF_MEMORY)?;
        let bytes = Pages::poisoned(size)?;
        let stamps = Some(Pages::zeroed(size.next_multiple_of(4))?);
        owner.counts.device_bytes = used;
        owner.counts.peak_device_bytes = owner.counts.peak_device_bytes.max(used);
        Ok(self.keep(Allocation { device, size, has_handle: false, bytes, stamps }))
    }

    fn keep(&mut self, allocation: Allocation) -> Handle {
        let handle = Handle::new(allocation.device);
        self.devices[allocation.device].counts.allocations += 1;
        self.memory.allocations.insert(handle, allocation);
        handle
    }

    pub fn add_region(&mut self, start: u64, allocation: Handle, kind: Kind, access: Access) {
        let &Allocation { device, size, .. } = &self.memory.allocations[&allocation];
        let region = Region { device, allocation, size, kind, access, since: self.clock };
        self.memory.regions.insert(start, region);
    }

    /// Waits for nothing, so pending work that needs the region faults when it runs.
    pub fn remove_region(&mut self, start: u64) {
        let region = self.memory.regions.remove(&start).expect("the caller found it");
        self.free_if_unused(region.allocation);
    }

    pub fn free_if_unused(&mut self, handle: Handle) {
        let allocation = &self.memory.allocations[&handle];
        if allocation.has_handle || self.memory.regions.values().any(|r| r.allocation == handle) {
            return;
        }
        let counts = &mut self.devices[allocation.device].counts;
        match allocation.stamps {
            Some(_) => counts.device_bytes -= allocation.size,
            None => counts.pinned_bytes -= allocation.size,
        }
        self.memory.allocations.remove(&handle);
    }

    pub fn allocate(&mut self, size: u64) -> Result<u64> {
        let device = self.current()?;
        let addresses = Addresses::new(size, ALIGNMENT)?;
        let start = addresses.start;
        let allocation = self.allocate_on_device(device, size)?;
        let kind = Kind::Plain { _addresses: addresses };
        self.add_region(start, allocation, kind, Access::ReadWrite);
        Ok(start)
    }

    pub fn allocate_pinned(&mut self, size: u64, flags: u32) -> Result<u64> {
        const PORTABLE: u32 = 1;
        const DEVICE_MAP: u32 = 2;
        let device = self.current()?;
        require(size > 0, Error::INVALID_VALUE)?;
        if flags & !(PORTABLE | DEVICE_MAP) != 0 {
            return Err(self.not_modelled(&format!("flags {flags:#x}")));
        }
        // The spare byte leaves a gap, so an overrun never lands in a neighbour.
        let bytes = Pages::poisoned(size.saturating_add(1))?;
        let start = bytes.start() as u64;
        self.devices[device].counts.pinned_bytes += size;
        let pinned = self.keep(Allocation { device, size, has_handle: false, bytes, stamps: None });
        let kind = Kind::Pinned { device_map: flags & DEVICE_MAP != 0 };
        self.add_region(start, pinned, kind, Access::ReadWrite);
        Ok(start)
    }

    pub fn device_pointer(&self, host: u64, flags: u32) -> Result<u64> {
        self.current()?;
        let kind = self.memory.region_at(host).map(|(_, region)| &region.kind);
        let mapped = matches!(kind, Some(Kind::Pinned { device_map: true }));
        require(mapped && flags == 0, Error::INVALID_VALUE)?;
        Ok(host)
    }

    pub fn free(&mut self, start: u64, expected: impl Fn(&Kind) -> bool) -> Result {
        self.current()?;
        let region = self.memory.regions.get(&start);
        require(region.is_some_and(|region| expected(&region.kind)), Error::INVALID_VALUE)?;
        self.remove_region(start);
        Ok(())
    }

    /// Frees the plain and pinned allocations of a context, and says how many there were.
    pub fn free_context_memory(&mut self, device: usize) -> usize {
        let starts: Vec<u64> = (self.memory.regions.iter())
            .filter(|(_, region)| region.device == device && !matches!(region.kind, Kind::Mapped))
            .map(|(&start, _)| start)
            .collect();
        starts.iter().for_each(|&start| self.remove_region(start));
        starts.len()
    }
}
