//! Loading a kernel from PTX and launching it, and the kernel that writes to scattered addresses.

#![expect(unsafe_code, reason = "calls the driver")]

use std::collections::VecDeque;
use std::ffi::{CStr, CString, c_void};
use std::ptr::null_mut;
use std::sync::Arc;

use bytemuck::{Pod, Zeroable, bytes_of};
use cudarc::driver::sys::{self, CUjit_option};
use motiondeck_shared::error::Result;

use super::driver::{Check, Owned};
use super::gpu::Gpu;
use super::queue::{CallerStream, Event};
use crate::arena::Fence;
use crate::sync::{Mutex, lock};

const SCATTER_PTX: &str = include_str!("../../kernels/scatter.ptx");
/// This many writes fit in the 4 KiB that a launch's parameters may take.
const WRITES_PER_LAUNCH: usize = 250;

/// The one parameter of a kernel that an arena loads.
pub(crate) trait Arguments: Pod {
    /// What `scripts/ptx.py` made of the kernel's source.
    const PTX: &str;
    /// The kernel's name, which no other has.
    const NAME: &CStr;

    /// Blocks, and threads in each.
    fn grid(&self) -> (u32, u32);
}

/// A kernel that takes one struct. Its owner waits for every launch before dropping it.
pub(super) struct Kernel {
    function: usize,
    _module: Owned<sys::CUmod_st>,
}

impl Kernel {
    /// Has the driver compile PTX for the device.
    pub fn load(gpu: &Gpu, ptx: &str, name: &CStr) -> Result<Self> {
        let ptx = CString::new(ptx).expect("PTX is text");
        let compile = || {
            let mut module = null_mut();
            let mut log = [0u8; 4096];
            let mut options = [
                CUjit_option::CU_JIT_ERROR_LOG_BUFFER,
                CUjit_option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES,
            ];
            let mut values = [log.as_mut_ptr().cast(), (log.len() - 1) as *mut c_void];
            let options = options.as_mut_ptr();
            let values = values.as_mut_ptr();
            // SAFETY: the PTX ends in a NUL, and the log is as long as its option says.
            let loaded = unsafe {
                sys::cuModuleLoadDataEx(&mut module, ptx.as_ptr().cast(), 2, options, values)
            };
            let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
            loaded.check(format!("compile a kernel {}", log.trim()).trim_end()).map(|()| module)
        };
        // SAFETY: the module is new.
        let module = unsafe { gpu.context().own(compile, sys::cuModuleUnload) }?;
        let mut function = null_mut();
        // SAFETY: the module is loaded, and the name ends in a NUL.
        gpu.enter(|| unsafe {
            sys::cuModuleGetFunction(&mut function, module.raw, name.as_ptr())
                .check("find a kernel")
        })?;
        Ok(Self { function: function as usize, _module: module })
    }

    /// Queues the kernel on a stream. The driver copies `arguments` before this returns.
    ///
    /// # Safety
    /// The context is current and the stream is of it. `arguments` is the kernel's one parameter,
    /// and the memory that it names is as the kernel expects until the stream has passed.
    pub unsafe fn launch(
        &self,
        stream: sys::CUstream,
        (blocks, threads): (u32, u32),
        arguments: &[u8],
    ) -> Result<()> {
        // This form, unlike `kernelParams`, tells the driver the size that we assume.
        let mut size = arguments.len();
        let mut extra = [
            sys::CU_LAUNCH_PARAM_BUFFER_POINTER_AS_INT as *mut c_void,
            arguments.as_ptr().cast_mut().cast(),
            sys::CU_LAUNCH_PARAM_BUFFER_SIZE_AS_INT as *mut c_void,
            (&raw mut size).cast(),
            sys::CU_LAUNCH_PARAM_END_AS_INT as *mut c_void,
        ];
        let function = self.function as sys::CUfunction;
        let extra = extra.as_mut_ptr();
        // SAFETY: the caller vouches for the stream and the arguments.
        unsafe {
            sys::cuLaunchKernel(function, blocks, 1, 1, threads, 1, 1, 0, stream, null_mut(), extra)
        }
        .check("launch a kernel")
    }
}

/// `Scatter` in `kernels/scatter.cu`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Parameters {
    count: u32,
    item_bytes: u32,
    writes: [[u64; 2]; WRITES_PER_LAUNCH],
}

/// One GPU's kernel for small writes to scattered addresses.
pub(super) struct Scatter {
    kernel: Kernel,
    /// The ends of the launches that may be pending, which the kernel has to outlive.
    pending: Mutex<VecDeque<Arc<Event>>>,
}

impl Scatter {
    pub fn of(gpu: &Gpu) -> Result<&Self> {
        if let Some(scatter) = gpu.shared.scatter.get() {
            return Ok(scatter);
        }
        let kernel = Kernel::load(gpu, SCATTER_PTX, c"scatter")?;
        Ok(gpu.shared.scatter.get_or_init(|| Self { kernel, pending: Mutex::default() }))
    }

    /// Queues writes of 4 or 8 bytes, each an address and a value, behind the `earlier` points.
    /// Gives the point after them. After an error, no write is pending.
    ///
    /// # Safety
    /// The stream is not capturing. The addresses are of its GPU, distinct, aligned, and stay
    /// allocated until the stream has passed.
    pub unsafe fn write(
        stream: &CallerStream,
        earlier: &[Arc<Event>],
        item_bytes: usize,
        writes: &[[u64; 2]],
    ) -> Result<Arc<Event>> {
        let Self { kernel, pending } = Self::of(&stream.gpu)?;
        let end = Arc::new(Event::new(&stream.gpu)?);
        let launch = |writes: &[[u64; 2]]| {
            let count = writes.len() as u32;
            let mut parameters =
                Parameters { count, item_bytes: item_bytes as u32, ..Parameters::zeroed() };
            parameters.writes[..writes.len()].copy_from_slice(writes);
            // SAFETY: the context is current, and the caller vouches for the rest.
            unsafe { kernel.launch(stream.raw(), (1, count), bytes_of(&parameters)) }
        };
        stream.enter(|queue| {
            earlier.iter().try_for_each(|event| queue.wait_for(event))?;
            queue.guard(&end, || writes.chunks(WRITES_PER_LAUNCH).try_for_each(launch))
        })?;
        let mut pending = lock(pending);
        while pending.pop_front_if(|end| end.passed()).is_some() {}
        pending.push_back(Arc::clone(&end));
        Ok(end)
    }
}

impl Drop for Scatter {
    fn drop(&mut self) {
        lock(&self.pending).iter().for_each(|end| _ = end.wait());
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
        let earlier = self.last_write.as_slice();
        // SAFETY: the stream is not capturing, and the caller vouches for the array.
        self.last_write = Some(unsafe { Scatter::write(&stream, earlier, item_bytes, &writes) }?);
        Ok(())
    }
}

impl Drop for RowWriter {
    fn drop(&mut self) {
        self.last_write.iter().for_each(|end| _ = end.wait());
    }
}
