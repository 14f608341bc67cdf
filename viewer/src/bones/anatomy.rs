//! Tells legs, arms, trunk and head apart by names and the rest pose, and gives each a shape.
//!
//! Bare numbers are proportions chosen by eye: fractions of [`Anatomy::size`].

use std::iter::successors;

use glam::{Affine3A, Vec3};
use motiondeck_shared::skeleton::{Body, Joint};

use super::{Anchor, BoneModel, Capsule, Paint, bounds, named_side};

const LEG_RADIUS: f32 = 0.046;
const ARM_RADIUS: f32 = 0.030;
const SPINE_RADIUS: f32 = 0.05;
const HEAD_RADII: Vec3 = Vec3::new(0.068, 0.060, 0.076);
const SOLE_RADII: Vec3 = Vec3::new(0.028, 0.031, 0.016);

/// A left and a right limb on one body.
#[derive(Clone, Copy)]
struct Girdle {
    /// Midway between the limbs.
    middle: Anchor,
    half_width: f32,
}

pub struct Anatomy<'a> {
    bodies: &'a [Body],
    /// Each body's rest pose, in the root's frame.
    rest: Vec<Affine3A>,
    sides: Vec<Paint>,
    lowest: f32,
    /// The height of the shoulders, or without them the largest extent of the link origins.
    size: f32,
    shoulders: Option<Girdle>,
}

impl<'a> Anatomy<'a> {
    pub fn new(bodies: &'a [Body]) -> Self {
        let mut rest: Vec<Affine3A> = Vec::new();
        for body in bodies {
            let local = Affine3A::from_rotation_translation(body.rot, body.pos);
            rest.push(body.parent.map_or(Affine3A::IDENTITY, |parent| rest[parent] * local));
        }
        let (low, high) = bounds(rest.iter().map(|frame| frame.translation.into()));
        let size = (high - low).max_element().max(0.2);
        let mut sides: Vec<Paint> = Vec::new();
        for (body, frame) in bodies.iter().zip(&rest) {
            sides.push(match body.parent.map(|parent| sides[parent]) {
                None => Paint::Middle,
                Some(Paint::Middle) => side_of(&body.name, frame.translation.y / size),
                Some(limb) => limb,
            });
        }
        let mut anatomy = Self { bodies, rest, sides, lowest: low.z, size, shoulders: None };
        let mut girdles = (1..bodies.len()).filter_map(|body| anatomy.girdle(body));
        if let Some(shoulders) = girdles.find(|girdle| anatomy.at_rest(girdle.middle).z > 0.0) {
            anatomy.size = (anatomy.at_rest(shoulders.middle).z - low.z).max(size / 2.0);
            anatomy.shoulders = Some(shoulders);
        }
        anatomy
    }

    pub fn model(&self) -> BoneModel {
        let mut parts = vec![self.hips()];
        for body in 0..self.bodies.len() {
            if self.is_foot(body) {
                parts.extend(self.foot(body));
            } else if self.ancestors(body).any(|ancestor| self.is_foot(ancestor)) {
                continue;
            } else {
                parts.extend(self.hand(body));
            }
            parts.extend(self.bone(body));
            parts.extend(self.joint(body));
        }
        if let Some(shoulders) = self.shoulders {
            parts.push(self.chest(shoulders));
            parts.extend(self.head(shoulders));
        }
        let (low, high) = bounds(parts.iter().flat_map(|it| it.ends).map(|end| self.at_rest(end)));
        let thickness = parts.iter().map(|it| it.radii.max_element()).fold(0.0, f32::max);
        BoneModel { height: (high - low).max_element() + thickness, capsules: parts }
    }

    fn at_rest(&self, Anchor(body, point): Anchor) -> Vec3 {
        self.rest[body].transform_point3(point)
    }

    /// Fixes a point of the rest pose to a body.
    fn anchor(&self, body: usize, at_rest: Vec3) -> Anchor {
        Anchor(body, self.rest[body].inverse().transform_point3(at_rest))
    }

    fn origin(&self, body: usize) -> Vec3 {
        self.rest[body].translation.into()
    }

    fn com(&self, body: usize) -> Anchor {
        Anchor(body, self.bodies[body].com.unwrap_or(Vec3::ZERO))
    }

