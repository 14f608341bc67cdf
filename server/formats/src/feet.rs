//! Warns when another order of a file's numbers would stand the robot far better on the floor.
//!
//! A foot is whichever body is lowest, so this suits any legged robot, and one that is lying down.
//! It is good for a warning and not for a decision: a robot may be in the air, or on stairs.

use glam::{Quat, Vec3};
use motiondeck_shared::kinematics::{Link, walk_still};
use motiondeck_shared::motion::Motion;
use motiondeck_shared::query::QuatOrder;
use motiondeck_shared::skeleton::Skeleton;

use crate::fit::Order;
use crate::fit::robots::dof_places;
use crate::notes::Notes;
use crate::options::JointOrder;

/// How many moments are looked at, spread over the clip, and the fewest that are evidence.
const MOMENTS: usize = 32;
const MIN_MOMENTS: usize = 8;
/// A foot's slip is measured over about this long, so that jitter does not count.
const SLIP_SECONDS: f64 = 1.0 / 30.0;
/// A body this near the floor, as a share of the robot's reach, may be standing on it.
const SOLE: f32 = 0.1;
/// Another reading must have this many times less fault. Of 159 real clips of six robots, none
/// read wrongly had over 1.3 times less than it had when read rightly.
const CONTRAST: f32 = 2.0;
/// The fault of a perfect reading, so that small differences between good ones count for little.
const MIN_FAULT: f32 = 0.05;
/// With more than this, a reading is itself nothing like walking, running or falling.
const MAX_FAULT: f32 = 3.0;

/// The orders that a motion was read in. `None` is an order that the file itself settles.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Assumed {
    pub quat: Option<QuatOrder>,
    pub joint_order: Option<JointOrder>,
}

/// Adds a note that names the options to pass, if other orders suit the motion far better.
pub fn warn(motion: &Motion, skeleton: &Skeleton, assumed: Assumed, notes: &mut Notes) {
    if let Some(change) = better_orders(motion, skeleton, assumed) {
        notes.add(&format!(
            "it is probably read in the wrong order: the feet keep to the floor far better with \
             {}, so pass that (a manifest can set it for some files alone)",
            change.options()
        ));
    }
}

/// The orders that suit the motion far better, if any do. In it, `None` is an order that stays.
pub fn better_orders(motion: &Motion, skeleton: &Skeleton, assumed: Assumed) -> Option<Assumed> {
    let changes = assumed.changes();
    if changes.is_empty() || motion.check(skeleton).is_err() {
        return None;
    }
    let judge = Judge::new(motion, skeleton, assumed)?;
    let own = judge.fault(Assumed::default(), f32::INFINITY)?;
    let (mut best, mut to_beat) = (None, MAX_FAULT.min(own / CONTRAST));
    for change in changes {
        if let Some(fault) = judge.fault(change, to_beat) {
            (best, to_beat) = (Some(change), fault);
        }
    }
    best
}

impl Assumed {
    /// The other ways to read the file. In each, `None` is an order that stays.
    fn changes(self) -> Vec<Self> {
        let (quat, joint_order) = (self.quat.map(Order::other), self.joint_order.map(Order::other));
        let both = Self { quat, joint_order };
        match both {
            Self { quat: None, joint_order: None } => vec![],
            Self { quat: None, .. } | Self { joint_order: None, .. } => vec![both],
            _ => vec![Self { joint_order: None, ..both }, Self { quat: None, ..both }, both],
        }
    }

    fn options(self) -> String {
        let quat = self.quat.map(|order| match order {
            QuatOrder::Xyzw => "--source-quat xyzw",
            QuatOrder::Wxyz => "--source-quat wxyz",
        });
        let joint_order = self.joint_order.map(|order| match order {
            JointOrder::Mjcf => "--source-joint-order mjcf",
            JointOrder::Isaac => "--source-joint-order isaac",
        });
        quat.into_iter().chain(joint_order).collect::<Vec<_>>().join(" ")
    }
}

/// Scores a motion as it would be had its file been read in other orders.
struct Judge<'a> {
    motion: &'a Motion,
    skeleton: &'a Skeleton,
    assumed: Assumed,
    /// The rest pose, with the root at the origin.
    rest: Vec<Link>,
    /// The farthest that a body then is from the root. Lengths are shares of it.
    reach: f32,
    /// The frames that a moment spans.
    span: usize,
}

