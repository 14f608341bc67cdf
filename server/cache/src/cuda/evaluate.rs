//! An evaluator's totals on a GPU, and the kernel that adds a step to them.

#![expect(unsafe_code, reason = "queues work on the caller's stream")]

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytemuck::{Pod, Zeroable, bytes_of};
use glam::Vec3;
use motiondeck_shared::error::{Error, Result};
use motiondeck_shared::evaluation::{BadTime, Episode, Scoring, Totals};
use motiondeck_shared::query::QuatOrder;

use super::buffer::DeviceBuffer;
use super::gpu::Gpu;
use super::input::{Input, Strided};
use super::kernel::Kernel;
use super::launch::grid_of;
use super::queue::{CallerStream, Event, Stream};
use super::transfer::Pinned;
use crate::arena::Fence;
use crate::array::{Dtype, Location, RawArray, View};

const PTX: &str = include_str!("../../kernels/evaluate.ptx");

/// `Evaluate` in `kernels/evaluate.cu`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Evaluate {
    clips: Input,
    times: Input,
    active: Input,
    robot: [Strided; 5],
    reference: [Strided; 5],
    origins: Strided,
    members: u64,
    body_count: u32,
    dof_count: u32,
    scalar_first: u32,
    rows: u32,
    rules: u64,
    metrics: u64,
    last_steps: u64,
    counts: u64,
    sums: u64,
    episodes: u64,
    errors: u64,
    fault: u64,
    dt: f64,
    clip_count: u32,
    protocol_count: u32,
    rule_count: u32,
    metric_count: u32,
}

/// One step's arrays, which are of the right shapes and types, and on the evaluator's GPU.
pub(crate) struct DeviceStep<'a> {
    pub clips: &'a View,
    /// It may be one number on the host.
    pub times: &'a View,
    pub active: Option<&'a View>,
    pub origins: Option<&'a View>,
    /// In the order of `Pose` in `kernels/measure.cuh`.
    pub robot: [Option<&'a View>; 5],
    pub quat: QuatOrder,
}

/// The device memory of one evaluator. Its steps run in turn, whatever their streams.
pub(crate) struct DeviceTotals {
    /// The end of each step that may be pending, with the arrays that it reads.
    pending: VecDeque<(Event, Vec<View>)>,
    /// The arguments that are the same at every step.
    fixed: Evaluate,
    counts: DeviceBuffer,
    sums: DeviceBuffer,
    _constants: [DeviceBuffer; 4],
    rows: Option<Rows>,
    /// Where the kernel says why it left a row out.
    fault: Pinned,
    kernel: Kernel,
    /// The buffers are made and freed on this stream, since a caller's may not outlive them.
    stream: Stream,
}

/// What is kept for each row of a call.
struct Rows {
    count: usize,
    episodes: DeviceBuffer,
    errors: DeviceBuffer,
    /// Room for a sample of each of the five arrays.
    reference: Arc<DeviceBuffer>,
}

impl DeviceTotals {
    /// Copies `totals` to the GPU, and waits. A row has these many bodies and dofs.
    pub fn new(gpu: &Gpu, scoring: &Scoring, totals: &Totals, sizes: [usize; 2]) -> Result<Self> {
        let stream = Stream::new(gpu)?;
        let upload = |bytes| DeviceBuffer::upload::<u8>(&stream.borrowed, bytes);
        let [(rule_count, rules), (metric_count, metrics), (_, members)] = scoring.lists();
        let last_steps = bytemuck::cast_slice(&totals.last_steps);
        let constants = [upload(rules)?, upload(metrics)?, upload(members)?, upload(last_steps)?];
        let counts = upload(bytemuck::cast_slice(&totals.counts))?;
        let sums = upload(bytemuck::cast_slice(&totals.sums))?;
        stream.synchronize()?;
        let fault = Pinned::zeroed(gpu, size_of::<u32>())?;
        let [rules, metrics, members, last_steps] = constants.each_ref().map(DeviceBuffer::address);
        let fixed = Evaluate {
            members,
            body_count: sizes[0] as u32,
            dof_count: sizes[1] as u32,
            rules,
            metrics,
            last_steps,
            counts: counts.address(),
            sums: sums.address(),
            fault: fault.address,
            dt: scoring.dt(),
            clip_count: totals.last_steps.len() as u32,
            protocol_count: scoring.protocols().len() as u32,
            rule_count: rule_count as u32,
            metric_count: metric_count as u32,
            ..Evaluate::zeroed()
        };
        Ok(Self {
            pending: VecDeque::new(),
            fixed,
            counts,
            sums,
            _constants: constants,
            rows: None,
            fault,
            kernel: Kernel::load(gpu, PTX, c"evaluate")?,
            stream,
        })
    }

