//! A caller's device arrays and stream, for code that has no array library.

use std::sync::Arc;

use motiondeck_shared::error::Result;
use motiondeck_shared::query::{Query, Rows, SampleOptions, Times};
use motiondeck_shared::sample::{Outputs, Sample};
use motiondeck_shared::tracking::{PerError, PerRobotField, PerTarget, RobotField};

use super::{InPlaceTracker, Inputs, Pin, Tracker, TrackerInputs};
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
        let inputs = upload_inputs(gpu, &rows)?;
        let outputs = (plan.outputs())
            .map(|output| unwritten(gpu, &Vec::from_iter(rows.batch().chain(output.shape()))));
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

/// A tracker's targets and errors.
type Step = (PerTarget<Vec<f32>>, PerError<Vec<f32>>);

/// One step of a pin's tracker, from copies of its inputs on the GPU.
pub fn step_on_gpu(
    gpu: &Gpu,
    tracker: &Tracker,
    query: &Query,
    robot: &PerRobotField<Vec<f32>>,
) -> Result<Step> {
    let plan = tracker.plan();
    let envs = query.clips.len();
    let Inputs { location, keys, times, in_frames, offset: origins, .. } =
        upload_inputs(gpu, &Rows::new(query)?)?;
    let mut state = PerRobotField::default();
    for field in RobotField::ALL {
        state[field] = Some(upload(gpu, &robot[field], &plan.robot_array(field, envs))?.1);
    }
    let [Some(body_pos), Some(body_rot), ..] = state.clone() else { unreachable!() };
    let inputs =
        TrackerInputs { keys, times, in_frames, origins, body_pos, body_rot, env_ids: None };
    let shapes = tracker.arrays(envs).concat();
    let arrays =
        shapes.iter().map(|(_, shape)| unwritten(gpu, shape)).collect::<Result<Vec<_>>>()?;
    let views = arrays.iter().map(|(_, view)| view.clone()).collect();
    let mut in_place = InPlaceTracker::new(tracker.clone(), envs, location, views)?;
    // SAFETY: the arrays are this function's own, and are freed in the default stream's order.
    unsafe { in_place.targets(&inputs, 0).and_then(|()| in_place.errors(&state, 0)) }?;
    // This waits for the launches.
    drop(in_place);

    let download = |(buffer, view): &(Arc<DeviceBuffer>, View)| {
        let mut values = vec![0.0; view.count()];
        buffer.copy_to(&mut values).map(|()| values)
    };
    let mut found = arrays.iter().map(download).collect::<Result<Vec<_>>>()?.into_iter();
    let mut next = |is_kept: bool| is_kept.then(|| found.next()).flatten().unwrap_or_default();
    Ok((plan.filled.map(&mut next), plan.errors.map(&mut next)))
}

fn upload_inputs(gpu: &Gpu, rows: &Rows) -> Result<Inputs> {
    let query = rows.query();
    let queries = query.clips.len();
    let batch: Vec<usize> = rows.batch().collect();
    let (_, times) = match query.times {
        Times::Seconds(seconds) => upload(gpu, seconds, &batch)?,
        Times::Frames(frames) => upload(gpu, frames, &batch)?,
    };
    let floats = |values: &[f32], shape: &[usize]| upload(gpu, values, shape).map(|it| it.1);
    Ok(Inputs {
        location: times.location,
        keys: Some(upload(gpu, query.clips, &[queries])?.1),
        times,
        in_frames: rows.in_frames(),
        yaw: query.yaw.map(|yaw| floats(yaw, &[queries])).transpose()?,
        offset: query.offset.map(|it| floats(it.as_flattened(), &[queries, 3])).transpose()?,
    })
}

/// An array of NaN, so that a value the kernel never wrote cannot pass for an answer.
fn unwritten(gpu: &Gpu, shape: &[usize]) -> Result<(Arc<DeviceBuffer>, View)> {
    upload(gpu, &vec![f32::NAN; shape.iter().product()], shape)
}

fn upload<T: Element>(
    gpu: &Gpu,
    values: &[T],
    shape: &[usize],
) -> Result<(Arc<DeviceBuffer>, View)> {
    assert_eq!(values.len(), shape.iter().product::<usize>());
    let buffer = Arc::new(DeviceBuffer::new(gpu, values)?);
    let location = Location::Cuda(gpu.ordinal());
    let array = RawArray::contiguous(buffer.address() as usize, location, T::DTYPE, shape);
    // SAFETY: the buffer holds the values, which are as many as the shape says.
    Ok((Arc::clone(&buffer), unsafe { View::new(array, buffer) }))
}
