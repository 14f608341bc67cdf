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

impl Bvh {
    /// Finds the root, each joint's position at rest, and which joints slide.
    pub fn rig(&mut self, notes: &mut Notes) {
        self.add_offsets(notes);
        let mut scales = self.nodes.iter().flat_map(|node| &node.scales);
        if scales.any(|&(column, _)| self.rows().any(|row| (row[column] - 1.0).abs() > 1e-3)) {
            notes.add("its scale channels are not used: bones keep their lengths");
        }

        let length = |node: &Node| (node.parent, node.position(self.row(0)).length());
        let tolerance = STILL * span(&self.nodes.iter().map(length).collect::<Vec<_>>());
        for node in &mut self.nodes[1..] {
            let first = node.position(&self.values[..self.width]);
            let mut positions = self.values.chunks_exact(self.width).map(|row| node.position(row));
            node.slides = !node.positions.is_empty()
                && positions.any(|position| position.distance(first) > tolerance);
            // `OFFSET` is the same in all of an actor's files, where the rows differ by rounding.
            let keeps_offset = node.slides || first.distance(node.offset) <= tolerance;
            node.rest = if keeps_offset { node.offset } else { first };
        }

        // Many rigs hang the hips from joints that never move.
        let markers = (0..self.nodes.len()).take_while(|&at| self.is_marker(at, tolerance)).count();
        if self.nodes[markers].slides {
            let [top, hips] = [0, markers].map(|at| quote(&self.nodes[at].name));
            notes.add(format!("{top} never moves, so it was left out and {hips} is the root"));
            self.root = markers;
            // A root rests at zero, so that one actor has one skeleton.
            self.nodes[markers].rest = Vec3::ZERO;
        }
    }

    pub fn skeleton(&self, scale: f32, up: UpAxis) -> Result<Skeleton> {
        let body = |node: &Node| {
            let parent = node.parent.and_then(|parent| parent.checked_sub(self.root));
            let slide = |(axis, letter)| {
                let dof = Dof::free(format!("{}_slide_{letter}", node.name));
                Joint::Slide { dof, axis, reference: 0.0 }
            };
            let slides = Vec3::AXES.into_iter().zip(['x', 'y', 'z']).filter(|_| node.slides);
            let ball = (!node.rotations.is_empty()).then(|| Joint::ball(&node.name));
            let joints = slides.map(slide).chain(ball).filter(|_| parent.is_some()).collect();
            // Adding zero turns -0 into 0, so that equal skeletons have equal bytes.
            let pos = z_up(up, node.rest * scale) + Vec3::ZERO;
            Body { name: node.name.clone(), parent, pos, rot: Quat::IDENTITY, com: None, joints }
        };
        Skeleton::new("bvh", self.nodes[self.root..].iter().map(body).collect())
    }

    pub fn motion(&self, scale: f32, up: UpAxis, fps: f64) -> Motion {
        let mut motion = Motion { fps, ..Motion::default() };
        let (trunk, limbs) = self.nodes.split_at(self.root + 1);
        for row in self.rows() {
            let poses = trunk.iter().map(|node| (node.position(row), node.rotation(row)));
            let (pos, rot) = poses.reduce(compose).unwrap_or_default();
            motion.root_pos.push(z_up(up, pos * scale));
            motion.root_rot.push(rotation_z_up(up, rot));
            for node in limbs {
                if node.slides {
                    let shift = z_up(up, (node.position(row) - node.rest) * scale);
                    motion.dof_pos.extend(shift.to_array());
                }
                if !node.rotations.is_empty() {
                    motion.dof_pos.extend(log(rotation_z_up(up, node.rotation(row))).to_array());
                }
            }
        }
        motion
    }

    /// Position channels usually replace `OFFSET`, and always do on the root. Where the others are
    /// near zero, this adds `OFFSET` to them.
    fn add_offsets(&mut self, notes: &mut Notes) {
        let first = self.row(0);
        let limbs = &self.nodes[1..];
        let if_replaced: f32 = limbs.iter().map(|it| it.position(first).distance(it.offset)).sum();
        let shift = |node: &Node| -> Vec3 {
            node.positions.iter().map(|&(column, axis)| Vec3::AXES[axis] * first[column]).sum()
        };
        if limbs.iter().map(|node| shift(node).length()).sum::<f32>() < if_replaced / 4.0 {
            notes
                .add("its joints' position channels are near zero, so they were added to `OFFSET`");
            for row in self.values.chunks_exact_mut(self.width) {
                for node in limbs {
                    node.positions.iter().for_each(|&(at, axis)| row[at] += node.offset[axis]);
                }
            }
        }
    }

    /// Whether a node has one child and never moves.
    fn is_marker(&self, index: usize, tolerance: f32) -> bool {
        let node = &self.nodes[index];
        let is_still = |row| {
            node.position(row).distance(node.position(self.row(0))) <= tolerance
                && node.rotation(row).abs_diff_eq(node.rotation(self.row(0)), STILL)
        };
        let children = self.nodes.iter().filter(|node| node.parent == Some(index));
        children.count() == 1 && self.rows().all(is_still)
    }
}

/// A joint's pose in the world, from its parent's and its own in that.
pub fn compose((pos, rot): (Vec3, Quat), (offset, turn): (Vec3, Quat)) -> (Vec3, Quat) {
    (pos + rot * offset, rot * turn)
}