    /// The direction of the bone that ends at a body, in that body's frame.
    fn onwards(&self, body: usize) -> Vec3 {
        (self.bodies[body].rot.inverse() * self.bodies[body].pos).normalize_or_zero()
    }

    fn ancestors(&self, body: usize) -> impl Iterator<Item = usize> {
        successors(self.bodies[body].parent, |&body| self.bodies[body].parent)
    }

    fn descendants(&self, body: usize) -> impl Iterator<Item = usize> {
        (body + 1..self.bodies.len())
            .take_while(move |&later| self.bodies[later].parent >= Some(body))
    }

    fn girdle(&self, body: usize) -> Option<Girdle> {
        let limb = |side| {
            let mut limbs = self.descendants(body).filter(|&limb| self.sides[limb] == side);
            limbs.find(|&limb| self.bodies[limb].parent == Some(body))
        };
        let [left, right] =
            [limb(Paint::Left)?, limb(Paint::Right)?].map(|limb| self.bodies[limb].pos);
        let half_width = (left.distance(right) / 2.0).clamp(0.06 * self.size, 0.095 * self.size);
        Some(Girdle { middle: Anchor(body, left.midpoint(right)), half_width })
    }

    /// The thickness of a body's bone. Limbs grow thinner towards their ends.
    fn radius(&self, body: usize) -> f32 {
        if self.sides[body] == Paint::Middle {
            return SPINE_RADIUS * self.size;
        }
        let limb = self.ancestors(body).filter(|&above| self.sides[above] != Paint::Middle);
        let start = self.origin(limb.last().unwrap_or(body));
        let radius = if start.z < 0.05 * self.size { LEG_RADIUS } else { ARM_RADIUS };
        radius * (self.size - 0.8 * start.distance(self.origin(body)).min(self.size))
    }

    fn is_foot(&self, body: usize) -> bool {
        let moves = |body: usize| !self.bodies[body].joints.is_empty();
        self.sides[body] != Paint::Middle
            && self.origin(body).z < self.lowest + 0.1 * self.size
            && moves(body)
            && !self.descendants(body).any(moves)
    }

    fn is_above_shoulders(&self, body: usize) -> bool {
        let on_chest = |Girdle { middle, .. }| self.ancestors(body).any(|above| above == middle.0);
        self.sides[body] == Paint::Middle && self.shoulders.is_some_and(on_chest)
    }

    fn bone(&self, body: usize) -> Option<Capsule> {
        let parent = self.bodies[body].parent.filter(|_| !self.is_above_shoulders(body))?;
        let ends = [Anchor(parent, Vec3::ZERO), Anchor(body, Vec3::ZERO)];
        let near = self.radius(parent);
        let far = self.radius(body);
        Some(if self.sides[parent] == self.sides[body] {
            Capsule { taper: far / near, ..Capsule::round(ends, near, self.sides[body]) }
        } else {
            Capsule::round(ends, 0.8 * far, Paint::Middle)
        })
    }

    /// A ball where a limb bends, but not where it only twists.
    fn joint(&self, body: usize) -> Option<Capsule> {
        let ends = [Anchor(body, Vec3::ZERO); 2];
        let along = self.onwards(body);
        let mut joints = self.bodies[body].joints.iter();
        let bends = self.sides[body] != Paint::Middle
            && joints.any(|joint| match joint {
                Joint::Hinge { axis, .. } => axis.dot(along).abs() < 0.9,
                other => matches!(other, Joint::Ball { .. }),
            });
        bends.then(|| Capsule::round(ends, 1.14 * self.radius(body), Paint::Trim))
    }

    /// A hand on a limb's last body, around its centre of mass.
    fn hand(&self, body: usize) -> Option<Capsule> {
        let paint = self.sides[body];
        let Anchor(_, com) = self.com(body);
        // With no centre of mass to go by, the limb carries straight on.
        let onwards = self.onwards(body);
        let tip =
            if com.length() < 0.02 * self.size { 0.02 * self.size * onwards } else { 1.3 * com };
        let ends = [Anchor(body, Vec3::ZERO), Anchor(body, tip)];
        let hand = Capsule { taper: 1.25, ..Capsule::round(ends, self.radius(body), paint) };
        (paint != Paint::Middle && self.descendants(body).next().is_none()).then_some(hand)
    }