    /// Queues a step, and does not wait. `sample` queues the reference on `stream`, into arrays of
    /// the robot's shapes.
    pub fn record(
        &mut self,
        stream: &CallerStream,
        step: &DeviceStep,
        sample: impl FnOnce(&[Option<View>; 5]) -> Result<()>,
    ) -> Result<()> {
        let DeviceStep { clips, times, active, origins, robot, quat } = *step;
        stream.refuse_capture("an evaluator's `record`")?;
        self.check()?;
        while self.pending.pop_front_if(|(end, _)| end.passed()).is_some() {}
        if self.rows.as_ref().is_none_or(|rows| rows.count < clips.count()) {
            self.grow(clips.count())?;
            stream.wait_for(&self.stream.borrowed)?;
        }
        let rows = self.rows.as_ref().expect("they were just made");
        let reference = rows.reference_like(robot);
        let strided = |view: Option<&View>| view.map(Strided::of).unwrap_or_default();
        let arguments = Evaluate {
            clips: Input::of(clips),
            times: Input::of(times),
            active: active.map(Input::of).unwrap_or_default(),
            robot: robot.map(strided),
            reference: reference.each_ref().map(|view| strided(view.as_ref())),
            origins: strided(origins),
            scalar_first: (quat == QuatOrder::Wxyz).into(),
            rows: clips.count() as u32,
            episodes: rows.episodes.address(),
            errors: rows.errors.address(),
            ..self.fixed
        };
        let grid = grid_of(arguments.rows);
        // SAFETY: `enter` makes the context current. The arrays are kept below until the launch has
        // ended, and so are the buffers and the kernel.
        let launch = || unsafe { self.kernel.launch(stream.raw(), grid, bytes_of(&arguments)) };
        let end = Event::new(stream.gpu())?;
        self.follow_steps(stream)?;
        stream.enter(|queue| queue.guard(&end, || sample(&reference).and_then(|()| launch())))?;
        let read = [Some(clips), Some(times), active, origins].into_iter().chain(robot);
        self.pending.push_back((end, read.flatten().cloned().collect()));
        Ok(())
    }

    /// Waits for the steps so far, and copies their totals to the host.
    pub fn read(&mut self, totals: &mut Totals) -> Result<()> {
        self.wait()?;
        self.check()?;
        self.counts.copy_to(&mut totals.counts)?;
        self.sums.copy_to(&mut totals.sums)
    }

    fn wait(&mut self) -> Result<()> {
        self.pending.back().map_or(Ok(()), |(end, _)| end.wait())?;
        self.pending.clear();
        Ok(())
    }

    /// Makes a stream's later work wait for the steps so far.
    fn follow_steps(&self, stream: &CallerStream) -> Result<()> {
        self.pending.back().map_or(Ok(()), |(end, _)| stream.enter(|queue| queue.wait_for(end)))
    }

    /// Fails from the time that a step has met a bad row, since the totals lack that row for good.
    fn check(&self) -> Result<()> {
        let bad_time = |why: BadTime| why.error("a row of an earlier `record`", self.fixed.dt);
        let error = match self.fault.word(0).load(Relaxed) {
            0 => return Ok(()),
            1 => bad_time(BadTime::NotNextStep),
            2 => bad_time(BadTime::LateStart),
            _ => Error::query(
                "a row of an earlier `record` had no reference; give each row a clip of the pin \
                 and a finite time",
            ),
        };
        Err(Error::query(format!("{error}. The scores are incomplete, so make a new evaluator")))
    }

    /// Replaces the rows with new ones, none of which has a clip.
    fn grow(&mut self, count: usize) -> Result<()> {
        let stream = &self.stream.borrowed;
        self.follow_steps(stream)?;
        self.rows = None;
        let bodies = self.fixed.body_count as usize;
        let floats = 3 + 2 * self.fixed.dof_count as usize + 7 * bodies;
        self.rows = Some(Rows {
            count,
            errors: DeviceBuffer::empty(stream, count * 2 * bodies * size_of::<Vec3>())?,
            reference: DeviceBuffer::empty(stream, count * floats * size_of::<f32>())?.into(),
            episodes: DeviceBuffer::upload(stream, &vec![Episode::default(); count])?,
        });
        Ok(())
    }
}

impl Drop for DeviceTotals {
    fn drop(&mut self) {
        let _ = self.wait();
    }
}

impl Rows {
    fn reference_like(&self, robot: [Option<&View>; 5]) -> [Option<View>; 5] {
        let location = Location::Cuda(self.reference.stream().gpu().ordinal());
        let mut address = self.reference.address() as usize;
        robot.map(|like| {
            let array = RawArray::contiguous(address, location, Dtype::Float(4), &like?.shape);
            address += array.count() * size_of::<f32>();
            // SAFETY: the buffer has room for all five arrays, with at least this many rows.
            Some(unsafe { View::new(array, Arc::clone(&self.reference)) })
        })
    }
}
