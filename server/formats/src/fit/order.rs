//! The orders in which simulators number a robot's bodies and dofs.

use std::collections::VecDeque;
use std::ops::Range;

use motiondeck_shared::skeleton::{Body, Joint, Skeleton};

use super::Mapping;
use crate::JointOrder;

/// One way to go through a robot's tree.
#[derive(Clone, Copy)]
struct Traversal {
    order: JointOrder,
    /// Whether fixed links are merged into their parents, as URDF importers do by default.
    merged: bool,
    /// Whether siblings go by their joints' names, as Isaac Sim's URDF importer has them.
    alphabetical: bool,
}

impl Traversal {
    /// The variants of an order, the usual one first.
    fn variants(order: JointOrder) -> impl Iterator<Item = Self> {
        let usual = order == JointOrder::Isaac;
        [(true, usual), (false, usual), (true, !usual), (false, !usual)]
            .into_iter()
            .map(move |(merged, alphabetical)| Self { order, merged, alphabetical })
    }

    fn bodies(self, robot: &Skeleton) -> Vec<usize> {
        let children = self.children(robot.bodies());
        let mut waiting = VecDeque::from([0]);
        let mut listed = Vec::new();
        while let Some(body) = waiting.pop_front() {
            listed.push(body);
            match self.order {
                JointOrder::Isaac => waiting.extend(&children[body]),
                JointOrder::Mjcf => {
                    children[body].iter().rev().for_each(|&child| waiting.push_front(child));
                }
            }
        }
        listed
    }

    fn children(self, bodies: &[Body]) -> Vec<Vec<usize>> {
        let mut children = vec![Vec::new(); bodies.len()];
        // Each body, or the one that it is merged into.
        let mut owners = vec![0];
        for (index, body) in bodies.iter().enumerate().skip(1) {
            let parent = owners[body.parent.unwrap_or_default()];
            if self.merged && body.joints.is_empty() {
                owners.push(parent);
            } else {
                owners.push(index);
                children[parent].push(index);
            }
        }
        if self.alphabetical {
            let name = |&index: &usize| {
                let body = &bodies[index];
                body.joints.first().map_or(&body.name, |joint| &joint.dofs()[0].name)
            };
            children.iter_mut().for_each(|siblings| siblings.sort_by_key(name));
        }
        children
    }

    fn dof_mapping(self, robot: &Skeleton) -> Vec<usize> {
        let dofs: Vec<_> = body_dofs(robot).map(|(dofs, _)| dofs).collect();
        let mut mapping = vec![0; robot.dof_count()];
        for (index, dof) in
            self.bodies(robot).into_iter().flat_map(|it| dofs[it].clone()).enumerate()
        {
            mapping[dof] = index;
        }
        mapping
    }
}

/// For each of the robot's dofs, its column among a file's joint values.
pub fn dof_mapping(robot: &Skeleton, order: JointOrder) -> Vec<usize> {
    Traversal { order, merged: true, alphabetical: order == JointOrder::Isaac }.dof_mapping(robot)
}

/// Whether the model lists any sibling joints in another order than that of their names.
pub fn sorting_changes_isaac_order(robot: &Skeleton) -> bool {
    let unsorted = Traversal { order: JointOrder::Isaac, merged: true, alphabetical: false };
    unsorted.dof_mapping(robot) != dof_mapping(robot, JointOrder::Isaac)
}

/// Every distinct result of [`dof_mapping`] that these orders and their variants give.
pub fn dof_layouts(robot: &Skeleton, orders: &[JointOrder]) -> Vec<(JointOrder, Vec<usize>)> {
    let mut layouts: Vec<(JointOrder, Vec<usize>)> = Vec::new();
    for traversal in orders.iter().copied().flat_map(Traversal::variants) {
        let mapping = traversal.dof_mapping(robot);
        if layouts.iter().all(|(_, known)| *known != mapping) {
            layouts.push((traversal.order, mapping));
        }
    }
    layouts
}

/// Every different way in which a simulator would list `count` of the robot's bodies: for each
/// body, its index in that list.
pub fn body_layouts(robot: &Skeleton, count: usize) -> Vec<Mapping> {
    mappings(robot, [JointOrder::Mjcf, JointOrder::Isaac], |all| {
        (all.len() == count).then_some(all)
    })
}

/// Every distinct mapping of a file that stores only the bodies with these numbers in a simulator's
/// list.
pub fn subset_layouts(robot: &Skeleton, numbers: &[usize]) -> Vec<Mapping> {
    let subset = |all: Vec<usize>| numbers.iter().map(|&at| all.get(at).copied()).collect();
    mappings(robot, [JointOrder::Isaac, JointOrder::Mjcf], subset)
}

/// The distinct mappings of a file that stores what `select` takes from a simulator's list.
fn mappings(
    robot: &Skeleton,
    orders: [JointOrder; 2],
    select: impl Fn(Vec<usize>) -> Option<Vec<usize>>,
) -> Vec<Mapping> {
    let mut mappings = Vec::new();
    let traversals = orders.into_iter().flat_map(Traversal::variants);
    for stored in traversals.filter_map(|traversal| select(traversal.bodies(robot))) {
        let index = |body| stored.iter().position(|&other| other == body);
        let mapping = (0..robot.bodies().len()).map(index).collect();
        if !mappings.contains(&mapping) {
            mappings.push(mapping);
        }
    }
    mappings
}

/// Each body, with the indices of its dofs.
pub fn body_dofs(skeleton: &Skeleton) -> impl Iterator<Item = (Range<usize>, &Body)> {
    skeleton.bodies().iter().scan(0, |next, body| {
        let first = *next;
        *next += body.joints.iter().flat_map(Joint::dofs).count();
        Some((first..*next, body))
    })
}
