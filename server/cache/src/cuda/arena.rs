//! The CUDA arena: uploads, and sampling for callers on the host.
//!
//! Slabs are all the device memory that an arena takes. Inputs and answers for the host pass through
//! pinned host memory, which the kernel reads and writes in place.

#![expect(unsafe_code, reason = "queues work on the device")]

use std::ffi::CStr;
use std::ops::Range;
use std::sync::Arc;

use bytemuck::{bytes_of, cast_slice, cast_slice_mut};
use cudarc::driver::result;
use motiondeck_shared::device::Device;
use motiondeck_shared::error::Result;
use motiondeck_shared::field::{ALL_FIELDS, PerField};
use motiondeck_shared::query::Row;
use motiondeck_shared::sample::Outputs;

use super::driver::Check;
use super::gpu::Gpu;
use super::input::Input;
use super::kernel::{Arguments, Kernel, Scatter};
use super::launch::{DeviceArrays, FaultMark, Launch};
use super::queue::{CallerStream, Event, Stream};
use super::slabs::AddressRange;
use super::streams::FAULT_WORDS;
use super::transfer::Pinned;
use crate::arena::{Arena, Call, Fence, SampleFailure};
use crate::array::Dtype;
use crate::span::{Span, StagingBuffer};
use crate::sync::{Mutex, lock};

const STAGING_BYTES: usize = 4 << 20;
/// Staged answers start with the word in which the kernel marks a bad row, padded to a sector.
const FAULT_BYTES: usize = 32;

/// A row's clip, time, seconds later, yaw and offset. The kernel reads every input as a double anyway.
type StagedRow = [f64; 7];

/// A cache's addresses on a GPU, and the kernels that read them.
pub struct CudaArena {
    pub gpu: Gpu,
    kernels: Mutex<Vec<(&'static CStr, Arc<Kernel>)>>,
    pub addresses: AddressRange,
    /// Where launches on callers' streams mark a rejected row.
    pub(super) faults: Arc<Pinned>,
    /// Where rows are written when the caller names no stream.
    pub(super) row_stream: Stream,
    // Uploads and samples are staged apart, so that a sample never waits for a load.
    uploads: Mutex<Staging>,
    samples: Mutex<Staging>,
}

/// A stream of our own, and the host memory that its work uses.
struct Staging {
    stream: Stream,
    memory: Pinned,
    /// Whether queued work may be unfinished, which outlasts a call only if waiting failed.
    busy: bool,
}

impl Staging {
    fn new(gpu: &Gpu) -> Result<Mutex<Self>> {
        let stream = Stream::new(gpu)?;
        let memory = Pinned::zeroed(gpu, STAGING_BYTES)?;
        Ok(Mutex::new(Self { stream, memory, busy: false }))
    }

    /// The memory, once the stream has finished with it.
    fn idle(&mut self) -> Result<&mut [u8]> {
        if self.busy {
            self.stream.synchronize()?;
            self.busy = false;
        }
        // SAFETY: only this stream uses the memory, and it has no work.
        Ok(unsafe { self.memory.part_mut(0..STAGING_BYTES) })
    }
}

impl CudaArena {
    /// All the page-locked host memory that an arena takes.
    pub const PINNED_BYTES: usize = 2 * STAGING_BYTES + FAULT_WORDS * size_of::<u32>();

    /// Reserves addresses, and takes no device memory yet. Only `exportable` slabs can be shared.
    pub fn new(gpu: &Gpu, bytes: usize, exportable: bool) -> Result<Self> {
        // Loading a kernel may wait for the GPU, which the first change of rows must not do.
        Scatter::of(gpu)?;
        Ok(Self {
            gpu: gpu.clone(),
            row_stream: Stream::new(gpu)?,
            kernels: Mutex::new(vec![(Launch::NAME, load::<Launch>(gpu)?)]),
            addresses: AddressRange::reserve(gpu, bytes, exportable)?,
            faults: Arc::new(Pinned::zeroed(gpu, FAULT_WORDS * size_of::<u32>())?),
            uploads: Staging::new(gpu)?,
            samples: Staging::new(gpu)?,
        })
    }

    /// The kernel that takes these arguments. The driver compiles it at its first use, and it then
    /// lives as long as the arena.
    pub(super) fn kernel<A: Arguments>(&self) -> Result<Arc<Kernel>> {
        let find = || lock(&self.kernels).iter().find(|it| it.0 == A::NAME).map(|it| it.1.clone());
        if let Some(kernel) = find() {
            return Ok(kernel);
        }
        // Compiling takes seconds, for which other launches must not wait.
        let kernel = load::<A>(&self.gpu)?;
        lock(&self.kernels).push((A::NAME, Arc::clone(&kernel)));
        Ok(kernel)
    }

    /// Compiles a kernel ahead of its first launch.
    pub(crate) fn load_kernel<A: Arguments>(&self) -> Result<()> {
        self.kernel::<A>().map(drop)
    }

    /// Queues writes to rows of a table behind the `earlier` points, and gives the point after them.
    ///
    /// # Safety
    /// The stream is of this GPU and not capturing. The rows are distinct and mapped, and
    /// every other use of them is ordered with the stream.
    pub(super) unsafe fn queue_rows(
        &self,
        stream: &CallerStream,
        earlier: &[Arc<Event>],
        rows: &[(usize, Span)],
    ) -> Result<Arc<Event>> {
        let write =
            |&(at, span): &(usize, Span)| [self.addresses.base + at as u64, bytemuck::cast(span)];
        let writes: Vec<_> = rows.iter().map(write).collect();
        // SAFETY: the contracts are the same.
        unsafe { Scatter::write(stream, earlier, size_of::<Span>(), &writes) }
    }
}

impl Arena for CudaArena {
    fn device(&self) -> Device {
        Device::Cuda(self.gpu.ordinal())
    }

