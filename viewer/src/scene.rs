//! The robots in the viewport: the clip's, its rollout's ghost, and the compared clip's.

use glam::Vec3;
use motiondeck_shared::wire::Pose;

use crate::bones::{BoneModel, Capsule};
use crate::camera::Ray;
use crate::mesh::RobotMesh;

/// How far above the floor a point still counts as touching it, in metres.
const CONTACT_HEIGHT: f32 = 0.02;

/// What an instance shows, which decides its colour.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    /// The clip that is played.
    Main,
    /// A policy's rollout of that clip.
    Ghost,
    /// The other clip, drawn through the first.
    Overlaid,
    /// The other clip, standing apart.
    SideBySide,
}

/// One robot in one pose.
#[derive(Clone, Copy)]
pub struct Instance<'a> {
    pub role: Role,
    pub bones: &'a BoneModel,
    /// The robot's own shapes. Bones are drawn for the bodies that this lacks.
    pub mesh: &'a RobotMesh,
    pub pose: &'a Pose,
    /// An offset that is added to every position.
    pub shift: Vec3,
    /// The index of the body to highlight.
    pub selected: Option<usize>,
}

impl Instance<'_> {
    /// The bones to draw.
    pub fn capsules(&self) -> impl Iterator<Item = Capsule> {
        let bare = self.bones.capsules(self.pose).into_iter().filter(|it| self.mesh.lacks(it.body));
        bare.map(|capsule| Capsule { ends: capsule.ends.map(|end| end + self.shift), ..capsule })
    }

    /// The nearest body that a ray meets.
    pub fn pick(&self, ray: Ray) -> Option<usize> {
        let bones = self.capsules().filter_map(|capsule| {
            Some((ray.meets_capsule(capsule.ends, capsule.radii.max_element())?, capsule.body))
        });
        let unshifted = Ray { origin: ray.origin - self.shift, ..ray };
        let hits = bones.chain(self.mesh.hits(self.pose, unshifted));
        hits.min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, body)| body)
    }

    /// The robot's points that touch the floor or are below it.
    pub fn contacts(&self) -> Vec<Vec3> {
        let bones = self.capsules().flat_map(|it| it.ends.map(|end| end - it.radii.z * Vec3::Z));
        let shapes = self.mesh.extreme_points(self.pose).map(|point| point + self.shift);
        bones.chain(shapes).filter(|point| point.z < CONTACT_HEIGHT).collect()
    }
}
