//! Shapes that stand for a robot, made from its skeleton alone.
//!
//! Bones join link origins. A skeleton does not say where a hand, a foot or a head ends, so those
//! take their form from centres of mass and from the robot's size.

use glam::{Affine3A, Quat, Vec3};
use motiondeck_shared::skeleton::{Body, Skeleton};

use crate::windows::Pose;

// Radii, as shares of the skeleton's size.
const LEG: f32 = 0.040;
const ARM: f32 = 0.028;
const SPINE: f32 = 0.044;
const HEAD: Vec3 = Vec3::new(0.068, 0.060, 0.074);
const FOOT: Vec3 = Vec3::new(0.030, 0.030, 0.017);

/// What a shape is coloured as.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Paint {
    /// The robot's own left.
    Left,
    /// The robot's own right.
    Right,
    /// Trunk and head.
    Middle,
    /// The neck, and the visor that shows which way the robot faces.
    Trim,
}

/// An ellipsoid swept from one point to another, in the world.
#[derive(Clone, Copy, Debug)]
pub struct Capsule {
    /// The centres of its ends.
    pub ends: [Vec3; 2],
    /// Turns the ellipsoid's axes into the world's.
    pub rot: Quat,
    /// At the first end.
    pub radii: Vec3,
    /// The second end's size over the first's.
    pub taper: f32,
    /// Its colour.
    pub paint: Paint,
}

/// A point fixed in a body's frame.
#[derive(Clone, Copy, Debug)]
struct Anchor(usize, Vec3);

/// A [`Capsule`] on the skeleton. It turns with the body of its first end.
#[derive(Clone, Copy, Debug)]
struct Part {
    ends: [Anchor; 2],
    radii: Vec3,
    taper: f32,
    paint: Paint,
}

/// The shapes of one robot.
#[derive(Debug)]
pub struct Figure {
    parts: Vec<Part>,
    height: f32,
}

impl Figure {
    /// Gives any skeleton bones, and a humanoid a trunk, a head, hands and feet.
    pub fn new(skeleton: &Skeleton) -> Self {
        let anatomy = Anatomy::new(skeleton.bodies());
        let mut parts = vec![anatomy.hips()];
        for body in 0..anatomy.bodies.len() {
            parts.extend(anatomy.bone(body));
            parts.extend(anatomy.extremity(body));
        }
        if let Some(shoulders) = anatomy.shoulders() {
            parts.push(anatomy.chest(shoulders));
            parts.extend(anatomy.head(shoulders));
        }
        let rest = |Anchor(body, point)| anatomy.rest[body].transform_point3(point);
        let (low, high) = bounds(parts.iter().flat_map(|part| part.ends.map(rest)));
        Self { parts, height: (high - low).max_element().max(anatomy.size) + HEAD.z * anatomy.size }
    }

    /// The robot's largest extent at rest.
    pub fn height(&self) -> f32 {
        self.height
    }

    /// The shapes in a pose of this skeleton.
    pub fn capsules(&self, pose: &Pose) -> Vec<Capsule> {
        let place = |Anchor(body, point)| pose.body_pos[body] + pose.body_rot[body] * point;
        let capsule = |&Part { ends, radii, taper, paint }| Capsule {
            ends: ends.map(place),
            rot: pose.body_rot[ends[0].0],
            radii,
            taper,
            paint,
        };
        self.parts.iter().map(capsule).collect()
    }

    /// Where a camera should look: over the root, halfway up the shapes.
    pub fn centre(&self, pose: &Pose) -> Vec3 {
        let (low, high) = bounds(self.capsules(pose).iter().flat_map(|shape| shape.ends));
        pose.body_pos[0].with_z(f32::midpoint(low.z, high.z))
    }
}

/// A left and a right limb on one body.
#[derive(Clone, Copy)]
struct Girdle {
    /// Midway between the limbs.
    middle: Anchor,
    half_width: f32,
}

/// What can be told of each body from names and the rest pose.
struct Anatomy<'a> {
    bodies: &'a [Body],
    /// Root from body.
    rest: Vec<Affine3A>,
    sides: Vec<Paint>,
    /// The largest extent of the link origins.
    size: f32,
    lowest: f32,
}

impl<'a> Anatomy<'a> {
    fn new(bodies: &'a [Body]) -> Self {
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
        Self { bodies, rest, sides, size, lowest: low.z }
    }

    fn children(&self, body: usize) -> impl Iterator<Item = usize> {
        (body..self.bodies.len()).filter(move |&child| self.bodies[child].parent == Some(body))
    }

    fn rest_z(&self, body: usize) -> f32 {
        self.rest[body].translation.z
    }