    unsafe fn map(&self, slab: Range<usize>) -> Result<()> {
        // SAFETY: the contracts are the same.
        unsafe { self.addresses.map(slab) }
    }

    unsafe fn unmap(&self, slab: Range<usize>) -> Result<()> {
        // SAFETY: the contracts are the same.
        unsafe { self.addresses.unmap(slab) }
    }

    unsafe fn write(&self, buffer: &StagingBuffer) -> Result<()> {
        let mut staging = lock(&self.uploads);
        let stream = staging.stream.borrowed.raw();
        let mut pieces = (buffer.runs())
            .flat_map(|(at, run)| (at..).step_by(STAGING_BYTES).zip(run.chunks(STAGING_BYTES)))
            .peekable();
        while pieces.peek().is_some() {
            let mut room = staging.idle()?;
            let queued = self.gpu.enter(|| {
                while let Some((at, piece)) = pieces.next_if(|(_, piece)| piece.len() <= room.len())
                {
                    let staged = room.split_off_mut(..piece.len()).expect("the piece fits");
                    staged.copy_from_slice(piece);
                    let to = self.addresses.base + at as u64;
                    // SAFETY: the caller owns those pages, and `staged` is left alone until idle.
                    unsafe { result::memcpy_htod_async(to, staged, stream) }
                        .check("upload a clip")?;
                }
                Ok(())
            });
            // Wait after a failure too: the pages may be reused as soon as this returns.
            staging.busy = true;
            staging.idle()?;
            queued?;
        }
        Ok(())
    }

    unsafe fn write_rows(&self, rows: &[(usize, Span)]) -> Result<()> {
        // SAFETY: the stream is ours, and the caller says that nothing else uses the rows.
        unsafe { self.queue_rows(&self.row_stream.borrowed, &[], rows) }?.wait()
    }

    unsafe fn sample(&self, call: &Call, out: Outputs) -> Result<(), SampleFailure> {
        let kernel = self.kernel::<Launch>()?;
        let mut staging = lock(&self.samples);
        let stream = staging.stream.borrowed.raw();
        let address = staging.memory.address;
        let fault = FaultMark { address, tag: 1 };
        let row_bytes = size_of::<StagedRow>() + size_of::<f32>() * call.plan.row_floats();
        for (first, mut part) in out.chunks((STAGING_BYTES - FAULT_BYTES) / row_bytes) {
            let (mark, rest) = staging.idle()?.split_at_mut(FAULT_BYTES);
            mark.fill(0);
            let rows: &mut [StagedRow] =
                cast_slice_mut(&mut rest[..part.rows() * size_of::<StagedRow>()]);
            for (staged, row) in rows.iter_mut().zip(first..) {
                let Row { clip, time, later, yaw, offset } = call.rows.get(row);
                let [x, y, z] = offset.map(f64::from);
                *staged = [clip.into(), time, later, yaw.into(), x, y, z];
            }
            let arrays = staged_arrays(call, address + FAULT_BYTES as u64, part.rows());
            let launch = Launch::new(self.addresses.base, &call.table, call.plan, &arrays, fault)?;

            staging.busy = true;
            // SAFETY: the caller keeps the table and its clips, and the arrays are in `staging`.
            let queue = || unsafe { kernel.launch(stream, launch.grid(), bytes_of(&launch)) };
            let queued = self.gpu.enter(queue);
            let memory = staging.idle()?;
            queued?;

            let at = |device_address: u64| &memory[(device_address - address) as usize..];
            if at(fault.address).starts_with(bytes_of(&fault.tag)) {
                return Err(SampleFailure::Rejected);
            }
            let fetch = |values: &mut [f32], from| {
                values.copy_from_slice(cast_slice(&at(from)[..size_of_val(values)]));
            };
            ALL_FIELDS.into_iter().for_each(|field| fetch(part.field(field), arrays.out[field]));
            for index in 0..call.plan.channels.len() {
                fetch(part.channel(index), arrays.channels[index]);
            }
        }
        Ok(())
    }
}

fn load<A: Arguments>(gpu: &Gpu) -> Result<Arc<Kernel>> {
    Kernel::load(gpu, A::PTX, A::NAME).map(Arc::new)
}

/// The arrays of a call whose [`StagedRow`]s are at `address`. The outputs follow those rows.
fn staged_arrays(call: &Call, address: u64, queries: usize) -> DeviceArrays {
    let strides = [size_of::<StagedRow>() as i64, 8];
    let column = |index: u64| Input::strided(address + 8 * index, Dtype::Float(8), strides);
    let mut end = address + (queries * size_of::<StagedRow>()) as u64;
    let mut take = |width: usize| {
        let start = end;
        end += (queries * width * size_of::<f32>()) as u64;
        start
    };
    DeviceArrays {
        queries,
        steps: 1,
        clips: column(0),
        times: column(1),
        later: column(2),
        in_frames: call.rows.in_frames(),
        yaw: column(3),
        offset: column(4),
        out: PerField::from_fn(|field| take(call.plan.width(field))),
        channels: std::array::from_fn(|index| {
            call.plan.channels.get(index).map_or(0, |spec| take(spec.width()))
        }),
    }
}
