//! Decides by its motion what a file leaves open: quaternion order, joint order and up axis.
//!
//! The default reading is that of the options, or else the format's usual one. Another replaces it
//! only if it is more plausible by a margin, and the margin is widest where the default may be a
//! robot that lies, crawls, floats or sinks.

use glam::{Quat, Vec3};
use itertools::iproduct;
use motiondeck_shared::kinematics::Link;
use motiondeck_shared::query::QuatOrder;
use motiondeck_shared::rotation::is_plausible;
use motiondeck_shared::skeleton::Skeleton;

use super::order::{JointLayout, sorting_changes_isaac_order};
use super::plausibility::{Score, Scorer};
use super::prior::Order;
use super::{Conventions, Known, Prior, gather};
use crate::axes::{World, rotation};
use crate::context::Context;
use crate::error::{Flag, Message, Notes, Result, bail, message};
use crate::{JointOrder, UpAxis};

/// How much cheaper another reading must be, at the least, to replace the default's joint order or
/// quaternion order.
const ORDER_MARGIN: f32 = 1.0;
/// A rival that costs this much less than the chosen reading leaves it in doubt.
const DOUBT: f32 = 0.25;
/// The wider gap that a rival needs if it is not balanced on its feet, since falls score poorly in
/// any reading.
const UNBALANCED_DOUBT: f32 = 1.5;
/// Costs that are this near do not tell two readings apart.
const TIE: f32 = 0.05;

/// A clip of at least one frame as its file has it, and the orders that it may be in.
pub struct AmbiguousClip<'a> {
    pub skeleton: &'a Skeleton,
    pub fps: f64,
    pub root_pos: &'a [Vec3],
    /// The root's quaternions, with their numbers in the file's order.
    pub root_rot: &'a [Quat],
    /// The joint values, frame after frame, in the file's order.
    pub dof_pos: &'a [f32],
    /// The possible orders of the quaternions and of the joints. The default comes first in each.
    pub quats: &'a [QuatOrder],
    pub layouts: &'a [JointLayout],
    pub conventions: Conventions,
    pub known: Known,
}

/// One way to read a clip, and its score.
#[derive(Clone, Copy)]
pub struct Candidate {
    pub quat: QuatOrder,
    /// An index into [`AmbiguousClip::layouts`].
    pub layout: usize,
    joint_order: Option<JointOrder>,
    pub world: World,
    score: Score,
}

