//! A tracker over a caller's arrays, on the host or on the pin's GPU.

use motiondeck_shared::error::{Error, Result};
use motiondeck_shared::query::{Query, Times};
use motiondeck_shared::strided::Strided;
use motiondeck_shared::tracking::{
    ErrorField, PerError, PerRobotField, PerTarget, RobotField, TargetField,
};

use super::{Tracker, no_targets};
use crate::array::{Dtype, Location, View};
use crate::cuda::{Errors, Launch, Targets};
use crate::pin::call::{Checked, output_fault};
use crate::pin::{Inputs, Kind};

/// The arrays that [`InPlaceTracker::targets`] reads, with any strides. Each covers all N
/// environments. A single key or time stands for all, and may be on the host in any case.
#[derive(Clone)]
pub struct TrackerInputs {
    /// `[N]` integers: clip ids, or a pin's row numbers. With none, environment `i` reads row `i`.
    pub keys: Option<View>,
    /// `[N]` float seconds, or integer frame numbers.
    pub times: View,
    /// Whether `times` holds frame numbers.
    pub in_frames: bool,
    /// `[N, 3]`: added to the reference's positions.
    pub origins: Option<View>,
    /// See [`RobotField::BodyPos`].
    pub body_pos: View,
    /// See [`RobotField::BodyRot`].
    pub body_rot: View,
    /// The environments to refresh, as ids or as a mask. The default is all.
    pub env_ids: Option<View>,
}

/// A [`Tracker`] that reads a simulator's arrays where they are, and keeps its results in arrays that
/// it was given. Dropping it waits for its launches.
pub struct InPlaceTracker {
    tracker: Tracker,
    envs: usize,
    location: Location,
    has_targets: bool,
    targets: PerTarget<Option<View>>,
    errors: PerError<Option<View>>,
}

impl Tracker {
    /// How many environments there are, for a robot with these positions.
    pub fn envs_of(&self, body_pos: &View) -> usize {
        let pin = &self.setup.pin;
        match pin.kind {
            Kind::Environments => pin.table_layout.rows as usize,
            Kind::Clips | Kind::Slots => body_pos.shape.first().copied().unwrap_or(1),
        }
    }

    /// The name and shape of each float32 array that an [`InPlaceTracker`] keeps: the targets, and
    /// then the errors.
    pub fn arrays(&self, envs: usize) -> [Vec<(&'static str, Vec<usize>)>; 2] {
        let plan = self.plan();
        let array = |name, row: Vec<usize>| (name, [vec![envs], row].concat());
        let targets = TargetField::ALL.into_iter().filter(|&field| plan.filled[field]);
        let errors = ErrorField::ALL.into_iter().filter(|&field| plan.errors[field]);
        [
            targets.map(|field| array(field.name(), plan.target_shape(field))).collect(),
            errors.map(|field| array(field.name(), plan.error_shape(field))).collect(),
        ]
    }
}

impl InPlaceTracker {
    /// Takes a view for each of the tracker's [arrays](Tracker::arrays), in their order.
    pub fn new(
        tracker: Tracker,
        envs: usize,
        location: Location,
        views: Vec<View>,
    ) -> Result<Self> {
        let pin = &tracker.setup.pin;
        pin.check_location(location)?;
        let wanted = tracker.arrays(envs).concat();
        if views.len() != wanted.len() {
            let why = format!("there are {} arrays; give {}", views.len(), wanted.len());
            return Err(Error::query(why));
        }
        for (at, ((name, shape), view)) in wanted.iter().zip(&views).enumerate() {
            let shares = views[..at].iter().any(|other| other.overlaps(view));
            let overlap = || shares.then(|| "shares memory with another; give each its own".into());
            if let Some(fault) = output_fault(view, shape, location).or_else(overlap) {
                return Err(Error::query(format!("the array for `{name}` {fault}")));
            }
        }
        if location != Location::Host {
            // Compiling a kernel may wait for the GPU, which a step must not do.
            pin.load_kernel::<Targets>()?;
            pin.load_kernel::<Errors>()?;
        }
        let mut views = views.into_iter();
        let mut next = |is_kept: bool| if is_kept { views.next() } else { None };
        let targets = tracker.plan().filled.map(&mut next);
        let errors = tracker.plan().errors.map(&mut next);
        Ok(Self { tracker, envs, location, has_targets: false, targets, errors })
    }

