//! Copies between host and device, timed as "API synchronization behavior" in CUDA's manual says.

use crate::driver::{Driver, Handle};
use crate::error::{Error, Result, require};
use crate::memory::Access;
use crate::stream::{Operation, Tick};

/// A copy's stream. The calls without `Async` in their names use the legacy one.
#[derive(Clone, Copy)]
pub enum Timing {
    Async(Handle),
    Blocking,
}

/// One end of a `CUDA_MEMCPY2D`.
#[repr(C)]
struct End {
    corner: [usize; 2],
    memory_type: u32,
    host: u64,
    device: u64,
    array: u64,
    pitch: usize,
}

/// A `CUDA_MEMCPY2D`.
#[repr(C)]
pub struct Rectangle {
    from: End,
    to: End,
    width: usize,
    rows: usize,
}

impl Driver {
    /// The one two-dimensional copy that is modelled: rows on the device, packed into pinned memory.
    pub fn gather_to_host(&mut self, copy: &Rectangle, stream: Handle) -> Result {
        const HOST: u32 = 1;
        const DEVICE: u32 = 2;
        let &Rectangle { ref from, ref to, width, rows } = copy;
        require(width > 0 && rows > 0 && from.pitch >= width, Error::INVALID_VALUE)?;
        let extent = (rows - 1) * from.pitch + width;
        let inside = self.memory.pieces(from.device, extent, Access::Read, Tick::MAX).is_some();
        require(inside, Error::INVALID_VALUE)?;
        let (stream, device, pinned) = self.begin_copy(
            from.device,
            Access::Read,
            to.host,
            width * rows,
            Timing::Async(stream),
        )?;
        let is_plain = [from.corner, to.corner] == [[0; 2]; 2] && to.pitch == width;
        if !(pinned && is_plain && (from.memory_type, to.memory_type) == (DEVICE, HOST)) {
            return Err(self.not_modelled("this kind of copy"));
        }
        let pitch = from.pitch;
        self.enqueue(
            stream,
            Operation::Copy { to: to.host, from: from.device, width, rows, pitch },
        );
        self.healthy(device)
    }

    /// `stage` reads the source, if it is pageable.
    pub fn copy_to_device(
        &mut self,
        (to, from, size): (u64, u64, usize),
        timing: Timing,
        stage: impl FnOnce() -> Vec<u8>,
    ) -> Result {
        let (stream, device, pinned) =
            self.begin_copy(to, Access::ReadWrite, from, size, timing)?;
        if size == 0 {
            return Ok(());
        }
        let blocking = matches!(timing, Timing::Blocking);
        if pinned {
            self.enqueue(stream, Operation::copy(to, from, size));
        }
        if blocking {
            self.finish(stream);
        }
        if !pinned {
            // Even the blocking call returns once the bytes are staged, before they arrive.
            self.enqueue(stream, Operation::Write { to, bytes: stage() });
        }
        self.healthy(device)
    }

    /// `deliver` writes the destination, if it is pageable.
    pub fn copy_to_host(
        &mut self,
        (to, from, size): (u64, u64, usize),
        timing: Timing,
        deliver: impl FnOnce(&[u8]),
    ) -> Result {
        let (stream, device, pinned) = self.begin_copy(from, Access::Read, to, size, timing)?;
        if size == 0 {
            return Ok(());
        }
        if pinned {
            let copied = self.enqueue(stream, Operation::copy(to, from, size));
            if matches!(timing, Timing::Blocking) {
                self.run_to(copied);
            }
            return self.healthy(device);
        }
        // A copy to pageable memory blocks, whatever the call's name.
        self.devices[device].counts.syncs += u64::from(matches!(timing, Timing::Async(_)));
        let turn = self.enqueue(stream, Operation::Mark(Default::default()));
        self.run_to(turn);
        self.healthy(device)?;
        let mut bytes = vec![0; size];
        let finding = self.memory.read(from, &mut bytes, self.clock);
        self.report(device, "the source of a copy", finding);
        deliver(&bytes);
        self.healthy(device)
    }

    /// Checks both ends. Returns the stream, its device, and whether the host's end is pinned.
    fn begin_copy(
        &mut self,
        on_device: u64,
        access: Access,
        on_host: u64,
        size: usize,
        timing: Timing,
    ) -> Result<(Handle, usize, bool)> {
        let stream_handle = match timing {
            Timing::Async(stream) => stream,
            Timing::Blocking => Handle::NULL,
        };
        let (stream, device) = self.stream_for_work(stream_handle)?;
        let allows =
            |address, access| self.memory.pieces(address, size, access, Tick::MAX).is_some();
        let host_region = self.memory.region_at(on_host).map(|(_, region)| region);
        let host_is_valid = match host_region {
            Some(region) => region.is_pinned() && allows(on_host, Access::Read),
            None => on_host != 0 || size == 0,
        };
        require(host_is_valid && allows(on_device, access), Error::INVALID_VALUE)?;
        let pinned = host_region.is_some();
        if !pinned {
            // A replay would need the caller's pageable memory again.
            self.stream_outside_capture(stream_handle)?;
        }
        let counts = &mut self.devices[device].counts;
        counts.copies += 1;
        counts.syncs += u64::from(matches!(timing, Timing::Blocking));
        Ok((stream, device, pinned))
    }
}
