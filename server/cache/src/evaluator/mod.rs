//! Scoring a policy step by step, on the host or on the GPU that its arrays are on.
//!
//! A step samples the reference from a pin, and adds each row's errors to the totals of its clip.

#![expect(unsafe_code, reason = "samples into arrays of its own")]

mod host;
mod inputs;

use std::collections::BTreeMap;
use std::iter::repeat_n;
use std::sync::Arc;

use motiondeck_shared::device::Device;
use motiondeck_shared::error::{Error, Result};
use motiondeck_shared::evaluation::{EvaluatorOptions, Protocol, Scoring, Summary, Totals};
use motiondeck_shared::plan::Plan;
use motiondeck_shared::query::SampleOptions;
use motiondeck_shared::skeleton::Skeleton;
use motiondeck_shared::training::Outcome;

use self::host::HostRows;
pub use self::inputs::EvaluatorInputs;
use self::inputs::FIELDS;
use crate::array::{Location, View};
use crate::cuda::{CallerStream, DeviceStep, DeviceTotals, Gpu};
use crate::dataset::Dataset;
use crate::pin::{Inputs, Pin};
use crate::sync::{Mutex, lock};

/// Sums a policy's errors by clip, and follows which of its episodes fail. Any thread may use it.
///
/// Its memory depends on the numbers of clips and rows, and not on the number of steps.
pub struct Evaluator {
    dataset: Arc<Dataset>,
    device: Device,
    scoring: Scoring,
    /// Selects the recorded bodies and dofs from a sample.
    selection: SampleOptions,
    /// How many bodies and dofs that makes.
    sizes: [usize; 2],
    state: Mutex<State>,
    show: Box<dyn Fn(Vec<Outcome>) + Send + Sync>,
}

struct State {
    /// For steps on a GPU, this is only a copy as of the last summary.
    totals: Totals,
    /// Where the steps so far have run.
    location: Option<Location>,
    on_gpu: Option<DeviceTotals>,
    on_host: HostRows,
    /// By clip: how many successes and failures the viewer has been told of.
    shown: Vec<[u32; 2]>,
}

impl Evaluator {
    /// `show` is given the episodes that have ended, under the first protocol, at each summary.
    #[doc(hidden)]
    pub fn new(
        dataset: Arc<Dataset>,
        device: Device,
        protocols: &[Protocol],
        dt: f64,
        options: &EvaluatorOptions,
        show: Box<dyn Fn(Vec<Outcome>) + Send + Sync>,
    ) -> Result<Self> {
        let skeleton = one_robot(&dataset)?;
        let mut selection = SampleOptions::default();
        selection.bodies.clone_from(&options.bodies);
        selection.dofs.clone_from(&options.dofs);
        let plan = Plan::resolve(dataset.layout(), skeleton, &[], &selection)?;
        let sizes = [plan.bodies.len(), plan.dofs.len()];
        let scoring = Scoring::new(protocols, dt, skeleton, options)?;
        let totals = scoring.totals(dataset.records().map(|clip| clip.duration()));
        let upload = |gpu| DeviceTotals::new(&Gpu::open(gpu)?, &scoring, &totals, sizes);
        let state = State {
            on_gpu: if let Device::Cuda(gpu) = device { Some(upload(gpu)?) } else { None },
            shown: vec![[0; 2]; totals.last_steps.len()],
            totals,
            location: None,
            on_host: HostRows::default(),
        };
        Ok(Self { dataset, device, scoring, selection, sizes, state: Mutex::new(state), show })
    }

    /// The clips that the evaluator was made for.
    pub fn dataset(&self) -> &Arc<Dataset> {
        &self.dataset
    }