    /// Refreshes the targets. On a GPU this is one launch, as [`Pin::run`](crate::Pin::run) is.
    ///
    /// # Safety
    /// As for [`Pin::run`](crate::Pin::run), whose outputs are here the tracker's arrays.
    pub unsafe fn targets(&mut self, inputs: &TrackerInputs, stream: usize) -> Result<()> {
        let TrackerInputs { keys, times, in_frames, origins, body_pos, body_rot, env_ids } =
            inputs.clone();
        self.check_robot(RobotField::BodyPos, &body_pos, &self.targets)?;
        self.check_robot(RobotField::BodyRot, &body_rot, &self.targets)?;
        env_ids.iter().try_for_each(|ids| self.check_env_ids(ids))?;
        let location = self.location;
        let inputs = Inputs { location, keys, times, in_frames, yaw: None, offset: origins };
        let inputs = self.check_inputs(inputs)?;
        if location == Location::Host {
            // SAFETY: the caller lets nothing write the inputs.
            let robot = unsafe { [body_pos.strided(), body_rot.strided()] };
            // SAFETY: the caller keeps others out of our arrays, which the robot's do not overlap.
            return inputs.with_query(|query| unsafe { self.fill(query, robot, env_ids.as_ref()) });
        }
        let setup = &self.tracker.setup;
        let arrays = inputs.on_device();
        // SAFETY: every array is on the pin's GPU and of the plan's shape, and the caller vouches
        // for the rest.
        unsafe {
            setup.pin.launch(setup.skeleton, stream, |arena, table, fault| {
                let launch = Launch::new(arena, table, &setup.plan.present, &arrays, fault)?;
                let robot = [&body_pos, &body_rot];
                Targets::new(launch, &setup.plan, robot, env_ids.as_ref(), &self.targets)
            })
        }?;
        self.has_targets = true;
        Ok(())
    }

    /// Compares the robot with the last targets, and fills each error whose array is given.
    ///
    /// # Safety
    /// As for [`Self::targets`].
    pub unsafe fn errors(&self, robot: &PerRobotField<Option<View>>, stream: usize) -> Result<()> {
        if !self.has_targets {
            return Err(no_targets());
        }
        for field in RobotField::ALL {
            robot[field].iter().try_for_each(|view| self.check_robot(field, view, &self.errors))?;
        }
        let setup = &self.tracker.setup;
        let wanted = setup.plan.errors_from(|field| robot[field].is_some())?;
        let out =
            ErrorField::ALL.map(|field| self.errors[field].as_ref().filter(|_| wanted[field]));
        if self.location != Location::Host {
            let errors = Errors::new(&setup.plan, self.envs, &self.targets, robot, out);
            // SAFETY: as in `targets`.
            return unsafe { setup.pin.launch(setup.skeleton, stream, |_, _, _| Ok(errors)) };
        }
        // SAFETY: the errors overlap neither the targets nor the robot's arrays, and the caller
        // keeps others out.
        let (targets, robot, out) = unsafe {
            (
                self.targets
                    .each_ref()
                    .map(|view| view.as_ref().map_or(&[][..], |it| it.extent_as())),
                robot.each_ref().map(|view| view.as_ref().map(|view| view.strided())),
                out.map(|view| view.map(|view| view.floats_mut()).unwrap_or_default()),
            )
        };
        setup.fill_errors(self.envs, targets, robot, out)
    }

    /// Refreshes targets on the host.
    ///
    /// # Safety
    /// Nothing else uses the targets' memory.
    unsafe fn fill(
        &mut self,
        query: &Query,
        robot: [Strided; 2],
        env_ids: Option<&View>,
    ) -> Result<()> {
        let envs = env_ids.map(|ids| self.read_env_ids(ids)).transpose()?;
        // SAFETY: `new` found that none overlap, and the caller keeps others out.
        let floats = |view| unsafe { View::floats_mut(view) };
        let out = self.targets.each_ref().map(|view| view.as_ref().map(floats).unwrap_or_default());
        let Some(envs) = envs else {
            let filled = self.tracker.setup.fill_targets(query, robot, None, out);
            // A failure may leave some rows old and some new.
            self.has_targets = filled.is_ok();
            return filled;
        };
        let clips = picked(query.clips, &envs);
        let origins = query.offset.map(|origins| picked(origins, &envs));
        let seconds;
        let frames;
        let times = match query.times {
            Times::Seconds(all) => {
                seconds = picked(all, &envs);
                Times::Seconds(&seconds)
            }
            Times::Frames(all) => {
                frames = picked(all, &envs);
                Times::Frames(&frames)
            }
        };
        let mut query = Query::new(&clips, times);
        query.offset = origins.as_deref();
        self.tracker.fill_own(&query, robot, Some(&envs))?;
        for (out, rows) in out.into_iter().zip(&self.tracker.targets).filter(|it| !it.1.is_empty())
        {
            let width = rows.len() / envs.len();
            for (row, &env) in rows.chunks_exact(width).zip(&envs) {
                out[env as usize * width..][..width].copy_from_slice(row);
            }
        }
        self.has_targets = true;
        Ok(())
    }