impl AmbiguousClip<'_> {
    /// Chooses how to read the clip. Notes say where it is not the usual one or is in doubt.
    pub fn decide(&self, context: &mut Context) -> Result<Candidate> {
        let options = context.options;
        let mut candidates = self.candidates(context);
        if self.known.scale.is_some() {
            context.took_if(Flag::Scale, options.scale == self.known.scale);
        } else if let Some(scale) = options.scale {
            let fits = |it: &Candidate| it.world.scale == scale as f32;
            let agrees = is_cheapest(&candidates, fits);
            let obeys = context.weigh(Flag::Scale, agrees, "it is in metres");
            candidates.retain(|it| fits(it) == obeys);
        }
        if self.known.up.is_some() {
            context.took_if(Flag::Up, options.up == self.known.up);
        } else if let Some(up) = options.up {
            let fits = |it: &Candidate| it.world.up == up;
            let agrees = match up {
                UpAxis::Z => fits(&best(&candidates)),
                _ => is_cheapest(&candidates, fits),
            };
            let obeys = context.weigh(Flag::Up, agrees, "another axis is up");
            candidates.retain(|it| fits(it) == obeys);
        }
        let quat_is_open = self.quats.len() > 1;
        if quat_is_open {
            keep_given(&mut candidates, |it| Some(it.quat), context);
        } else if let Prior::Stated(stated) = self.conventions.quat {
            if best(&candidates).quat != stated {
                let [name, other] = [stated, stated.other()].map(Order::name);
                context.notes.add(format!(
                    "it says that its quaternions are {name}, and was read so, but its motion is \
                     far more plausible as {other}; if that is right, correct the file"
                ));
            }
            candidates.retain(|it| it.quat == stated);
        }
        if self.layouts.iter().any(|it| it.order != self.layouts[0].order) {
            keep_given(&mut candidates, |it| it.joint_order, context);
        }

        let chosen = best(&candidates);
        note_changes(chosen, &candidates[0], context);
        if quat_is_open && options.quat.is_none() {
            self.check_quat(chosen, &candidates, &mut context.notes)?;
        }
        if let (Prior::Weak(_), None) = (self.conventions.joint_order, options.joint_order) {
            self.check_joint_order(chosen, &candidates, context);
        }
        if self.layouts.len() > 1 && sorting_changes_isaac_order(self.skeleton) {
            check_siblings(chosen, &candidates, context);
        }
        if options.up.is_none() {
            check_up(chosen, &candidates, context)?;
        }
        self.check_footing(chosen, &candidates)?;
        Ok(chosen)
    }

    /// Every reading with its score, the default first.
    fn candidates(&self, context: &Context) -> Vec<Candidate> {
        let options = context.options;
        let mut quats = self.quats.to_vec();
        if let Prior::Stated(stated) = self.conventions.quat {
            quats.push(stated.other());
        }
        let others = [UpAxis::Z, UpAxis::Y].into_iter().filter(|&up| Some(up) != options.up);
        let ups = match self.known.up {
            Some(up) => vec![up],
            None => options.up.into_iter().chain(others).collect(),
        };
        let scale = options.scale.filter(|_| self.known.scale.is_none()).unwrap_or(1.0);
        let mut scales = vec![scale as f32, 1.0];
        scales.dedup();

        let mut candidates = Vec::new();
        for (up, scale, quat, layout) in iproduct!(ups, scales, quats, 0..self.layouts.len()) {
            let world = World { up, scale, offset: self.known.root_offset };
            let joint_order = self.layouts[layout].order;
            let score = Score::default();
            candidates.push(Candidate { quat, layout, joint_order, world, score });
        }
        // A clip with invalid quaternions gets a better message when it is checked.
        let is_valid = self.root_rot.iter().all(|&rot| is_plausible(rot));
        if options.as_is || !is_valid {
            return vec![candidates[0]];
        }
        let scorer = Scorer::new(self.skeleton, self.root_pos.len(), self.fps);
        let poses = |layout| scorer.poses(|frame| self.dofs(layout, frame).collect());
        let poses = Vec::from_iter((0..self.layouts.len()).map(poses));
        for Candidate { quat, layout, world, score, .. } in &mut candidates {
            *score = scorer.score(&poses[*layout], |frame| {
                let rot = rotation(self.root_rot[frame], *quat).normalize();
                Link::still(world.root_pos(self.root_pos[frame]), world.rotation(rot))
            });
        }
        let are_finite = candidates.iter().all(|it| it.score.cost.is_finite());
        if are_finite { candidates } else { vec![candidates[0]] }
    }

    /// A frame's joint values in the skeleton's order, if the file has this layout.
    fn dofs(&self, layout: usize, frame: usize) -> impl Iterator<Item = f32> {
        let columns = self.dof_pos.len() / self.root_pos.len();
        gather(&self.dof_pos[frame * columns..], &self.layouts[layout].mapping)
    }

    /// Notes a clip that is as plausible in the other joint order, unless that gives the same
    /// values, as in a rest pose.
    fn check_joint_order(&self, chosen: Candidate, all: &[Candidate], context: &mut Context) {
        let Some(order) = chosen.joint_order else { return };
        let Some(rival) = cheapest(all, |it| it.joint_order != Some(order)) else { return };
        let differs = |frame| self.dofs(chosen.layout, frame).ne(self.dofs(rival.layout, frame));
        let without_limits = |score: Score| score.cost - score.limit_cost;
        if rival.score.cost < chosen.score.cost + TIE
            && without_limits(rival.score) < without_limits(chosen.score) + TIE
            && (0..self.root_pos.len()).any(differs)
        {
            let owner = |it| if it == JointOrder::Mjcf { "the MJCF's" } else { "Isaac Sim's" };
            context.notes.add(message!(
                "assumed that joints are in {} order; if they are in {}, pass {}",
                owner(order),
                owner(order.other()),
                order.other().hint()
            ));
        }
    }

    /// Refuses a clip whose feet and balance are more plausible in the other quaternion order,
    /// or with another axis up.
    ///
    /// The floor cannot settle every case. A clip may float or sink, and the wrong quaternion order
    /// turns heading into roll, so near one heading the robot stands in both orders.
    fn check_footing(&self, chosen: Candidate, all: &[Candidate]) -> Result<()> {
        // One moment of a stride or a fall may look better in a wrong reading, so a brief clip
        // needs a wider margin, and none is enough for a single frame.
        let seconds = (self.root_pos.len() - 1) as f32 / self.fps as f32;
        let is_better = |it: &&Candidate| {
            let doubt = if it.score.is_balanced { DOUBT } else { UNBALANCED_DOUBT };
            it.score.floorless_cost + doubt + 1.0 / seconds < chosen.score.floorless_cost
        };
        let better = || all.iter().filter(|it| it.layout == chosen.layout).filter(is_better);
        if better().any(|it| it.quat != chosen.quat && it.world == chosen.world) {
            let may_be_up = better().any(|it| it.world.up != chosen.world.up);
            let or_up = may_be_up.then(|| message!(", or which axis is up with {}", Flag::Up));
            bail!(
                "its feet and balance suggest {} quaternions, but do not rule out {}; say which \
                 they are with {}{}",
                chosen.quat.other().name(),
                chosen.quat.name(),
                Flag::SourceQuat,
                or_up.unwrap_or_default()
            );
        }
        // A robot that lies straight also stands along another axis, so lying on the floor is
        // never held against it.
        let has_no_footing = !(chosen.score.is_on_floor || chosen.score.is_on_feet);
        let stands = |it: &Candidate| it.world.up != chosen.world.up && it.score.is_balanced;
        if has_no_footing && better().any(stands) {
            bail!(
                "it may lie off the floor with Z up, or stand off the floor with Y up; say which \
                 with {}",
                Flag::Up
            );
        }
        Ok(())
    }

    /// Refuses a clip that is upside down where it could stand, and notes one that may be in either
    /// order.
    fn check_quat(&self, chosen: Candidate, all: &[Candidate], notes: &mut Notes) -> Result<()> {
        let is_rival = |it: &Candidate| it.quat != chosen.quat && it.world == chosen.world;
        let Some(Candidate { score: rival, layout, .. }) = cheapest(all, is_rival) else {
            return Ok(());
        };
        let own = chosen.score;
        let [name, other] = [chosen.quat, chosen.quat.other()].map(Order::name);
        // Scrambled limbs may reach the floor by chance, which hides how wrong the root is.
        let stands = rival.is_on_feet && rival.is_on_floor && !own.is_on_feet;
        if layout != chosen.layout && stands && rival.cost < own.cost - DOUBT {
            bail!(
                "it does not stand in the usual orders, and is not clearly right in the others; \
                 say which it has with {} and {}",
                Flag::SourceQuat,
                Flag::SourceJointOrder
            );
        }
        let could_stand = rival.is_on_feet && (own.is_in_air || rival.is_on_floor);
        if own.is_upside_down && could_stand && rival.cost < own.cost {
            bail!(
                "with {name} quaternions it is upside down, and with {other} it is not clearly \
                 right either; say which they are with {}",
                Flag::SourceQuat
            );
        }
        // Some headings stand upright in both orders, and a robot that stays put shows no more.
        let is_tied = rival.cost < own.cost + TIE && (own.starts_backward || !own.is_on_feet);
        let is_usual = matches!(self.conventions.quat, Prior::Strong(_));
        if rival.cost < own.cost - DOUBT || is_tied && (own.starts_backward || !is_usual) {
            notes.add(message!(
                "assumed that root quaternions are {name}; if they are {other}, pass {}",
                chosen.quat.other().hint()
            ));
        }
        Ok(())
    }
}

