//! SMPL's poses on a robot. No file has bone lengths, so the robot's stand for everyone's.
//!
//! The joints of SMPL, SMPL-H and SMPL-X are numbered as one tree that holds them all.

use std::cmp::Reverse;
use std::ops::Range;

use glam::{Mat3, Quat, Vec3};
use motiondeck_shared::kinematics::Link;
use motiondeck_shared::motion::Motion;
use motiondeck_shared::skeleton::{Joint, Skeleton};

use crate::SourceClip;
use crate::context::Context;
use crate::error::{Flag, Result, bail, message};
use crate::human::JointSolver;
use crate::tree::{depth_first, posed};

/// The joints from pelvis to wrists, with which every variant starts.
pub const BODY: Range<usize> = 0..22;
/// The hands, which only SMPL has: one joint for each hand's fingers.
pub const HANDS: Range<usize> = 22..24;
pub const JAW: Range<usize> = 24..25;
pub const EYES: Range<usize> = 25..27;
/// The fingers of the left hand and then the right: three for each of [`FINGER_NAMES`].
pub const FINGERS: Range<usize> = 27..57;
const COUNT: usize = FINGERS.end;

const PELVIS: usize = 0;
const LEFT_HIP: usize = 1;
const RIGHT_HIP: usize = 2;
const NECK: usize = 12;
const LEFT_WRIST: usize = 20;

const FINGER_NAMES: [&str; 5] = ["index", "middle", "pinky", "ring", "thumb"];
/// SMPL's own name, any other that PHC's and ProtoMotions' models use, and the parent.
const NAMED: [(&[&str], usize); FINGERS.start] = [
    (&["pelvis"], 0),
    (&["l_hip"], 0),
    (&["r_hip"], 0),
    (&["spine1", "torso"], 0),
    (&["l_knee"], 1),
    (&["r_knee"], 2),
    (&["spine2", "spine"], 3),
    (&["l_ankle"], 4),
    (&["r_ankle"], 5),
    (&["spine3", "chest"], 6),
    (&["l_foot", "l_toe"], 7),
    (&["r_foot", "r_toe"], 8),
    (&["neck"], 9),
    (&["l_collar", "l_thorax"], 9),
    (&["r_collar", "r_thorax"], 9),
    (&["head"], 12),
    (&["l_shoulder"], 13),
    (&["r_shoulder"], 14),
    (&["l_elbow"], 16),
    (&["r_elbow"], 17),
    (&["l_wrist"], 18),
    (&["r_wrist"], 19),
    (&["l_hand"], 20),
    (&["r_hand"], 21),
    (&["jaw"], 15),
    (&["l_eye_smplhf", "l_eye"], 15),
    (&["r_eye_smplhf", "r_eye"], 15),
];

/// The joints of the variant that has this many, in SMPL's order.
pub fn variant(count: usize) -> Option<Vec<usize>> {
    match count {
        22..=24 => Some((0..count).collect()),
        52 => Some(BODY.chain(FINGERS).collect()),
        55 => Some(BODY.chain(JAW).chain(EYES).chain(FINGERS).collect()),
        _ => None,
    }
}

/// The joints of the variant that has this many, depth first, as PHC's models list them.
pub fn depth_first_variant(count: usize) -> Option<Vec<usize>> {
    let variant = variant(count)?;
    let parents: Vec<Option<usize>> = (0..COUNT).map(parent).collect();
    let all = depth_first(&parents, PELVIS);
    Some(all.into_iter().filter(|joint| variant.contains(joint)).collect())
}

/// A joint's parent, which has a lower number than the joint.
pub fn parent(joint: usize) -> Option<usize> {
    match joint.checked_sub(FINGERS.start) {
        None => (joint != PELVIS).then_some(NAMED[joint].1),
        Some(finger) if finger % 3 == 0 => Some(LEFT_WRIST + finger / (FINGERS.len() / 2)),
        Some(_) => Some(joint - 1),
    }
}

/// The joint that a model's body is, in any case and with `left` or `L`.
fn joint_named(body: &str) -> Option<usize> {
    let name = body.to_lowercase().replace("left_", "l_").replace("right_", "r_");
    let finger = || {
        let (side, rest) = name.split_once('_')?;
        let side = ["l", "r"].iter().position(|&known| known == side)?;
        let finger = FINGER_NAMES.iter().position(|known| rest.starts_with(known))?;
        let digit = &rest[FINGER_NAMES[finger].len()..];
        let bone = ["1", "2", "3"].iter().position(|&known| known == digit)?;
        Some(FINGERS.start + 3 * (side * FINGER_NAMES.len() + finger) + bone)
    };
    NAMED.iter().position(|(names, _)| names.contains(&name.as_str())).or_else(finger)
}

