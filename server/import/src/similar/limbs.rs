//! Finding a skeleton's hands, feet and head from its shape, whatever they are called.

use std::iter::successors;

use itertools::Itertools;
use motiondeck_shared::skeleton::Skeleton;

/// A branch that is shorter than this share of the longest limb is a finger or a sensor.
const SHORTEST_LIMB: f32 = 0.22;

/// The bodies whose motion stands for the whole skeleton's.
pub struct Limbs {
    /// The last body of each limb, in body order.
    pub ends: Vec<usize>,
    /// The length of the longest limb in metres, along its bones from the root.
    pub length: f32,
}

impl Limbs {
    /// Takes the longest branch that is left, again and again.
    pub fn of(skeleton: &Skeleton) -> Self {
        let bodies = skeleton.bodies();
        let to_root = |body: usize| successors(Some(body), |&body| bodies[body].parent);
        let longest_branch = |is_taken: &[bool]| {
            let length = |end| -> f32 {
                let branch = to_root(end).take_while(|&body| !is_taken[body]);
                branch.map(|body| bodies[body].pos.length()).sum()
            };
            let branches = (0..bodies.len()).map(|end| (end, length(end)));
            branches.max_by(|a, b| a.1.total_cmp(&b.1)).expect("a skeleton has a root")
        };
        let mut is_taken = (0..bodies.len()).map(|body| body == 0).collect_vec();
        let (_, length) = longest_branch(&is_taken);
        if length == 0.0 {
            // A file that came with no robot has bodies, but no bones between them.
            return Self { ends: (1..bodies.len()).collect(), length: 1.0 };
        }
        let mut ends = Vec::new();
        while let (end, branch) = longest_branch(&is_taken)
            && branch > SHORTEST_LIMB * length
        {
            to_root(end).for_each(|body| is_taken[body] = true);
            ends.push(end);
        }
        ends.sort_unstable();
        Self { ends, length }
    }
}
