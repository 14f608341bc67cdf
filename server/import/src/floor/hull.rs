//! A robot's surface as the few spheres that can first touch a floor.

use glam::{Vec2, Vec3};
use itertools::Itertools;
use motiondeck_shared::motion::Track;
use motiondeck_shared::shape::{Shape, Solid, Visuals, cube_directions, extreme_points};
use motiondeck_shared::skeleton::Skeleton;

/// Any point that is within this of the lowest, in metres, may be the one that carries the robot.
/// In retargeted motion, a swinging foot often dips well below the standing one.
const BAND: f32 = 0.08;
/// With no shape to go by, a body's surface is somewhere within this of its origin.
const UNKNOWN_REACH: f32 = 0.1;
/// The likeliest radius there, as a share of the bone that leads to it. That makes 6 cm of a
/// human's ankle and 2 cm of a toe, and suits robots of any size.
const RADIUS_PER_BONE: f32 = 0.15;
/// The likeliest radius in a skeleton that does not know its bones.
const USUAL_RADIUS: f32 = 0.04;

/// A robot's surface, from visible and colliding shapes alike.
pub struct Hull(Vec<Part>);

/// The spheres that stand for one body's surface.
struct Part {
    body: usize,
    spheres: Vec<Sphere>,
    /// No sphere is farther than this from the body's origin.
    reach: f32,
}

/// A sphere on a body, whose radius may be known only roughly.
struct Sphere {
    centre: Vec3,
    radius: f32,
    min_radius: f32,
    max_radius: f32,
}

impl Sphere {
    fn exact(centre: Vec3, radius: f32) -> Self {
        Self { centre, radius, min_radius: radius, max_radius: radius }
    }
}

/// The lowest parts of a robot in one frame. Heights are in metres above z = 0.
pub struct Underside {
    /// The likeliest height of the lowest point.
    pub height: f32,
    /// A lower bound on that height, and the body that sets it.
    pub clearance: (f32, usize),
    /// A lower bound on that point's depth, and the body that sets it.
    pub depth: (f32, usize),
    /// The points that may carry the robot. The lowest is among them.
    pub points: Vec<Point>,
}

/// A point of a body's surface.
pub struct Point {
    pub body: usize,
    /// Its height above the lowest point.
    pub rise: f32,
    /// Whether that height rests on a guess at the body's shape.
    pub is_guess: bool,
    /// Its position and velocity along the floor.
    pub pos: Vec2,
    pub vel: Vec2,
}

impl Underside {
    /// The point with the least cost.
    pub fn best(&self, cost: impl Fn(&Point) -> f32) -> &Point {
        let best = self.points.iter().min_by(|a, b| cost(a).total_cmp(&cost(b)));
        best.expect("some point is the lowest")
    }

    /// The point that slips least. Rolling and pivoting leave one point still.
    pub fn stillest(&self) -> &Point {
        self.best(|point| point.vel.length_squared())
    }
}

impl Hull {
    /// A body's origin stands in if all its shapes are missing meshes, or if the robot has no shapes.
    pub fn new(visuals: &Visuals, skeleton: &Skeleton) -> Self {
        let bodies = 0..skeleton.bodies().len();
        let shapes = |body| visuals.shapes.iter().filter(move |it| usize::from(it.body) == body);
        let known = |body| shapes(body).flat_map(|shape| spheres(shape, visuals)).collect_vec();
        let mut spheres = bodies.clone().map(known).collect_vec();
        let first_of_flesh = first_fork(skeleton).unwrap_or(0);
        for body in bodies {
            let is_unknown = match visuals.shapes.is_empty() {
                true => body >= first_of_flesh,
                false => spheres[body].is_empty() && shapes(body).next().is_some(),
            };
            if is_unknown {
                let has_sole = children(skeleton, body).any(|child| !spheres[child].is_empty());
                spheres[body].push(guess(skeleton, body, has_sole));
            }
        }
        let part = |(body, spheres): (usize, Vec<Sphere>)| {
            let reaches = spheres.iter().map(|it| it.centre.length() + it.max_radius);
            Some(Part { body, reach: reaches.reduce(f32::max)?, spheres })
        };
        Self(spheres.into_iter().enumerate().filter_map(part).collect())
    }

