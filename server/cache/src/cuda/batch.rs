//! A caller's device arrays and stream, for code that has no array library.

#![expect(unsafe_code, reason = "queues work on its own stream")]

use motiondeck_shared::error::{Error, Result};
use motiondeck_shared::field::{ALL_FIELDS, PerField};
use motiondeck_shared::plan::Plan;
use motiondeck_shared::query::{Query, Rows, SampleOptions};
use motiondeck_shared::sample::{Outputs, Sample};

use super::buffer::DeviceBuffer;
use super::event::Stream;
use super::gpu::Gpu;
use super::input::{Element, Input};
use super::launch::DeviceArrays;
use crate::dataset::Dataset;
use crate::pin::Pin;
use crate::reader::Reader;

/// A query and room for its answer in device memory, with a stream: what a trainer would bring.
/// It lets `doctor`, `bench` and the tests drive [`Reader::launch`] safely.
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
        let stream = Stream::new(gpu)?;
        let gpu = gpu.clone();
        Ok(Self { dataset, skeleton, plan, rows, arrays, stream, gpu, _inputs: inputs, outputs })
    }

    /// Queues the sample, from a pin of the same dataset and device.
    pub fn launch(&self, pin: &Pin) -> Result<()> {
        let device = pin.access.tenure.arena().as_cuda().map(|arena| arena.gpu.device());
        if !std::ptr::eq(self.dataset, &**pin.dataset()) || device != Some(self.gpu.device()) {
            return Err(Error::query("the pin is of another dataset or GPU"));
        }
        // SAFETY: that was just checked.
        unsafe { self.launch_on(pin) }
    }

    /// # Safety
    /// The reader is of the same dataset and device.
    pub(crate) unsafe fn launch_on(&self, reader: &dyn Reader) -> Result<()> {
        // SAFETY: the stream and arrays are this batch's, sized by its plan, and it waits for the
        // stream before dropping them.
        unsafe { reader.launch(self.stream.raw(), (self.skeleton, &self.plan), &self.arrays) }
    }

    /// The stream that it launches on.
    pub fn stream(&self) -> &Stream {
        &self.stream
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
