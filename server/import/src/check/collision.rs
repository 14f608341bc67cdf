//! Self-collision, between the model's collision shapes. As in MuJoCo, a mesh is its convex hull.

use std::f32::consts::PI;
use std::iter;

use glam::{Quat, Vec3};
use itertools::Itertools;
use motiondeck_shared::motion::{Motion, Track};
use motiondeck_shared::quality::Fault;
use motiondeck_shared::shape::{Shape, Solid, Visuals, bounds, cube_directions};
use motiondeck_shared::skeleton::{Joint, Skeleton};
use motiondeck_shared::tables::Tables;
use parry3d::math::{Pose, Rotation, Vector};
use parry3d::query::details::contact_support_map_support_map;
use parry3d::shape::SupportMap;
use parry3d::utils::point_cloud_support_point;

use super::Flagger;

/// An overlap counts once it lasts this long. A hand that brushes a hip in passing does not.
const OVERLAP_SECONDS: f64 = 0.1;
/// Bodies that overlap by more than this in the rest pose, in metres, are built to.
const REST_OVERLAP: f32 = 0.01;
/// A mesh or a curved solid is reduced to its farthest points in this many directions.
const DIRECTIONS: u16 = 200;

/// A robot's collision shapes, and which of them must stay apart.
pub struct Colliders {
    shapes: Vec<Convex>,
    pairs: Vec<Pair>,
}

struct Pair {
    /// Indices into the shapes.
    shapes: [usize; 2],
    /// The names of both bodies.
    subject: String,
}

/// All that is within `margin` of the convex hull of some points.
struct Convex {
    body: usize,
    /// The middle of the shape, in the body's frame.
    centre: Vector,
    /// Relative to `centre`, along the body's axes.
    points: Vec<Vector>,
    margin: f32,
    /// No part of the shape is farther than this from `centre`.
    reach: f32,
}

impl Colliders {
    pub fn new(visuals: &Visuals, skeleton: &Skeleton) -> Self {
        let colliding = visuals.shapes.iter().filter(|it| it.collides && skeleton.has_kinematics());
        let shapes = colliding.filter_map(|shape| Convex::new(shape, visuals)).collect_vec();
        if shapes.is_empty() {
            return Self { shapes, pairs: Vec::new() };
        }
        let name = |shape: usize| &skeleton.bodies()[shapes[shape].body].name;
        let is_excluded = |a: usize, b: usize| {
            let mut pairs = visuals.physics.excluded_pairs.iter();
            pairs.any(|pair| pair.contains(name(a)) && pair.contains(name(b)))
        };
        let rest = Tables::poses(&rest_pose(skeleton), skeleton);
        let overlaps_at_rest = |a: &Convex, b: &Convex| {
            let b_in_a = a.pose(&rest, 0).inv_mul(&b.pose(&rest, 0));
            let contact = contact_support_map_support_map(&b_in_a, a, b, 0.0);
            contact.is_some_and(|contact| -contact.dist > REST_OVERLAP)
        };
        let pairs = (0..shapes.len()).array_combinations().filter(|&[a, b]| {
            !are_joined(skeleton, shapes[a].body, shapes[b].body)
                && !is_excluded(a, b)
                && !overlaps_at_rest(&shapes[a], &shapes[b])
        });
        let pair = |[a, b]: [usize; 2]| Pair {
            shapes: [a, b],
            subject: format!("{} and {}", name(a), name(b)),
        };
        Self { pairs: pairs.map(pair).collect(), shapes }
    }

    pub fn check(&self, tracks: &[Track], flagger: &mut Flagger) {
        let threshold = flagger.thresholds[Fault::SelfCollision];
        // By pair: the direction that last parted the two best. It seldom stops doing so, and
        // trying it costs far less than a search does.
        let mut normals = vec![Vector::X; self.pairs.len()];
        let mut deepest = vec![(0.0, ""); flagger.frames];
        for (frame, deepest) in deepest.iter_mut().enumerate() {
            let poses = self.shapes.iter().map(|shape| shape.pose(tracks, frame)).collect_vec();
            for (pair, normal) in self.pairs.iter().zip(&mut normals) {
                let [a, b] = pair.shapes.map(|shape| &self.shapes[shape]);
                let [pose_a, pose_b] = pair.shapes.map(|shape| &poses[shape]);
                let distance = pose_a.translation.distance(pose_b.translation);
                if a.reach + b.reach - distance <= threshold {
                    continue;
                }
                let b_in_a = pose_a.inv_mul(pose_b);
                let overlap = a.local_support_point(*normal) - b.support_point(&b_in_a, -*normal);
                if overlap.dot(*normal) <= threshold {
                    continue;
                }
                let Some(contact) = contact_support_map_support_map(&b_in_a, a, b, f32::MAX) else {
                    continue;
                };
                *normal = contact.normal1.normalize_or(*normal);
                if -contact.dist > deepest.0 {
                    *deepest = (-contact.dist, &pair.subject);
                }
            }
        }
        let fewest = (OVERLAP_SECONDS * flagger.fps).round().min(flagger.frames as f64) as usize;
        flagger.add_lasting(Fault::SelfCollision, &deepest, |run, _| run.len() >= fewest);
    }
}

