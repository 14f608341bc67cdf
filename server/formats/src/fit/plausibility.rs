//! Scores one reading of a clip by how much it moves as a legged robot does.
//!
//! Each term of the cost is the logarithm of a fault, averaged over some moments of the clip. So
//! a difference of 1 between two readings means that one fault is about e times as large, and a few
//! bad frames count for little. Only one term depends on where the floor is, and it is capped.

use std::f32::consts::FRAC_PI_2;

use glam::{Quat, Vec3};
use motiondeck_shared::kinematics::Link;
use motiondeck_shared::rotation::turn;
use motiondeck_shared::skeleton::Skeleton;

use super::{robots, spread};
use crate::smpl::{SmplRobot, UPRIGHT};
use crate::tree::{body_dofs, posed};

/// How many moments are looked at, spread over the clip.
const MOMENTS: usize = 32;
/// Speeds are measured over about this long, so that jitter does not count.
const SPAN_SECONDS: f64 = 1.0 / 15.0;

// Lengths are shares of the robot's reach, which is about 0.8 m for a G1.
/// Bodies this near the lowest one may bear the robot's weight.
const SOLE: f32 = 0.1;
/// The lowest body's origin is about this high when it touches the floor.
const CONTACT: (f32, f32) = (-0.02, 0.15);
/// The heights that count as on the floor, with room for the errors of retargeting.
const NEAR_FLOOR: (f32, f32) = (-0.15, 0.3);
/// The root of a robot that stands or squats is higher than this.
const LOW: f32 = 0.35;
/// A foot that is tilted by fewer radians than this is flat on its sole.
const FLAT: f32 = 0.6;
/// Lying, kneeling or a handstand on the floor costs as much as a foot tilted by this many radians.
const OTHER_SUPPORT_TILT: f32 = 0.3;
/// A robot that leans by fewer radians than this is over its feet.
const BALANCED: f32 = 0.35;

/// How plausible a reading is. The flags say what holds in most moments.
#[derive(Clone, Copy, Default)]
pub struct Score {
    /// Lower is more plausible.
    pub cost: f32,
    /// The part of the cost that is for joints past their limits.
    pub limit_cost: f32,
    /// A cost that is the same at any height: it judges balance in place of touching the floor.
    pub floorless_cost: f32,
    pub is_on_floor: bool,
    /// Whether the robot is above the floor, and neither on it nor sunk into it.
    pub is_in_air: bool,
    /// Whether the robot is on a flat foot, at any height.
    pub is_on_feet: bool,
    /// Whether the robot is on a flat foot, on nothing but its feet, and over them.
    pub is_balanced: bool,
    /// Whether the root is as low as that of a robot that lies or sits.
    pub is_low: bool,
    pub is_upright: bool,
    pub is_upside_down: bool,
    /// Whether the robot starts by facing -X, where most clips face +X.
    pub starts_backward: bool,
}

/// The moments of a clip that are scored, and what the scoring needs to know of the robot.
pub struct Scorer<'a> {
    skeleton: &'a Skeleton,
    /// Each moment's first and last frame.
    moments: Vec<[usize; 2]>,
    /// The inverse of a moment's duration.
    rate: f32,
    /// The root's up and forward axes.
    up: Vec3,
    forward: Vec3,
    /// The farthest that a body is from the root at rest.
    reach: f32,
    /// For each body that is a foot, its own axis that points up when it is flat.
    feet: Vec<Option<Vec3>>,
    leg_count: usize,
    /// The dofs of the left side, each with its twin on the right.
    twins: Vec<(usize, usize)>,
}

/// The robot's poses in one order of the file's joints, in the root's frame.
pub struct Poses {
    /// For each moment, the bodies in its first and last frame.
    links: Vec<[Vec<Link>; 2]>,
    /// The part of the score that the root has no bearing on.
    score: Score,
}

/// How the robot is supported in one moment.
struct Stance {
    /// The height of the lowest body.
    height: f32,
    /// The moment's terms of a [`Score`]'s costs, but for that of rising or dropping.
    cost: f32,
    floorless_cost: f32,
    is_on_foot: bool,
    is_balanced: bool,
}

