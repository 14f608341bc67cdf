//! What a BVH file's channels mean: which joints slide, and where each is in a frame.

use glam::{Quat, Vec3};
use motiondeck_shared::motion::Motion;
use motiondeck_shared::rotation::log;
use motiondeck_shared::skeleton::{Body, Dof, Joint, Skeleton};

use super::parse::{Bvh, Node};
use crate::UpAxis;
use crate::axes::{rotation_z_up, z_up};
use crate::error::{Notes, Result, quote};
use crate::human::span;

/// The share of a skeleton's span that is only an exporter's rounding: 0.02 mm of a human.
const STILL: f32 = 1e-5;

pub struct Rig<'a> {
    pub bvh: &'a Bvh,
    /// A bone for each of the file's nodes.
    pub bones: Vec<Bone>,
    /// The node that is the skeleton's root. Those before it stand still above it.
    root: usize,
}

#[derive(Default)]
pub struct Bone {
    /// The joint's position in its parent at rest. The root's is zero, so that one actor has one
    /// skeleton.
    pub rest: Vec3,
    slides: bool,
    turns: bool,
}

/// Position channels usually replace `OFFSET`, and always do on the root. Where the others are near
/// zero, this adds `OFFSET` to them.
pub fn add_offsets(bvh: &mut Bvh, notes: &mut Notes) {
    let first = bvh.row(0);
    let limbs = &bvh.nodes[1..];
    let if_replaced: f32 =
        limbs.iter().map(|node| node.position(first).distance(node.offset)).sum();
    let shift = |node: &Node| -> Vec3 {
        node.positions.iter().map(|&(column, axis)| Vec3::AXES[axis] * first[column]).sum()
    };
    if limbs.iter().map(|node| shift(node).length()).sum::<f32>() < if_replaced / 4.0 {
        notes.add("its joints' position channels are near zero, so they were added to `OFFSET`");
        for row in bvh.values.chunks_exact_mut(bvh.width) {
            for node in limbs {
                node.positions.iter().for_each(|&(column, axis)| row[column] += node.offset[axis]);
            }
        }
    }
}

impl<'a> Rig<'a> {
    pub fn new(bvh: &'a Bvh, notes: &mut Notes) -> Self {
        let nodes = &bvh.nodes;
        let mut scales = nodes.iter().flat_map(|node| &node.scales);
        if scales.any(|&(column, _)| bvh.rows().any(|row| (row[column] - 1.0).abs() > 1e-3)) {
            notes.add("its scale channels are not used: bones keep their lengths");
        }

        let length = |node: &Node| (node.parent, node.position(bvh.row(0)).length());
        let tolerance = STILL * span(&nodes.iter().map(length).collect::<Vec<_>>());
        let mut bones: Vec<Bone> = nodes.iter().map(|node| bone(bvh, node, tolerance)).collect();
        // Many rigs hang the hips from joints that never move.
        let markers = (0..nodes.len()).take_while(|&at| is_marker(bvh, at, tolerance)).count();
        let root = if bones[markers].slides { markers } else { 0 };
        bones[root] = Bone::default();
        if root > 0 {
            let [top, hips] = [0, root].map(|at| quote(&nodes[at].name));
            notes.add(format!("{top} never moves, so it was left out and {hips} is the root"));
        }
        Self { bvh, bones, root }
    }

    pub fn skeleton(&self, scale: f32, up: UpAxis) -> Result<Skeleton> {
        let body = |(node, bone): (&Node, &Bone)| {
            let slide = |(axis, letter)| {
                let dof = Dof::free(format!("{}_slide_{letter}", node.name));
                Joint::Slide { dof, axis, reference: 0.0 }
            };
            let slides = Vec3::AXES.into_iter().zip(['x', 'y', 'z']).filter(|_| bone.slides);
            let ball = bone.turns.then(|| Joint::ball(&node.name));
            Body {
                name: node.name.clone(),
                parent: node.parent.and_then(|parent| parent.checked_sub(self.root)),
                // Adding zero turns -0 into 0, so that equal skeletons have equal bytes.
                pos: z_up(up, bone.rest * scale) + Vec3::ZERO,
                rot: Quat::IDENTITY,
                com: None,
                joints: slides.map(slide).chain(ball).collect(),
            }
        };
        Skeleton::new("bvh", self.bodies().map(body).collect())
    }

    pub fn motion(&self, scale: f32, up: UpAxis, fps: f64) -> Motion {
        let mut motion = Motion { fps, ..Motion::default() };
        for row in self.bvh.rows() {
            let local = |node: &Node| (node.position(row), node.rotation(row));
            let below = self.bvh.nodes[1..=self.root].iter().map(local);
            let (pos, rot) = below.fold(local(&self.bvh.nodes[0]), compose);
            motion.root_pos.push(z_up(up, pos * scale));
            motion.root_rot.push(rotation_z_up(up, rot));
            for (node, bone) in self.bodies() {
                if bone.slides {
                    let shift = z_up(up, (node.position(row) - bone.rest) * scale);
                    motion.dof_pos.extend(shift.to_array());
                }
                if bone.turns {
                    motion.dof_pos.extend(log(rotation_z_up(up, node.rotation(row))).to_array());
                }
            }
        }
        motion
    }

    /// The nodes that become bodies.
    fn bodies(&self) -> impl Iterator<Item = (&Node, &Bone)> {
        self.bvh.nodes.iter().zip(&self.bones).skip(self.root)
    }
}

/// A joint's pose in the world, from its parent's and its own in that.
pub fn compose((pos, rot): (Vec3, Quat), (offset, turn): (Vec3, Quat)) -> (Vec3, Quat) {
    (pos + rot * offset, rot * turn)
}

/// Whether a node has one child and never moves.
fn is_marker(bvh: &Bvh, index: usize, tolerance: f32) -> bool {
    let node = &bvh.nodes[index];
    let is_still = |row| {
        node.position(row).distance(node.position(bvh.row(0))) <= tolerance
            && node.rotation(row).abs_diff_eq(node.rotation(bvh.row(0)), STILL)
    };
    let children = bvh.nodes.iter().filter(|node| node.parent == Some(index));
    children.count() == 1 && bvh.rows().all(is_still)
}

fn bone(bvh: &Bvh, node: &Node, tolerance: f32) -> Bone {
    if node.parent.is_none() {
        return Bone::default();
    }
    let first = node.position(bvh.row(0));
    let is_away = |row| node.position(row).distance(first) > tolerance;
    let slides = !node.positions.is_empty() && bvh.rows().any(is_away);
    // `OFFSET` is the same in all of an actor's files, where the rows differ by rounding.
    let keeps_offset = slides || first.distance(node.offset) <= tolerance;
    let rest = if keeps_offset { node.offset } else { first };
    Bone { rest, slides, turns: !node.rotations.is_empty() }
}