    /// The first body of the limb that a body is in.
    fn limb_of(&self, body: usize) -> usize {
        match self.bodies[body].parent {
            Some(parent) if self.sides[parent] != Paint::Middle => self.limb_of(parent),
            _ => body,
        }
    }

    fn in_leg(&self, body: usize) -> bool {
        self.sides[body] != Paint::Middle && self.rest_z(self.limb_of(body)) < 0.05 * self.size
    }

    /// Limbs grow thinner towards their ends.
    fn radius(&self, body: usize) -> f32 {
        if self.sides[body] == Paint::Middle {
            return SPINE * self.size;
        }
        let reach = self.rest[body].translation.distance(self.rest[self.limb_of(body)].translation);
        (if self.in_leg(body) { LEG } else { ARM }) * (self.size - 0.65 * reach.min(self.size))
    }

    fn bone(&self, body: usize) -> Option<Part> {
        let parent = self.bodies[body].parent?;
        let starts_limb = self.sides[parent] != self.sides[body];
        let (radius, paint) = match self.sides[body] {
            _ if starts_limb => (self.radius(body), Paint::Middle),
            Paint::Middle if self.is_above_shoulders(body) => return None,
            side => (self.radius(parent), side),
        };
        let ends = [Anchor(parent, Vec3::ZERO), Anchor(body, Vec3::ZERO)];
        let taper = self.radius(body) / radius * if starts_limb { 0.9 } else { 1.0 };
        Some(Part { ends, radii: Vec3::splat(radius), taper, paint })
    }

    /// The hand or foot on a limb's last body.
    fn extremity(&self, body: usize) -> Option<Part> {
        let paint = self.sides[body];
        if paint == Paint::Middle || self.children(body).next().is_some() {
            return None;
        }
        let com = self.bodies[body].com.unwrap_or(Vec3::ZERO);
        if self.in_leg(body) && self.rest_z(body) < self.lowest + 0.1 * self.size {
            let forward = self.rest[body].inverse().transform_vector3(Vec3::X) * self.size;
            let ends = [com - 0.04 * forward, com + 0.07 * forward].map(|end| Anchor(body, end));
            return Some(Part { ends, radii: FOOT * self.size, taper: 1.0, paint });
        }
        let ends = [Anchor(body, 0.8 * com), Anchor(body, 1.4 * com)];
        let ends = if com.length() > 0.08 * self.size {
            [Anchor(body, Vec3::ZERO), ends[1]]
        } else {
            ends
        };
        Some(Part { ends, radii: Vec3::splat(1.15 * self.radius(body)), taper: 1.0, paint })
    }

    fn girdle(&self, body: usize) -> Option<Girdle> {
        let limb = |side| self.children(body).find(|&child| self.sides[child] == side);
        let [left, right] =
            [limb(Paint::Left)?, limb(Paint::Right)?].map(|limb| self.bodies[limb].pos);
        let half_width = (left.distance(right) / 2.0).clamp(0.06 * self.size, 0.11 * self.size);
        Some(Girdle { middle: Anchor(body, left.midpoint(right)), half_width })
    }

    fn shoulders(&self) -> Option<Girdle> {
        (1..self.bodies.len()).find_map(|body| self.girdle(body))
    }

    fn is_above_shoulders(&self, body: usize) -> bool {
        let on_chest = |parent| self.shoulders().is_some_and(|girdle| girdle.middle.0 == parent);
        self.bodies[body]
            .parent
            .is_some_and(|parent| on_chest(parent) || self.is_above_shoulders(parent))
    }

    fn hips(&self) -> Part {
        let legless = Girdle { middle: Anchor(0, Vec3::ZERO), half_width: SPINE * self.size };
        let Girdle { middle, half_width } = self.girdle(0).unwrap_or(legless);
        let radii = Vec3::new(0.058 * self.size, half_width + 0.02 * self.size, 0.05 * self.size);
        let ends = [Anchor(0, 0.85 * middle.1), Anchor(0, 0.3 * middle.1)];
        Part { ends, radii, taper: 0.85, paint: Paint::Middle }
    }

    fn chest(&self, Girdle { middle: Anchor(body, top), half_width }: Girdle) -> Part {
        let radii = Vec3::new(0.068 * self.size, 1.1 * half_width, 0.06 * self.size);
        let ends = [Anchor(body, 0.9 * top), Anchor(body, 0.2 * top)];
        Part { ends, radii, taper: 0.72, paint: Paint::Middle }
    }

