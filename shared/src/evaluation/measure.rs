//! How far a robot is from its reference at one step, in metres and radians.

use bytemuck::NoUninit;
use glam::{Mat3, Mat4, Quat, Vec3, Vec4};

use crate::motion::MAX_VALUE;
use crate::rotation::turn;

/// Each squaring doubles the matrix's power. This many tell apart eigenvalues that differ by 1e-5.
const SQUARINGS: usize = 20;

/// The state of a robot or of its reference. What was not given is empty.
#[derive(Clone, Debug, Default)]
#[expect(missing_docs, reason = "the fields are those of a sample")]
pub struct Pose {
    pub body_pos: Vec<Vec3>,
    pub body_rot: Vec<Quat>,
    pub dof_pos: Vec<f32>,
    pub dof_vel: Vec<f32>,
    pub root_ang_vel: Option<Vec3>,
}

impl Pose {
    /// Whether a value is NaN or huge, or a rotation could not be normalised.
    pub(super) fn has_exploded(&self) -> bool {
        let vectors = self.body_pos.iter().chain(&self.root_ang_vel).flat_map(|it| it.to_array());
        let mut values = vectors.chain(self.dof_pos.iter().chain(&self.dof_vel).copied());
        let is_rotation = |rot: &Quat| rot.length_squared() > 0.5;
        !(values.all(|value| value.abs() <= MAX_VALUE) && self.body_rot.iter().all(is_rotation))
    }
}

/// One number that compares two poses. Unless it says otherwise, it is a mean over some bodies.
#[derive(Clone, Copy, Debug, PartialEq, NoUninit)]
#[repr(u32)]
pub(super) enum Measure {
    Distance,
    /// The distance once both anchors are at one place.
    LocalDistance,
    /// The distance once the robot has been turned, moved and scaled to fit the reference.
    FittedDistance,
    /// Likewise, with the reference fitted to the robot.
    ReverseFittedDistance,
    /// The length of the first difference of the position error, which is not divided by time.
    Velocity,
    /// Likewise for the second difference.
    Acceleration,
    /// The largest difference in height.
    Height,
    /// The mean absolute error of the dofs.
    DofPos,
    /// The root mean square error of the dofs' velocities.
    DofVel,
    /// The length of the error of the root's angular velocity.
    RootAngVel,
    /// The distance with each side in its own anchor's frame. It and all below need rotations.
    AnchorFrameDistance,
    /// The distance once the reference has been moved along the floor and turned onto the anchor.
    AnchoredDistance,
    /// The angle after that turn.
    AnchoredAngle,
    Angle,
    /// The difference of the anchors' R22.
    Tilt,
    /// The absolute angles about fixed x, y and z of the robot's anchor in the reference's.
    Roll,
    Pitch,
    Yaw,
}

impl Measure {
    pub fn needs_rotations(self) -> bool {
        self as u32 >= Self::AnchorFrameDistance as u32
    }
}

/// What a measure reads.
pub(super) struct Step<'a> {
    pub robot: &'a Pose,
    pub reference: &'a Pose,
    /// The position errors of none, one or two of the steps just before, the latest first.
    pub earlier: &'a [&'a [Vec3]],
}

impl Step<'_> {
    pub fn error(&self, body: usize) -> Vec3 {
        self.robot.body_pos[body] - self.reference.body_pos[body]
    }

    /// `None` if the measure's inputs are missing.
    pub fn measure(&self, measure: Measure, bodies: &[u32], anchor: usize) -> Option<f32> {
        let Self { robot, reference, earlier } = *self;
        if measure.needs_rotations() && robot.body_rot.is_empty() {
            return None;
        }
        let each = || bodies.iter().map(|&body| body as usize);
        let offset = |pose: &Pose, body: usize| pose.body_pos[body] - pose.body_pos[anchor];
        let heading = || {
            let whole = robot.body_rot[anchor] * reference.body_rot[anchor].conjugate();
            Quat::from_rotation_z(euler_angles(whole).z)
        };
        let angle = |heading: Quat| {
            let angle = |body| turn(heading * reference.body_rot[body], robot.body_rot[body]);
            mean(each().map(|body| angle(body).length()))
        };
        let euler =
            || euler_angles(reference.body_rot[anchor].conjugate() * robot.body_rot[anchor]).abs();
        let distance = |of: &dyn Fn(usize) -> Vec3| mean(each().map(|body| of(body).length()));
        match measure {
            Measure::Distance => distance(&|body| self.error(body)),
            Measure::LocalDistance => distance(&|body| self.error(body) - self.error(anchor)),
            Measure::FittedDistance => fitted_distance(robot, reference, bodies),
            Measure::ReverseFittedDistance => fitted_distance(reference, robot, bodies),
            Measure::Velocity => {
                let last = earlier.first()?;
                distance(&|body| self.error(body) - last[body])
            }
            Measure::Acceleration => {
                let [last, before] = earlier else { return None };
                distance(&|body| self.error(body) - 2.0 * last[body] + before[body])
            }
            Measure::Height => each().map(|body| self.error(body).z.abs()).reduce(f32::max),
            Measure::DofPos => mean(differences(&robot.dof_pos, &reference.dof_pos).map(f32::abs)),
            Measure::DofVel => {
                let errors = differences(&robot.dof_vel, &reference.dof_vel);
                mean(errors.map(|error| error * error)).map(f32::sqrt)
            }
            Measure::RootAngVel => Some(robot.root_ang_vel?.distance(reference.root_ang_vel?)),
            Measure::AnchorFrameDistance => {
                let local =
                    |pose: &Pose, body| pose.body_rot[anchor].conjugate() * offset(pose, body);
                distance(&|body| local(robot, body) - local(reference, body))
            }
            Measure::AnchoredDistance => {
                let heading = heading();
                let rise = Vec3::Z * self.error(anchor).z;
                distance(&|body| offset(robot, body) + rise - heading * offset(reference, body))
            }
            Measure::AnchoredAngle => angle(heading()),
            Measure::Angle => angle(Quat::IDENTITY),
            Measure::Tilt => {
                let upright = |pose: &Pose| (pose.body_rot[anchor] * Vec3::Z).z;
                Some((upright(robot) - upright(reference)).abs())
            }
            Measure::Roll => Some(euler().x),
            Measure::Pitch => Some(euler().y),
            Measure::Yaw => Some(euler().z),
        }
    }
}

