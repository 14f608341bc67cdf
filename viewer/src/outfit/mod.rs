//! A robot's own shapes and meshes as one list of triangles, each vertex in its body's frame.

mod solids;

use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use glam::Vec3;
use motiondeck_shared::shape::{Shape, Visuals, extreme_points};
use motiondeck_shared::wire::Pose;

use self::solids::{Surface, surface};
use crate::pick::Ray;

/// `Vertex` in the shader.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Vertex {
    point: Vec3,
    normal: [i8; 4],
    /// sRGB, and last the body's index.
    colour_and_body: [u8; 4],
}

#[derive(Debug)]
struct Piece {
    body: usize,
    triangles: Range<usize>,
    /// One of these is near its lowest point in any pose.
    tips: Vec<Vec3>,
}

/// What a robot wears.
#[derive(Debug, Default)]
pub struct Outfit {
    /// For the GPU.
    pub vertices: Vec<Vertex>,
    /// Indices into them.
    pub triangles: Vec<[u32; 3]>,
    pieces: Vec<Piece>,
    /// The bodies whose meshes are missing.
    bare: Vec<usize>,
}

impl Outfit {
    /// Of the shapes that are meant to be seen, or else of all.
    pub fn new(looks: &Visuals, bodies: usize) -> Self {
        let is_seen = |shape: &Shape| shape.visible && shape.rgba[3] > 0.0;
        let mut outfit = Self::default();
        let shows_all = !looks.shapes.iter().any(is_seen);
        let shapes = looks.shapes.iter().filter(|shape| usize::from(shape.body) < bodies);
        for shape in shapes.filter(|shape| shows_all || is_seen(shape)) {
            match surface(&shape.solid, &looks.meshes) {
                Some(surface) => outfit.add(shape, &surface),
                None => outfit.bare.push(shape.body.into()),
            }
        }
        outfit
    }

    /// Whether bones must stand in for a body. A body that the model gives no shape needs none.
    pub fn lacks(&self, body: usize) -> bool {
        self.pieces.is_empty() || self.bare.contains(&body)
    }

    /// Points in the world, among which are the lowest of each shape.
    pub fn tips(&self, pose: &Pose) -> impl Iterator<Item = Vec3> {
        self.pieces.iter().flat_map(move |&Piece { body, ref tips, .. }| {
            tips.iter().map(move |&tip| pose.body_pos[body] + pose.body_rot[body] * tip)
        })
    }

    /// Each body that a ray meets, with how far along it.
    pub fn hits(&self, pose: &Pose, ray: Ray) -> impl Iterator<Item = (f32, usize)> {
        self.pieces.iter().flat_map(move |&Piece { body, ref triangles, .. }| {
            let ray = ray.seen_from(pose.body_pos[body], pose.body_rot[body]);
            self.triangles[triangles.clone()].iter().filter_map(move |corners| {
                let corners = corners.map(|corner| self.vertices[corner as usize].point);
                Some((ray.meets_triangle(corners)?, body))
            })
        })
    }

    fn add(&mut self, shape: &Shape, Surface { points, triangles }: &Surface) {
        let points: Vec<Vec3> = points.iter().map(|&point| shape.pos + shape.rot * point).collect();
        let mut normals = vec![Vec3::ZERO; points.len()];
        for corners in triangles.iter() {
            let [a, b, c] = corners.map(|corner| points[corner as usize]);
            let by_area = (b - a).cross(c - a);
            corners.iter().for_each(|&corner| normals[corner as usize] += by_area);
        }
        let [red, green, blue, _] = shape.rgba.map(|share| (share * 255.0).round() as u8);
        let vertex = |(&point, normal): (&Vec3, Vec3)| Vertex {
            point,
            normal: (normal.normalize_or_zero() * 127.0).extend(0.0).to_array().map(|it| it as i8),
            colour_and_body: [red, green, blue, shape.body as u8],
        };
        let first_vertex = self.vertices.len() as u32;
        let first = self.triangles.len();
        self.vertices.extend(points.iter().zip(normals).map(vertex));
        self.triangles.extend(triangles.iter().map(|corners| corners.map(|it| it + first_vertex)));
        let body = shape.body.into();
        let triangles = first..self.triangles.len();
        self.pieces.push(Piece { body, triangles, tips: extreme_points(&points) });
    }
}

#[cfg(test)]
mod tests {
    use glam::Quat;
    use motiondeck_shared::shape::{Mesh, Solid};

    use super::*;

    fn outfit(solids: &[Solid], meshes: Vec<Mesh>) -> Outfit {
        let shape = |(&solid, body)| {
            let pos = Vec3::ZERO;
            let rot = Quat::IDENTITY;
            let rgba = [1.0; 4];
            Shape { body, pos, rot, solid, rgba, visible: true, collides: true }
        };
        Outfit::new(&Visuals { shapes: solids.iter().zip(0..).map(shape).collect(), meshes }, 4)
    }

    #[test]
    fn each_primitive_is_closed_faces_outwards_and_has_its_volume() {
        use std::f32::consts::PI;
        let radius = 0.5;
        let half_length = 2.0;
        let sizes = Vec3::new(1.0, 2.0, 3.0);
        for (solid, expected) in [
            (Solid::Sphere { radius }, PI / 6.0),
            (Solid::Capsule { radius, half_length }, PI / 6.0 + PI),
            (Solid::Cylinder { radius, half_length }, PI),
            (Solid::Box { half_sizes: sizes }, 48.0),
            (Solid::Ellipsoid { radii: sizes }, 8.0 * PI),
        ] {
            let Outfit { vertices, triangles, .. } = outfit(&[solid], Vec::new());
            let cone = |corners: &[u32; 3]| {
                // From a point off every face, so that a missing one would show.
                let [a, b, c] = corners.map(|at| vertices[at as usize].point - 7.0);
                a.dot(b.cross(c)) / 6.0
            };
            let volume: f32 = triangles.iter().map(cone).sum();
            assert!((volume / expected - 1.0).abs() < 0.025, "{solid:?}: {volume}");
        }
    }

    #[test]
    fn bones_stand_in_for_missing_and_damaged_meshes_alone() {
        let mesh = |vertices: Vec<[f32; 3]>| Mesh {
            vertices,
            triangles: vec![[0, 1, 2]],
            ..Mesh::default()
        };
        let meshes = vec![mesh(vec![[0.0; 3]; 2]), mesh(vec![[f32::NAN; 3]; 3])];
        let of = |index| Solid::Mesh { index, scale: Vec3::ONE };
        let partial = outfit(&[Solid::Sphere { radius: 1.0 }, of(0), of(1)], meshes);
        assert_eq!([0, 1, 2, 3].map(|body| partial.lacks(body)), [false, true, true, false]);
        assert!(outfit(&[of(9)], Vec::new()).lacks(3));
    }

    #[test]
    fn a_ray_meets_a_body_where_its_pose_has_put_it() {
        let outfit = outfit(&[Solid::Box { half_sizes: Vec3::new(0.1, 0.1, 1.0) }], Vec::new());
        let lying = Quat::from_rotation_y(std::f32::consts::FRAC_PI_2);
        let pose = Pose { body_pos: vec![Vec3::Y], body_rot: vec![lying] };
        let nearest = |x| {
            let ray = Ray { origin: Vec3::new(x, 1.02, 5.0), direction: -Vec3::Z };
            outfit.hits(&pose, ray).map(|(distance, _)| distance).reduce(f32::min)
        };
        assert!((nearest(0.9).unwrap() - 4.9).abs() < 1e-5);
        assert_eq!(nearest(1.1), None);
    }
}
