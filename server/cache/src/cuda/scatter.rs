//! Small writes to scattered device addresses, in the order of a stream: `kernels/scatter.cu`.

#![expect(unsafe_code, reason = "queues work on the caller's stream")]

use std::collections::VecDeque;
use std::sync::Arc;

use bytemuck::{Pod, Zeroable, bytes_of};
use cudarc::driver::sys;
use motiondeck_shared::error::Result;

use super::caller::CallerStream;
use super::driver::Context;
use super::event::Event;
use super::gpu::Gpu;
use super::kernel::Kernel;
use crate::arena::Fence;
use crate::sync::{Mutex, lock};

const PTX: &str = include_str!("../../kernels/scatter.ptx");
/// This many writes fit in the 4 KiB that a launch's parameters may take.
const WRITES_PER_LAUNCH: usize = 250;

/// `Scatter` in the kernel.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Parameters {
    count: u32,
    item_bytes: u32,
    writes: [[u64; 2]; WRITES_PER_LAUNCH],
}

/// One GPU's scatter kernel.
pub(super) struct Scatter {
    context: Context,
    kernel: Kernel,
    /// The ends of the launches that may be pending, which the kernel has to outlive.
    pending: Mutex<VecDeque<Arc<Event>>>,
}

impl Scatter {
    pub fn load(context: &Context) -> Result<Self> {
        let kernel = Kernel::load(context, PTX, c"scatter")?;
        Ok(Self { context: context.clone(), kernel, pending: Mutex::default() })
    }

    /// Queues writes of 4 or 8 bytes, each an address and a value, and gives the point after them.
    /// After an error, no write is pending.
    ///
    /// # Safety
    /// The stream is alive, of this GPU and not capturing. The addresses are distinct, aligned, and
    /// stay allocated until the stream has passed.
    pub unsafe fn write(
        &self,
        stream: sys::CUstream,
        item_bytes: usize,
        writes: &[[u64; 2]],
    ) -> Result<Arc<Event>> {
        let end = Arc::new(Event::new(&self.context)?);
        let launch = |writes: &[[u64; 2]]| {
            let count = writes.len() as u32;
            let mut parameters =
                Parameters { count, item_bytes: item_bytes as u32, ..Parameters::zeroed() };
            parameters.writes[..writes.len()].copy_from_slice(writes);
            // SAFETY: the context is current, and the caller vouches for the rest.
            unsafe { self.kernel.launch(stream, (1, count), bytes_of(&parameters)) }
        };
        // SAFETY: the caller vouches for the stream.
        self.context.enter(|| unsafe {
            let launched = writes.chunks(WRITES_PER_LAUNCH).try_for_each(launch);
            launched.and_then(|()| end.record(stream)).inspect_err(|_| {
                sys::cuStreamSynchronize(stream);
            })
        })?;
        let mut pending = lock(&self.pending);
        while pending.pop_front_if(|end| end.passed()).is_some() {}
        pending.push_back(Arc::clone(&end));
        Ok(end)
    }
}

impl Drop for Scatter {
    fn drop(&mut self) {
        lock(&self.pending).iter().for_each(|end| _ = end.wait_if_pending());
    }
}

/// Writes rows of a caller's array. The writes run in the order in which they were queued, even if
/// each is on another stream. Dropping the writer waits for them.
pub(crate) struct RowWriter {
    gpu: Gpu,
    last_write: Option<Arc<Event>>,
}

impl RowWriter {
    pub fn new(gpu: &Gpu) -> Self {
        Self { gpu: gpu.clone(), last_write: None }
    }

    /// Queues writes to distinct rows of an array whose items are of 4 or 8 bytes, on `stream` or
    /// else on the default stream. `values` has an item for each of `rows`. The host does not wait.
    ///
    /// # Safety
    /// `address` is of an aligned array on this GPU that has those rows, and outlives the writer.
    pub unsafe fn write(
        &mut self,
        stream: Option<&CallerStream>,
        address: u64,
        item_bytes: usize,
        rows: &[u32],
        values: &[u8],
    ) -> Result<()> {
        // SAFETY: the default stream always exists.
        let stream = stream.cloned().unwrap_or_else(|| unsafe { CallerStream::new(&self.gpu, 0) });
        assert!(stream.gpu.ordinal() == self.gpu.ordinal());
        assert!(matches!(item_bytes, 4 | 8) && values.len() == rows.len() * item_bytes);
        stream.refuse_capture("writing to an array on the GPU")?;
        let write = |(&row, value): (&u32, &[u8])| {
            let mut word = [0; 8];
            word[..item_bytes].copy_from_slice(value);
            [address + u64::from(row) * item_bytes as u64, u64::from_le_bytes(word)]
        };
        let writes: Vec<_> = rows.iter().zip(values.chunks(item_bytes)).map(write).collect();
        if let Some(last_write) = &self.last_write {
            // SAFETY: the stream is alive.
            self.gpu.enter(|| unsafe { last_write.delay(stream.raw()) })?;
        }
        // SAFETY: the stream is alive and not capturing, and the caller vouches for the array.
        self.last_write =
            Some(unsafe { self.gpu.scatter()?.write(stream.raw(), item_bytes, &writes) }?);
        Ok(())
    }
}

impl Drop for RowWriter {
    fn drop(&mut self) {
        self.last_write.iter().for_each(|end| _ = end.wait_if_pending());
    }
}
