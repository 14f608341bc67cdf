//! The meaning of targets and errors, in plain scalar code. The SIMD and CUDA paths are tested
//! against it.

use glam::{Mat3, Quat, Vec3};

use super::{
    ErrorField, Heading, NO_HEADING, PerError, PerRobotField, PerTarget, TargetField, TrackerPlan,
};
use crate::field::Field;
use crate::query::QuatOrder;
use crate::rotation::turn;
use crate::sample::Sample;
use crate::strided::Strided;

/// A rotation's turn about the world's Z axis.
pub fn heading(rotation: Quat, rule: Heading) -> Quat {
    match rule {
        Heading::Yaw => {
            let forward = rotation * Vec3::X;
            Quat::from_rotation_z(forward.y.atan2(forward.x))
        }
        Heading::Twist => {
            let twist = Quat::from_xyzw(0.0, 0.0, rotation.z, rotation.w);
            if twist.length_squared() < NO_HEADING { Quat::IDENTITY } else { twist.normalize() }
        }
    }
}

/// The first two columns of a rotation's matrix, row by row.
pub fn rot6d(rotation: Quat) -> [f32; 6] {
    let Mat3 { x_axis: x, y_axis: y, .. } = Mat3::from_quat(rotation);
    [x.x, y.x, x.y, y.y, x.z, y.z]
}

/// The filled targets of `envs` environments, from the samples of the plan's `present` and `future`,
/// and the robot's `body_pos` and `body_rot`.
pub fn targets(
    plan: &TrackerPlan,
    envs: usize,
    [present, future]: [&Sample; 2],
    [body_pos, body_rot]: [Strided; 2],
) -> PerTarget<Vec<f32>> {
    use TargetField::*;
    let order = plan.present.quat;
    let bodies = plan.robot_rows.len();
    let steps = plan.future_times.len();
    let pos = |sample: &Sample, index: usize| {
        Vec3::from_slice(&sample.get(Field::BodyPos).unwrap_or_default()[3 * index..])
    };
    let rot = |sample: &Sample, index: usize| {
        Strided::contiguous(sample.get(Field::BodyRot).unwrap_or_default(), 1, 4)
            .rotation(index, 0, order)
    };
    let ordered = |q: Quat| match order {
        QuatOrder::Xyzw => [q.x, q.y, q.z, q.w],
        QuatOrder::Wxyz => [q.w, q.x, q.y, q.z],
    };
    let of_env = |field: TargetField, env: usize| -> Vec<f32> {
        let tracked = env * bodies..(env + 1) * bodies;
        let upcoming = env * steps..(env + 1) * steps;
        let anchor = tracked.start + plan.anchor;
        let robot_pos = body_pos.vector(env, plan.robot_rows[plan.anchor]);
        let robot_rot = body_rot.rotation(env, plan.robot_rows[plan.anchor], order);
        let pos_b = |pos: Vec3| (robot_rot.conjugate() * (pos - robot_pos)).to_array();
        let rot6d_b = |rot: Quat| rot6d(robot_rot.conjugate() * rot);
        let turn = || heading(robot_rot * rot(present, anchor).conjugate(), plan.heading);
        let anchored = |body: usize| {
            let anchor_pos = pos(present, anchor);
            (robot_pos.with_z(anchor_pos.z) + turn() * (pos(present, body) - anchor_pos)).to_array()
        };
        let part = |sample: &Sample, field: Field| {
            let values = sample.get(field).unwrap_or_default();
            values[env * values.len() / envs..][..values.len() / envs].to_vec()
        };
        let rows = plan.robot_rows.iter();
        match field {
            BodyPos => part(present, Field::BodyPos),
            BodyRot => part(present, Field::BodyRot),
            BodyVel => part(present, Field::BodyVel),
            BodyAngVel => part(present, Field::BodyAngVel),
            DofPos => part(present, Field::DofPos),
            DofVel => part(present, Field::DofVel),
            AnchoredPos => tracked.flat_map(anchored).collect(),
            AnchoredRot => tracked.flat_map(|body| ordered(turn() * rot(present, body))).collect(),
            AnchorPosB => pos_b(pos(present, anchor)).into(),
            AnchorRot6dB => rot6d_b(rot(present, anchor)).into(),
            RobotPosB => rows.flat_map(|&row| pos_b(body_pos.vector(env, row))).collect(),
            RobotRot6dB => {
                rows.flat_map(|&row| rot6d_b(body_rot.rotation(env, row, order))).collect()
            }
            FutureDofPos => part(future, Field::DofPos),
            FutureDofVel => part(future, Field::DofVel),
            FutureAnchorPosB => upcoming.flat_map(|step| pos_b(pos(future, step))).collect(),
            FutureAnchorRot6dB => upcoming.flat_map(|step| rot6d_b(rot(future, step))).collect(),
        }
    };
    TargetField::ALL.map(|field| {
        (0..envs).filter(|_| plan.filled[field]).flat_map(|env| of_env(field, env)).collect()
    })
}

/// The wanted errors of `envs` environments. Those whose array the robot lacks are empty.
pub fn errors(
    plan: &TrackerPlan,
    envs: usize,
    targets: &PerTarget<Vec<f32>>,
    robot: &PerRobotField<Option<Strided>>,
) -> PerError<Vec<f32>> {
    use ErrorField::*;
    let order = plan.present.quat;
    let bodies = plan.robot_rows.len();
    let of_env = |field: ErrorField, env: usize| -> Vec<f32> {
        let (target, input) = field.compares();
        let Some(robot) = robot[input].filter(|_| plan.errors[field]) else { return Vec::new() };
        let [dofs, floats] = plan.robot_shape(input);
        let target =
            Strided::contiguous(&targets[target], if floats > 1 { bodies } else { dofs }, floats);
        let offset = |body| robot.vector(env, plan.robot_rows[body]) - target.vector(env, body);
        let rots = |body| {
            (target.rotation(env, body, order), robot.rotation(env, plan.robot_rows[body], order))
        };
        match field {
            BodyPos | BodyVel | BodyAngVel | AnchoredPos => {
                (0..bodies).map(|body| offset(body).length()).collect()
            }
            BodyRot | AnchoredRot => {
                (0..bodies).map(rots).map(|(from, to)| turn(from, to).length()).collect()
            }
            Height => (0..bodies).map(|body| offset(body).z.abs()).collect(),
            Tilt => {
                let (ours, theirs) = rots(plan.anchor);
                vec![((ours * Vec3::Z).z - (theirs * Vec3::Z).z).abs()]
            }
            DofPos | DofVel => {
                let square = |dof| (robot.get(env, dof, 0) - target.get(env, dof, 0)).powi(2);
                vec![(0..dofs).map(square).sum::<f32>().sqrt()]
            }
        }
    };
    ErrorField::ALL.map(|field| (0..envs).flat_map(|env| of_env(field, env)).collect())
}