    /// A neck, a skull and a visor: on the spine's last body, or on the chest if that is it.
    fn head(&self, Girdle { middle, .. }: Girdle) -> [Part; 3] {
        let on_top =
            |&body: &usize| self.sides[body] == Paint::Middle && self.is_above_shoulders(body);
        let highest = (0..self.bodies.len())
            .filter(on_top)
            .max_by(|&a, &b| self.rest_z(a).total_cmp(&self.rest_z(b)));
        let Anchor(body, centre) = match highest {
            Some(body) => Anchor(body, self.bodies[body].com.unwrap_or(Vec3::ZERO)),
            None => Anchor(middle.0, middle.1 + 0.14 * self.size * Vec3::Z),
        };
        let at = |x, y, z| Anchor(body, centre + Vec3::new(x, y, z) * self.size);
        let part =
            |ends, radii: Vec3, paint| Part { ends, radii: radii * self.size, taper: 1.0, paint };
        [
            part([middle, at(0.0, 0.0, 0.0)], Vec3::splat(0.026), Paint::Trim),
            part([at(0.0, 0.0, 0.0); 2], HEAD, Paint::Middle),
            part(
                [at(0.04, -0.018, 0.008), at(0.04, 0.018, 0.008)],
                Vec3::new(0.034, 0.034, 0.025),
                Paint::Trim,
            ),
        ]
    }
}

/// By name where that tells, or else by how far to the left the body rests.
fn side_of(name: &str, leftwards: f32) -> Paint {
    let name = name.to_lowercase();
    let says = |word: &str| name.contains(word) || name.split('_').any(|part| part == &word[..1]);
    match (says("left"), says("right")) {
        (true, false) => Paint::Left,
        (false, true) => Paint::Right,
        _ if leftwards > 0.03 => Paint::Left,
        _ if leftwards < -0.03 => Paint::Right,
        _ => Paint::Middle,
    }
}

fn bounds(points: impl Iterator<Item = Vec3>) -> (Vec3, Vec3) {
    points.fold((Vec3::MAX, Vec3::MIN), |(low, high), point| (low.min(point), high.max(point)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::body;

    /// A headless biped whose legs only their position tells apart, and its pose at rest.
    fn biped() -> (Figure, Pose) {
        let bodies = vec![
            body("pelvis", None, [0.0; 3]),
            body("thigh1", Some(0), [0.0, 0.1, -0.1]),
            body("foot1", Some(1), [0.0, 0.0, -0.7]),
            body("thigh2", Some(0), [0.0, -0.1, -0.1]),
            body("foot2", Some(3), [0.0, 0.0, -0.7]),
            body("torso", Some(0), [0.0, 0.0, 0.1]),
            body("L_Arm", Some(5), [0.0, 0.15, 0.3]),
            body("right_arm", Some(5), [0.0, -0.15, 0.3]),
        ];
        let mut body_pos: Vec<Vec3> = Vec::new();
        for body in &bodies {
            body_pos.push(body.parent.map_or(0.8 * Vec3::Z, |parent| body_pos[parent] + body.pos));
        }
        let pose = Pose { body_pos, body_rot: vec![Quat::IDENTITY; bodies.len()] };
        (Figure::new(&Skeleton::new("biped", bodies).unwrap()), pose)
    }

    #[test]
    fn every_link_origin_is_the_end_of_a_shape_whatever_the_pose() {
        let (figure, mut pose) = biped();
        pose.body_pos[2] += Vec3::new(0.3, 0.1, 0.2);
        pose.body_rot[1] = Quat::from_rotation_y(1.0);
        let ends: Vec<_> = figure.capsules(&pose).iter().flat_map(|shape| shape.ends).collect();
        assert!(pose.body_pos.iter().all(|origin| ends.contains(origin)));
    }

    #[test]
    fn left_and_right_are_the_robots_own() {
        let (figure, pose) = biped();
        for (paint, sign) in [(Paint::Left, 1.0), (Paint::Right, -1.0)] {
            let shapes = figure.capsules(&pose).into_iter().filter(|shape| shape.paint == paint);
            let offsets: Vec<_> = shapes.map(|shape| sign * shape.ends[1].y).collect();
            assert!(offsets.len() >= 3 && offsets.iter().all(|&y| y > 0.0), "{offsets:?}");
        }
    }

    #[test]
    fn a_headless_robot_gets_a_head_and_toes() {
        let (figure, pose) = biped();
        let (_, high) = bounds(figure.capsules(&pose).iter().flat_map(|shape| shape.ends));
        assert!(high.z > 1.3 && high.x > 0.05, "{high}");
    }

    #[test]
    fn a_lone_body_can_be_seen() {
        let lone = Skeleton::new("box", vec![body("box", None, [0.0; 3])]).unwrap();
        let pose = Pose { body_pos: vec![Vec3::ONE], body_rot: vec![Quat::IDENTITY] };
        let figure = Figure::new(&lone);
        assert!(!figure.capsules(&pose).is_empty() && figure.height() > 0.0);
        assert_eq!(figure.centre(&pose), Vec3::ONE);
    }
}
