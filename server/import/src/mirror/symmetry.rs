//! Finding which bodies and joints of a skeleton are each other's reflections.
//!
//! Only geometry decides. From the root down, the children of two paired bodies are paired by how
//! well their subtrees lie on each other once one is reflected.

use std::cmp::Reverse;

use glam::Vec3;
use itertools::iproduct;
use motiondeck_shared::error::Flag;
use motiondeck_shared::message;
use motiondeck_shared::skeleton::{Body, Joint, Skeleton};

use super::joint_rule::JointRule;
use super::reflection::Reflection;
use crate::diagnostic::Diagnostic;

/// How many metres a bone may be from the reflection of its partner.
const MAX_GAP: f32 = 0.05;
/// A gap of fewer metres than this is the rounding of a model's numbers.
const ROUNDING: f32 = 1e-3;
/// The root's axes, in the order to try them. Most robots have y to their left.
const ROOT_AXES: [usize; 3] = [1, 0, 2];

/// The left-right symmetry of a skeleton.
pub struct Symmetry {
    /// By body. A fixed body with nothing opposite it, such as a camera, has none.
    pub(super) partners: Vec<Option<Partner>>,
    pub(super) joints: Vec<JointRule>,
    /// Where the skeleton falls short of symmetry.
    pub(super) notes: Vec<Diagnostic>,
}

/// The body whose motion another one takes. A body in the middle is its own partner.
#[derive(Clone, Copy)]
pub(super) struct Partner {
    pub index: usize,
    /// From the partner's frame to the body's.
    pub frame: Reflection,
    /// The same for their rest poses. Only a ball can make the two differ.
    rest_frame: Reflection,
    /// The metres between the body's bone and the reflection of the partner's.
    pub gap: f32,
}

impl Symmetry {
    /// Fails, and says why, if the skeleton's joints do not pair.
    pub fn of(skeleton: &Skeleton) -> Result<Self, Diagnostic> {
        if !skeleton.has_kinematics() {
            let why = "its joints are unknown, so they cannot be paired; pass the model with";
            return Err(Diagnostic::new(message!("{why} {}", Flag::Robot)));
        }
        let has_balls = skeleton.balls().next().is_some();
        let searches = [false, true].into_iter().filter(|&fits_frames| has_balls || !fits_frames);
        let searches =
            Vec::from_iter(searches.map(|fits_frames| Search::new(skeleton, fits_frames)));
        let attempts =
            iproduct!(&searches, ROOT_AXES).filter_map(|(search, axis)| search.attempt(axis));
        // A flat figure is also symmetric from front to back, but that swaps fewer bodies. In a
        // quadruped it swaps as many, and then the notes on the joints' limits decide.
        let faults =
            |found: &Result<Self, _>| found.as_ref().map_or(usize::MAX, |it| it.notes.len());
        let best = attempts.min_by_key(|(swaps, found)| (Reverse(*swaps), faults(found)));
        best.expect("the first axis always counts").1.map_err(|why| {
            let name = skeleton.name();
            Diagnostic::new(message!(
                "the joints of `{name}` do not pair, as {why}; pass a symmetric model, or leave {} \
                 out",
                Flag::Mirror
            ))
        })
    }
}

/// Some bodies with their partners, and the metres by which they miss each other in all.
#[derive(Default)]
struct Pairing {
    pairs: Vec<(usize, Partner)>,
    cost: f32,
}

struct Search<'a> {
    bodies: &'a [Body],
    children: Vec<Vec<usize>>,
    /// For each body, whether it or one below it has a joint.
    moves: Vec<bool>,
    /// Whether each ball's frame is fitted to its own bones. Animation rigs need this: they point
    /// every bone along one axis, and so have no symmetric rest pose.
    fits_frames: bool,
}

impl<'a> Search<'a> {
    fn new(skeleton: &'a Skeleton, fits_frames: bool) -> Self {
        let bodies = skeleton.bodies();
        let mut children = vec![Vec::new(); bodies.len()];
        let mut moves = Vec::from_iter(bodies.iter().map(|body| !body.joints.is_empty()));
        for (index, body) in bodies.iter().enumerate().rev() {
            if let Some(parent) = body.parent {
                children[parent].insert(0, index);
                moves[parent] |= moves[index];
            }
        }
        Self { bodies, children, moves, fits_frames }
    }

