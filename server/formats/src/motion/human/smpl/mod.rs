//! SMPL's poses on a robot. No file has bone lengths, so the robot's stand for everyone's.

pub mod joints;

use std::cmp::Reverse;

use glam::{Mat3, Quat, Vec3};
use motiondeck_shared::kinematics::{Link, walk_still};
use motiondeck_shared::motion::Motion;
use motiondeck_shared::skeleton::{Joint, Skeleton};

use super::Poser;
use crate::error::{Flag, Result, bail, message};
use crate::motion::{Reading, SourceClip};

/// The turn from SMPL's rest pose (Y up, facing Z) to PHC's "upright" one (Z up, facing X).
pub const UPRIGHT: Quat = Quat::from_xyzw(0.5, 0.5, 0.5, 0.5);

/// Each joint's turn in the world from SMPL's rest pose, if the file has that joint.
pub type Pose = [Option<Quat>; joints::COUNT];

/// A `--robot` whose bodies are named after SMPL's joints.
pub struct Figure {
    /// Its place among the robots.
    pub robot: usize,
    /// The turn from SMPL's rest pose to this one's.
    pub rest: Quat,
    /// For each body, the joint that it is.
    pub joints: Vec<Option<usize>>,
    /// For each body, its rotation when the figure stands as SMPL does at rest.
    standing: Vec<Quat>,
}

impl Figure {
    /// Every robot that has the 22 joints of SMPL's body.
    pub fn all(reading: &Reading) -> Vec<Self> {
        let robots = reading.options.robots.iter().enumerate();
        robots.filter_map(|(robot, model)| Self::new(robot, &model.with_balls)).collect()
    }

    /// The one that has most of a file's joints, and then fewest others.
    pub fn best<'a>(all: &'a [Self], stored: &[usize], reading: &mut Reading) -> Result<&'a Self> {
        let misfit = |figure: &Self| {
            let own = figure.joints.iter().flatten();
            (Reverse(own.filter(|joint| stored.contains(joint)).count()), figure.joints.len())
        };
        let Some(best) = all.iter().min_by_key(|figure| misfit(figure)) else {
            bail!(
                "it is SMPL motion, which has no bone lengths; pass with {} a model whose bodies \
                 are SMPL's joints (Pelvis, L_Hip, L_Knee and so on), such as PHC's \
                 smpl_humanoid.xml",
                Flag::Robot
            );
        };
        let bodies = |figure: &Self| reading.options.robots[figure.robot].skeleton.bodies();
        if all.iter().any(|other| misfit(other) == misfit(best) && bodies(other) != bodies(best)) {
            reading.notes.add(message!(
                "several SMPL robots fit it equally; used the first ({}); for another, pass only \
                 that one with {}",
                reading.options.robots[best.robot].origin.0,
                Flag::Robot
            ));
        }
        Ok(best)
    }

    /// Takes the pelvis's position and the pose in each frame.
    pub fn play(
        &self,
        frames: impl ExactSizeIterator<Item = (Vec3, Pose)>,
        fps: f64,
        reading: &mut Reading,
    ) -> SourceClip {
        let skeleton = &reading.options.robots[self.robot].with_balls;
        let mut poser = Poser::new(skeleton, frames.len());
        for (pelvis, pose) in frames {
            poser.push(pelvis, |body| Some(pose[self.joints[body]?]? * self.standing[body]));
        }
        let motion = Motion { fps, ..poser.finish(&mut reading.notes) };
        SourceClip { skeleton: skeleton.clone(), robot: Some(self.robot), motion, weight: None }
    }

    /// `None` unless it has the 22 joints of SMPL's body.
    pub fn new(robot: usize, skeleton: &Skeleton) -> Option<Self> {
        let named: Vec<Option<usize>> = skeleton.body_names().map(joints::named).collect();
        let body_of = |joint| named.iter().position(|&own| own == Some(joint));
        let bodies: Vec<usize> = joints::BODY.map(body_of).collect::<Option<_>>()?;
        let links = rest_pose(skeleton);
        let axis =
            |from: usize, to: usize| nearest_axis(links[bodies[to]].pos - links[bodies[from]].pos);
        let left = axis(joints::RIGHT_HIP, joints::LEFT_HIP);
        let up = axis(joints::PELVIS, joints::NECK);
        if bodies[joints::PELVIS] != 0 || left.dot(up) != 0.0 {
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
    let mut links = Vec::new();
    walk_still(skeleton, Link::default(), &values, &mut links);
    links
}
