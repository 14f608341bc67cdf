//! The orders in which simulators number a robot's bodies and dofs.

use std::collections::VecDeque;

use motiondeck_shared::skeleton::{Body, Joint, Skeleton};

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

    fn dof_places(self, robot: &Skeleton) -> Vec<usize> {
        let count = |body: usize| robot.bodies()[body].joints.iter().flat_map(Joint::dofs).count();
        let mut firsts = vec![0; robot.bodies().len()];
        let mut next = 0;
        for body in self.bodies(robot) {
            firsts[body] = next;
            next += count(body);
        }
        firsts
            .into_iter()
            .enumerate()
            .flat_map(|(body, first)| first..first + count(body))
            .collect()
    }
}

/// For each of the robot's dofs, its place among a file's joint values.
pub fn dof_places(robot: &Skeleton, order: JointOrder) -> Vec<usize> {
    Traversal { order, merged: true, alphabetical: order == JointOrder::Isaac }.dof_places(robot)
}

/// Whether the model lists any sibling joints in another order than that of their names.
pub fn sorting_changes_isaac_order(robot: &Skeleton) -> bool {
    let unsorted = Traversal { order: JointOrder::Isaac, merged: true, alphabetical: false };
    unsorted.dof_places(robot) != dof_places(robot, JointOrder::Isaac)
}

/// Every different [`dof_places`] that these orders and their variants give.
pub fn dof_layouts(robot: &Skeleton, orders: &[JointOrder]) -> Vec<(JointOrder, Vec<usize>)> {
    let mut layouts: Vec<(JointOrder, Vec<usize>)> = Vec::new();
    for traversal in orders.iter().copied().flat_map(Traversal::variants) {
        let places = traversal.dof_places(robot);
        if layouts.iter().all(|(_, known)| *known != places) {
            layouts.push((traversal.order, places));
        }
    }
    layouts
}

/// Every different way in which a simulator would list `count` of the robot's bodies: for each
/// body, its place in that list.
pub fn body_layouts(robot: &Skeleton, count: usize) -> Vec<Vec<Option<usize>>> {
    let mut layouts = Vec::new();
    for traversal in [JointOrder::Mjcf, JointOrder::Isaac].into_iter().flat_map(Traversal::variants)
    {
        let listed = traversal.bodies(robot);
        let mut places = vec![None; robot.bodies().len()];
        listed.iter().enumerate().for_each(|(place, &body)| places[body] = Some(place));
        if listed.len() == count && !layouts.contains(&places) {
            layouts.push(places);
        }
    }
    layouts
}

/// Likewise for some of its bodies, given by their numbers in such a list.
pub fn subset_layouts(robot: &Skeleton, indices: &[usize]) -> Vec<Vec<Option<usize>>> {
    let mut layouts = Vec::new();
    for traversal in [JointOrder::Isaac, JointOrder::Mjcf].into_iter().flat_map(Traversal::variants)
    {
        let listed = traversal.bodies(robot);
        if indices.iter().all(|&index| index < listed.len()) {
            let mut places = vec![None; robot.bodies().len()];
            indices
                .iter()
                .enumerate()
                .rev()
                .for_each(|(place, &index)| places[listed[index]] = Some(place));
            if !layouts.contains(&places) {
                layouts.push(places);
            }
        }
    }
    layouts
}
