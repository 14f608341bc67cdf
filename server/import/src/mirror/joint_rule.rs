//! How a joint's values in a mirror follow from its partner's in the original.

use glam::Vec3;
use motiondeck_shared::rotation::{exp, log};
use motiondeck_shared::skeleton::{Dof, Joint};

use super::reflection::Reflection;

/// The cosine of the largest angle between paired joints' axes, which is 2 degrees.
const MIN_ALIGNMENT: f32 = 0.9994;
/// Paired joints' limits may differ by this many radians without a note.
const LIMIT_TOLERANCE: f32 = 0.02;

/// `from` is the first dof of the joint's partner.
#[derive(Clone, Copy)]
pub enum JointRule {
    /// For a hinge or a slide.
    Scalar { from: usize, sign: f32, offset: f32 },
    /// `outer` maps the partner's frame to the joint's before they turn, and `own` after.
    Ball { from: usize, outer: Reflection, own: Reflection },
}

impl JointRule {
    /// `None` unless the two joints are of one kind, and their axes are reflections of each other.
    pub fn new(
        ours: &Joint,
        theirs: &Joint,
        from: usize,
        outer: Reflection,
        own: Reflection,
    ) -> Option<Self> {
        use Joint::{Ball, Hinge, Slide};
        let (alignment, rest, their_rest) = match (ours, theirs) {
            (Ball { .. }, Ball { .. }) => return Some(Self::Ball { from, outer, own }),
            (Hinge { axis, reference, .. }, Hinge { axis: other, reference: theirs, .. }) => {
                (axis.dot(outer.spin(*other)), reference, theirs)
            }
            (Slide { axis, reference, .. }, Slide { axis: other, reference: theirs, .. }) => {
                (axis.dot(outer.vector(*other)), reference, theirs)
            }
            _ => return None,
        };
        let sign = alignment.signum();
        let offset = rest - sign * their_rest;
        (alignment.abs() >= MIN_ALIGNMENT).then_some(Self::Scalar { from, sign, offset })
    }

    /// Whether the rule takes the partner's limits to the joint's own, where both have any.
    pub fn keeps_limits(self, ours: &Dof, theirs: &Dof) -> bool {
        let (Some([low, high]), Some(theirs), Self::Scalar { sign, offset, .. }) =
            (ours.range, theirs.range, self)
        else {
            return true;
        };
        let [first, second] = theirs.map(|limit| sign * limit + offset);
        (first.min(second) - low).abs().max((first.max(second) - high).abs()) <= LIMIT_TOLERANCE
    }

    /// Appends the joint's values, given one frame of the original's.
    pub fn push_pos(self, original: &[f32], out: &mut Vec<f32>) {
        match self {
            Self::Scalar { from, sign, offset } => out.push(sign * original[from] + offset),
            Self::Ball { from, outer, own } if outer != own => {
                out.extend(log(outer.rotation(exp(&original[from..]), own)).to_array());
            }
            Self::Ball { .. } => self.push_change(original, out),
        }
    }

    /// [`Self::push_pos`] for rates, and for steps away from a symmetric pose.
    pub fn push_change(self, original: &[f32], out: &mut Vec<f32>) {
        match self {
            Self::Scalar { from, sign, .. } => out.push(sign * original[from]),
            Self::Ball { from, own, .. } => {
                out.extend(own.spin(Vec3::from_slice(&original[from..])).to_array());
            }
        }
    }
}
