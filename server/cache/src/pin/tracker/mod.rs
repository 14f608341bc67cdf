//! The reference side of a tracking step: targets before the policy acts, and errors after physics.

mod in_place;

use std::mem::take;
use std::sync::Arc;

use fearless_simd::Level;
use motiondeck_shared::error::{Error, Result};
use motiondeck_shared::field::Field;
use motiondeck_shared::plan::Plan;
use motiondeck_shared::query::{Query, Rows};
use motiondeck_shared::sample::Outputs;
use motiondeck_shared::strided::Strided;
use motiondeck_shared::tracking::{
    ErrorField, PerError, PerRobotField, PerTarget, RobotField, TargetField, TrackerOptions,
    TrackerPlan,
};

pub use self::in_place::{InPlaceTracker, TrackerInputs};
use super::Pin;
use crate::cpu;
use crate::simd::level::level;
use crate::simd::tracking::{ErrorInputs, TargetInputs, fill_errors, fill_targets};

/// Compares simulated robots with a pin's clips. [`Pin::tracker`] makes one.
///
/// It takes slices, and answers in arrays of its own, which the next call of the same kind overwrites.
/// [`InPlaceTracker`] does the same over strided arrays, on the host or on a GPU.
#[derive(Clone)]
pub struct Tracker {
    setup: Setup,
    /// How many environments the targets are for, unless the last call for them failed.
    envs: Option<usize>,
    targets: PerTarget<Vec<f32>>,
    errors: PerError<Vec<f32>>,
}

/// A tracker, less its results.
#[derive(Clone)]
struct Setup {
    pin: Arc<Pin>,
    skeleton: u32,
    plan: TrackerPlan,
    level: Level,
    /// Room for the anchor's positions and rotations at the future times.
    future_poses: [Vec<f32>; 2],
}

impl Pin {
    /// A tracker of this pin's clips, which must be of one skeleton.
    pub fn tracker(self: &Arc<Self>, options: &TrackerOptions) -> Result<Tracker> {
        self.with_contents(|_| ())?;
        let [(id, skeleton)] = &self.skeletons[..] else {
            let why = "a tracker needs clips of exactly one skeleton; make a pin for each skeleton";
            return Err(Error::query(why));
        };
        let setup = Setup {
            pin: Arc::clone(self),
            skeleton: *id,
            plan: TrackerPlan::new(self.clip_layout, skeleton, options)?,
            level: level()?,
            future_poses: Default::default(),
        };
        Ok(Tracker { setup, envs: None, targets: Default::default(), errors: Default::default() })
    }
}

impl Tracker {
    /// The tracker's fields and their shapes.
    pub fn plan(&self) -> &TrackerPlan {
        &self.setup.plan
    }

    /// The targets of robots that are in these poses now. The query has a row for each environment,
    /// and its offsets are their origins. A field that nothing needs is empty.
    pub fn targets(
        &mut self,
        query: &Query,
        body_pos: &[f32],
        body_rot: &[f32],
    ) -> Result<&PerTarget<Vec<f32>>> {
        if query.steps.is_some() || query.yaw.is_some() {
            let why = "a tracker's query has no `steps` or `yaw`; for later times, use `future`";
            return Err(Error::query(why));
        }
        let envs = query.clips.len();
        let body_pos = self.robot_array(RobotField::BodyPos, body_pos, envs)?;
        let body_rot = self.robot_array(RobotField::BodyRot, body_rot, envs)?;
        self.envs = None;
        self.fill_own(query, [body_pos, body_rot], None)?;
        self.envs = Some(envs);
        Ok(&self.targets)
    }

    /// How far the robots are from the last targets. An error whose array is not given is empty.
    pub fn errors(&mut self, robot: &[(RobotField, &[f32])]) -> Result<&PerError<Vec<f32>>> {
        let envs = self.envs.ok_or_else(no_targets)?;
        let mut arrays = PerRobotField::default();
        for &(field, values) in robot {
            arrays[field] = Some(self.robot_array(field, values, envs)?);
        }
        let plan = &self.setup.plan;
        let wanted = plan.errors_from(|field| arrays[field].is_some())?;
        for field in ErrorField::ALL {
            let width: usize = plan.error_shape(field).iter().product();
            self.errors[field].resize(usize::from(wanted[field]) * envs * width, 0.0);
        }
        let targets = self.targets.each_ref().map(Vec::as_slice);
        let out = self.errors.each_mut().map(Vec::as_mut_slice);
        self.setup.fill_errors(envs, targets, arrays, out)?;
        Ok(&self.errors)
    }

