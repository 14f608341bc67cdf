//! Allocating and freeing, and the accounts of both.

use crate::driver::{Driver, Handle};
use crate::error::{Error, Result, require};
use crate::memory::{Access, Allocation, Kind, Origin, Region};
use crate::pages::{Addresses, Pages};
use crate::stream::Operation;

/// What `cuMemAlloc` promises.
const ALIGNMENT: u64 = 256;

impl Driver {
    /// The free and total bytes of the current device.
    pub fn memory_info(&self) -> Result<(u64, u64)> {
        let device = &self.devices[self.current()?];
        Ok((device.total_bytes.saturating_sub(device.counts.device_bytes), device.total_bytes))
    }

    pub fn require_room(&self, device: usize, size: u64) -> Result {
        require(size > 0, Error::INVALID_VALUE)?;
        let device = &self.devices[device];
        let used = device.counts.device_bytes.saturating_add(size);
        require(used <= device.total_bytes, Error::OUT_OF_MEMORY)
    }

    /// Makes fresh pages an allocation, and counts it.
    pub fn keep(
        &mut self,
        device: usize,
        size: u64,
        origin: Origin,
        bytes: Pages,
    ) -> Result<Handle> {
        let allocation = Allocation::new(device, size, origin, bytes.poisoned())?;
        let counts = &mut self.devices[device].counts;
        match allocation.origin {
            Origin::Pinned => counts.pinned_bytes += size,
            _ => counts.device_bytes += size,
        }
        counts.peak_device_bytes = counts.peak_device_bytes.max(counts.device_bytes);
        counts.allocations += 1;
        let handle = Handle::new(device);
        self.memory.allocations.insert(handle, allocation);
        Ok(handle)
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
        match allocation.origin {
            Origin::Plain | Origin::Created { .. } => counts.device_bytes -= allocation.size,
            Origin::Pinned => counts.pinned_bytes -= allocation.size,
            Origin::Imported => {}
        }
        self.memory.allocations.remove(&handle);
    }

    pub fn allocate(&mut self, size: u64) -> Result<u64> {
        let device = self.current()?;
        self.require_room(device, size)?;
        let addresses = Addresses::new(size, ALIGNMENT)?;
        let start = addresses.start;
        let allocation = self.keep(device, size, Origin::Plain, Pages::zeroed(size)?)?;
        let kind = Kind::Plain { _addresses: addresses };
        self.add_region(start, allocation, kind, Access::ReadWrite);
        Ok(start)
    }

    pub fn create_pool(&mut self, ordinal: i32) -> Result<Handle> {
        let device = self.device(ordinal)?;
        require(self.devices[device].features.pools, Error::NOT_SUPPORTED)?;
        let pool = Handle::new(device);
        self.pools.insert(pool, device);
        Ok(pool)
    }

    pub fn pool_device(&mut self, pool: Handle) -> Result<usize> {
        self.pools.get(&pool).copied().ok_or_else(|| self.stale("memory pool"))
    }

    /// Pools keep no freed memory here, so the threshold changes nothing.
    pub fn set_pool_attribute(&mut self, pool: Handle, attribute: u32) -> Result {
        const RELEASE_THRESHOLD: u32 = 4;
        self.pool_device(pool)?;
        if attribute != RELEASE_THRESHOLD {
            return Err(self.not_modelled(&format!("attribute {attribute}")));
        }
        Ok(())
    }

    pub fn destroy_pool(&mut self, pool: Handle) -> Result {
        self.pool_device(pool)?;
        self.pools.remove(&pool);
        Ok(())
    }

    /// In a capture, a real driver would give the memory to the graph.
    fn stream_with_pool(&mut self, stream: Handle) -> Result<Handle> {
        let (stream, device) = self.stream_outside_capture(stream)?;
        require(self.devices[device].features.pools, Error::NOT_SUPPORTED)?;
        require(device == self.current()?, Error::INVALID_HANDLE)?;
        Ok(stream)
    }

    pub fn allocate_in_order(&mut self, size: u64, stream: Handle) -> Result<u64> {
        self.stream_with_pool(stream)?;
        self.allocate(size)
    }

    pub fn free_in_order(&mut self, start: u64, stream: Handle) -> Result {
        let stream = self.stream_with_pool(stream)?;
        let kind = self.memory.regions.get(&start).map(|region| &region.kind);
        require(matches!(kind, Some(Kind::Plain { .. })), Error::INVALID_VALUE)?;
        self.enqueue(stream, Operation::Free(start));
        Ok(())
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
        let bytes = Pages::zeroed(size.saturating_add(1))?;
        let start = bytes.start() as u64;
        let pinned = self.keep(device, size, Origin::Pinned, bytes)?;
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