/// Refuses a clip that may as well stand with Y up as lie with Z up, and notes one that stands
/// along Y on no floor.
fn check_up(chosen: Candidate, all: &[Candidate], context: &mut Context) -> Result<()> {
    let is_rival = |it: &Candidate| {
        it.world.up != chosen.world.up && it.quat == chosen.quat && it.layout == chosen.layout
    };
    let own = chosen.score;
    let Some(Candidate { score: rival, .. }) = cheapest(all, is_rival) else { return Ok(()) };
    if own.is_on_feet || !(rival.is_on_feet || rival.is_upright) {
        return Ok(());
    }
    if rival.is_on_feet && rival.is_on_floor && rival.cost < own.cost {
        bail!(
            "it may lie on the floor with Z up or stand on it with Y up; say which with {}",
            Flag::Up
        );
    }
    if !own.is_on_floor {
        context.notes.add(message!(
            "the body stands along Y, but Z was assumed to be up; if this file has Y up, pass {}",
            Flag::Up.text("y")
        ));
    }
    Ok(())
}

/// The default candidate, unless another is cheaper by its margin.
fn best(candidates: &[Candidate]) -> Candidate {
    let default = &candidates[0];
    let with_margin = |it: &Candidate| {
        // Whether it lies or stands is judged with the same joints, and the default's root.
        let same_joints = candidates.iter().find(|other| other.layout == it.layout);
        // Another robot's clip may keep to the limits in some order by chance, so they cannot
        // decide alone.
        let by_limits = default.score.limit_cost - it.score.limit_cost;
        let joints =
            if it.layout == default.layout { 0.0 } else { ORDER_MARGIN.max(by_limits + DOUBT) };
        it.score.cost + joints + root_margin(it, same_joints.unwrap_or(default))
    };
    *candidates.iter().min_by(|a, b| with_margin(a).total_cmp(&with_margin(b))).unwrap_or(default)
}

