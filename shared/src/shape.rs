//! What a robot looks like. No sample depends on it.

use glam::{Quat, Vec3};
use serde::{Deserialize, Serialize};

/// A solid, centred on its origin. Round ones lie along Z. Sizes are in metres.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the names say it all")]
pub enum Solid {
    Sphere {
        radius: f32,
    },
    Capsule {
        radius: f32,
        half_length: f32,
    },
    Cylinder {
        radius: f32,
        half_length: f32,
    },
    Box {
        half_sizes: Vec3,
    },
    Ellipsoid {
        radii: Vec3,
    },
    /// One of [`Looks::meshes`], about the origin that its file gives it.
    Mesh {
        index: u32,
        scale: Vec3,
    },
}

/// A solid on a body.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Shape {
    /// An index into the skeleton's bodies.
    pub body: u16,
    /// In the body's frame.
    pub pos: Vec3,
    /// Likewise.
    pub rot: Quat,
    /// Its form and size.
    pub solid: Solid,
    /// Red, green, blue and opacity, from 0 to 1.
    pub rgba: [f32; 4],
    /// Whether the model means it to be seen, and not only to collide.
    pub visible: bool,
    /// Whether it takes part in collisions.
    pub collides: bool,
}

/// Triangles, anticlockwise from outside.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Mesh {
    /// Its file, as the model names it.
    pub name: String,
    /// Distinct. Empty if the file was missing or unreadable.
    pub vertices: Vec<[f32; 3]>,
    /// Indices into the vertices.
    pub triangles: Vec<[u32; 3]>,
}

/// A skeleton's shapes, and the meshes that they use.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Looks {
    /// In the model's order.
    pub shapes: Vec<Shape>,
    /// Each file once.
    pub meshes: Vec<Mesh>,
}

/// The 26 ways from a cube's centre to its faces, edges and corners.
pub fn ways() -> impl Iterator<Item = Vec3> {
    let way = |code: u8| Vec3::from([1, 3, 9].map(|place| f32::from(code / place % 3) - 1.0));
    (0..27).map(way).filter(|&way| way != Vec3::ZERO)
}

/// The farthest points in those ways. However they are turned, one is near the lowest of all.
pub fn outermost(points: &[Vec3]) -> Vec<Vec3> {
    let mut found = Vec::new();
    for way in ways() {
        let farthest = points.iter().copied().max_by(|a, b| a.dot(way).total_cmp(&b.dot(way)));
        found.extend(farthest.filter(|point| !found.contains(point)));
    }
    found
}