    /// Reflects one axis of the root's frame. Gives how many bodies that swaps, and what comes of it.
    /// Only the usual axis counts if it swaps none, as in a single chain.
    fn attempt(&self, axis: usize) -> Option<(usize, Result<Symmetry, String>)> {
        let frame = Reflection::AXES[axis];
        let root = Partner { index: 0, frame, rest_frame: frame, gap: 0.0 };
        let pairs = self.pair_below(0, root).pairs;
        let is_swap = |(body, it): &&(usize, Partner)| it.index != *body && it.gap <= MAX_GAP;
        let swaps = pairs.iter().filter(is_swap).count();
        (swaps > 0 || axis == ROOT_AXES[0]).then(|| (swaps, self.symmetry(&pairs)))
    }

    /// Pairs everything below two bodies that are partners.
    fn pair_below(&self, body: usize, partner: Partner) -> Pairing {
        let is_middle = body == partner.index;
        let mut candidates = Vec::new();
        for (&ours, &theirs) in iproduct!(&self.children[body], &self.children[partner.index]) {
            if self.moves[ours] != self.moves[theirs] || (is_middle && ours > theirs) {
                continue;
            }
            let child = self.partner_of(ours, theirs, partner.frame);
            if self.moves[ours] || child.gap <= MAX_GAP {
                candidates.push((
                    child.gap > MAX_GAP,
                    [ours, theirs],
                    self.pair_below(ours, child),
                ));
            }
        }
        // Children that lie on each other come first, whatever is wrong further down.
        candidates.sort_by(|a, b| a.0.cmp(&b.0).then(a.2.cost.total_cmp(&b.2.cost)));

        let mut all = Pairing { pairs: vec![(body, partner)], cost: partner.gap };
        let mut taken = Vec::new();
        for (_, both, Pairing { pairs, cost }) in candidates {
            if both.iter().all(|child| !taken.contains(child)) {
                taken.extend(both);
                all.pairs.extend(pairs);
                all.cost += cost;
            }
        }
        let children = self.children[body].iter().chain(&self.children[partner.index]);
        let left_over = children.filter(|&child| self.moves[*child] && !taken.contains(child));
        all.cost += left_over.map(|&it| MAX_GAP + self.bodies[it].pos.length()).sum::<f32>();
        all
    }

    /// Takes `index` as the partner of `body`. `outer` is the reflection between their parents.
    fn partner_of(&self, body: usize, index: usize, outer: Reflection) -> Partner {
        let ours = &self.bodies[body];
        let theirs = &self.bodies[index];
        let rest_frame = outer.between(theirs.rot, ours.rot);
        let anchors = ours.joints.iter().map(anchor).zip(theirs.joints.iter().map(anchor));
        let gaps = anchors.map(|(ours, theirs)| ours.distance(rest_frame.vector(theirs)));
        let gap = gaps.fold(ours.pos.distance(outer.vector(theirs.pos)), f32::max);
        let is_free = matches!(ours.joints.last(), Some(Joint::Ball { anchor: Vec3::ZERO, .. }));
        let mut frame = rest_frame;
        if self.fits_frames && is_free {
            // Where a single bone leaves the choice open, rigs mostly negate all three axes.
            let inversion = (body != index).then_some(Reflection::INVERSION);
            for other in inversion.into_iter().chain(Reflection::AXES) {
                if self.misfit(body, index, other) + ROUNDING < self.misfit(body, index, frame) {
                    frame = other;
                }
            }
        }
        Partner { index, frame, rest_frame, gap }
    }

    /// How far a body's children are, in all, from the nearest reflections of its partner's. A child
    /// that lies on itself counts as a poor fit, so that a pelvis takes the plane that swaps its legs.
    fn misfit(&self, body: usize, partner: usize, frame: Reflection) -> f32 {
        let gap = |ours: usize, theirs: usize| {
            let gap = self.bodies[ours].pos.distance(frame.vector(self.bodies[theirs].pos));
            if ours == theirs { gap + MAX_GAP } else { gap }
        };
        let nearest =
            |&ours: &usize| self.children[partner].iter().map(|&it| gap(ours, it)).reduce(f32::min);
        self.children[body].iter().filter_map(nearest).sum()
    }

