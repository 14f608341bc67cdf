//! Virtual memory management: reserving addresses, and mapping allocations into them.
//!
//! None of these calls needs a current context, and none waits for pending work.

use std::os::fd::AsRawFd;

use crate::driver::{Driver, Handle};
use crate::error::{Error, Result, require};
use crate::memory::{Access, Kind, Origin};
use crate::pages::{Addresses, Pages};
use crate::share::{DESCRIPTOR, accounted_file, log_slab_bytes};

const GRANULARITY: u64 = 2 << 20;

pub struct Reservation {
    size: u64,
    /// Whose `live_handles` it counts in: the current device, or else the first one mapped.
    pub device: Option<usize>,
    _addresses: Addresses,
}

/// A `CUmemLocation`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Location {
    kind: u32,
    pub ordinal: i32,
}

/// A `CUmemAllocationProp`.
#[repr(C)]
pub struct Properties {
    kind: u32,
    handle_types: u32,
    pub location: Location,
    windows_metadata: usize,
    flags: [u8; 8],
}

/// A `CUmemAccessDesc`.
#[repr(C)]
pub struct AccessRequest {
    location: Location,
    flags: u32,
}

fn require_granules(size: u64) -> Result {
    require(size > 0 && size.is_multiple_of(GRANULARITY), Error::INVALID_VALUE)
}

impl Driver {
    fn device_at(&self, location: Location) -> Result<usize> {
        const ON_DEVICE: u32 = 1;
        require(location.kind == ON_DEVICE, Error::INVALID_VALUE)?;
        self.device(location.ordinal)
    }

    fn device_for(&self, properties: &Properties) -> Result<usize> {
        const PINNED: u32 = 1;
        let Properties { kind, handle_types, location, windows_metadata, flags } = *properties;
        require(kind == PINNED && windows_metadata == 0, Error::INVALID_VALUE)?;
        let device = self.device_at(location)?;
        let exports = handle_types == DESCRIPTOR && self.devices[device].features.exports;
        require((handle_types == 0 || exports) && flags == [0; 8], Error::NOT_SUPPORTED)?;
        Ok(device)
    }

    pub fn granularity(&self, properties: &Properties, option: u32) -> Result<u64> {
        const RECOMMENDED: u32 = 1;
        require(option <= RECOMMENDED, Error::INVALID_VALUE)?;
        self.device_for(properties).map(|_| GRANULARITY)
    }

    /// The address that a caller may ask for is only a hint, so it is never granted.
    pub fn reserve(&mut self, size: u64, alignment: u64, flags: u64) -> Result<u64> {
        require_granules(size)?;
        let aligns = alignment == 0 || alignment.is_power_of_two();
        require(aligns && flags == 0, Error::INVALID_VALUE)?;
        let addresses = Addresses::new(size, alignment.max(GRANULARITY))?;
        let start = addresses.start;
        let reservation = Reservation { size, device: self.top_of_stack(), _addresses: addresses };
        self.memory.reservations.insert(start, reservation);
        Ok(start)
    }

    pub fn unreserve(&mut self, start: u64, size: u64) -> Result {
        let whole = self.memory.reservations.get(&start).is_some_and(|found| found.size == size);
        require(whole && self.is_unmapped(start, size), Error::INVALID_VALUE)?;
        self.memory.reservations.remove(&start);
        Ok(())
    }

    fn is_unmapped(&self, start: u64, size: u64) -> bool {
        self.memory.region_at(start).is_none()
            && self.memory.regions.range(start..start.saturating_add(size)).next().is_none()
    }

    pub fn create(&mut self, size: u64, properties: &Properties, flags: u64) -> Result<Handle> {
        let device = self.device_for(properties)?;
        require_granules(size)?;
        require(flags == 0, Error::INVALID_VALUE)?;
        self.require_room(device, size)?;
        let file = accounted_file(self.devices[device].identity, size)?;
        if let Some(log) = &self.slab_log {
            log_slab_bytes(log, self.devices[device].identity).expect("the slab log is writable");
        }
        let exportable = properties.handle_types == DESCRIPTOR;
        let bytes =
            if exportable { Pages::shared(file.as_raw_fd(), size) } else { Pages::zeroed(size) };
        let handle = self.keep(device, size, Origin::Created { file, exportable }, bytes?)?;
        self.memory.allocations.get_mut(&handle).expect("just made").has_handle = true;
        Ok(handle)
    }

    pub fn size_of_created(&mut self, handle: Handle) -> Result<u64> {
        match self.memory.allocations.get(&handle) {
            Some(allocation) if allocation.has_handle => Ok(allocation.size),
            _ => {
                self.misuse("the allocation's handle was released, or never existed");
                Err(Error::INVALID_VALUE)
            }
        }
    }

    pub fn release(&mut self, handle: Handle) -> Result {
        self.size_of_created(handle)?;
        self.memory.allocations.get_mut(&handle).expect("just found").has_handle = false;
        self.free_if_unused(handle);
        Ok(())
    }

    pub fn map(&mut self, at: u64, size: u64, offset: u64, handle: Handle, flags: u64) -> Result {
        let whole = size == self.size_of_created(handle)? && offset == 0;
        let vacant = at.is_multiple_of(GRANULARITY) && self.is_unmapped(at, size);
        require(whole && vacant && flags == 0, Error::INVALID_VALUE)?;
        let (_, reservation) = (self.memory.reservations.range_mut(..=at).next_back())
            .filter(|(start, reservation)| (at - **start).saturating_add(size) <= reservation.size)
            .ok_or(Error::INVALID_VALUE)?;
        reservation.device = reservation.device.or(handle.device());
        self.add_region(at, handle, Kind::Mapped, Access::None);
        Ok(())
    }

    /// The starts of the mappings that tile a range exactly.
    fn whole_mappings(&self, start: u64, size: u64) -> Result<Vec<u64>> {
        let mut starts = Vec::new();
        let mut covered = 0;
        while covered < size {
            let mapping = (self.memory.regions.get(&(start + covered)))
                .filter(|region| matches!(region.kind, Kind::Mapped))
                .ok_or(Error::INVALID_VALUE)?;
            starts.push(start + covered);
            covered += mapping.size;
        }
        require(size > 0 && covered == size, Error::INVALID_VALUE)?;
        Ok(starts)
    }

    pub fn unmap(&mut self, start: u64, size: u64) -> Result {
        self.whole_mappings(start, size)?.into_iter().for_each(|start| self.remove_region(start));
        Ok(())
    }

    pub fn set_access(&mut self, start: u64, size: u64, requests: &[AccessRequest]) -> Result {
        let starts = self.whole_mappings(start, size)?;
        for request in requests {
            let device = self.device_at(request.location)?;
            let access = match request.flags {
                0 => Access::None,
                1 => Access::Read,
                3 => Access::ReadWrite,
                _ => return Err(Error::INVALID_VALUE),
            };
            for start in &starts {
                let mapping = self.memory.regions.get_mut(start).expect("just found");
                // No two of these devices are peers.
                require(mapping.device == device, Error::INVALID_DEVICE)?;
                if mapping.access == Access::None {
                    mapping.since = self.clock;
                }
                mapping.access = access;
            }
        }
        Ok(())
    }
}
