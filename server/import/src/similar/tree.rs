//! A k-d tree, so that finding a clip's possible copies does not mean looking at every clip.

use std::array;

use itertools::{Itertools, izip};

const LEAF_SIZE: usize = 16;
/// How many points are looked at to choose a node's axis.
const PROBES: usize = 32;

/// Points of one length, known by their positions in a list. They can be taken out, but not added.
pub struct Tree {
    root: Node,
    is_removed: Vec<bool>,
    /// Every point, leaf by leaf.
    pub order: Vec<usize>,
}

enum Node {
    Leaf(Leaf),
    /// The first child's points are at most `at` along the axis, and the second's at least that.
    Split {
        axis: usize,
        at: f32,
        children: Box<[Node; 2]>,
    },
}

/// A few points, stored axis by axis so that one read of memory serves them all.
struct Leaf {
    members: Vec<usize>,
    columns: Vec<[f32; LEAF_SIZE]>,
    /// A bit for each member, which is cleared once the member is found to have been removed.
    present: u32,
}

impl Tree {
    pub fn new(points: &[Vec<f32>]) -> Self {
        let mut order = (0..points.len()).collect_vec();
        let root = Node::new(points, &mut order);
        Self { root, is_removed: vec![false; points.len()], order }
    }

    /// Takes a point out, and says whether it was still in.
    pub fn remove(&mut self, point: usize) -> bool {
        !std::mem::replace(&mut self.is_removed[point], true)
    }

    /// The points that are within that axis's radius of `centre` along every axis. The search ends
    /// early once it has found `enough`.
    pub fn near(&mut self, centre: &[f32], radii: &[f32], enough: usize) -> Vec<usize> {
        let mut found = Vec::new();
        let mut pending = vec![&mut self.root];
        while let Some(node) = pending.pop().filter(|_| found.len() < enough) {
            match node {
                Node::Leaf(leaf) => {
                    let near = leaf.near(centre, radii);
                    for bit in (0..LEAF_SIZE).filter(|bit| near & (1 << bit) != 0) {
                        if self.is_removed[leaf.members[bit]] {
                            leaf.present &= !(1 << bit);
                        } else {
                            found.push(leaf.members[bit]);
                        }
                    }
                }
                Node::Split { axis, at, children } => {
                    let [low, high] = &mut **children;
                    let offset = centre[*axis] - *at;
                    pending.extend((offset <= radii[*axis]).then_some(low));
                    pending.extend((offset >= -radii[*axis]).then_some(high));
                }
            }
        }
        found
    }
}

impl Node {
    /// Halves the points along the axis on which the middle half of them is the most spread out.
    fn new(points: &[Vec<f32>], members: &mut [usize]) -> Self {
        if members.len() <= LEAF_SIZE {
            return Self::Leaf(Leaf::new(points, members));
        }
        let spread = |axis: usize| {
            let probes = members.iter().step_by(members.len().div_ceil(PROBES));
            let mut values = probes.map(|&point| points[point][axis]).collect_vec();
            values.sort_unstable_by(f32::total_cmp);
            values[3 * values.len() / 4] - values[values.len() / 4]
        };
        let spreads = (0..points[0].len()).map(spread);
        let axis = spreads.position_max_by(f32::total_cmp).expect("a point has an axis");
        let middle = members.len() / 2;
        members
            .select_nth_unstable_by(middle, |&a, &b| points[a][axis].total_cmp(&points[b][axis]));
        let at = points[members[middle]][axis];
        let halves: [&mut [usize]; 2] = members.split_at_mut(middle).into();
        Self::Split { axis, at, children: Box::new(halves.map(|half| Self::new(points, half))) }
    }
}

impl Leaf {
    fn new(points: &[Vec<f32>], members: &[usize]) -> Self {
        let column = |axis: usize| {
            array::from_fn(|at| members.get(at).map_or(0.0, |&point| points[point][axis]))
        };
        let columns = (0..points.first().map_or(0, Vec::len)).map(column).collect();
        Self { members: members.to_vec(), columns, present: (1 << members.len()) - 1 }
    }

    /// A bit for each member that is present and near.
    fn near(&self, centre: &[f32], radii: &[f32]) -> u32 {
        let mut near = self.present;
        for (column, centre, radius) in izip!(&self.columns, centre, radii) {
            if near == 0 {
                break;
            }
            let is_near = column.map(|value| (value - centre).abs() <= *radius);
            near &= (0..LEAF_SIZE).map(|bit| u32::from(is_near[bit]) << bit).sum::<u32>();
        }
        near
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tree_finds_what_a_scan_of_every_point_does() {
        // Whole numbers put many points exactly on a split, and exactly at the radius.
        let point = |at: usize| [7, 11, 13].map(|period| (at * at % period) as f32).to_vec();
        let points = (0..500).map(point).collect_vec();
        let mut tree = Tree::new(&points);
        for (first, centre) in points.iter().enumerate() {
            let is_near =
                |&at: &usize| points[at].iter().zip(centre).all(|(a, b)| (a - b).abs() <= 2.0);
            let scanned = (first..points.len()).filter(is_near).collect_vec();
            let found = tree.near(centre, &[2.0; 3], usize::MAX);
            assert_eq!(found.into_iter().sorted().collect_vec(), scanned);
            assert!(tree.near(centre, &[2.0; 3], 2).len() >= scanned.len().min(2));
            assert!(tree.remove(first) && !tree.remove(first));
        }
    }
}
