//! Copying a caller's ids and times to the host, in the order of the caller's stream.

#![expect(unsafe_code, reason = "queues copies on the caller's stream")]

use std::ptr::{null, null_mut};
use std::sync::Arc;

use cudarc::driver::sys::{self, CUmemorytype};
use motiondeck_shared::error::{Error, Result};

use super::caller::CallerStream;
use super::driver::Check;
use super::event::Event;
use super::gpu::Gpu;
use super::pinned::Pinned;
use crate::arena::Fence;
use crate::array::{Dtype, Location, View};
use crate::sync::{Mutex, lock};

const SMALLEST_BUFFER: usize = 16 << 10;

/// Starts downloads, and reuses their pinned memory. Keep one for long, since pinning is slow and
/// unpinning may wait for the whole device.
#[derive(Clone, Default)]
pub struct Downloader {
    spare: Arc<Mutex<Vec<(Gpu, Pinned)>>>,
}

/// Copies on their way to the host. Dropping the download waits for them, and keeps their arrays
/// alive until then.
pub struct Download {
    downloader: Downloader,
    arrays: Vec<View>,
    /// Taken by the destructor.
    memory: Option<(Gpu, Pinned)>,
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
        let end = Event::new(gpu.context())?;
        let mut memory = self.buffer(gpu, columns().map(|column| column.bytes_to_copy()).sum())?;
        // SAFETY: a buffer is spare only once its copies have ended.
        let mut room = unsafe { memory.bytes_mut() };
        // SAFETY: the arrays are of this GPU. They and the memory are kept, and left alone, until
        // the event has been passed or, after a failure, the stream has been waited for.
        gpu.enter(|| unsafe {
            let copied = columns().filter(|column| column.len > 0).try_for_each(|column| {
                let to = room.split_off_mut(..column.bytes_to_copy()).expect("it was sized so");
                column.queue_copy(to, stream.raw())
            });
            copied.and_then(|()| end.record(stream.raw())).inspect_err(|_| {
                sys::cuStreamSynchronize(stream.raw());
            })
        })?;
        let memory = Some((gpu.clone(), memory));
        Ok(Download { downloader: self.clone(), arrays, memory, end })
    }

    fn buffer(&self, gpu: &Gpu, bytes: usize) -> Result<Pinned> {
        let bytes = bytes.next_power_of_two().max(SMALLEST_BUFFER);
        let fits = |(owner, memory): &mut (Gpu, Pinned)| {
            owner.ordinal() == gpu.ordinal() && memory.bytes == bytes
        };
        let spare = lock(&self.spare).extract_if(.., fits).next();
        spare.map_or_else(|| Pinned::zeroed(gpu.context(), bytes), |(_, memory)| Ok(memory))
    }
}

impl Download {
    /// Whether [`Self::finish`] would return at once. This never waits.
    pub fn is_ready(&self) -> bool {
        self.end.passed()
    }

    /// A contiguous copy of each array on the host. Costs one sync, unless the download is ready.
    pub fn finish(mut self) -> Result<Vec<View>> {
        self.end.wait_if_pending()?;
        let (_, memory) = self.memory.as_mut().expect("only the destructor takes it");
        // SAFETY: the copies have ended.
        let mut copied = &*unsafe { memory.bytes_mut() };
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
        if self.end.wait_if_pending().is_ok() {
            lock(&self.downloader.spare).extend(self.memory.take());
        }
    }
}

/// Where the values of an array of one axis lie on the device.
struct Column {
    /// The address of the first value.
    address: u64,
    len: usize,
    item_bytes: usize,
    /// Bytes from one value to the next: a multiple of `item_bytes`, which may be zero or negative.
    stride: i64,
}

impl Column {
    fn of(array: &View) -> Self {
        let ([len, _], [stride, _]) = array.as_matrix();
        let stride = if len > 1 { stride } else { 0 };
        Self { address: array.address as u64, len, item_bytes: array.dtype.bytes(), stride }
    }

    /// A value that a stride of zero repeats is copied once.
    fn rows(&self) -> usize {
        if self.stride == 0 { self.len.min(1) } else { self.len }
    }

    fn bytes_to_copy(&self) -> usize {
        self.rows() * self.item_bytes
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
            Height: self.rows(),
        };
        // SAFETY: the caller vouches for both ends.
        unsafe {
            if self.rows() == 1 || pitch == self.item_bytes {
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