    /// A sole and an instep. The sole spans the fixed bodies that mark heel and toe, if any do.
    fn foot(&self, body: usize) -> [Capsule; 2] {
        let radii = SOLE_RADII * self.size;
        let (low, high) = bounds(self.descendants(body).map(|marker| self.origin(marker)));
        let ankle = self.origin(body);
        let com = self.at_rest(self.com(body));
        let sole = if high.x > ankle.x + 2.0 * radii.x {
            let ends = [low.x.min(ankle.x - 0.04 * self.size) + radii.x, high.x - radii.x];
            ends.map(|x| Vec3::new(x, ankle.y, low.z + radii.z))
        } else {
            [-0.05, 0.07].map(|x| com + x * self.size * Vec3::X)
        };
        let [heel, toe] = sole.map(|point| self.anchor(body, point));
        let paint = self.sides[body];
        let thick = self.radius(body);
        let instep = [Anchor(body, Vec3::ZERO), toe];
        [
            Capsule { ends: [heel, toe], radii, taper: 1.0, paint },
            Capsule { taper: 0.8 * radii.z / thick, ..Capsule::round(instep, thick, paint) },
        ]
    }

    fn hips(&self) -> Capsule {
        let legless = Girdle { middle: Anchor(0, Vec3::ZERO), half_width: self.radius(0) };
        let Girdle { middle, half_width } = self.girdle(0).unwrap_or(legless);
        let radii = Vec3::new(0.06 * self.size, half_width + 0.025 * self.size, 0.05 * self.size);
        let ends = [Anchor(0, 0.75 * middle.1), Anchor(0, 0.2 * middle.1)];
        Capsule { ends, radii, taper: 0.88, paint: Paint::Middle }
    }

    /// The chest, from the shoulders down to the first body of the spine that is well below them.
    fn chest(&self, Girdle { middle, half_width }: Girdle) -> Capsule {
        let top = self.at_rest(middle);
        let up = self.size * Vec3::Z;
        let mut spine = [middle.0].into_iter().chain(self.ancestors(middle.0));
        let waist = spine.find(|&body| self.origin(body).z < top.z - 0.15 * self.size).unwrap_or(0);
        let ends = [
            self.anchor(middle.0, top - 0.028 * up),
            self.anchor(waist, self.origin(waist) + 0.06 * up),
        ];
        let radii = Vec3::new(0.07 * self.size, half_width, 0.06 * self.size);
        Capsule { ends, radii, taper: 0.76, paint: Paint::Middle }
    }

    /// A neck, a skull and a visor: on the body whose name contains "head", or else on top of the spine.
    fn head(&self, Girdle { middle, .. }: Girdle) -> [Capsule; 3] {
        let above: Vec<_> =
            (0..self.bodies.len()).filter(|&body| self.is_above_shoulders(body)).collect();
        let named =
            above.iter().find(|&&body| self.bodies[body].name.to_lowercase().contains("head"));
        let body = named.or(above.last()).map_or(middle.0, |&body| body);
        let size = self.size;
        let lowest = self.at_rest(middle) + 0.128 * size * Vec3::Z;
        let centre =
            Some(self.at_rest(self.com(body))).filter(|com| com.z > lowest.z).unwrap_or(lowest);
        let at = |x, y, z| self.anchor(body, centre + Vec3::new(x, y, z) * size);
        let part =
            |ends, radii: Vec3, paint| Capsule { ends, radii: radii * size, taper: 1.0, paint };
        [
            part([middle, at(0.0, 0.0, 0.0)], Vec3::splat(0.026), Paint::Trim),
            part([at(0.0, 0.0, 0.0); 2], HEAD_RADII, Paint::Middle),
            part([at(0.026, 0.0, 0.008); 2], Vec3::new(0.051, 0.056, 0.034), Paint::Trim),
        ]
    }
}

/// A body's side: from its name if that says, or else from how far to the left the body rests.
fn side_of(name: &str, leftwards: f32) -> Paint {
    match named_side(name) {
        Some(side) => side,
        _ if leftwards > 0.03 => Paint::Left,
        _ if leftwards < -0.03 => Paint::Right,
        _ => Paint::Middle,
    }
}