impl<'a> Scorer<'a> {
    /// Makes a scorer for a clip of at least one frame.
    pub fn new(skeleton: &'a Skeleton, frames: usize, fps: f64) -> Self {
        let span = ((fps * SPAN_SECONDS).round() as usize).max(1).min(frames - 1);
        let firsts = spread(frames - span, MOMENTS);

        // Some of SMPL's models rest with Y up.
        let standing = SmplRobot::new(0, skeleton)
            .map_or(Quat::IDENTITY, |human| UPRIGHT * human.rest.conjugate());
        let zeros = vec![0.0; skeleton.dof_count()];
        let rest = posed(skeleton, Link::still(Vec3::ZERO, standing), &zeros);
        let reach = rest.iter().map(|link| link.pos.length()).fold(1e-6, f32::max);
        let lowest = rest.iter().map(|link| link.pos.z).fold(0.0, f32::min);
        let foot = |link: &Link| {
            let is_foot = lowest < -0.3 * reach && link.pos.z <= lowest + SOLE * reach;
            is_foot.then(|| link.rot.conjugate() * Vec3::Z)
        };
        let feet = Vec::from_iter(rest.iter().map(foot));
        let starts_foot = |(body, foot): (usize, &Option<Vec3>)| {
            let parent = skeleton.bodies()[body].parent;
            foot.is_some() && parent.is_some_and(|parent| feet[parent].is_none())
        };
        Self {
            skeleton,
            moments: firsts.map(|first| [first, first + span]).collect(),
            rate: (fps / span.max(1) as f64) as f32,
            up: standing.conjugate() * Vec3::Z,
            forward: standing.conjugate() * Vec3::X,
            reach,
            leg_count: feet.iter().enumerate().filter(|&foot| starts_foot(foot)).count(),
            twins: twins(skeleton, &rest, reach),
            feet,
        }
    }

    /// Poses the robot in each moment. `dofs` returns a frame's joint values in the skeleton's
    /// order.
    pub fn poses(&self, dofs: impl Fn(usize) -> Vec<f32>) -> Poses {
        let rows = Vec::from_iter(self.moments.iter().map(|frames| frames.map(&dofs)));
        let walk = |dofs: &Vec<f32>| posed(self.skeleton, Link::default(), dofs);
        let past_limits =
            mean(rows.iter().map(|[dofs, _]| robots::limit_excesses(self.skeleton, dofs).sum()));

        // Over a clip, the joints of one side bend about as far as those of the other.
        let bend = |dof: usize| mean(rows.iter().map(|[dofs, _]| dofs[dof].abs()));
        let mut difference = 0.0;
        let mut total = 0.1;
        for [left, right] in self.twins.iter().map(|&(left, right)| [left, right].map(bend)) {
            difference += (left - right).abs();
            total += left + right;
        }
        let limit_cost = log_fault(past_limits, 0.02);
        let cost = limit_cost + log_fault(difference / total, 0.05);
        let score = Score { cost, limit_cost, floorless_cost: cost, ..Score::default() };
        Poses { links: rows.iter().map(|rows| rows.each_ref().map(walk)).collect(), score }
    }

    /// Scores these poses in the world. `root` returns the root's pose in a frame.
    pub fn score(&self, poses: &Poses, root: impl Fn(usize) -> Link) -> Score {
        let roots = Vec::from_iter(self.moments.iter().map(|frames| frames.map(&root)));
        let is_most = |count: usize| 2 * count >= roots.len();
        let uprightness = || roots.iter().map(|[root, _]| (root.rot * self.up).z);
        let is_upright = is_most(uprightness().filter(|&cosine| cosine > 0.7).count());
        let without_legs = Score { is_upright, ..poses.score };
        if self.leg_count < 2 {
            return without_legs;
        }
        let stances =
            roots.iter().zip(&poses.links).map(|(roots, links)| self.stance(roots, links));
        let stances = Vec::from_iter(stances);
        let mut heights = Vec::from_iter(stances.iter().map(|stance| stance.height));
        heights.sort_by(f32::total_cmp);
        let usual_height = heights[heights.len() / 2];
        let rise = |height: &f32| 0.5 * log_fault((height - usual_height).abs(), 0.03);
        let common_cost = poses.score.cost + mean(heights.iter().map(rise));

        let near_floor = NEAR_FLOOR.0..NEAR_FLOOR.1;
        Score {
            cost: common_cost + mean(stances.iter().map(|stance| stance.cost)),
            floorless_cost: common_cost + mean(stances.iter().map(|stance| stance.floorless_cost)),
            is_on_floor: is_most(heights.iter().filter(|it| near_floor.contains(*it)).count()),
            is_in_air: usual_height >= NEAR_FLOOR.1,
            is_on_feet: is_most(stances.iter().filter(|stance| stance.is_on_foot).count()),
            is_balanced: is_most(stances.iter().filter(|stance| stance.is_balanced).count()),
            is_low: is_most(roots.iter().filter(|[root, _]| root.pos.z < LOW * self.reach).count()),
            is_upside_down: is_most(uprightness().filter(|&cosine| cosine < -0.3).count()),
            starts_backward: (root(0).rot * self.forward).x < -0.9,
            ..without_legs
        }
    }