    /// The underside in a frame, with velocities from frame `before` to frame `after`.
    pub(super) fn underside(
        &self,
        tracks: &[Track],
        frame: usize,
        [before, after]: [usize; 2],
        fps: f32,
    ) -> Underside {
        let origin = |part: &Part| tracks[part.body].pos[frame].z;
        let up = |body: usize| tracks[body].rot[frame].conjugate() * Vec3::Z;
        let ceiling = self.0.iter().map(|it| origin(it) + it.reach).fold(f32::MAX, f32::min);
        let may_be_low = |part: &&Part| origin(part) - part.reach <= ceiling + BAND;
        // Each sphere's body, and the height of its centre.
        let mut placed = Vec::new();
        for part in self.0.iter().filter(may_be_low) {
            let up = up(part.body);
            for sphere in &part.spheres {
                placed.push((part.body, sphere, origin(part) + up.dot(sphere.centre)));
            }
        }
        let lowest = |radius: fn(&Sphere) -> f32| {
            let heights = placed.iter().map(|&(body, it, centre)| (centre - radius(it), body));
            heights.min_by(|a, b| a.0.total_cmp(&b.0)).expect("a hull has a sphere")
        };
        let (height, _) = lowest(|it| it.radius);
        let (highest_possible, deepest) = lowest(|it| it.min_radius);

        let point = |&(body, sphere, centre): &(usize, &Sphere, f32)| {
            let rise = centre - sphere.radius - height;
            (rise <= BAND).then(|| {
                // The bottom of a rolling sphere is still, though its centre moves.
                let bottom = sphere.centre - sphere.radius * up(body);
                let at = |frame: usize| tracks[body].pos[frame] + tracks[body].rot[frame] * bottom;
                let vel =
                    (at(after) - at(before)).truncate() * fps / (after - before).max(1) as f32;
                Point {
                    body,
                    rise,
                    is_guess: sphere.radius > sphere.min_radius,
                    pos: at(frame).truncate(),
                    vel,
                }
            })
        };
        Underside {
            height,
            clearance: lowest(|it| it.max_radius),
            depth: (-highest_possible, deepest),
            points: placed.iter().filter_map(point).collect(),
        }
    }
}

fn children(skeleton: &Skeleton, body: usize) -> impl Iterator<Item = usize> {
    skeleton.bodies().iter().positions(move |it| it.parent == Some(body))
}

/// The first body with several children. Many rigs hang the hips from a marker on the floor, which
/// would otherwise always be the lowest point.
fn first_fork(skeleton: &Skeleton) -> Option<usize> {
    (0..skeleton.bodies().len()).find(|&body| children(skeleton, body).count() > 1)
}

/// A sphere for a body of unknown shape. An ankle whose child has a known sole needs no guess.
fn guess(skeleton: &Skeleton, body: usize, has_sole: bool) -> Sphere {
    let origin = Sphere { max_radius: UNKNOWN_REACH, ..Sphere::exact(Vec3::ZERO, 0.0) };
    if has_sole || body == 0 {
        return origin;
    }
    let radius = match skeleton.has_kinematics() {
        true => (RADIUS_PER_BONE * skeleton.bodies()[body].pos.length()).min(UNKNOWN_REACH),
        false => USUAL_RADIUS,
    };
    Sphere { radius, ..origin }
}

fn spheres(shape: &Shape, visuals: &Visuals) -> impl Iterator<Item = Sphere> {
    let radius = match shape.solid {
        Solid::Sphere { radius } | Solid::Capsule { radius, .. } => radius,
        _ => 0.0,
    };
    let centres: Vec<Vec3> = match shape.solid {
        Solid::Sphere { .. } => vec![Vec3::ZERO],
        Solid::Capsule { half_length, .. } => vec![half_length * Vec3::Z, -half_length * Vec3::Z],
        Solid::Cylinder { radius, half_length } => {
            let rim =
                |to: Vec3| (radius * to.truncate().normalize_or_zero()).extend(half_length * to.z);
            cube_directions().map(rim).collect()
        }
        Solid::Box { half_sizes } => {
            cube_directions().filter(|to| to.abs() == Vec3::ONE).map(|to| to * half_sizes).collect()
        }
        Solid::Ellipsoid { radii } => cube_directions().map(|to| to.normalize() * radii).collect(),
        Solid::Mesh { index, scale } => {
            let vertices =
                visuals.meshes.get(index as usize).into_iter().flat_map(|it| &it.vertices);
            // The extreme points are sought along the body's axes, in which a sole is flat.
            let points: Vec<_> = vertices.map(|&it| shape.rot * (Vec3::from(it) * scale)).collect();
            extreme_points(&points).into_iter().map(|it| shape.rot.conjugate() * it).collect()
        }
    };
    let centres = centres.into_iter().map(|centre| shape.pos + shape.rot * centre);
    let finite = centres.filter(move |centre| centre.is_finite() && radius.is_finite());
    finite.map(move |centre| Sphere::exact(centre, radius))
}
