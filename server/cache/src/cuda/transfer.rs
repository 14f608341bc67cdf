//! Copies between the host and a caller's arrays, in the order of the caller's stream.
//!
//! The driver may wait for the stream when it copies pageable memory, so these go through pinned
//! memory.

#![expect(unsafe_code, reason = "queues copies on the caller's stream")]

use std::collections::VecDeque;
use std::ffi::c_void;
use std::ops::Range;
use std::ptr::{null, null_mut};
use std::sync::Arc;
use std::sync::atomic::AtomicU32;

use bytemuck::Pod;
use cudarc::driver::result;
use cudarc::driver::sys::{self, CUmemorytype};
use motiondeck_shared::error::{Error, Result};

use super::driver::{Check, Owned};
use super::gpu::Gpu;
use super::queue::{CallerStream, Event};
use crate::arena::Fence;
use crate::array::{Dtype, Location, View};
use crate::sync::{Mutex, lock};

/// A slot of the upload ring holds the ids or the times of 4,096 environments.
const SLOT_BYTES: usize = 32 << 10;
const SLOTS: usize = 64;
const SMALLEST_DOWNLOAD_BUFFER: usize = 16 << 10;

/// Page-locked host memory, which copies and kernels reach directly.
pub(super) struct Pinned {
    host: Owned<c_void>,
    /// The address at which a kernel sees this memory.
    pub address: u64,
    bytes: usize,
}

impl Pinned {
    pub fn zeroed(gpu: &Gpu, bytes: usize) -> Result<Self> {
        let flags = sys::CU_MEMHOSTALLOC_DEVICEMAP;
        let mut address = 0;
        // SAFETY: `host` is a new mapped allocation of `bytes` bytes, and is zeroed before any read.
        unsafe {
            let allocate = || result::malloc_host(bytes, flags).check("pin host memory");
            let host = gpu.context().own(allocate, sys::cuMemFreeHost)?;
            host.raw.cast::<u8>().write_bytes(0, bytes);
            gpu.enter(|| {
                sys::cuMemHostGetDevicePointer_v2(&mut address, host.raw, 0)
                    .check("map host memory")
            })?;
            Ok(Self { host, address, bytes })
        }
    }

    /// # Safety
    /// No work on any stream uses this part of the memory while the slice lives.
    pub unsafe fn part_mut(&mut self, part: Range<usize>) -> &mut [u8] {
        assert!(part.start <= part.end && part.end <= self.bytes);
        let start = self.host.raw.cast::<u8>().wrapping_add(part.start);
        // SAFETY: the allocation is ours and initialised, and the caller keeps the device out.
        unsafe { std::slice::from_raw_parts_mut(start, part.len()) }
    }

    /// One word, which the device may write at any time.
    pub fn word(&self, index: usize) -> &AtomicU32 {
        assert!(index < self.bytes / 4);
        // SAFETY: the word is within the allocation and aligned, and only `&mut self` gives plain access.
        unsafe { AtomicU32::from_ptr(self.host.raw.cast::<u32>().add(index)) }
    }
}

/// Pinned slots for small uploads, so that the host waits only if the GPU is a whole ring behind.
pub(super) struct UploadRing {
    memory: Pinned,
    /// The ends of the copies that may be pending, oldest first: one for each slot before `next`.
    copies: VecDeque<Event>,
    next: usize,
}

impl CallerStream {
    /// Queues a copy of `values`, which the caller may change as soon as this returns. The host
    /// waits only if the GPU is 64 such copies behind, counting one for each 32 KiB.
    ///
    /// # Safety
    /// `address` has room for them on this GPU, and stays allocated until the stream has passed.
    pub unsafe fn overwrite<T: Pod>(&self, address: u64, values: &[T]) -> Result<()> {
        self.refuse_capture("copying an array from the host to the GPU")?;
        let mut ring = lock(&self.gpu.shared.uploads);
        let pieces = bytemuck::cast_slice::<_, u8>(values).chunks(SLOT_BYTES);
        for (to, piece) in (address..).step_by(SLOT_BYTES).zip(pieces) {
            let ring = match &mut *ring {
                Some(ring) => ring,
                none => none.insert(UploadRing::new(&self.gpu)?),
            };
            let (slot, end) = ring.next_slot(&self.gpu, piece.len())?;
            slot.copy_from_slice(piece);
            // SAFETY: the caller vouches for the address, and `end` guards the slot.
            let copy = || unsafe { result::memcpy_htod_async(to, slot, self.raw()) };
            self.enter(|queue| queue.guard(end, || copy().check("copy to the GPU")))?;
        }
        Ok(())
    }
}