impl<'a> Judge<'a> {
    fn new(motion: &'a Motion, skeleton: &'a Skeleton, assumed: Assumed) -> Option<Self> {
        let (origin, mut rest) = (Link::still(Vec3::ZERO, Quat::IDENTITY), Vec::new());
        walk_still(skeleton, origin, &vec![0.0; skeleton.dof_count()], &mut rest);
        let reach = rest.iter().map(|link| link.pos.length()).fold(0.0, f32::max);
        let span = (motion.fps * SLIP_SECONDS).round().max(1.0) as usize;
        let can_tell = reach > 0.0 && motion.frames() >= MIN_MOMENTS + span;
        can_tell.then_some(Self { motion, skeleton, assumed, rest, reach, span })
    }

    /// The mean fault of a reading. Gives up as soon as that must reach `limit`.
    fn fault(&self, change: Assumed, limit: f32) -> Option<f32> {
        let sources = self.sources(change.joint_order);
        let starts = self.motion.frames() - self.span;
        let moments = starts.min(MOMENTS);
        let (mut dofs, mut before, mut after) = Default::default();
        let mut fault = MIN_FAULT;
        for frame in (0..moments).map(|moment| moment * starts / moments) {
            self.pose(frame + self.span, change.quat, &sources, &mut dofs, &mut after);
            self.pose(frame, change.quat, &sources, &mut dofs, &mut before);
            fault += (self.stance(&before, &after) + 4.0 * self.strain(&dofs)) / moments as f32;
            if fault >= limit {
                return None;
            }
        }
        Some(fault)
    }

    /// How far the lowest body is from being on the floor, still and flat.
    fn stance(&self, before: &[Link], after: &[Link]) -> f32 {
        let lowest = before.iter().zip(&self.rest).min_by(|a, b| a.0.pos.z.total_cmp(&b.0.pos.z));
        let (foot, at_rest) = lowest.expect("a skeleton has a root");
        let height = foot.pos.z / self.reach;
        let gap = (height - height.clamp(0.0, SOLE)).abs();
        let tilt = (foot.rot * at_rest.rot.conjugate() * Vec3::Z).z.clamp(-1.0, 1.0).acos();
        let travel = (before.iter().zip(after))
            .filter(|(link, _)| link.pos.z <= foot.pos.z + SOLE * self.reach)
            .map(|(before, after)| before.pos.distance(after.pos))
            .fold(f32::INFINITY, f32::min);
        let slip = travel / self.reach * self.motion.fps as f32 / self.span as f32;
        4.0 * gap + slip + tilt
    }

    /// How far the joints are past their limits, in all.
    fn strain(&self, dofs: &[f32]) -> f32 {
        let past = |([low, high], value): ([f32; 2], f32)| (low - value).max(value - high).max(0.0);
        let limited = self.skeleton.dofs().zip(dofs);
        limited.filter_map(|(dof, &value)| Some((dof.range?, value))).map(past).sum()
    }

    /// For each dof, the motion's dof that holds its value if the file is in this order.
    fn sources(&self, order: Option<JointOrder>) -> Vec<usize> {
        let mut dofs: Vec<usize> = (0..self.skeleton.dof_count()).collect();
        let (Some(assumed), Some(order)) = (self.assumed.joint_order, order) else { return dofs };
        let places = dof_places(self.skeleton, assumed);
        dofs.sort_by_key(|&dof| places[dof]);
        dof_places(self.skeleton, order).into_iter().map(|place| dofs[place]).collect()
    }

    fn pose(
        &self,
        frame: usize,
        quat: Option<QuatOrder>,
        sources: &[usize],
        dofs: &mut Vec<f32>,
        links: &mut Vec<Link>,
    ) {
        let [x, y, z, w] = self.motion.root_rot[frame].normalize().to_array();
        let rot = Quat::from_array(match quat {
            None => [x, y, z, w],
            Some(QuatOrder::Wxyz) => [y, z, w, x],
            Some(QuatOrder::Xyzw) => [w, x, y, z],
        });
        let as_read = self.motion.dofs(frame);
        dofs.clear();
        dofs.extend(sources.iter().map(|&source| as_read[source]));
        walk_still(self.skeleton, Link::still(self.motion.root_pos[frame], rot), dofs, links);
    }
}
