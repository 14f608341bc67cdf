//! The targets that depend on where the robot is.

use std::ops::Range;

use fearless_simd::prelude::*;
use fearless_simd_macros::simd;
use motiondeck_shared::query::QuatOrder;
use motiondeck_shared::strided::Strided;
use motiondeck_shared::tracking::{Heading, NO_HEADING, PerTarget, TargetField, TrackerPlan};

use super::columns::{Reader, Writer, group};
use crate::simd::lanes::{Floats, Quat, Vec3, splat};

/// Each pair is of positions and of rotations.
pub struct TargetInputs<'a> {
    pub plan: &'a TrackerPlan,
    /// The tracked bodies' reference by row, and the anchor's at each future time. An array that
    /// no target needs is empty.
    pub present: [&'a [f32]; 2],
    pub future: [&'a [f32]; 2],
    /// The robot's bodies by environment.
    pub robot: [Strided<'a>; 2],
    /// Each row's environment, unless that is the row's own number.
    pub envs: Option<&'a [u32]>,
}

struct Poses<'a, S: Simd> {
    pos: Reader<'a, S>,
    rot: Reader<'a, S>,
}

#[simd]
pub fn fill<S: Simd>(
    simd: S,
    inputs: &TargetInputs,
    rows: Range<usize>,
    out: PerTarget<&mut [f32]>,
) {
    let TargetInputs { plan, robot: [robot_pos, robot_rot], envs, .. } = *inputs;
    let lanes = Floats::<S>::LEN;
    let order = plan.present.quat;
    let sampled = |[pos, rot]: [_; 2], items| Poses {
        pos: Reader::of_all(simd, pos, [items, 3], order),
        rot: Reader::of_all(simd, rot, [items, 4], order),
    };
    let mut present = sampled(inputs.present, plan.robot_rows.len());
    let mut future = sampled(inputs.future, plan.future_times.len());
    let mut robot = Poses {
        pos: Reader::new(simd, robot_pos, plan.robot_rows.iter().copied(), 3, order),
        rot: Reader::new(simd, robot_rot, plan.robot_rows.iter().copied(), 4, order),
    };
    let mut out = out.map(|array| Writer::new(simd, array, rows.len()));
    let env = |row: usize| envs.map_or(row, |envs| envs[row] as usize);
    for first in rows.clone().step_by(lanes) {
        let own = group(first, &rows, |row| row);
        let environments = group(first, &rows, env);
        for (poses, group) in
            [(&mut present, &own), (&mut future, &own), (&mut robot, &environments)]
        {
            poses.pos.read(simd, group);
            poses.rot.read(simd, group);
        }
        for row in first + lanes..rows.end.min(first + 2 * lanes) {
            for (poses, row) in [(&present, row), (&robot, env(row))] {
                poses.pos.fetch(row);
                poses.rot.fetch(row);
            }
        }
        let anchor = (robot.pos.vector(plan.anchor), robot.rot.rotation(plan.anchor).normalize());
        if plan.filled[TargetField::AnchoredPos] || plan.filled[TargetField::AnchoredRot] {
            put_on_anchor(simd, plan, anchor, &present, &mut out);
        }
        use TargetField::*;
        see_from(simd, anchor, &present, plan.anchor, [AnchorPosB, AnchorRot6dB], &mut out);
        see_from(simd, anchor, &robot, 0, [RobotPosB, RobotRot6dB], &mut out);
        see_from(simd, anchor, &future, 0, [FutureAnchorPosB, FutureAnchorRot6dB], &mut out);
        for writer in &mut out {
            writer.write(simd);
        }
    }
}

/// Moves the reference along the floor, and turns it, onto the robot's anchor.
#[simd]
#[inline(never)]
fn put_on_anchor<S: Simd>(
    _: S,
    plan: &TrackerPlan,
    (robot_pos, robot_rot): (Vec3<S>, Quat<S>),
    reference: &Poses<S>,
    out: &mut PerTarget<Writer<S>>,
) {
    let anchor_pos = reference.pos.vector(plan.anchor);
    let anchor_rot = reference.rot.rotation(plan.anchor);
    let [half_cos, half_sin] = heading(robot_rot * anchor_rot.conjugate(), plan.heading);
    let cos = half_cos.mul_sub(half_cos, half_sin * half_sin);
    let sin = half_cos * half_sin * 2.0;
    let [robot_x, robot_y, _] = robot_pos.0;
    for (body, out) in out[TargetField::AnchoredPos].items().iter_mut().enumerate() {
        let pos = reference.pos.vector(body);
        let [x, y, _] = (pos - anchor_pos).0;
        *out = [robot_x + x.mul_sub(cos, y * sin), robot_y + x.mul_add(sin, y * cos), pos.0[2]];
    }
    for (body, out) in out[TargetField::AnchoredRot].items().iter_mut().enumerate() {
        let [x, y, z, w] = reference.rot.rotation(body).to_array();
        let [x, y] = [x.mul_sub(half_cos, y * half_sin), y.mul_add(half_cos, x * half_sin)];
        let [z, w] = [z.mul_add(half_cos, w * half_sin), w.mul_sub(half_cos, z * half_sin)];
        *out = match plan.present.quat {
            QuatOrder::Xyzw => [x, y, z, w],
            QuatOrder::Wxyz => [w, x, y, z],
        };
    }
}

/// Fills a field of positions and one of 6D rotations with the poses from `first` on, in the frame
/// of the robot's anchor.
#[simd]
#[inline(never)]
fn see_from<S: Simd>(
    _: S,
    (robot_pos, robot_rot): (Vec3<S>, Quat<S>),
    poses: &Poses<S>,
    first: usize,
    [pos_field, rot_field]: [TargetField; 2],
    out: &mut PerTarget<Writer<S>>,
) {
    let inverse = robot_rot.conjugate();
    for (item, out) in (first..).zip(out[pos_field].items()) {
        *out = (inverse * (poses.pos.vector(item) - robot_pos)).0;
    }
    for (item, out) in (first..).zip(out[rot_field].items()) {
        *out = rot6d(inverse * poses.rot.rotation(item));
    }
}

/// The w and z of a rotation's turn about the world's Z axis.
#[inline(always)]
fn heading<S: Simd>(rotation: Quat<S>, rule: Heading) -> [Floats<S>; 2] {
    let [x, y, z, w] = rotation.to_array();
    let [w, z] = match rule {
        Heading::Twist => [w, z],
        Heading::Yaw => {
            let cos = w.mul_add(w, x * x) - y.mul_add(y, z * z);
            let sin = w.mul_add(z, x * y) * 2.0;
            // Of the two formulas for half an angle, each lane takes the one that does not cancel.
            let sum = cos.mul_add(cos, sin * sin).sqrt() + cos.abs();
            let is_behind = cos.simd_lt(0.0);
            [is_behind.select(sin.abs(), sum), is_behind.select(sum.copysign(sin), sin)]
        }
    };
    let squared = w.mul_add(w, z * z);
    let has_none = squared.simd_lt(NO_HEADING);
    let length = squared.sqrt();
    let simd = w.token();
    [has_none.select(splat(simd, 1.0), w / length), has_none.select(splat(simd, 0.0), z / length)]
}

/// The first two columns of the matrix of a rotation of any length, row by row.
#[inline(always)]
fn rot6d<S: Simd>(rotation: Quat<S>) -> [Floats<S>; 6] {
    let [x, y, z, w] = rotation.to_array();
    let scale = splat(w.token(), 2.0) / w.mul_add(w, rotation.v.dot(rotation.v));
    [
        y.mul_add(y, z * z).mul_add(-scale, 1.0),
        x.mul_sub(y, w * z) * scale,
        x.mul_add(y, w * z) * scale,
        x.mul_add(x, z * z).mul_add(-scale, 1.0),
        x.mul_sub(z, w * y) * scale,
        y.mul_add(z, w * x) * scale,
    ]
}
