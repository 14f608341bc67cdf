//! The few points of a robot that can be the first to touch the floor.

use glam::Vec3;
use motiondeck_shared::shape::{Shape, Solid, Visuals, cube_directions, extreme_points};
use motiondeck_shared::skeleton::Skeleton;

/// With no shape to go by, a body's surface is taken to be within this of its origin, in metres.
const UNKNOWN_REACH: f32 = 0.1;

/// A sphere on a body, whose radius may be known only roughly.
#[derive(Clone, Copy)]
pub struct Tip {
    pub centre: Vec3,
    pub least_radius: f32,
    pub most_radius: f32,
}

pub struct Part {
    pub body: usize,
    pub tips: Vec<Tip>,
    /// No tip is farther than this from the body's origin.
    pub reach: f32,
}

pub struct Hull(pub Vec<Part>);

impl Hull {
    /// Of visible and colliding shapes alike. Where all of a body's are missing meshes, or the robot
    /// has none, its origin stands in.
    pub fn new(looks: &Visuals, skeleton: &Skeleton) -> Self {
        let part = |body: usize| {
            let mut shapes =
                looks.shapes.iter().filter(|it| usize::from(it.body) == body).peekable();
            let should_have_tips = shapes.peek().is_some() || looks.shapes.is_empty();
            let mut tips: Vec<Tip> = shapes.flat_map(|shape| tips(shape, looks)).collect();
            if tips.is_empty() && should_have_tips {
                tips.push(Tip {
                    centre: Vec3::ZERO,
                    least_radius: 0.0,
                    most_radius: UNKNOWN_REACH,
                });
            }
            let reach =
                tips.iter().map(|tip| tip.centre.length() + tip.most_radius).reduce(f32::max)?;
            Some(Part { body, tips, reach })
        };
        Self((0..skeleton.bodies().len()).filter_map(part).collect())
    }
}

fn tips(shape: &Shape, looks: &Visuals) -> Vec<Tip> {
    let (centres, radius) = match shape.solid {
        Solid::Sphere { radius } => (vec![Vec3::ZERO], radius),
        Solid::Capsule { radius, half_length } => {
            (vec![half_length * Vec3::Z, -half_length * Vec3::Z], radius)
        }
        Solid::Cylinder { radius, half_length } => {
            let rim = |way: Vec3| {
                (radius * way.truncate().normalize_or_zero()).extend(half_length * way.z)
            };
            (cube_directions().map(rim).collect(), 0.0)
        }
        Solid::Box { half_sizes } => {
            let corners = cube_directions().filter(|way| way.abs() == Vec3::ONE);
            (corners.map(|way| way * half_sizes).collect(), 0.0)
        }
        Solid::Ellipsoid { radii } => {
            (cube_directions().map(|way| way.normalize() * radii).collect(), 0.0)
        }
        Solid::Mesh { index, scale } => {
            let vertices = looks.meshes.get(index as usize).map_or(&[][..], |mesh| &mesh.vertices);
            // They are sought along the body's axes, since a sole is flat in those.
            let points: Vec<_> =
                vertices.iter().map(|&it| shape.rot * (Vec3::from(it) * scale)).collect();
            (
                extreme_points(&points).into_iter().map(|it| shape.rot.conjugate() * it).collect(),
                0.0,
            )
        }
    };
    let tip = |centre| Tip {
        centre: shape.pos + shape.rot * centre,
        least_radius: radius,
        most_radius: radius,
    };
    centres
        .into_iter()
        .map(tip)
        .filter(|tip| tip.centre.is_finite() && radius.is_finite())
        .collect()
}
