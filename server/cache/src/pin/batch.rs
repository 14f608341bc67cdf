//! A caller's device arrays and stream, for code that has no array library.

use std::sync::Arc;

use motiondeck_shared::error::Result;
use motiondeck_shared::query::{Query, Rows, SampleOptions, Times};
use motiondeck_shared::sample::{Outputs, Sample};

use super::{Inputs, Pin};
use crate::array::{Element, Location, RawArray, View};
use crate::cuda::{DeviceBuffer, Gpu, Stream};
use crate::dataset::Dataset;

/// A query and room for its answer in device memory, with a stream: what a trainer would bring.
/// It lets `doctor`, `bench` and the tests call [`Pin::run`] safely.
pub struct DeviceBatch {
    inputs: Inputs,
    options: SampleOptions,
    outputs: Vec<(Arc<DeviceBuffer>, View)>,
    /// An answer of the right shapes, to download into.
    blank: Sample,
    pub(crate) stream: Stream,
}

impl DeviceBatch {
    /// Copies a query to the device.
    pub fn new(
        gpu: &Gpu,
        dataset: &Dataset,
        query: &Query,
        options: &SampleOptions,
    ) -> Result<Self> {
        let rows = Rows::new(query)?;
        let plan = dataset.plan(query.clips, options)?;
        let queries = query.clips.len();
        let batch: Vec<usize> = rows.batch().collect();
        let (_, times) = match query.times {
            Times::Seconds(seconds) => upload(gpu, seconds, &batch)?,
            Times::Frames(frames) => upload(gpu, frames, &batch)?,
        };
        let floats = |values: &[f32], shape: &[usize]| upload(gpu, values, shape).map(|it| it.1);
        let inputs = Inputs {
            location: times.location,
            keys: Some(upload(gpu, query.clips, &[queries])?.1),
            times,
            in_frames: rows.in_frames(),
            yaw: query.yaw.map(|yaw| floats(yaw, &[queries])).transpose()?,
            offset: query.offset.map(|it| floats(it.as_flattened(), &[queries, 3])).transpose()?,
        };
        let outputs = plan.outputs().map(|output| {
            let shape: Vec<usize> = rows.batch().chain(output.shape()).collect();
            // NaN, so that a value the kernel never wrote cannot pass for an answer.
            upload(gpu, &vec![f32::NAN; shape.iter().product()], &shape)
        });
        let outputs = outputs.collect::<Result<_>>()?;
        let mut blank = Sample::default();
        Outputs::of(&mut blank, &plan, &rows);
        Ok(Self { inputs, options: options.clone(), outputs, blank, stream: Stream::new(gpu)? })
    }

    /// Queues the sample from a pin.
    pub fn launch(&self, pin: &Pin) -> Result<()> {
        let mut call = pin.prepare(self.inputs.clone(), &self.options)?;
        call.set_outputs(self.outputs.iter().map(|(_, view)| view.clone()).collect())?;
        // SAFETY: the stream and the arrays are this batch's, which waits before it drops them.
        unsafe { pin.run(&call, self.stream.handle()) }
    }

    /// Blocks until every queued sample is done.
    pub fn wait(&self) -> Result<()> {
        self.stream.synchronize()
    }

    /// Waits, then copies the answer to the host.
    pub fn download(&self) -> Result<Sample> {
        self.wait()?;
        let mut sample = self.blank.clone();
        for (values, (buffer, _)) in sample.values_mut().zip(&self.outputs) {
            buffer.copy_to(values)?;
        }
        Ok(sample)
    }
}

impl Drop for DeviceBatch {
    fn drop(&mut self) {
        let _ = self.wait();
    }
}

fn upload<T: Element>(
    gpu: &Gpu,
    values: &[T],
    shape: &[usize],
) -> Result<(Arc<DeviceBuffer>, View)> {
    let buffer = Arc::new(DeviceBuffer::new(gpu, values)?);
    let location = Location::Cuda(gpu.ordinal());
    let array = RawArray::contiguous(buffer.address() as usize, location, T::DTYPE, shape);
    // SAFETY: the buffer holds the values, which are as many as the shape says.
    Ok((Arc::clone(&buffer), unsafe { View::new(array, buffer) }))
}
