//! The robots in the viewport: the clip's, its rollout's ghost, and the compared clip's.

use std::rc::Rc;

use glam::{Vec3, Vec4};
use motiondeck_shared::wire::Pose;

use super::theme;
use crate::bones::Capsule;
use crate::camera::{Camera, Ray};
use crate::mesh::RobotMesh;
use crate::player::Picture;
use crate::session::Session;
use crate::view::Overlay;

/// The distance between two robots side by side, in robot heights.
pub const SPACING: f32 = 0.8;
/// How far above the floor a point still counts as touching it, in metres.
const CONTACT_HEIGHT: f32 = 0.02;

/// One robot in one pose.
#[derive(Clone, PartialEq)]
pub struct Instance {
    pub pose: Pose,
    /// The robot's own shapes, if they are drawn.
    pub mesh: Option<Rc<RobotMesh>>,
    /// The bones of the bodies that `mesh` lacks.
    pub capsules: Vec<Capsule>,
    /// A linear colour, and how much of the robot's own it replaces.
    pub tint: Vec4,
    pub opacity: f32,
    /// The index of the body to highlight.
    pub selected: Option<usize>,
}

/// The robots to draw, the main clip's first. The compared clip's robot is moved along the floor,
/// onto the main robot's root or beside it.
pub fn instances(session: &Session, camera: &Camera) -> Vec<Instance> {
    let Some(picture) = session.picture() else { return Vec::new() };
    let view = &session.view;
    let mut main = Instance::new(session, picture, &picture.state.pose);
    main.selected = view.selected_body(&picture.clip.skeleton);
    let ghost = picture.state.ghost.as_ref().map(|pose| {
        let tint = theme::linear(theme::FAILURE).extend(1.0);
        Instance { tint, opacity: 0.5, ..Instance::new(session, picture, pose) }
    });
    let other = session.other_picture().map(|picture| {
        let tint = theme::linear(theme::OTHER).extend(0.85);
        let (opacity, apart) = if view.side_by_side { (1.0, SPACING) } else { (0.5, 0.0) };
        let mut pose = picture.state.pose.clone();
        let onto = (main.pose.body_pos[0] - pose.body_pos[0]).with_z(0.0);
        let shift = onto + apart * camera.height * camera.right();
        pose.body_pos.iter_mut().for_each(|pos| *pos += shift);
        Instance { tint, opacity, ..Instance::new(session, picture, &pose) }
    });
    [Some(main), ghost, other].into_iter().flatten().collect()
}

impl Instance {
    fn new(session: &Session, picture: &Picture, pose: &Pose) -> Self {
        let shows_bones = session.view.overlays.contains(&Overlay::Bones);
        let mesh = session.mesh(picture).filter(|_| !shows_bones).cloned();
        let mut capsules = picture.clip.bones.capsules.clone();
        capsules.retain(|it| mesh.as_ref().is_none_or(|mesh| mesh.missing.contains(&it.body())));
        Self { pose: pose.clone(), mesh, capsules, tint: Vec4::ZERO, opacity: 1.0, selected: None }
    }

    /// The nearest body that a ray meets.
    pub fn pick(&self, ray: Ray) -> Option<usize> {
        let bones = self.capsules.iter().filter_map(|it| {
            Some((ray.meets_capsule(it.ends(&self.pose), it.radii.max_element())?, it.body()))
        });
        let hits = bones.chain(self.mesh.iter().flat_map(|mesh| mesh.hits(&self.pose, ray)));
        hits.min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, body)| body)
    }

    /// The robot's points that touch the floor or are below it.
    pub fn contacts(&self) -> Vec<Vec3> {
        let undersides = |it: &Capsule| it.ends(&self.pose).map(|end| end - it.radii.z * Vec3::Z);
        let bones = self.capsules.iter().flat_map(undersides);
        let shapes = self.mesh.iter().flat_map(|mesh| mesh.extreme_points(&self.pose));
        bones.chain(shapes).filter(|point| point.z < CONTACT_HEIGHT).collect()
    }
}
