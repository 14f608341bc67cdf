//! The arguments of a tracker's two kernels.

use std::ffi::CStr;

use bytemuck::{Pod, Zeroable};
use motiondeck_shared::error::{Error, Result};
use motiondeck_shared::query::QuatOrder;
use motiondeck_shared::skeleton::MAX_BODIES;
use motiondeck_shared::tracking::{
    Heading, MAX_FUTURE, PerError, PerRobotField, PerTarget, TargetField, TrackerPlan,
};

use super::input::{Input, Strided};
use super::kernel::Arguments;
use super::launch::{Launch, grid_of};
use crate::array::{Dtype, View};

/// How many targets, from the first on, errors may read.
const COMPARED: usize = TargetField::AnchoredRot as usize + 1;

/// `Tracked` in `kernels/tracking.cuh`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Tracked {
    envs: u32,
    bodies: u32,
    dofs: u32,
    anchor: u32,
    robot_rows: [u8; MAX_BODIES],
}

impl Tracked {
    fn new(plan: &TrackerPlan, envs: usize) -> Self {
        let mut robot_rows = [0; _];
        robot_rows.iter_mut().zip(&plan.robot_rows).for_each(|(ours, &row)| *ours = row as u8);
        Self {
            envs: envs as u32,
            bodies: plan.present.bodies.len() as u32,
            dofs: plan.present.dofs.len() as u32,
            anchor: plan.anchor as u32,
            robot_rows,
        }
    }
}

/// `Targets` in `kernels/targets.cu`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Targets {
    launch: Launch,
    env_ids: Input,
    robot: [Strided; 2],
    out: PerTarget<u64>,
    future: [f64; MAX_FUTURE],
    tracked: Tracked,
    /// For its bodies, future anchors, dofs and future dofs.
    threads_per_row: [u32; 4],
    rows: u32,
    is_mask: u32,
    is_twist: u32,
    padding: u32,
}

impl Targets {
    /// `launch` is of the plan's present sample, and `robot` is `body_pos` and `body_rot`.
    pub fn new(
        launch: Launch,
        plan: &TrackerPlan,
        robot: [&View; 2],
        env_ids: Option<&View>,
        out: &PerTarget<Option<View>>,
    ) -> Result<Self> {
        use TargetField::*;
        let envs = robot[0].shape[0];
        let tracked = Tracked::new(plan, envs);
        let steps = plan.future_times.len() as u32;
        let threads = |fields: &[TargetField], count: u32| {
            if fields.iter().any(|&field| plan.filled[field]) { count } else { 0 }
        };
        let threads_per_row = [
            threads(
                &[BodyPos, BodyRot, BodyVel, BodyAngVel, RobotPosB, RobotRot6dB],
                tracked.bodies,
            ),
            threads(&[FutureAnchorPosB, FutureAnchorRot6dB], steps),
            threads(&[DofPos, DofVel], tracked.dofs),
            threads(&[FutureDofPos, FutureDofVel], steps * tracked.dofs),
        ];
        let rows = env_ids.map_or(envs, |ids| ids.count());
        // The errors take no more threads than this either.
        let widest = threads_per_row.iter().sum::<u32>().max(tracked.bodies + 1);
        let most_rows = i32::MAX as usize / widest as usize;
        if rows.max(envs) > most_rows {
            return Err(Error::query(format!(
                "there are too many environments for one tracker; use at most {most_rows}"
            )));
        }
        let mut future = [0.0; _];
        future[..plan.future_times.len()].copy_from_slice(&plan.future_times);
        Ok(Self {
            launch,
            env_ids: env_ids.map(Input::of).unwrap_or_default(),
            robot: robot.map(Strided::of),
            out: out.each_ref().map(|view| view.as_ref().map_or(0, |view| view.address as u64)),
            future,
            tracked,
            threads_per_row,
            rows: rows as u32,
            is_mask: env_ids.is_some_and(|ids| ids.dtype == Dtype::Bool).into(),
            is_twist: (plan.heading == Heading::Twist).into(),
            padding: 0,
        })
    }
}

impl Arguments for Targets {
    const PTX: &str = include_str!("../../kernels/targets.ptx");
    const NAME: &CStr = c"targets";

    fn grid(&self) -> (u32, u32) {
        grid_of(self.rows * self.threads_per_row.iter().sum::<u32>())
    }
}

/// `Errors` in `kernels/errors.cu`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Errors {
    robot: PerRobotField<Strided>,
    targets: [Strided; COMPARED],
    out: PerError<u64>,
    tracked: Tracked,
    scalar_first: u32,
    padding: u32,
}

impl Errors {
    /// Every error in `out` has its target and its array of the robot.
    pub fn new(
        plan: &TrackerPlan,
        envs: usize,
        targets: &PerTarget<Option<View>>,
        robot: &PerRobotField<Option<View>>,
        out: PerError<Option<&View>>,
    ) -> Self {
        let strided = |view: &Option<View>| view.as_ref().map(Strided::of).unwrap_or_default();
        Self {
            robot: robot.each_ref().map(strided),
            targets: std::array::from_fn(|field| strided(&targets[field])),
            out: out.map(|view| view.map_or(0, |view| view.address as u64)),
            tracked: Tracked::new(plan, envs),
            scalar_first: (plan.present.quat == QuatOrder::Wxyz).into(),
            padding: 0,
        }
    }
}

impl Arguments for Errors {
    const PTX: &str = include_str!("../../kernels/errors.ptx");
    const NAME: &CStr = c"errors";

    fn grid(&self) -> (u32, u32) {
        grid_of(self.tracked.envs * (self.tracked.bodies + 1))
    }
}