/// The turn from SMPL's rest pose (Y up, facing Z) to PHC's "upright" one (Z up, facing X).
pub const UPRIGHT: Quat = Quat::from_xyzw(0.5, 0.5, 0.5, 0.5);

/// Each joint's turn in the world from SMPL's rest pose, if the file has that joint.
pub type Pose = [Option<Quat>; COUNT];

/// A robot whose bodies are named after SMPL's joints.
pub struct SmplRobot {
    /// The robot's index among the user's robots.
    pub robot: usize,
    /// The turn from SMPL's rest pose to the robot's.
    pub rest: Quat,
    /// For each body, the joint that it is.
    pub joints: Vec<Option<usize>>,
    /// For each body, its rotation when the robot stands as SMPL does at rest.
    standing: Vec<Quat>,
}

impl SmplRobot {
    /// Every robot that has the 22 joints of SMPL's body.
    pub fn all(context: &Context) -> Vec<Self> {
        let robots = context.options.robots.iter().enumerate();
        robots.filter_map(|(robot, model)| Self::new(robot, &model.with_balls)).collect()
    }

    /// Chooses the robot that has most of a file's joints, and then fewest others.
    pub fn best<'a>(all: &'a [Self], stored: &[usize], context: &mut Context) -> Result<&'a Self> {
        let rank = |human: &Self| {
            let own = human.joints.iter().flatten();
            (Reverse(own.filter(|joint| stored.contains(joint)).count()), human.joints.len())
        };
        let Some(best) = all.iter().min_by_key(|human| rank(human)) else {
            bail!(
                "it is SMPL motion, which has no bone lengths; pass with {} a model whose bodies \
                 are SMPL's joints (Pelvis, L_Hip, L_Knee and so on), such as PHC's \
                 smpl_humanoid.xml",
                Flag::Robot
            );
        };
        let bodies = |human: &Self| context.options.robots[human.robot].skeleton.bodies();
        if all.iter().any(|other| rank(other) == rank(best) && bodies(other) != bodies(best)) {
            context.notes.add(message!(
                "several SMPL robots fit it equally; used the first ({}); for another, pass only \
                 that one with {}",
                context.options.robots[best.robot].path.display(),
                Flag::Robot
            ));
        }
        Ok(best)
    }

    /// Makes a clip of this robot from the pelvis's position and the pose in each frame.
    pub fn play(
        &self,
        frames: impl ExactSizeIterator<Item = (Vec3, Pose)>,
        fps: f64,
        context: &mut Context,
    ) -> SourceClip {
        let skeleton = &context.options.robots[self.robot].with_balls;
        let mut solver = JointSolver::new(skeleton, frames.len());
        for (pelvis, pose) in frames {
            solver.push(pelvis, |body| Some(pose[self.joints[body]?]? * self.standing[body]));
        }
        let motion = Motion { fps, ..solver.finish(&mut context.notes) };
        SourceClip { skeleton: skeleton.clone(), robot: Some(self.robot), motion, weight: None }
    }

    /// Returns `None` unless the skeleton has the 22 joints of SMPL's body.
    pub fn new(robot: usize, skeleton: &Skeleton) -> Option<Self> {
        // Every clip that is scored comes here, and this rules out most robots quickly.
        skeleton.body_names().find(|name| name.eq_ignore_ascii_case("neck"))?;
        let named: Vec<Option<usize>> = skeleton.body_names().map(joint_named).collect();
        let body_of = |joint| named.iter().position(|&own| own == Some(joint));
        let bodies: Vec<usize> = BODY.map(body_of).collect::<Option<_>>()?;
        let links = rest_pose(skeleton);
        let axis =
            |from: usize, to: usize| nearest_axis(links[bodies[to]].pos - links[bodies[from]].pos);
        let left = axis(RIGHT_HIP, LEFT_HIP);
        let up = axis(PELVIS, NECK);
        if bodies[PELVIS] != 0 || left.dot(up) != 0.0 {
            return None;
        }
        let rest = Quat::from_mat3(&Mat3::from_cols(left, up, left.cross(up)));
        let standing = links.iter().map(|link| rest.conjugate() * link.rot).collect();
        Some(Self { robot, rest, joints: named, standing })
    }
}

fn nearest_axis(vector: Vec3) -> Vec3 {
    let axis = vector.abs().max_position();
    Vec3::AXES[axis] * vector[axis].signum()
}

fn rest_pose(skeleton: &Skeleton) -> Vec<Link> {
    let at_rest = |joint: &Joint| match *joint {
        Joint::Hinge { reference, .. } | Joint::Slide { reference, .. } => vec![reference],
        _ => vec![0.0; joint.dofs().len()],
    };
    let values: Vec<f32> = skeleton.joints().flat_map(at_rest).collect();
    posed(skeleton, Link::default(), &values)
}
