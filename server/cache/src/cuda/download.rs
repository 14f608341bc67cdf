//! Bringing a caller's ids and times to the host, in the order of the caller's stream.

#![expect(unsafe_code, reason = "queues copies on the caller's stream")]

use std::ptr::{null, null_mut};
use std::sync::Arc;

use cudarc::driver::sys::{self, CUmemorytype};
use motiondeck_shared::error::Result;

use super::caller::CallerStream;
use super::driver::Check;
use super::event::Event;
use super::gpu::Gpu;
use super::pinned::Pinned;
use crate::arena::Fence;
use crate::sync::{Mutex, lock};

const SMALLEST_BUFFER: usize = 16 << 10;

/// An array of one axis on the device.
#[derive(Clone, Copy, Debug)]
pub struct Column {
    /// Of the first value.
    pub address: u64,
    /// How many values.
    pub len: usize,
    /// The size of one.
    pub item_bytes: usize,
    /// Bytes from one to the next: a multiple of the size, which may be zero or negative.
    pub stride: i64,
}

/// Starts downloads from one GPU. Keep it: it reuses their pinned memory, since pinning is slow and
/// unpinning may wait for the whole device.
#[derive(Clone)]
pub struct Downloader {
    gpu: Gpu,
    spare: Arc<Mutex<Vec<Pinned>>>,
}

/// Copies on their way to the host. Dropping it waits for them.
pub struct Download {
    from: Downloader,
    columns: Vec<Column>,
    /// Taken by the destructor.
    memory: Option<Pinned>,
    end: Event,
    has_ended: bool,
}

impl Downloader {
    /// Takes no memory yet.
    pub fn new(gpu: &Gpu) -> Self {
        Self { gpu: gpu.clone(), spare: Arc::default() }
    }

    /// Queues one copy for each column, and returns without waiting.
    ///
    /// # Safety
    /// The stream and the columns are of this GPU, and the columns stay allocated until the stream
    /// has passed.
    pub unsafe fn start(&self, stream: &CallerStream, columns: &[Column]) -> Result<Download> {
        stream.refuse_capture("reading an array from the GPU")?;
        let end = Event::new(self.gpu.context())?;
        let mut memory = self.buffer(columns.iter().map(Column::bytes_to_copy).sum())?;
        // SAFETY: a buffer is spare only once its copies have ended.
        let mut room = unsafe { memory.bytes_mut() };
        // SAFETY: the caller vouches for the columns. The memory is not touched or reused until
        // the event has been passed or, after a failure, the stream has been waited for.
        self.gpu.enter(|| unsafe {
            let mut filled = columns.iter().filter(|column| column.len > 0);
            let copied = filled.try_for_each(|column| {
                let to = room.split_off_mut(..column.bytes_to_copy()).expect("it was sized so");
                column.queue_copy(to, stream.raw())
            });
            copied.and_then(|()| end.record(stream.raw())).inspect_err(|_| {
                sys::cuStreamSynchronize(stream.raw());
            })
        })?;
        let from = self.clone();
        let columns = columns.to_vec();
        Ok(Download { from, columns, memory: Some(memory), end, has_ended: false })
    }

    fn buffer(&self, bytes: usize) -> Result<Pinned> {
        let bytes = bytes.next_power_of_two().max(SMALLEST_BUFFER);
        let spare = lock(&self.spare).extract_if(.., |memory| memory.bytes == bytes).next();
        spare.map_or_else(|| Pinned::zeroed(self.gpu.context(), bytes), Ok)
    }
}

impl Download {
    /// Whether [`Self::finish`] would return at once. It never waits.
    pub fn is_ready(&self) -> bool {
        self.end.passed()
    }

    /// The values of each column, end to end. One sync, unless it is ready.
    pub fn finish(mut self) -> Result<Vec<Vec<u8>>> {
        self.wait()?;
        // SAFETY: the copies have ended.
        let mut copied = &*unsafe { self.memory.as_mut().expect("not dropped").bytes_mut() };
        let values = |column: &Column| {
            column.unpack(copied.split_off(..column.bytes_to_copy()).expect("it was sized so"))
        };
        Ok(self.columns.iter().map(values).collect())
    }

    fn wait(&mut self) -> Result<()> {
        if !self.has_ended && !self.is_ready() {
            self.end.wait()?;
        }
        self.has_ended = true;
        Ok(())
    }
}

impl Drop for Download {
    fn drop(&mut self) {
        if self.wait().is_ok() {
            lock(&self.from.spare).extend(self.memory.take());
        }
    }
}

impl Column {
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
    /// As for [`Downloader::start`], with the context current. `to` is pinned.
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