    /// Checks that every moving body has a partner near enough, with the same joints.
    fn symmetry(&self, pairs: &[(usize, Partner)]) -> Result<Symmetry, String> {
        let mut partners = vec![None; self.bodies.len()];
        for &(body, it) in pairs {
            let frame = it.frame.inverse();
            let rest_frame = it.rest_frame.inverse();
            partners[it.index] = Some(Partner { index: body, frame, rest_frame, ..it });
            partners[body] = Some(it);
        }
        let mut moving = Vec::new();
        for (index, body) in self.bodies.iter().enumerate().filter(|it| self.moves[it.0]) {
            let partner =
                partners[index].ok_or_else(|| format!("nothing is opposite `{}`", body.name))?;
            moving.push((body, partner));
        }
        let mut notes = Vec::new();
        // Of equal gaps this takes the first, which is mostly the left side's.
        if let Some(&(body, partner)) = moving.iter().min_by(|a, b| b.1.gap.total_cmp(&a.1.gap)) {
            if partner.gap > MAX_GAP {
                return Err(self.describe_gap(body, partner));
            } else if partner.gap > ROUNDING {
                let gap = self.describe_gap(body, partner);
                notes.push(format!("mirrors are not exact, as the model is not symmetric: {gap}"));
            }
        }
        let (joints, limit_note) = self.joint_rules(&moving)?;
        notes.extend(limit_note);
        if self.fits_frames {
            let note =
                "the rest pose is not symmetric, so the twist of a mirror's bones is inferred";
            notes.push(note.into());
        }
        Ok(Symmetry { partners, joints, notes: notes.iter().map(Diagnostic::new).collect() })
    }

    /// The rules for these bodies' joints, with a note on the first whose limits do not match.
    fn joint_rules(
        &self,
        pairs: &[(&Body, Partner)],
    ) -> Result<(Vec<JointRule>, Option<String>), String> {
        let mut rules = Vec::new();
        let mut note = None;
        for &(body, Partner { index, frame, rest_frame, .. }) in pairs {
            let other = &self.bodies[index];
            if body.joints.len() != other.joints.len() {
                return Err(format!("`{}` and `{}` have unlike joints", body.name, other.name));
            }
            let earlier_joints = self.bodies[..index].iter().flat_map(|body| &body.joints);
            let mut from = earlier_joints.flat_map(Joint::dofs).count();
            for (ours, theirs) in body.joints.iter().zip(&other.joints) {
                let [dof, their_dof] = [ours, theirs].map(|joint| &joint.dofs()[0]);
                let name = &dof.name;
                let other = || quote_other(name, &their_dof.name);
                let own = if body.joints.last() == Some(ours) { frame } else { rest_frame };
                let rule =
                    JointRule::new(ours, theirs, from, rest_frame, own).ok_or_else(|| {
                        format!("`{name}` does not move as a reflection of {}", other())
                    })?;
                if note.is_none() && !rule.keeps_limits(dof, their_dof) {
                    let why =
                        format!("`{name}` has other limits than the reflection of {}", other());
                    note = Some(format!("mirrors may pass joint limits, as {why}"));
                }
                rules.push(rule);
                from += theirs.dofs().len();
            }
        }
        Ok((rules, note))
    }

    fn describe_gap(&self, body: &Body, partner: Partner) -> String {
        let other = quote_other(&body.name, &self.bodies[partner.index].name);
        format!("`{}` is {:.1} cm from the reflection of {other}", body.name, 100.0 * partner.gap)
    }
}

/// How a sentence about `name` refers to its partner.
fn quote_other(name: &str, other: &str) -> String {
    if other == name { "itself".into() } else { format!("`{other}`") }
}

fn anchor(joint: &Joint) -> Vec3 {
    match *joint {
        Joint::Hinge { anchor, .. } | Joint::Ball { anchor, .. } => anchor,
        Joint::Slide { .. } | Joint::Unplaced { .. } => Vec3::ZERO,
    }
}
