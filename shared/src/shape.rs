//! What a robot looks like, and what its model allows. No sample depends on it.

use std::collections::BTreeMap;

use glam::{Quat, Vec3};
use serde::{Deserialize, Serialize};

/// A solid, centred on its origin. Round ones lie along Z. Sizes are in metres.
///
/// A mesh is one of [`Visuals::meshes`], about the origin that its file gives it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the names say it all")]
pub enum Solid {
    Sphere { radius: f32 },
    Capsule { radius: f32, half_length: f32 },
    Cylinder { radius: f32, half_length: f32 },
    Box { half_sizes: Vec3 },
    Ellipsoid { radii: Vec3 },
    Mesh { index: u32, scale: Vec3 },
}

/// A solid on a body.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Shape {
    /// An index into the skeleton's bodies.
    pub body: u16,
    /// The solid's position in the body's frame.
    pub pos: Vec3,
    /// The solid's rotation in the body's frame.
    pub rot: Quat,
    /// The geometry.
    pub solid: Solid,
    /// Red, green, blue and opacity, from 0 to 1.
    pub rgba: [f32; 4],
    /// Whether the model means the shape to be drawn.
    pub visible: bool,
    /// Whether the shape takes part in collisions.
    pub collides: bool,
}

/// Triangles, anticlockwise from outside.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Mesh {
    /// The mesh's file, as the model names it.
    pub name: String,
    /// The distinct vertices. Empty if the file was missing or unreadable.
    pub vertices: Vec<[f32; 3]>,
    /// Indices into the vertices.
    pub triangles: Vec<[u32; 3]>,
}

/// What a model says of its physics, for the bad-clip scan.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Physics {
    /// By dof name: the highest speed, in radians or metres a second. Only a URDF has them.
    pub speed_limits: BTreeMap<String, f32>,
    /// The names of bodies that may overlap, from an MJCF's `<exclude>`.
    pub excluded_pairs: Vec<[String; 2]>,
}

/// All that a model says besides its skeleton.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Visuals {
    /// The shapes, in the model's order.
    pub shapes: Vec<Shape>,
    /// One mesh for each file.
    pub meshes: Vec<Mesh>,
    /// Empty in a `.deck` of version 1.
    pub physics: Physics,
}

/// The lowest and the highest corner of the box around some points.
pub fn bounds(points: impl Iterator<Item = Vec3>) -> (Vec3, Vec3) {
    points.fold((Vec3::MAX, Vec3::MIN), |(low, high), point| (low.min(point), high.max(point)))
}

/// The 26 vectors from a cube's centre to its faces, edges and corners.
pub fn cube_directions() -> impl Iterator<Item = Vec3> {
    let vector = |code: u8| Vec3::from([1, 3, 9].map(|place| f32::from(code / place % 3) - 1.0));
    (0..27).map(vector).filter(|&vector| vector != Vec3::ZERO)
}

/// The farthest of `points` along each of the [`cube_directions`]. Under any rotation, one of these
/// is close to the lowest of all the points.
pub fn extreme_points(points: &[Vec3]) -> Vec<Vec3> {
    let mut found = Vec::new();
    for axis in cube_directions() {
        let farthest = points.iter().copied().max_by(|a, b| a.dot(axis).total_cmp(&b.dot(axis)));
        found.extend(farthest.filter(|point| !found.contains(point)));
    }
    found
}
