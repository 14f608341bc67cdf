//! Walks through a tree of bodies.

use std::ops::Range;

use itertools::Itertools;
use motiondeck_shared::kinematics::{Link, walk_still};
use motiondeck_shared::skeleton::{Body, Joint, Skeleton};

/// Lists `root` and all that is below it, depth first with siblings in their own order.
pub fn depth_first(parents: &[Option<usize>], root: usize) -> Vec<usize> {
    let children = (0..parents.len()).into_group_map_by(|&child| parents[child]);
    let mut order = Vec::new();
    let mut waiting = vec![root];
    while let Some(next) = waiting.pop() {
        order.push(next);
        waiting.extend(children.get(&Some(next)).into_iter().flatten().rev());
    }
    order
}

/// Each body, with the indices of its dofs.
pub fn body_dofs(skeleton: &Skeleton) -> impl Iterator<Item = (Range<usize>, &Body)> {
    skeleton.bodies().iter().scan(0, |next, body| {
        let first = *next;
        *next += body.joints.iter().flat_map(Joint::dofs).count();
        Some((first..*next, body))
    })
}

/// Where these joint values put each body.
pub fn posed(skeleton: &Skeleton, root: Link, dofs: &[f32]) -> Vec<Link> {
    let mut links = Vec::with_capacity(skeleton.bodies().len());
    walk_still(skeleton, root, dofs, &mut links);
    links
}
