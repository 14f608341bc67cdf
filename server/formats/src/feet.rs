//! Warns when another order of a file's numbers would stand the robot far better on the floor.
//!
//! That is good for a warning and not for a decision: a robot may be flying, or on stairs.

use glam::{Quat, Vec3};
use motiondeck_shared::kinematics::{Link, walk_still};
use motiondeck_shared::motion::Motion;
use motiondeck_shared::query::QuatOrder;
use motiondeck_shared::skeleton::Skeleton;

use crate::notes::Notes;
use crate::options::JointOrder;
use crate::robots::dof_places;

/// How many frames are looked at, spread over the clip.
const FRAMES: usize = 32;
/// A reading is in doubt if its fault is above this, and `CONTRAST` times another reading's.
const TOLERATED: f32 = 0.1;
const CONTRAST: f32 = 3.0;

/// The orders that a motion was read in. `None` is an order that the file itself settles.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Assumed {
    pub quat: Option<QuatOrder>,
    pub joint_order: Option<JointOrder>,
}

/// Adds a note that names the options to pass, if other orders suit the motion far better.
pub fn warn(motion: &Motion, skeleton: &Skeleton, assumed: Assumed, notes: &mut Notes) {
    if assumed == Assumed::default() || motion.check(skeleton).is_err() {
        return;
    }
    let fault = |change| Rereading::new(motion, skeleton, assumed, change).fault();
    let own = fault(Assumed::default());
    if own <= TOLERATED {
        return;
    }
    let quat = assumed.quat.map(|order| match order {
        QuatOrder::Xyzw => QuatOrder::Wxyz,
        QuatOrder::Wxyz => QuatOrder::Xyzw,
    });
    let joint_order = assumed.joint_order.map(|order| match order {
        JointOrder::Mjcf => JointOrder::Isaac,
        JointOrder::Isaac => JointOrder::Mjcf,
    });
    let changes = [(quat, None), (None, joint_order), (quat, joint_order)]
        .map(|(quat, joint_order)| Assumed { quat, joint_order });
    let faults = changes.into_iter().map(|change| (change, fault(change)));
    if let Some((change, best)) = faults.min_by(|a, b| a.1.total_cmp(&b.1))
        && best * CONTRAST < own
    {
        notes.add(&advice(change));
    }
}

fn advice(change: Assumed) -> String {
    let quat = change.quat.map(|order| match order {
        QuatOrder::Xyzw => "--source-quat xyzw",
        QuatOrder::Wxyz => "--source-quat wxyz",
    });
    let joint_order = change.joint_order.map(|order| match order {
        JointOrder::Mjcf => "--source-joint-order mjcf",
        JointOrder::Isaac => "--source-joint-order isaac",
    });
    let options: Vec<&str> = quat.into_iter().chain(joint_order).collect();
    format!(
        "the motion is probably read in the wrong order: the feet keep to the floor far better \
         with {}; pass that",
        options.join(" ")
    )
}

/// A motion as it would be had its file been read in other orders.
struct Rereading<'a> {
    motion: &'a Motion,
    skeleton: &'a Skeleton,
    quat: Option<QuatOrder>,
    /// For each dof, the motion's dof that holds its value.
    sources: Vec<usize>,
}

impl<'a> Rereading<'a> {
    fn new(motion: &'a Motion, skeleton: &'a Skeleton, assumed: Assumed, change: Assumed) -> Self {
        let mut sources: Vec<usize> = (0..skeleton.dof_count()).collect();
        if let (Some(from), Some(to)) = (assumed.joint_order, change.joint_order) {
            let (mut by_column, places) = (sources, dof_places(skeleton, from));
            by_column.sort_by_key(|&dof| places[dof]);
            sources = dof_places(skeleton, to).into_iter().map(|place| by_column[place]).collect();
        }
        Self { motion, skeleton, quat: change.quat, sources }
    }

    fn pose(&self, frame: usize, links: &mut Vec<Link>) {
        let [x, y, z, w] = self.motion.root_rot[frame].normalize().to_array();
        let rot = Quat::from_array(match self.quat {
            None => [x, y, z, w],
            Some(QuatOrder::Wxyz) => [y, z, w, x],
            Some(QuatOrder::Xyzw) => [w, x, y, z],
        });
        let dofs = self.motion.dofs(frame);
        let dofs: Vec<f32> = self.sources.iter().map(|&source| dofs[source]).collect();
        walk_still(self.skeleton, Link::still(self.motion.root_pos[frame], rot), &dofs, links);
    }

    /// How far the lowest body typically is from the floor, in metres.
    fn fault(&self) -> f32 {
        let (frames, mut links) = (self.motion.frames(), Vec::new());
        let count = frames.min(FRAMES);
        let gaps = (0..count).map(|at| {
            self.pose(at * frames / count, &mut links);
            links.iter().fold(Vec3::INFINITY, |low, link| low.min(link.pos)).z.abs()
        });
        gaps.sum::<f32>() / count as f32
    }
}