fn mean(values: impl ExactSizeIterator<Item = f32>) -> Option<f32> {
    let count = values.len();
    (count > 0).then(|| values.sum::<f32>() / count as f32)
}

fn differences(a: &[f32], b: &[f32]) -> impl ExactSizeIterator<Item = f32> {
    a.iter().zip(b).map(|(a, b)| a - b)
}

/// Roll, pitch and yaw, about the fixed x, y and z in that order.
fn euler_angles(rotation: Quat) -> Vec3 {
    let Mat3 { x_axis, y_axis, z_axis } = Mat3::from_quat(rotation);
    let pitch = (-x_axis.z).atan2(x_axis.truncate().length());
    Vec3::new(y_axis.z.atan2(z_axis.z), pitch, x_axis.y.atan2(x_axis.x))
}

/// The mean distance left by the rotation, shift and scale of `moved` that best fit `fixed`.
fn fitted_distance(moved: &Pose, fixed: &Pose, bodies: &[u32]) -> Option<f32> {
    let first = *bodies.first()? as usize;
    let centred = |pose: &Pose| {
        // Subtracting one body first keeps the sum precise far from the origin.
        let offsets =
            bodies.iter().map(|&body| pose.body_pos[body as usize] - pose.body_pos[first]);
        let centre = offsets.clone().sum::<Vec3>() / bodies.len() as f32;
        Vec::from_iter(offsets.map(|offset| offset - centre))
    };
    let moved = centred(moved);
    let fixed = centred(fixed);
    let pairs = || moved.iter().zip(&fixed).map(|(&from, &to)| (from, to));
    let outer = |(from, to): (Vec3, Vec3)| Mat3::from_cols(from.x * to, from.y * to, from.z * to);
    let rotation = best_rotation(pairs().map(outer).sum());
    let spread: f32 = moved.iter().map(|from| from.length_squared()).sum();
    let overlap: f32 = pairs().map(|(from, to)| to.dot(rotation * from)).sum();
    let scale = overlap / spread.max(f32::MIN_POSITIVE);
    mean(pairs().map(|(from, to)| to.distance(scale * (rotation * from))))
}

/// Horn's method: the best rotation is the top eigenvector of a symmetric matrix of the covariance.
/// Squaring the matrix again and again leaves that vector in every column. Unlike a root of its
/// polynomial, this also works where the top eigenvalue is double, as it is for points on a line.
fn best_rotation(Mat3 { x_axis: x, y_axis: y, z_axis: z }: Mat3) -> Quat {
    let horn = Mat4::from_cols(
        Vec4::new(x.x - y.y - z.z, x.y + y.x, z.x + x.z, y.z - z.y),
        Vec4::new(x.y + y.x, y.y - x.x - z.z, y.z + z.y, z.x - x.z),
        Vec4::new(z.x + x.z, y.z + z.y, z.z - x.x - y.y, x.y - y.x),
        Vec4::new(y.z - z.y, z.x - x.z, x.y - y.x, x.x + y.y + z.z),
    );
    // No eigenvalue is larger than this norm, so after the shift none is negative.
    let norm = 2.0 * (x.length_squared() + y.length_squared() + z.length_squared()).sqrt();
    let mut power = horn * (1.0 / norm.max(1e-20)) + Mat4::IDENTITY;
    for _ in 0..SQUARINGS {
        power *= power;
        power *= 1.0 / power.diagonal().element_sum();
    }
    Quat::from_vec4(power.col(power.diagonal().max_position()).normalize())
}
