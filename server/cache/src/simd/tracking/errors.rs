//! How far the robot is from its targets.

use std::ops::Range;

use fearless_simd::prelude::*;
use fearless_simd_macros::simd;
use motiondeck_shared::strided::Strided;
use motiondeck_shared::tracking::{
    ErrorField, PerError, PerRobotField, PerTarget, RobotField, TrackerPlan,
};

use super::columns::{Reader, Writer, group};
use crate::simd::lanes::{Floats, Quat, splat};

pub struct ErrorInputs<'a> {
    pub plan: &'a TrackerPlan,
    pub targets: PerTarget<&'a [f32]>,
    pub robot: PerRobotField<Option<Strided<'a>>>,
}

#[simd]
pub fn fill<S: Simd>(simd: S, inputs: &ErrorInputs, rows: Range<usize>, out: PerError<&mut [f32]>) {
    let plan = inputs.plan;
    let lanes = Floats::<S>::LEN;
    let order = plan.present.quat;
    let wanted: Vec<_> = ErrorField::ALL.into_iter().filter(|&it| !out[it].is_empty()).collect();
    let mut targets: PerTarget<Option<Reader<S>>> = Default::default();
    let mut robot: PerRobotField<Option<Reader<S>>> = Default::default();
    for (target, input) in wanted.iter().map(|field| field.compares()) {
        let [count, floats] = plan.robot_shape(input);
        let items = match input {
            RobotField::DofPos | RobotField::DofVel => (0..count).collect(),
            _ => plan.robot_rows.clone(),
        };
        let shape = [items.len(), floats];
        let array = inputs.robot[input].expect("an error is wanted only with its array");
        targets[target]
            .get_or_insert_with(|| Reader::of_all(simd, inputs.targets[target], shape, order));
        robot[input]
            .get_or_insert_with(|| Reader::new(simd, array, items.into_iter(), floats, order));
    }
    let mut out = out.map(|array| Writer::new(simd, array, rows.len()));
    for first in rows.clone().step_by(lanes) {
        let group = group(first, &rows, |row| row);
        for reader in targets.iter_mut().chain(&mut robot).flatten() {
            reader.read(simd, &group);
            for row in first + lanes..rows.end.min(first + 2 * lanes) {
                reader.fetch(row);
            }
        }
        for &field in &wanted {
            let (target, input) = field.compares();
            let pair = targets[target].as_ref().zip(robot[input].as_ref());
            let errors = out[field].items::<1>().as_flattened_mut();
            compare(simd, plan, field, pair.expect("both have a reader"), errors);
            out[field].write(simd);
        }
    }
}

#[simd]
#[inline(never)]
fn compare<S: Simd>(
    simd: S,
    plan: &TrackerPlan,
    field: ErrorField,
    (target, robot): (&Reader<S>, &Reader<S>),
    errors: &mut [Floats<S>],
) {
    use ErrorField::*;
    match field {
        BodyPos | BodyVel | BodyAngVel | AnchoredPos => {
            for (body, error) in errors.iter_mut().enumerate() {
                let offset = robot.vector(body) - target.vector(body);
                *error = offset.dot(offset).sqrt();
            }
        }
        BodyRot | AnchoredRot => {
            for (body, error) in errors.iter_mut().enumerate() {
                *error = (robot.rotation(body) * target.rotation(body).conjugate()).angle();
            }
        }
        Height => {
            for (body, error) in errors.iter_mut().enumerate() {
                *error = (robot.float(3 * body + 2) - target.float(3 * body + 2)).abs();
            }
        }
        Tilt => {
            let [ours, theirs] = [target.rotation(plan.anchor), robot.rotation(plan.anchor)];
            errors[0] = (r22(ours) - r22(theirs)).abs();
        }
        DofPos | DofVel => {
            let mut sum = splat(simd, 0.0);
            for dof in 0..plan.present.dofs.len() {
                let offset = robot.float(dof) - target.float(dof);
                sum = offset.mul_add(offset, sum);
            }
            errors[0] = sum.sqrt();
        }
    }
}

/// The height of the turned Z axis.
#[inline(always)]
fn r22<S: Simd>(rotation: Quat<S>) -> Floats<S> {
    let [x, y, ..] = rotation.normalize().to_array();
    x.mul_add(x, y * y).mul_add(-2.0, 1.0)
}