/// Whether two bodies are fixed to each other, or have only one body's joints between them.
fn are_joined(skeleton: &Skeleton, a: usize, b: usize) -> bool {
    let bodies = skeleton.bodies();
    let moving = |body: usize| {
        let mut upwards = iter::successors(Some(body), |&body| bodies[body].parent);
        upwards.find(|&body| !bodies[body].joints.is_empty()).unwrap_or(0)
    };
    let hangs_from =
        |child: usize, parent| bodies[moving(child)].parent.map(moving) == Some(parent);
    moving(a) == moving(b) || hangs_from(a, moving(b)) || hangs_from(b, moving(a))
}

fn rest_pose(skeleton: &Skeleton) -> Motion {
    let rest = |joint: &Joint| match *joint {
        Joint::Hinge { reference, .. } | Joint::Slide { reference, .. } => vec![reference],
        Joint::Ball { .. } | Joint::Unplaced { .. } => vec![0.0; joint.dofs().len()],
    };
    Motion {
        root_pos: vec![Vec3::ZERO],
        root_rot: vec![Quat::IDENTITY],
        dof_pos: skeleton.joints().flat_map(rest).collect(),
        ..Motion::default()
    }
}

impl Convex {
    /// `None` for a mesh that is missing.
    fn new(shape: &Shape, visuals: &Visuals) -> Option<Self> {
        let margin = match shape.solid {
            Solid::Sphere { radius } | Solid::Capsule { radius, .. } => radius,
            _ => 0.0,
        };
        let points = hull_points(shape.solid, visuals);
        let points = points.iter().map(|&point| shape.pos + shape.rot * point).collect_vec();
        let (low, high) = bounds(points.iter().copied());
        let centre = low.midpoint(high);
        let points = points.iter().map(|&point| vector(point - centre)).collect_vec();
        let reach = points.iter().map(|point| point.length()).max_by(f32::total_cmp)? + margin;
        let body = shape.body.into();
        reach.is_finite().then(|| Self { body, centre: vector(centre), points, margin, reach })
    }

    fn pose(&self, tracks: &[Track], frame: usize) -> Pose {
        let Track { pos, rot, .. } = &tracks[self.body];
        let rot = Rotation::from_array(rot[frame].normalize().to_array());
        Pose::from_parts(vector(pos[frame]) + rot * self.centre, rot)
    }
}

impl SupportMap for Convex {
    fn local_support_point(&self, towards: Vector) -> Vector {
        point_cloud_support_point(towards, &self.points) + self.margin * towards.normalize_or_zero()
    }
}

/// Points whose convex hull is the solid, but for the radius of a sphere or a capsule.
fn hull_points(solid: Solid, visuals: &Visuals) -> Vec<Vec3> {
    let farthest = |along: &dyn Fn(Vec3) -> Option<Vec3>| {
        let points = directions().filter_map(along);
        points.unique_by(|point| point.to_array().map(f32::to_bits)).collect()
    };
    match solid {
        Solid::Sphere { .. } => vec![Vec3::ZERO],
        Solid::Capsule { half_length, .. } => vec![half_length * Vec3::Z, -half_length * Vec3::Z],
        Solid::Box { half_sizes } => farthest(&|to| Some(to.signum() * half_sizes)),
        Solid::Cylinder { radius, half_length } => farthest(&|to| {
            Some((radius * to.truncate().try_normalize()?).extend(half_length.copysign(to.z)))
        }),
        Solid::Ellipsoid { radii } => farthest(&|to| Some(radii * to.normalize())),
        Solid::Mesh { index, scale } => farthest(&|to| {
            let vertices = visuals.meshes[index as usize].vertices.iter();
            let heights = vertices.map(|&it| Vec3::from(it) * scale).map(|it| (it.dot(to), it));
            Some(heights.max_by(|a, b| a.0.total_cmp(&b.0))?.1)
        }),
    }
}

/// A Fibonacci spiral over the sphere, and the directions in which machined parts are flat.
fn directions() -> impl Iterator<Item = Vec3> {
    let golden_angle = PI * (3.0 - 5f32.sqrt());
    let spiral = (0..DIRECTIONS).map(f32::from).map(move |number| {
        let z = 1.0 - (2.0 * number + 1.0) / f32::from(DIRECTIONS);
        Quat::from_rotation_z(golden_angle * number) * Vec3::new((1.0 - z * z).sqrt(), 0.0, z)
    });
    spiral.chain(cube_directions())
}

/// parry has its own version of glam.
fn vector(from: Vec3) -> Vector {
    from.to_array().into()
}