impl UploadRing {
    fn new(gpu: &Gpu) -> Result<Self> {
        let memory = Pinned::zeroed(gpu, SLOTS * SLOT_BYTES)?;
        Ok(Self { memory, copies: VecDeque::new(), next: 0 })
    }

    /// The start of the oldest slot, once the GPU has read it, and the slot's event.
    fn next_slot(&mut self, gpu: &Gpu, bytes: usize) -> Result<(&mut [u8], &Event)> {
        while self.copies.pop_front_if(|copy| copy.passed()).is_some() {}
        if self.copies.len() == SLOTS {
            self.copies[0].wait()?;
            self.copies.pop_front();
        }
        let end = self.copies.push_back_mut(Event::new(gpu)?);
        let start = self.next * SLOT_BYTES;
        self.next = (self.next + 1) % SLOTS;
        // SAFETY: the slot's latest copy has ended.
        Ok((unsafe { self.memory.part_mut(start..start + bytes) }, end))
    }
}

impl Drop for UploadRing {
    fn drop(&mut self) {
        self.copies.iter().for_each(|copy| _ = copy.wait());
    }
}

/// Starts downloads, and reuses their pinned memory. Keep one for long, since pinning is slow and
/// unpinning may wait for the whole device.
#[derive(Clone, Default)]
pub struct Downloader {
    spare: Arc<Mutex<Vec<Pinned>>>,
}

/// Copies on their way to the host. Dropping the download waits for them, and keeps their arrays
/// alive until then.
pub struct Download {
    downloader: Downloader,
    arrays: Vec<View>,
    /// Taken by the destructor.
    memory: Option<Pinned>,
    end: Event,
}

impl Downloader {
    /// Queues one copy for each named array, and returns without waiting. The arrays are on the
    /// stream's GPU, and have at most one axis.
    pub fn start(&self, stream: &CallerStream, named: &[(&str, &View)]) -> Result<Download> {
        let gpu = &stream.gpu;
        for (name, view) in named {
            let is_plain = view.shape.len() <= 1 && view.is_aligned();
            let is_typed = !matches!(view.dtype, Dtype::Other(_));
            if !(is_plain && is_typed && view.location == Location::Cuda(gpu.ordinal())) {
                return Err(Error::query(format!(
                    "`{name}` is {} on {}; give an aligned array of one axis on {gpu}",
                    view.dtype, view.location
                )));
            }
        }
        stream.refuse_capture("reading an array from the GPU")?;
        let arrays = Vec::from_iter(named.iter().map(|(_, view)| View::clone(view)));
        let columns = || arrays.iter().map(Column::of);
        let end = Event::new(gpu)?;
        let bytes = columns().map(|column| column.bytes_to_copy()).sum();
        let mut memory = self.buffer(gpu, bytes)?;
        // SAFETY: a buffer is spare only once its copies have ended.
        let mut room = unsafe { memory.part_mut(0..bytes) };
        let copy = |column: Column| {
            let to = room.split_off_mut(..column.bytes_to_copy()).expect("it was sized so");
            // SAFETY: the array is of this GPU. It and the memory are left alone until `end`.
            unsafe { column.queue_copy(to, stream.raw()) }
        };
        let copies = || columns().filter(|column| column.len > 0).try_for_each(copy);
        stream.enter(|queue| queue.guard(&end, copies))?;
        Ok(Download { downloader: self.clone(), arrays, memory: Some(memory), end })
    }

