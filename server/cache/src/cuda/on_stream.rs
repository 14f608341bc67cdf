//! Sampling from and into a caller's device arrays, on the caller's stream.

#![expect(unsafe_code, reason = "queues work on the caller's stream")]

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytemuck::bytes_of;
use cudarc::driver::sys;
use motiondeck_shared::field::{ALL_FIELDS, PerField};
use motiondeck_shared::plan::Plan;
use motiondeck_shared::query::{Query, QueryError, Rows, SampleOptions};
use motiondeck_shared::sample::{Outputs, Sample};

use super::arena::{CudaArena, FAULT_WORDS};
use super::driver::{Check, Event, Gpu, Stream};
use super::input::{Element, Input};
use super::launch::{DeviceArrays, FaultMark, Launch};
use super::memory::DeviceBuffer;
use crate::dataset::Dataset;
use crate::error::{Error, Result};
use crate::pin::Pin;
use crate::sync::{Mutex, lock};

/// For each stream that a pin has launched on, by its id, the point after the latest launch.
#[derive(Default)]
pub(crate) struct StreamMarks(Mutex<Vec<(u64, Arc<Event>)>>);

impl Pin {
    /// Queues one launch and returns: no copy, no device allocation and no wait. The pin's pages
    /// are not reused until the stream has passed it.
    ///
    /// The host never sees the inputs, so a bad row comes out as NaN and a later call fails.
    ///
    /// # Safety
    /// `stream` is a live stream of the cache's device. The arrays are on that device, as large as
    /// the plan needs, and stay allocated until the stream has passed. The plan is for `skeleton`.
    pub unsafe fn sample_on_stream(
        &self,
        stream: sys::CUstream,
        (skeleton, plan): (u32, &Plan),
        arrays: &DeviceArrays,
    ) -> Result<()> {
        let arena = self.cuda_arena()?;
        let fault = self.take_fault(arena)?;
        let no_such_clip = || QueryError(format!("no clip of skeleton {skeleton} is pinned"));
        let table = self.table(skeleton).ok_or_else(no_such_clip)?;
        let launch = Launch::new(arena.addresses.base, &table, plan, arrays, fault)?;
        if launch.grid().0 == 0 {
            return Ok(());
        }
        // SAFETY: the caller vouches for the stream and the arrays. The hold keeps the table and
        // its clips until the event has been passed.
        arena.gpu.enter(|| unsafe {
            let event = self.event_for(&arena.gpu, stream)?;
            arena.kernel.launch(stream, launch.grid(), bytes_of(&launch))?;
            event.record(stream).inspect_err(|_| {
                // With no fence to guard the pages, the launch must end before the pin can.
                sys::cuStreamSynchronize(stream);
            })
        })
    }

    fn cuda_arena(&self) -> Result<&CudaArena> {
        let on_host = || QueryError("the cache is on the CPU; pass arrays in host memory".into());
        Ok(self.hold.cache.arena().as_cuda().ok_or_else(on_host)?)
    }

    /// Reports a row that an earlier launch rejected, or returns the mark for the next launch.
    fn take_fault(&self, arena: &CudaArena) -> Result<FaultMark, QueryError> {
        let (index, tag) = (self.hold.id as usize % FAULT_WORDS, self.hold.id as u32 | 1 << 31);
        if arena.faults.word(index).compare_exchange(tag, 0, Relaxed, Relaxed).is_ok() {
            return Err(QueryError(
                "an earlier sample from this pin gave NaN rows: each clip must be in the pin, be of \
                 one skeleton and have the channels, and each time, yaw and offset must be finite"
                    .into(),
            ));
        }
        Ok(FaultMark { address: arena.faults.address + 4 * index as u64, tag })
    }

    /// # Safety
    /// The stream is alive, and its context is current.
    unsafe fn event_for(&self, gpu: &Gpu, stream: sys::CUstream) -> Result<Arc<Event>> {
        // A destroyed stream's handle can come back while its work still runs; its id cannot.
        let mut id = 0;
        // SAFETY: the caller vouches for the stream.
        unsafe { sys::cuStreamGetId(stream, &mut id) }.check("identify the stream")?;
        let mut marks = lock(&self.streams.0);
        if let Some((_, event)) = marks.iter().find(|(marked, _)| *marked == id) {
            return Ok(Arc::clone(event));
        }
        let event = Arc::new(Event::new(gpu)?);
        self.hold.guard_with(event.clone());
        marks.push((id, Arc::clone(&event)));
        Ok(event)
    }
}

