//! The few points of a robot that can be the first to touch the floor.

use glam::Vec3;
use motiondeck_shared::shape::{Shape, Solid, Visuals, cube_directions, extreme_points};
use motiondeck_shared::skeleton::Skeleton;

/// With no shape to go by, a body's surface is taken to be within this of its origin, in metres.
const UNKNOWN_REACH: f32 = 0.1;

/// A sphere on a body, whose radius may be known only roughly.
#[derive(Clone, Copy)]
pub struct Sphere {
    pub centre: Vec3,
    pub min_radius: f32,
    pub max_radius: f32,
}

pub struct Part {
    pub body: usize,
    pub spheres: Vec<Sphere>,
    /// No sphere is farther than this from the body's origin.
    pub reach: f32,
}

pub struct Hull(pub Vec<Part>);

impl Hull {
    /// Uses visible and colliding shapes alike. A body's origin stands in if all its shapes are
    /// missing meshes, or if the robot has no shapes.
    pub fn new(visuals: &Visuals, skeleton: &Skeleton) -> Self {
        let part = |body: usize| {
            let mut shapes =
                visuals.shapes.iter().filter(|it| usize::from(it.body) == body).peekable();
            let should_have_spheres = shapes.peek().is_some() || visuals.shapes.is_empty();
            let mut spheres: Vec<Sphere> =
                shapes.flat_map(|shape| spheres(shape, visuals)).collect();
            if spheres.is_empty() && should_have_spheres {
                spheres.push(Sphere {
                    centre: Vec3::ZERO,
                    min_radius: 0.0,
                    max_radius: UNKNOWN_REACH,
                });
            }
            let reach = spheres
                .iter()
                .map(|sphere| sphere.centre.length() + sphere.max_radius)
                .reduce(f32::max)?;
            Some(Part { body, spheres, reach })
        };
        Self((0..skeleton.bodies().len()).filter_map(part).collect())
    }
}

fn spheres(shape: &Shape, visuals: &Visuals) -> Vec<Sphere> {
    let (centres, radius) = match shape.solid {
        Solid::Sphere { radius } => (vec![Vec3::ZERO], radius),
        Solid::Capsule { radius, half_length } => {
            (vec![half_length * Vec3::Z, -half_length * Vec3::Z], radius)
        }
        Solid::Cylinder { radius, half_length } => {
            let rim = |direction: Vec3| {
                (radius * direction.truncate().normalize_or_zero())
                    .extend(half_length * direction.z)
            };
            (cube_directions().map(rim).collect(), 0.0)
        }
        Solid::Box { half_sizes } => {
            let corners = cube_directions().filter(|direction| direction.abs() == Vec3::ONE);
            (corners.map(|direction| direction * half_sizes).collect(), 0.0)
        }
        Solid::Ellipsoid { radii } => {
            (cube_directions().map(|direction| direction.normalize() * radii).collect(), 0.0)
        }
        Solid::Mesh { index, scale } => {
            let vertices =
                visuals.meshes.get(index as usize).map_or(&[][..], |mesh| &mesh.vertices);
            // The extreme points are sought along the body's axes, in which a sole is flat.
            let points: Vec<_> =
                vertices.iter().map(|&it| shape.rot * (Vec3::from(it) * scale)).collect();
            (
                extreme_points(&points).into_iter().map(|it| shape.rot.conjugate() * it).collect(),
                0.0,
            )
        }
    };
    let sphere = |centre| Sphere {
        centre: shape.pos + shape.rot * centre,
        min_radius: radius,
        max_radius: radius,
    };
    centres
        .into_iter()
        .map(sphere)
        .filter(|sphere| sphere.centre.is_finite() && radius.is_finite())
        .collect()
}
