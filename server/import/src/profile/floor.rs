//! The lowest point of a robot's meshes in each frame, for PHC's height fix.

use glam::{Vec3, Vec3A};
use motiondeck_shared::kinematics::{Link, walk_still};
use motiondeck_shared::motion::Motion;
use motiondeck_shared::shape::{Solid, Visuals};
use motiondeck_shared::skeleton::Skeleton;

use crate::diagnostic::Diagnostic;

const LEAF_VERTICES: usize = 32;

/// The vertices of a robot's meshes, in their bodies' frames and by their bodies' names.
pub struct Skin(Vec<(String, BoxTree)>);

impl Skin {
    pub fn new(visuals: &Visuals, skeleton: &Skeleton) -> Result<Self, Diagnostic> {
        let refusal = |what: String| {
            Diagnostic::new(format!(
                "the height fix needs the robot's meshes, and {what}; supply them, or set \
                 `fix_height` to `no_fix`"
            ))
        };
        let mut vertices = vec![Vec::new(); skeleton.bodies().len()];
        for shape in &visuals.shapes {
            let Solid::Mesh { index, scale } = shape.solid else { continue };
            let mesh = &visuals.meshes[index as usize];
            if mesh.vertices.is_empty() {
                return Err(refusal(format!("`{}` is missing or unreadable", mesh.name)));
            }
            let placed = |&vertex| shape.pos + shape.rot * (scale * Vec3::from_array(vertex));
            vertices[usize::from(shape.body)].extend(mesh.vertices.iter().map(placed));
        }
        let bodies = skeleton.body_names().zip(vertices).filter(|(_, own)| !own.is_empty());
        let trees: Vec<_> =
            bodies.map(|(name, mut own)| (name.into(), BoxTree::new(&mut own))).collect();
        if trees.is_empty() {
            return Err(refusal("its model names none".into()));
        }
        Ok(Self(trees))
    }

    /// The height of the lowest vertex in each frame.
    pub fn lowest(&self, motion: &Motion, skeleton: &Skeleton) -> Vec<f32> {
        let place = |name: &str| skeleton.body_names().position(|own| own == name);
        let parts: Vec<_> =
            self.0.iter().filter_map(|(name, tree)| Some((place(name)?, tree))).collect();
        let mut links = Vec::new();
        let in_frame = |frame: usize| {
            let root = Link::still(motion.root_pos[frame], motion.root_rot[frame].normalize());
            walk_still(skeleton, root, motion.dofs(frame), &mut links);
            let mut parts: Vec<_> =
                parts.iter().map(|&(body, tree)| (Height::on(&links[body]), tree)).collect();
            parts.sort_by(|(a, of_a), (b, of_b)| of_a.bound(*a).total_cmp(&of_b.bound(*b)));
            parts.iter().fold(f32::INFINITY, |best, (height, part)| part.lowest(*height, best))
        };
        (0..motion.frames()).map(in_frame).collect()
    }
}

/// Maps a point in a body's frame to its height in the world.
#[derive(Clone, Copy)]
struct Height {
    of_origin: f32,
    up: Vec3A,
}

impl Height {
    fn on(link: &Link) -> Self {
        Self { of_origin: link.pos.z, up: link.rot.conjugate() * Vec3A::Z }
    }

    fn of(self, point: Vec3A) -> f32 {
        self.of_origin + self.up.dot(point)
    }
}

/// Vertices in nested bounding boxes, so that a search visits few of a G1's 200,000.
struct BoxTree {
    low: Vec3A,
    high: Vec3A,
    node: Node,
}

enum Node {
    Vertices(Vec<Vec3A>),
    Halves(Box<[BoxTree; 2]>),
}

impl BoxTree {
    fn new(vertices: &mut [Vec3]) -> Self {
        let low = vertices.iter().copied().fold(Vec3::INFINITY, Vec3::min);
        let high = vertices.iter().copied().fold(Vec3::NEG_INFINITY, Vec3::max);
        let node = if vertices.len() <= LEAF_VERTICES {
            Node::Vertices(vertices.iter().copied().map(Vec3A::from).collect())
        } else {
            let axis = (high - low).max_position();
            let middle = vertices.len() / 2;
            vertices.select_nth_unstable_by(middle, |a, b| a[axis].total_cmp(&b[axis]));
            let (first, second) = vertices.split_at_mut(middle);
            Node::Halves(Box::new([Self::new(first), Self::new(second)]))
        };
        Self { low: low.into(), high: high.into(), node }
    }

    /// The height of the bounding box's lowest corner.
    fn bound(&self, height: Height) -> f32 {
        height.of(Vec3A::select(height.up.cmpge(Vec3A::ZERO), self.low, self.high))
    }

    /// The height of the tree's lowest vertex, or `best` if that is lower.
    fn lowest(&self, height: Height, best: f32) -> f32 {
        match &self.node {
            _ if self.bound(height) >= best => best,
            Node::Vertices(all) => all.iter().map(|&it| height.of(it)).fold(best, f32::min),
            Node::Halves(halves) => {
                let [a, b] = &**halves;
                let (low, high) = if a.bound(height) <= b.bound(height) { (a, b) } else { (b, a) };
                high.lowest(height, low.lowest(height, best))
            }
        }
    }
}