/// A query and room for its answer in device memory, with a stream: what a trainer would bring.
/// It lets `doctor`, `bench` and the tests drive [`Pin::sample_on_stream`] safely.
pub struct DeviceBatch<'a> {
    dataset: &'a Dataset,
    skeleton: u32,
    plan: Plan<'a>,
    rows: Rows<'a>,
    arrays: DeviceArrays,
    stream: Stream,
    gpu: Gpu,
    _inputs: Vec<DeviceBuffer>,
    /// Every field, then the plan's channels.
    outputs: Vec<DeviceBuffer>,
}

impl<'a> DeviceBatch<'a> {
    /// Copies a query to the device.
    pub fn new(
        gpu: &Gpu,
        dataset: &'a Dataset,
        query: &Query<'a>,
        options: &SampleOptions,
    ) -> Result<Self> {
        let rows = Rows::new(query)?;
        let (skeleton, plan) = dataset.plan(query.clips, options)?;
        let mut inputs = Vec::new();
        let mut upload = |bytes: Option<&[u8]>, element, width| -> Result<Input> {
            let Some(bytes) = bytes else { return Ok(Input::default()) };
            inputs.push(DeviceBuffer::new(gpu, bytes)?);
            Ok(Input::contiguous(inputs[inputs.len() - 1].address(), element, width))
        };
        let steps = query.steps.unwrap_or(1);
        let time = if rows.in_frames() { Element::I64 } else { Element::F64 };
        // NaN, so that a value the kernel never wrote cannot pass for an answer.
        let output = |width| DeviceBuffer::new(gpu, &vec![f32::NAN; rows.count() * width]);
        let widths = ALL_FIELDS.into_iter().map(|field| plan.width(field));
        let widths = widths.chain(plan.channels.iter().map(|spec| spec.width()));
        let outputs: Vec<_> = widths.map(output).collect::<Result<_>>()?;
        let channels = &outputs[ALL_FIELDS.len()..];
        let arrays = DeviceArrays {
            queries: query.clips.len(),
            steps,
            clips: upload(Some(bytemuck::cast_slice(query.clips)), Element::U32, 1)?,
            times: upload(Some(rows.time_bytes()), time, steps)?,
            in_frames: rows.in_frames(),
            yaw: upload(query.yaw.map(bytemuck::cast_slice), Element::F32, 1)?,
            offset: upload(query.offset.map(bytemuck::cast_slice), Element::F32, 3)?,
            out: PerField::from_fn(|field| outputs[field as usize].address()),
            channels: std::array::from_fn(|at| channels.get(at).map_or(0, DeviceBuffer::address)),
        };
        let (stream, gpu) = (Stream::new(gpu)?, gpu.clone());
        Ok(Self { dataset, skeleton, plan, rows, arrays, stream, gpu, _inputs: inputs, outputs })
    }

    /// Queues the sample, from a pin of the same dataset and device.
    pub fn launch(&self, pin: &Pin) -> Result<()> {
        if !std::ptr::eq(self.dataset, &*pin.dataset)
            || pin.cuda_arena()?.gpu.device() != self.gpu.device()
        {
            return Err(Error::Query(QueryError("the pin is of another dataset or GPU".into())));
        }
        // SAFETY: the stream and arrays are this batch's, sized by its plan, and it waits for the
        // stream before dropping them.
        unsafe {
            pin.sample_on_stream(self.stream.raw(), (self.skeleton, &self.plan), &self.arrays)
        }
    }

    /// Blocks until every queued sample is done.
    pub fn wait(&self) -> Result<()> {
        self.stream.synchronize()
    }

    /// Waits, then copies the answer to the host.
    pub fn download(&self) -> Result<Sample> {
        self.wait()?;
        let mut sample = Sample::default();
        let mut out = Outputs::of(&mut sample, &self.plan, &self.rows);
        for (field, buffer) in ALL_FIELDS.into_iter().zip(&self.outputs) {
            buffer.copy_to(out.field(field))?;
        }
        for (index, buffer) in self.outputs[ALL_FIELDS.len()..].iter().enumerate() {
            buffer.copy_to(out.channel(index))?;
        }
        Ok(sample)
    }
}

impl Drop for DeviceBatch<'_> {
    fn drop(&mut self) {
        let _ = self.wait();
    }
}