    fn stance(&self, roots: &[Link; 2], links: &[Vec<Link>; 2]) -> Stance {
        let vertical = roots[0].rot.conjugate() * Vec3::Z;
        let height = |link: &Link| (roots[0].pos.z + vertical.dot(link.pos)) / self.reach;
        let lowest = links[0].iter().map(height).fold(f32::INFINITY, f32::min);
        let is_low = |link: &Link| height(link) <= lowest + SOLE;
        let support = centre(links[0].iter().filter(|link| is_low(link)));
        let over_support = roots[0].rot * (centre(links[0].iter()) - support);
        // The angle from the vertical of the line from the low bodies' centre to that of all.
        let lean = over_support.truncate().length().atan2(over_support.z);

        // Among the low bodies: the flattest foot's tilt, and the least speed and angular speed.
        let mut tilt = FRAC_PI_2;
        let mut slip = f32::INFINITY;
        let mut spin = f32::INFINITY;
        let mut has_other_support = false;
        for body in (0..self.feet.len()).filter(|&body| is_low(&links[0][body])) {
            let [(from, from_rot), (to, to_rot)] = [0, 1].map(|end| {
                let link = &links[end][body];
                (roots[end].pos + roots[end].rot * link.pos, roots[end].rot * link.rot)
            });
            slip = slip.min(from.distance(to) / self.reach * self.rate);
            spin = spin.min(turn(from_rot, to_rot).length() * self.rate);
            let Some(foot_up) = self.feet[body] else {
                has_other_support = true;
                continue;
            };
            // A quadruped stands on points, and keeps its trunk level instead.
            let up = if self.leg_count < 4 { from_rot * foot_up } else { roots[0].rot * self.up };
            tilt = tilt.min(up.z.clamp(-1.0, 1.0).acos());
        }

        let gap = (lowest - lowest.clamp(CONTACT.0, CONTACT.1)).abs();
        // To float or sink by more than a little is no worse, until the units must be wrong.
        let off_floor = log_fault(gap.min(0.3), 0.1) + log_fault((gap - 3.0).max(0.0), 1.0);
        let rests_otherwise = has_other_support && lowest.abs() < CONTACT.1;
        let resting_tilt = if rests_otherwise { tilt.min(OTHER_SUPPORT_TILT) } else { tilt };
        let movement = log_fault(slip, 0.1) + 0.5 * log_fault(spin, 0.3);
        Stance {
            height: lowest,
            cost: off_floor + log_fault(resting_tilt, 0.2) + movement,
            floorless_cost: log_fault(lean, 0.1) + log_fault(tilt, 0.2) + movement,
            is_on_foot: tilt < FLAT,
            is_balanced: tilt < FLAT && !has_other_support && lean < BALANCED,
        }
    }
}

fn centre<'a>(links: impl Iterator<Item = &'a Link> + Clone) -> Vec3 {
    links.clone().map(|link| link.pos).sum::<Vec3>() / links.count() as f32
}

/// The cost of a fault, where `noise` is the size of fault that good clips have.
fn log_fault(fault: f32, noise: f32) -> f32 {
    (fault / noise).ln_1p()
}

fn mean(values: impl ExactSizeIterator<Item = f32>) -> f32 {
    let count = values.len() as f32;
    values.sum::<f32>() / count
}

/// Pairs the dofs of bodies that are equally deep in the tree and mirror each other at rest.
fn twins(skeleton: &Skeleton, rest: &[Link], reach: f32) -> Vec<(usize, usize)> {
    let mut depths = Vec::<usize>::new();
    for body in skeleton.bodies() {
        depths.push(body.parent.map_or(0, |parent| depths[parent] + 1));
    }
    let dofs: Vec<_> = body_dofs(skeleton).map(|(dofs, _)| dofs).collect();
    let mut twins = Vec::new();
    for left in (0..rest.len()).filter(|&body| rest[body].pos.y > 0.02 * reach) {
        let mirrored = rest[left].pos * Vec3::new(1.0, -1.0, 1.0);
        let gap = |body: &usize| rest[*body].pos.distance(mirrored);
        let right = (0..rest.len())
            .filter(|&body| depths[body] == depths[left] && dofs[body].len() == dofs[left].len())
            .min_by(|a, b| gap(a).total_cmp(&gap(b)));
        if let Some(right) = right.filter(|right| gap(right) < 0.04 * reach) {
            twins.extend(dofs[left].clone().zip(dofs[right].clone()));
        }
    }
    twins
}