    /// `written` are the arrays that the call writes while it reads this one.
    fn check_robot(&self, field: RobotField, view: &View, written: &[Option<View>]) -> Result<()> {
        let name = field.name();
        let shape = &self.tracker.plan().robot_array(field, self.envs)[..];
        if view.shape[..] != *shape {
            let columns =
                if shape.len() == 2 { "`dofs`" } else { "`bodies`, or of `robot_bodies`" };
            return Err(Error::query(format!(
                "`{name}` has the shape {:?}; give {shape:?}, for every environment and each of \
                 the tracker's {columns}",
                view.shape
            )));
        }
        view.check_floats(name, shape, self.location)?;
        check_apart(name, view, written)
    }

    fn check_inputs(&self, inputs: Inputs) -> Result<Checked> {
        let envs = self.envs;
        let name = if inputs.in_frames { "frames" } else { "times" };
        if ![&[][..], &[envs]].contains(&&inputs.times.shape[..]) {
            return Err(Error::query(format!(
                "`{name}` has the shape {:?}; give [{envs}], for every environment. For later \
                 times, make the tracker with `future`",
                inputs.times.shape
            )));
        }
        if let Some(origins) = &inputs.offset {
            origins.check_floats("origins", &[envs, 3], self.location)?;
            check_apart("origins", origins, &self.targets)?;
        }
        match (self.tracker.setup.pin.kind, &inputs.keys) {
            (Kind::Clips, None) => {
                Err(Error::query("a pin's tracker needs `clips`; give each environment's id"))
            }
            (Kind::Environments, Some(_)) => Err(Error::query(
                "a sampler's tracker takes no `clips`; choose them with `sampler.reset(clips=...)`",
            )),
            _ => Checked::with_batch(inputs, "clips", [envs][..].into()),
        }
    }

    fn check_env_ids(&self, ids: &View) -> Result<()> {
        let envs = self.envs;
        let is_right = match (ids.dtype, &ids.shape[..]) {
            (Dtype::Bool, shape) => *shape == [envs],
            (Dtype::Int(1 | 2 | 4 | 8) | Dtype::Uint(1 | 2 | 4 | 8), [_]) => true,
            // An empty list becomes an array of floats.
            (_, shape) => *shape == [0],
        };
        if !is_right {
            return Err(Error::query(format!(
                "`env_ids` is {} of the shape {:?}; give a list of integers, or {envs} booleans",
                ids.dtype, ids.shape
            )));
        }
        ids.check_readable("env_ids", self.location)
    }

    fn read_env_ids(&self, ids: &View) -> Result<Vec<u32>> {
        let values = ids.integers(usize::MAX)?;
        if ids.dtype == Dtype::Bool {
            return Ok((0..).zip(values).filter(|it| it.1 != 0).map(|(env, _)| env).collect());
        }
        let envs = self.envs;
        let env = |id: i64| {
            u32::try_from(id).ok().filter(|&env| (env as usize) < envs).ok_or_else(|| {
                Error::query(format!("`env_ids` holds {id}; give ids from 0 to below {envs}"))
            })
        };
        values.into_iter().map(env).collect()
    }
}

impl Drop for InPlaceTracker {
    /// The arrays' library knows nothing of our launches, and may reuse their memory at once.
    fn drop(&mut self) {
        let shared = self.tracker.setup.pin.shared().ok();
        if let Some(launches) = shared.and_then(|shared| shared.streams.launches()) {
            let _ = launches.wait();
        }
    }
}

fn check_apart(name: &str, view: &View, written: &[Option<View>]) -> Result<()> {
    if !written.iter().flatten().any(|ours| ours.overlaps(view)) {
        return Ok(());
    }
    Err(Error::query(format!(
        "`{name}` is part of the tracker's own results, which this call overwrites; pass a copy"
    )))
}

fn picked<T: Copy>(all: &[T], envs: &[u32]) -> Vec<T> {
    envs.iter().map(|&env| all[env as usize]).collect()
}
