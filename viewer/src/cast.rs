//! Who is on stage: the clip's robot, its ghost, and the robot that it is compared with.

use glam::Vec3;
use motiondeck_shared::wire::Pose;

use crate::figure::{Capsule, Figure};
use crate::outfit::Outfit;
use crate::pick::Ray;

/// How far above the floor a point still counts as touching it, in metres.
const CONTACT_HEIGHT: f32 = 0.02;

/// Why a robot is on stage, which decides its colour.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    /// The clip that is played.
    Lead,
    /// What a policy made of it.
    Ghost,
    /// The other clip, drawn through the first.
    Overlay,
    /// The other clip, standing apart.
    Neighbour,
}

/// One robot in one pose.
#[derive(Clone, Copy)]
pub struct Actor<'a> {
    /// Why it is there.
    pub role: Role,
    /// Its bones.
    pub figure: &'a Figure,
    /// Its own shapes. Bones stand in for what this lacks.
    pub outfit: &'a Outfit,
    /// As it was sampled.
    pub pose: &'a Pose,
    /// Added to every position.
    pub shift: Vec3,
    /// The index of the body to light up.
    pub selected: Option<usize>,
}

impl Actor<'_> {
    /// The bones to draw.
    pub fn capsules(&self) -> impl Iterator<Item = Capsule> {
        let bare =
            self.figure.capsules(self.pose).into_iter().filter(|it| self.outfit.lacks(it.body));
        bare.map(|capsule| Capsule { ends: capsule.ends.map(|end| end + self.shift), ..capsule })
    }

    /// The nearest body that a ray meets.
    pub fn pick(&self, ray: Ray) -> Option<usize> {
        let bones = self.capsules().filter_map(|capsule| {
            Some((ray.meets_capsule(capsule.ends, capsule.radii.max_element())?, capsule.body))
        });
        let unshifted = Ray { origin: ray.origin - self.shift, ..ray };
        let hits = bones.chain(self.outfit.hits(self.pose, unshifted));
        hits.min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, body)| body)
    }

    /// Its points that touch the floor or are below it.
    pub fn contacts(&self) -> Vec<Vec3> {
        let bones = self.capsules().flat_map(|it| it.ends.map(|end| end - it.radii.z * Vec3::Z));
        let tips = self.outfit.tips(self.pose).map(|tip| tip + self.shift);
        bones.chain(tips).filter(|point| point.z < CONTACT_HEIGHT).collect()
    }
}
