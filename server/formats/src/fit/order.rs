//! The orders in which simulators number a robot's bodies and dofs.

use std::collections::VecDeque;

use itertools::{Itertools, iproduct};
use motiondeck_shared::skeleton::Skeleton;

use super::{Bodies, BodyKind, Mapping};
use crate::JointOrder::{self, Isaac, Mjcf};
use crate::tree::body_dofs;

/// One order of a file's joint values.
#[derive(Clone)]
pub struct JointLayout {
    /// Which order it is, or `None` if the file names its joints in an order of its own.
    pub order: Option<JointOrder>,
    /// The file's column for each of the skeleton's dofs.
    pub mapping: Mapping,
}

/// The robot's bodies as a simulator lists them. URDF importers by default merge fixed links into
/// their parents, and Isaac Sim's sorts siblings by their joints' names.
fn listed_bodies(robot: &Skeleton, order: JointOrder, sorts: bool, merges: bool) -> Vec<usize> {
    let bodies = robot.bodies();
    let mut children = vec![Vec::new(); bodies.len()];
    // Each body, or the one that it is merged into.
    let mut owners = Vec::from_iter(0..bodies.len());
    for (index, body) in bodies.iter().enumerate().skip(1) {
        let parent = owners[body.parent.unwrap_or_default()];
        if merges && body.joints.is_empty() {
            owners[index] = parent;
        } else {
            children[parent].push(index);
        }
    }
    let name =
        |&at: &usize| bodies[at].joints.first().map_or(&bodies[at].name, |it| &it.dofs()[0].name);
    let mut waiting = VecDeque::from([0]);
    let mut listed = Vec::new();
    while let Some(body) = waiting.pop_front() {
        listed.push(body);
        if sorts {
            children[body].sort_by_key(name);
        }
        match order {
            Isaac => waiting.extend(&children[body]),
            Mjcf => children[body].iter().rev().for_each(|&child| waiting.push_front(child)),
        }
    }
    listed
}

/// Every way to list the bodies in one of these orders, each order's usual way first.
fn variants(
    robot: &Skeleton,
    orders: &[JointOrder],
) -> impl Iterator<Item = (JointOrder, Vec<usize>)> {
    iproduct!(orders, [true, false], [true, false]).map(|(&order, is_usual, merges)| {
        (order, listed_bodies(robot, order, is_usual == (order == Isaac), merges))
    })
}

fn dofs_of(robot: &Skeleton, bodies: &[usize]) -> Vec<usize> {
    let dofs = body_dofs(robot).map(|(dofs, _)| dofs).collect_vec();
    bodies.iter().flat_map(|&body| dofs[body].clone()).collect()
}

/// Where each of `count` bodies or dofs first is in a list.
fn places(listed: &[usize], count: usize) -> Mapping {
    let mut mapping = vec![None; count];
    for (place, &item) in listed.iter().enumerate().rev() {
        mapping[item] = Some(place);
    }
    mapping
}

/// The robot's dofs as a file in this order usually lists them.
pub fn listed_dofs(robot: &Skeleton, order: JointOrder) -> Vec<usize> {
    dofs_of(robot, &listed_bodies(robot, order, order == Isaac, true))
}

/// Whether the model lists any sibling joints in another order than that of their names.
pub fn sorting_changes_isaac_order(robot: &Skeleton) -> bool {
    dofs_of(robot, &listed_bodies(robot, Isaac, false, true)) != listed_dofs(robot, Isaac)
}

/// Every distinct layout that these orders and their variants give.
pub fn dof_layouts(robot: &Skeleton, orders: &[JointOrder]) -> impl Iterator<Item = JointLayout> {
    let layouts = variants(robot, orders).map(|(order, bodies)| JointLayout {
        order: Some(order),
        mapping: places(&dofs_of(robot, &bodies), robot.dof_count()),
    });
    layouts.unique_by(|layout| layout.mapping.clone())
}

/// Every distinct mapping of unnamed bodies that are a simulator's list, or a numbered part of it.
pub fn body_layouts(robot: &Skeleton, stored: &Bodies) -> Vec<Mapping> {
    let orders = if stored.indices.is_some() { [Isaac, Mjcf] } else { [Mjcf, Isaac] };
    let lists = variants(robot, &orders).filter_map(|(_, all)| match &stored.indices {
        Some(indices) => indices.iter().map(|&at| all.get(at).copied()).collect(),
        None => (all.len() == stored.count && stored.kind != BodyKind::Key).then_some(all),
    });
    lists.map(|listed| places(&listed, robot.bodies().len())).unique().collect()
}