/// Notes a clip in Isaac's order that would do as well with its sibling joints ordered otherwise.
fn check_siblings(chosen: Candidate, all: &[Candidate], context: &mut Context) {
    let is_isaac = |it: &Candidate| it.joint_order == Some(JointOrder::Isaac);
    let rival = cheapest(all, |it| is_isaac(it) && it.layout != chosen.layout);
    if is_isaac(&chosen) && rival.is_some_and(|it| it.score.cost < chosen.score.cost + DOUBT) {
        context.notes.add(
            "Isaac's order usually has sibling joints sorted by name, but some files keep the \
             model's order, and its motion does not show which; to be sure, name its joints, as \
             in a CSV's header row",
        );
    }
}

/// How much cheaper a rival must be if its quaternion order or up axis is not the default's.
fn root_margin(rival: &Candidate, default: &Candidate) -> f32 {
    let from = default.score;
    let to = rival.score;
    let quat = match (from.is_on_feet, to.is_on_feet) {
        _ if rival.quat == default.quat => 0.0,
        (true, false) => f32::INFINITY,
        (false, false) if from.is_in_air => 2.5,
        (false, false) => 3.0,
        (false, true) if to.is_low => 3.0,
        (false, true) if !from.is_in_air => 2.0,
        _ if !to.is_on_floor => 1.5,
        _ => ORDER_MARGIN,
    };
    // A robot that lies with Z up is seldom placed so that it also stands on a floor at Y = 0.
    let up = match (from.is_on_feet, to.is_on_feet) {
        _ if rival.world.up == default.world.up => 0.0,
        (false, true) if to.is_on_floor => 0.75,
        (true, true) if to.is_on_floor => 1.25,
        (_, true) => 3.0,
        (false, false) if to.is_on_floor && !from.is_on_floor => 3.75,
        (_, false) => f32::INFINITY,
    };
    quat + up
}

fn cheapest(candidates: &[Candidate], among: impl Fn(&Candidate) -> bool) -> Option<Candidate> {
    let chosen = candidates.iter().filter(|it| among(it));
    chosen.min_by(|a, b| a.score.cost.total_cmp(&b.score.cost)).copied()
}

fn is_cheapest(candidates: &[Candidate], among: impl Fn(&Candidate) -> bool) -> bool {
    cheapest(candidates, |_| true).is_some_and(|it| among(&it))
}

/// Keeps only the candidates in the order that the user gave, unless that is for other files.
fn keep_given<T: Order>(
    candidates: &mut Vec<Candidate>,
    order: impl Fn(&Candidate) -> Option<T>,
    context: &mut Context,
) {
    let Some(given) = T::given(context.options) else { return };
    let agrees = order(&best(candidates)) == Some(given);
    if context.weigh(T::OPTION, agrees, message!("it needs {}", given.other().hint())) {
        candidates.retain(|it| order(it) == Some(given));
    }
}

fn note_changes(chosen: Candidate, default: &Candidate, context: &mut Context) {
    let mut changes = Vec::new();
    if chosen.quat != default.quat {
        changes.push(chosen.quat.hint());
    }
    if let Some(order) = chosen.joint_order.filter(|_| chosen.layout != default.layout) {
        let is_variant = chosen.joint_order == default.joint_order;
        let variant =
            if is_variant { ", with siblings as another importer sorts them" } else { "" };
        changes.push(message!("{}{variant}", order.hint()));
    }
    if chosen.world.up != default.world.up {
        changes.push(Flag::Up.text(format!("{:?}", chosen.world.up).to_lowercase()));
    }
    if !changes.is_empty() {
        context.notes.add(message!(
            "its motion shows that it needs {}, so it was read that way ({} turns this off)",
            Message::join(changes, " and "),
            Flag::AsIs
        ));
    }
}
