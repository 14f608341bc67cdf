//! What a BVH file's channels mean: which joints slide, and where each is in a frame.

use glam::{Quat, Vec3};
use motiondeck_shared::motion::Motion;
use motiondeck_shared::rotation::log;
use motiondeck_shared::skeleton::{Body, Dof, Joint, Skeleton};

use super::parse::{Kind, Node, Rows, Tree};
use crate::UpAxis;
use crate::axes::{rotation_z_up, z_up};
use crate::error::{Notes, Result, quote};
use crate::human::span;

/// The share of a skeleton's span that is only an exporter's rounding: 0.02 mm of a human.
const STILL: f32 = 1e-5;

pub struct Rig<'a> {
    pub tree: &'a Tree,
    pub rows: &'a Rows,
    /// A bone for each of the tree's nodes.
    pub bones: Vec<Bone>,
    /// The node that is the skeleton's root. Those before it stand still above it.
    root: usize,
    /// Whether position channels add to `OFFSET`. Usually, and always on the root, they replace it.
    adds_positions: bool,
}

pub struct Bone {
    /// The joint's position in its parent at rest. The root's is zero, so that one actor has one
    /// skeleton.
    pub rest: Vec3,
    slides: bool,
    turns: bool,
}

impl Bone {
    const ROOT: Self = Self { rest: Vec3::ZERO, slides: false, turns: false };
}

impl<'a> Rig<'a> {
    pub fn new(tree: &'a Tree, rows: &'a Rows, notes: &mut Notes) -> Self {
        let mut rig = Self { tree, rows, bones: Vec::new(), root: 0, adds_positions: false };
        let stretch = |rig: &Self| -> f32 {
            let of = |node: &Node| rig.position(node, rows.row(0)).distance(node.offset);
            tree.nodes[1..].iter().map(of).sum()
        };
        let if_replaced = stretch(&rig);
        rig.adds_positions = true;
        rig.adds_positions = stretch(&rig) < if_replaced / 4.0;
        if rig.adds_positions {
            notes
                .add("its joints' position channels are near zero, so they were added to `OFFSET`");
        }
        let scales = tree.nodes.iter().flat_map(|node| tree.columns(node, Kind::Scale));
        if scales.into_iter().any(|(at, _)| rows.iter().any(|row| (row[at] - 1.0).abs() > 1e-3)) {
            notes.add("its scale channels are not used: bones keep their lengths");
        }

        let length = |node: &Node| (node.parent, rig.position(node, rows.row(0)).length());
        let tolerance = STILL * span(&tree.nodes.iter().map(length).collect::<Vec<_>>());
        rig.bones = tree.nodes.iter().map(|node| rig.bone(node, tolerance)).collect();
        rig.root = rig.travelling_node(tolerance);
        rig.bones[rig.root] = Bone::ROOT;
        if rig.root > 0 {
            notes.add(format!(
                "{} never moves, so it was left out and {} is the root",
                quote(&tree.nodes[0].name),
                quote(&tree.nodes[rig.root].name)
            ));
        }
        rig
    }

    /// A joint's position in its parent, in the file's units and axes.
    pub fn position(&self, node: &Node, row: &[f32]) -> Vec3 {
        let adds = self.adds_positions && node.parent.is_some();
        let mut position = node.offset;
        for (column, axis) in self.tree.columns(node, Kind::Position) {
            position[axis] = row[column] + if adds { node.offset[axis] } else { 0.0 };
        }
        position
    }

    /// A joint's rotation in its parent: the product of its channels as they are listed.
    pub fn rotation(&self, node: &Node, row: &[f32]) -> Quat {
        let turn = |(column, axis): (usize, usize)| {
            Quat::from_axis_angle(Vec3::AXES[axis], (row[column] % 360.0).to_radians())
        };
        self.tree.columns(node, Kind::Rotation).map(turn).product()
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
        for row in self.rows.iter() {
            let (pos, rot) = self.root_pose(row);
            motion.root_pos.push(z_up(up, pos * scale));
            motion.root_rot.push(rotation_z_up(up, rot));
            for (node, bone) in self.bodies() {
                let shift = || z_up(up, (self.position(node, row) - bone.rest) * scale);
                let turn = || rotation_z_up(up, self.rotation(node, row));
                if bone.slides {
                    motion.dof_pos.extend(shift().to_array());
                }
                if bone.turns {
                    motion.dof_pos.extend(log(turn()).to_array());
                }
            }
        }
        motion
    }

    /// The nodes that become bodies.
    fn bodies(&self) -> impl Iterator<Item = (&Node, &Bone)> {
        self.tree.nodes.iter().zip(&self.bones).skip(self.root)
    }

    /// The root's pose in the world, in the file's units and axes.
    fn root_pose(&self, row: &[f32]) -> (Vec3, Quat) {
        let local = |node| (self.position(node, row), self.rotation(node, row));
        let below = self.tree.nodes[1..=self.root].iter().map(local);
        below.fold(local(&self.tree.nodes[0]), |(pos, rot), (offset, turn)| {
            (pos + rot * offset, rot * turn)
        })
    }

    /// Finds the root. Many rigs hang the hips from joints that never move, so this is the first
    /// node that slides if only such joints are above it, and otherwise the file's own root.
    fn travelling_node(&self, tolerance: f32) -> usize {
        let nodes = &self.tree.nodes;
        let first = self.rows.row(0);
        let is_still = |node: &Node| {
            self.rows.iter().all(|row| {
                self.position(node, row).distance(self.position(node, first)) <= tolerance
                    && self.rotation(node, row).abs_diff_eq(self.rotation(node, first), STILL)
            })
        };
        let is_marker = |index: usize| {
            let children = nodes.iter().filter(|node| node.parent == Some(index));
            children.count() == 1 && is_still(&nodes[index])
        };
        let markers = (0..nodes.len()).take_while(|&index| is_marker(index)).count();
        if self.bones[markers].slides { markers } else { 0 }
    }

    fn bone(&self, node: &Node, tolerance: f32) -> Bone {
        if node.parent.is_none() {
            return Bone::ROOT;
        }
        let has = |kind| self.tree.columns(node, kind).next().is_some();
        let first = self.position(node, self.rows.row(0));
        let is_away = |row| self.position(node, row).distance(first) > tolerance;
        let slides = has(Kind::Position) && self.rows.iter().any(is_away);
        // `OFFSET` is the same in all of an actor's files, where the rows differ by rounding.
        let keeps_offset = slides || first.distance(node.offset) <= tolerance;
        let rest = if keeps_offset { node.offset } else { first };
        Bone { rest, slides, turns: has(Kind::Rotation) }
    }
}