    #[cfg(all(test, not(feature = "shuttle")))]
    pub(crate) fn set_level(&mut self, level: Level) {
        self.setup.level = level;
    }

    /// [`Setup::fill_targets`] into the tracker's own arrays.
    fn fill_own(&mut self, query: &Query, robot: [Strided; 2], envs: Option<&[u32]>) -> Result<()> {
        let plan = &self.setup.plan;
        for field in TargetField::ALL.into_iter().filter(|&field| plan.filled[field]) {
            let width: usize = plan.target_shape(field).iter().product();
            self.targets[field].resize(query.clips.len() * width, 0.0);
        }
        self.setup.fill_targets(query, robot, envs, self.targets.each_mut().map(Vec::as_mut_slice))
    }

    fn robot_array<'a>(
        &self,
        field: RobotField,
        values: &'a [f32],
        envs: usize,
    ) -> Result<Strided<'a>> {
        let [items, floats] = self.plan().robot_shape(field);
        if values.len() == envs * items * floats {
            return Ok(Strided::contiguous(values, items, floats));
        }
        Err(Error::query(format!(
            "`{}` has {} values; give {envs} × {items} × {floats}",
            field.name(),
            values.len()
        )))
    }
}

impl Setup {
    /// Fills a row of `out` for each of the query's. `envs` has each row's place in the robot's
    /// arrays, unless that is the row's own number.
    fn fill_targets(
        &mut self,
        query: &Query,
        robot: [Strided; 2],
        envs: Option<&[u32]>,
        mut out: PerTarget<&mut [f32]>,
    ) -> Result<()> {
        let Self { pin, skeleton, plan, level, future_poses: [future_pos, future_rot] } = self;
        check_origins(query.offset.unwrap_or_default(), envs)?;
        let now = Rows::new(query)?;
        let later = now.with_future(&plan.future_times);
        future_pos.resize(later.count() * plan.future.width(Field::BodyPos), 0.0);
        future_rot.resize(later.count() * plan.future.width(Field::BodyRot), 0.0);

        let mut present = TrackerPlan::SAMPLED.map(|(target, _)| take(&mut out[target]));
        let dof_pos = take(&mut out[TargetField::FutureDofPos]);
        let dof_vel = take(&mut out[TargetField::FutureDofVel]);
        let future = [dof_pos, dof_vel, &mut future_pos[..], &mut future_rot[..]];
        let arrays = present.iter_mut().map(|array| &mut **array);
        let samples = [
            (&plan.present, &now, outputs(&plan.present, &now, arrays)),
            (&plan.future, &later, outputs(&plan.future, &later, future.into_iter())),
        ];
        pin.fill_planned(*skeleton, samples)?;

        let [_, _, body_pos, body_rot, ..] = present;
        let present = [&*body_pos, &*body_rot];
        let inputs = TargetInputs { plan, present, future: [future_pos, future_rot], robot, envs };
        cpu::fill_rows(now.count(), out, |rows, out| fill_targets(*level, &inputs, rows, out))
    }

    /// Fills each array of `out` that is not empty.
    fn fill_errors(
        &self,
        envs: usize,
        targets: PerTarget<&[f32]>,
        robot: PerRobotField<Option<Strided>>,
        out: PerError<&mut [f32]>,
    ) -> Result<()> {
        self.pin.with_contents(|_| ())?;
        let inputs = ErrorInputs { plan: &self.plan, targets, robot };
        cpu::fill_rows(envs, out, |rows, out| fill_errors(self.level, &inputs, rows, out))
    }
}

/// A sample's outputs, from an array for each of its fields from `dof_pos` on.
fn outputs<'a>(
    plan: &Plan,
    rows: &Rows,
    arrays: impl Iterator<Item = &'a mut [f32]>,
) -> Outputs<'a> {
    let wanted = arrays.zip(TrackerPlan::SAMPLED).filter(|&(_, (_, field))| plan.wanted[field]);
    Outputs::over(plan, rows, wanted.map(|(array, _)| array))
}

fn check_origins(origins: &[[f32; 3]], envs: Option<&[u32]>) -> Result<()> {
    let is_bad = |origin: &[f32; 3]| !origin.iter().all(|value| value.is_finite());
    let Some(row) = origins.iter().position(is_bad) else { return Ok(()) };
    let env = envs.map_or(row, |envs| envs[row] as usize);
    let origin = origins[row];
    Err(Error::query(format!("`origins` holds {origin:?} at index {env}; it must be finite")))
}

fn no_targets() -> Error {
    Error::query(
        "`errors` compares the robot with the last targets, and there are none; call `targets` first",
    )
}
