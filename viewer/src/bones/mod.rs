//! A robot drawn as capsules, made from its skeleton alone.
//!
//! Bones join link origins. A skeleton does not say where a hand, a foot or a head ends, so those
//! take their form from centres of mass and from the robot's size.

mod anatomy;
mod sticks;

use glam::Vec3;
use motiondeck_shared::shape::bounds;
use motiondeck_shared::skeleton::Skeleton;
use motiondeck_shared::wire::Pose;

use self::anatomy::Anatomy;

/// What a shape is coloured as.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Paint {
    /// Limbs on the robot's own left.
    Left,
    Right,
    /// Trunk and head.
    Middle,
    /// Joints, the neck, and the visor that shows which way the robot faces.
    Trim,
}

/// A point fixed in the frame of the body with this index.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Anchor(usize, Vec3);

/// An ellipsoid swept from one point of the skeleton to another.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Capsule {
    ends: [Anchor; 2],
    /// The ellipsoid's radii at the first end.
    pub radii: Vec3,
    /// The second end's size over the first's.
    pub taper: f32,
    pub paint: Paint,
}

impl Capsule {
    fn round(ends: [Anchor; 2], radius: f32, paint: Paint) -> Self {
        Self { ends, radii: Vec3::splat(radius), taper: 1.0, paint }
    }

    /// The index of the body that the ellipsoid turns with, which is that of its first end.
    pub fn body(&self) -> usize {
        self.ends[0].0
    }

    /// The centres of the two end caps, in the world.
    pub fn ends(&self, pose: &Pose) -> [Vec3; 2] {
        self.ends.map(|Anchor(body, point)| pose.body_pos[body] + pose.body_rot[body] * point)
    }
}

/// The capsules that stand in for a robot with no meshes.
#[derive(Debug)]
pub struct BoneModel {
    pub capsules: Vec<Capsule>,
    /// The robot's largest extent at rest.
    pub height: f32,
}

impl BoneModel {
    /// Gives any skeleton bones, and a humanoid a trunk, a head, hands and feet.
    pub fn new(skeleton: &Skeleton) -> Self {
        if sticks::is_suitable(skeleton) {
            sticks::model(skeleton)
        } else {
            Anatomy::new(skeleton.bodies()).model()
        }
    }

    /// The direction that the robot faces, judged from where its left and right limbs are.
    pub fn forward(&self, pose: &Pose) -> Vec3 {
        let side = |paint| {
            let limbs = self.capsules.iter().filter(|it| it.paint == paint);
            let origins: Vec<Vec3> = limbs.map(|it| pose.body_pos[it.body()]).collect();
            origins.iter().sum::<Vec3>() / origins.len() as f32
        };
        let forward = (side(Paint::Left) - side(Paint::Right)).cross(Vec3::Z);
        forward.normalize_or(pose.body_rot[0] * Vec3::X)
    }

    /// Where a camera should look: over the root, halfway up the shapes.
    pub fn centre(&self, pose: &Pose) -> Vec3 {
        let (low, high) = bounds(self.capsules.iter().flat_map(|it| it.ends(pose)));
        pose.body_pos[0].with_z(f32::midpoint(low.z, high.z))
    }
}

fn named_side(name: &str) -> Option<Paint> {
    let name = name.to_lowercase();
    let says = |word: &str| name.contains(word) || name.split('_').any(|part| part == &word[..1]);
    match (says("left"), says("right")) {
        (true, false) => Some(Paint::Left),
        (false, true) => Some(Paint::Right),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use glam::Quat;

    use super::*;
    use crate::fixtures::body;

    /// A headless biped whose legs only their position tells apart, and its pose at rest.
    fn biped() -> (BoneModel, Pose) {
        let bodies = vec![
            body("pelvis", None, [0.0; 3]),
            body("thigh1", Some(0), [0.0, 0.1, -0.1]),
            body("foot1", Some(1), [0.0, 0.0, -0.7]),
            body("thigh2", Some(0), [0.0, -0.1, -0.1]),
            body("foot2", Some(3), [0.0, 0.0, -0.7]),
            body("torso", Some(0), [0.0, 0.0, 0.1]),
            body("L_Arm", Some(5), [0.0, 0.15, 0.3]),
            body("right_arm", Some(5), [0.0, -0.15, 0.3]),
        ];
        let mut body_pos: Vec<Vec3> = Vec::new();
        for body in &bodies {
            body_pos.push(body.parent.map_or(0.8 * Vec3::Z, |parent| body_pos[parent] + body.pos));
        }
        let pose = Pose { body_pos, body_rot: vec![Quat::IDENTITY; bodies.len()] };
        (BoneModel::new(&Skeleton::new("biped", bodies).unwrap()), pose)
    }

    #[test]
    fn every_link_origin_is_the_end_of_a_shape_whatever_the_pose() {
        let (bones, mut pose) = biped();
        pose.body_pos[2] += Vec3::new(0.3, 0.1, 0.2);
        pose.body_rot[1] = Quat::from_rotation_y(1.0);
        let ends: Vec<_> = bones.capsules.iter().flat_map(|it| it.ends(&pose)).collect();
        assert!(pose.body_pos.iter().all(|origin| ends.contains(origin)));
    }

    #[test]
    fn left_and_right_are_the_robots_own() {
        let (bones, pose) = biped();
        for (paint, sign) in [(Paint::Left, 1.0), (Paint::Right, -1.0)] {
            let shapes = bones.capsules.iter().filter(|shape| shape.paint == paint);
            let offsets: Vec<_> = shapes.map(|shape| sign * shape.ends(&pose)[1].y).collect();
            assert!(offsets.len() >= 3 && offsets.iter().all(|&y| y > 0.0), "{offsets:?}");
        }
    }

    #[test]
    fn a_headless_robot_gets_a_head_and_toes() {
        let (bones, pose) = biped();
        let (_, high) = bounds(bones.capsules.iter().flat_map(|it| it.ends(&pose)));
        assert!(high.z > 1.3 && high.x > 0.05, "{high}");
    }

    #[test]
    fn a_lone_body_can_be_seen() {
        let lone = Skeleton::new("box", vec![body("box", None, [0.0; 3])]).unwrap();
        let pose = Pose { body_pos: vec![Vec3::ONE], body_rot: vec![Quat::IDENTITY] };
        let bones = BoneModel::new(&lone);
        assert!(!bones.capsules.is_empty() && bones.height > 0.0);
        assert_eq!(bones.centre(&pose), Vec3::ONE);
    }
}