    /// Scores one step. Call it at times 0, `dt`, 2 `dt` and so on. Rows past their clip's end are
    /// left out, and a row that gets another clip or an earlier time starts a new episode.
    ///
    /// Arrays on a GPU need a `stream`, on which this queues two launches, with no copy to the host
    /// and no wait. The host never sees those arrays, so a bad row fails a later call.
    pub fn record(
        &self,
        pin: &Pin,
        inputs: &EvaluatorInputs,
        stream: Option<&CallerStream>,
    ) -> Result<()> {
        let location = inputs.body_pos.location;
        self.check_pin(pin)?;
        inputs.check(self.sizes)?;
        if let (Some(protocol), None) = (self.scoring.needing_rotations(), &inputs.body_rot) {
            return Err(Error::query(format!(
                "{} cannot tell a failure without the bodies' rotations; give `body_rot`",
                protocol.name()
            )));
        }
        let on = stream.map_or(Location::Host, |stream| Location::Cuda(stream.gpu().ordinal()));
        if on != location {
            let why = format!("`body_pos` is on {location} and the call runs on {on}");
            return Err(Error::query(format!("{why}; give a CUDA array with a stream of its GPU")));
        }
        let robot = inputs.robot();
        let mut options = self.selection.clone();
        let given = FIELDS.into_iter().zip(robot).filter(|(_, array)| array.is_some());
        options.fields = Some(given.map(|(field, _)| field).collect());
        let keys = Some(inputs.clips.clone());
        let times = inputs.times.clone();
        let query = Inputs { location, keys, times, in_frames: false, yaw: None, offset: None };
        let mut call = pin.prepare(query, &options)?;
        if inputs.clips.count() == 0 {
            return Ok(());
        }
        let mut sample = |reference: &[Option<View>; 5]| {
            call.set_outputs(reference.iter().flatten().cloned().collect())?;
            // SAFETY: the outputs are the evaluator's own, and its lock keeps other steps out. On a
            // GPU, `DeviceTotals` keeps them and the inputs until the stream has passed.
            unsafe { pin.run(&call, stream.map_or(0, |stream| stream.raw().addr())) }
        };

        let state = &mut *lock(&self.state);
        if let Some(earlier) = state.location.filter(|&earlier| earlier != location) {
            return Err(Error::query(format!(
                "these arrays are on {location} and the evaluator's earlier ones were on {earlier}; \
                 move them there, or make another evaluator"
            )));
        }
        if let Some(stream) = stream {
            let step = DeviceStep {
                clips: &inputs.clips,
                times: &inputs.times,
                active: inputs.active.as_ref(),
                origins: inputs.origins.as_ref(),
                robot,
                quat: inputs.quat,
            };
            let on_gpu = state.on_gpu.as_mut().expect("the pin is on the evaluator's GPU");
            on_gpu.record(stream, &step, sample)?;
        } else {
            let zeros = |like: &View| View::from_vec(vec![0f32; like.count()], &like.shape);
            let reference = robot.map(|like| like.map(zeros));
            sample(&reference)?;
            state.on_host.record(&self.scoring, &mut state.totals, inputs, &reference)?;
        }
        state.location = Some(location);
        Ok(())
    }

    /// The scores so far under each protocol, pooled and by clip. After steps on a GPU this waits
    /// for them. It also shows the episodes that have ended in the viewer.
    pub fn summaries(&self) -> Result<Vec<Summary>> {
        let State { totals, location, on_gpu, shown, .. } = &mut *lock(&self.state);
        if let (Some(Location::Cuda(_)), Some(on_gpu)) = (location, on_gpu) {
            on_gpu.read(totals)?;
        }
        let summaries = self.scoring.summaries(totals);
        if summaries[0].clips == 0 {
            return Err(Error::query(
                "no step has been recorded; first call `record` at each step, from time 0",
            ));
        }
        let mut outcomes = Vec::new();
        for score in &summaries[0].table {
            let mut add = |failed: bool, count: u32, time: f64| {
                let shown = &mut shown[score.clip as usize][usize::from(failed)];
                let outcome = Outcome { clip: score.clip, time: time as f32, failed };
                outcomes.extend(repeat_n(outcome, count.saturating_sub(*shown) as usize));
                *shown = count.max(*shown);
            };
            add(false, score.successes, self.dataset[score.clip].duration());
            if let Some(step) = score.first_failure {
                add(true, score.failures(), f64::from(step) * self.scoring.dt());
            }
        }
        if !outcomes.is_empty() {
            (self.show)(outcomes);
        }
        Ok(summaries)
    }

    /// [`Self::summaries`], each with a summary of every named group of clip ids in which some clip
    /// was recorded.
    pub fn summaries_by(
        &self,
        groups: BTreeMap<String, Vec<u32>>,
    ) -> Result<Vec<(Summary, BTreeMap<String, Summary>)>> {
        groups.values().flatten().try_for_each(|&id| self.dataset.clip(id).map(drop))?;
        let (names, groups): (Vec<_>, Vec<_>) = groups.into_iter().unzip();
        let overall = self.summaries()?;
        let by_group = self.scoring.summaries_by(&lock(&self.state).totals, &groups);
        let named = |summaries: Vec<Summary>| {
            names.iter().cloned().zip(summaries).filter(|(_, it)| it.clips > 0).collect()
        };
        Ok(overall.into_iter().zip(by_group.into_iter().map(named)).collect())
    }

    fn check_pin(&self, pin: &Pin) -> Result<()> {
        if pin.has_rows() {
            return Err(Error::query(
                "this pin is sampled by row, and an evaluator needs clip ids; give a pin from the \
                 deck's `batches` or `pin`",
            ));
        }
        let dataset = pin.dataset()?;
        let is_same = Arc::ptr_eq(&dataset, &self.dataset) || dataset.hash() == self.dataset.hash();
        if !is_same || pin.device() != self.device {
            return Err(Error::query(
                "the pin is of another deck, or the deck's clips changed between making it and \
                 making the evaluator; make both from one deck, after any change",
            ));
        }
        Ok(())
    }
}

/// A skeleton whose names all of a dataset's clips have.
fn one_robot(dataset: &Dataset) -> Result<&Skeleton> {
    let mut used = dataset.skeletons_in_use().iter().map(|&id| &dataset.skeletons()[id as usize]);
    let first = used.next().unwrap_or(&dataset.skeletons()[0]);
    if used.all(|it| it.body_names().eq(first.body_names()) && it.dof_names().eq(first.dof_names()))
    {
        return Ok(first);
    }
    Err(Error::query("the clips are of several robots; open those of one robot to evaluate them"))
}