    fn buffer(&self, gpu: &Gpu, bytes: usize) -> Result<Pinned> {
        let bytes = bytes.next_power_of_two().max(SMALLEST_DOWNLOAD_BUFFER);
        let device = gpu.context().device;
        let fits = |it: &mut Pinned| it.host.context.device == device && it.bytes == bytes;
        let spare = lock(&self.spare).extract_if(.., fits).next();
        spare.map_or_else(|| Pinned::zeroed(gpu, bytes), Ok)
    }
}

impl Download {
    /// Whether [`Self::finish`] would return at once. This never waits.
    pub fn is_ready(&self) -> bool {
        self.end.passed()
    }

    /// A contiguous copy of each array on the host. Costs one sync, unless the download is ready.
    pub fn finish(mut self) -> Result<Vec<View>> {
        self.end.wait()?;
        let memory = self.memory.as_mut().expect("only the destructor takes it");
        // SAFETY: the copies have ended.
        let mut copied = &*unsafe { memory.part_mut(0..memory.bytes) };
        let copy = |array: &View| {
            let column = Column::of(array);
            let bytes = copied.split_off(..column.bytes_to_copy()).expect("it was sized so");
            View::from_bytes(column.unpack(bytes), array.dtype, &array.shape)
        };
        Ok(self.arrays.iter().map(copy).collect())
    }
}

impl Drop for Download {
    fn drop(&mut self) {
        if self.end.wait().is_ok() {
            lock(&self.downloader.spare).extend(self.memory.take());
        }
    }
}

/// Where the values of an array of one axis lie on the device.
struct Column {
    /// The address of the first value.
    address: u64,
    len: usize,
    /// How many values to copy. One that a stride of zero repeats is copied once.
    rows: usize,
    item_bytes: usize,
    /// Bytes from one value to the next: a multiple of `item_bytes`, which may be zero or negative.
    stride: i64,
}

impl Column {
    fn of(array: &View) -> Self {
        let ([len, _], [stride, _]) = array.as_matrix();
        let stride = if len > 1 { stride } else { 0 };
        let rows = if stride == 0 { len.min(1) } else { len };
        Self { address: array.address as u64, len, rows, item_bytes: array.dtype.bytes(), stride }
    }

    fn bytes_to_copy(&self) -> usize {
        self.rows * self.item_bytes
    }

    /// Copies the values in the order of their addresses.
    ///
    /// # Safety
    /// The stream is alive, and its context is current. `to` is pinned, and both it and the column
    /// stay allocated until the stream has passed.
    unsafe fn queue_copy(&self, to: &mut [u8], stream: sys::CUstream) -> Result<()> {
        let lowest = self.address.wrapping_add_signed(self.stride.min(0) * (self.len as i64 - 1));
        let pitch = self.stride.unsigned_abs() as usize;
        let host = to.as_mut_ptr().cast();
        let rows = sys::CUDA_MEMCPY2D {
            srcXInBytes: 0,
            srcY: 0,
            srcMemoryType: CUmemorytype::CU_MEMORYTYPE_DEVICE,
            srcHost: null(),
            srcDevice: lowest,
            srcArray: null_mut(),
            srcPitch: pitch,
            dstXInBytes: 0,
            dstY: 0,
            dstMemoryType: CUmemorytype::CU_MEMORYTYPE_HOST,
            dstHost: host,
            dstDevice: 0,
            dstArray: null_mut(),
            dstPitch: self.item_bytes,
            WidthInBytes: self.item_bytes,
            Height: self.rows,
        };
        // SAFETY: the caller vouches for both ends.
        unsafe {
            if self.rows == 1 || pitch == self.item_bytes {
                sys::cuMemcpyDtoHAsync_v2(host, lowest, to.len(), stream)
            } else {
                sys::cuMemcpy2DAsync_v2(&rows, stream)
            }
        }
        .check("copy from the GPU")
    }

    fn unpack(&self, copied: &[u8]) -> Vec<u8> {
        match self.stride {
            0 => copied.repeat(self.len),
            1.. => copied.to_vec(),
            _ => copied.rchunks(self.item_bytes).flatten().copied().collect(),
        }
    }
}
