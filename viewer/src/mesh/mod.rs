//! A robot's own shapes and meshes as one list of triangles, each vertex in its body's frame.

pub mod solids;

use std::rc::Rc;

use bytemuck::{Pod, Zeroable};
use glam::Vec3;
use motiondeck_shared::codec;
use motiondeck_shared::shape::{Shape, Visuals, extreme_points};
use motiondeck_shared::wire::{MAX_VISUALS_BYTES, Pose};

use self::solids::{Surface, surface};
use crate::camera::Ray;

/// Meshes are kept for the two robots on screen, and for one to go back to.
const MAX_KEPT: usize = 3;
/// Indices are varints on the wire, and up to four times as large once decoded.
const MAX_DECODED_BYTES: usize = 4 * MAX_VISUALS_BYTES - 1;
/// The largest buffer that every GPU takes.
const MAX_BUFFER_BYTES: usize = 256 << 20;

/// `Vertex` in the shader.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Vertex {
    point: Vec3,
    normal: [i8; 4],
    /// sRGB, and last the body's index.
    colour_and_body: [u8; 4],
}

/// All of a robot's shapes, ready for the GPU.
#[derive(Debug, Default)]
pub struct RobotMesh {
    pub vertices: Vec<Vertex>,
    pub triangles: Vec<[u32; 3]>,
    /// Points, each with its body. In any pose, one of these is close to each shape's lowest point.
    extreme_points: Vec<(usize, Vec3)>,
    /// The bodies whose meshes are missing, for which bones stand in.
    pub missing: Vec<usize>,
}

/// A mesh equals itself alone: it is too large to compare at every repaint.
impl PartialEq for RobotMesh {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl RobotMesh {
    /// Triangulates the shapes that the model means to be seen, or every shape if there are none.
    pub fn new(visuals: &Visuals) -> Self {
        let is_seen = |shape: &Shape| shape.visible && shape.rgba[3] > 0.0;
        let mut robot = Self::default();
        let shows_all = !visuals.shapes.iter().any(is_seen);
        for shape in visuals.shapes.iter().filter(|shape| shows_all || is_seen(shape)) {
            match surface(&shape.solid, &visuals.meshes) {
                Some(surface) => robot.add(shape, &surface),
                None => robot.missing.push(shape.body.into()),
            }
        }
        robot
    }

    /// Whether the mesh has any shape, fits a skeleton of so many bodies, and fits on the GPU.
    pub fn can_draw(&self, bodies: usize) -> bool {
        self.extreme_points.iter().map(|&(body, _)| body).max().is_some_and(|last| last < bodies)
            && size_of_val(&*self.vertices).max(size_of_val(&*self.triangles)) <= MAX_BUFFER_BYTES
    }

    /// Points in the world, among which are the lowest of each shape.
    pub fn extreme_points(&self, pose: &Pose) -> impl Iterator<Item = Vec3> {
        self.extreme_points.iter().map(|&(body, it)| pose.body_pos[body] + pose.body_rot[body] * it)
    }

    /// The distance and the body of every hit of a ray.
    pub fn hits(&self, pose: &Pose, ray: Ray) -> impl Iterator<Item = (f32, usize)> {
        let bodies = pose.body_pos.iter().zip(&pose.body_rot);
        let rays = Vec::from_iter(bodies.map(|(&pos, &rot)| ray.seen_from(pos, rot)));
        self.triangles.iter().filter_map(move |corners| {
            let corners = corners.map(|corner| self.vertices[corner as usize]);
            let body = usize::from(corners[0].colour_and_body[3]);
            Some((rays[body].meets_triangle(corners.map(|corner| corner.point))?, body))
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
        let [red, green, blue, _] = shape.rgba.map(|value| (value * 255.0).round() as u8);
        let vertex = |(&point, normal): (&Vec3, Vec3)| Vertex {
            point,
            normal: (normal.normalize_or_zero() * 127.0).extend(0.0).to_array().map(|it| it as i8),
            colour_and_body: [red, green, blue, shape.body as u8],
        };
        let first_vertex = self.vertices.len() as u32;
        self.vertices.extend(points.iter().zip(normals).map(vertex));
        self.triangles.extend(triangles.iter().map(|corners| corners.map(|it| it + first_vertex)));
        let body = shape.body.into();
        self.extreme_points.extend(extreme_points(&points).into_iter().map(|point| (body, point)));
    }
}

/// Robots' visuals by skeleton id, for one connection. They arrive in pieces, after the frames.
#[derive(Debug, Default)]
pub struct MeshCache {
    /// The meshes of complete visuals, oldest first.
    kept: Vec<(u32, Rc<RobotMesh>)>,
    /// The skeleton whose visuals are arriving, and their bytes so far.
    arriving: (u32, Vec<u8>),
}

impl MeshCache {
    /// A skeleton's mesh, once all of its visuals are here. It is empty if the model has no shapes.
    pub fn get(&self, skeleton: u32) -> Option<&Rc<RobotMesh>> {
        self.kept.iter().find(|(of, _)| *of == skeleton).map(|(_, mesh)| mesh)
    }

    /// How many bytes of a skeleton's visuals have arrived, or `None` once all have.
    pub fn received(&self, skeleton: u32) -> Option<u32> {
        let (of, bytes) = &self.arriving;
        self.get(skeleton).is_none().then_some(if *of == skeleton { bytes.len() as u32 } else { 0 })
    }

    /// Takes the next piece. If the whole cannot be read, the robot keeps its bones.
    pub fn receive(&mut self, skeleton: u32, piece: &[u8], is_last: bool) -> Result<(), String> {
        if self.arriving.0 != skeleton {
            self.arriving = (skeleton, Vec::new());
        }
        self.arriving.1.extend(piece);
        if !is_last {
            return Ok(());
        }
        let visuals = codec::decode::<_, MAX_DECODED_BYTES>(&std::mem::take(&mut self.arriving.1));
        self.keep(skeleton, visuals.as_ref().map(RobotMesh::new).unwrap_or_default());
        visuals.map(drop).map_err(|why| format!("cannot read the meshes: {why}"))
    }

    /// Stores a skeleton's mesh, which ends the requests for its visuals.
    pub fn keep(&mut self, skeleton: u32, mesh: RobotMesh) {
        self.kept.drain(..self.kept.len().saturating_sub(MAX_KEPT - 1));
        self.kept.push((skeleton, Rc::new(mesh)));
    }
}

#[cfg(test)]
mod tests {
    use glam::Quat;
    use motiondeck_shared::shape::{Mesh, Solid};

    use super::*;
    use crate::fixtures::shape;

    fn robot(solids: &[Solid], meshes: Vec<Mesh>) -> RobotMesh {
        let shapes = solids.iter().zip(0..).map(|(&solid, body)| shape(body, solid)).collect();
        RobotMesh::new(&Visuals { shapes, meshes, ..Visuals::default() })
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
            let RobotMesh { vertices, triangles, .. } = robot(&[solid], Vec::new());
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
        let meshes = vec![Mesh::default(), mesh(vec![[f32::NAN; 3]; 3])];
        let of = |index| Solid::Mesh { index, scale: Vec3::ONE };
        let partial = robot(&[Solid::Sphere { radius: 1.0 }, of(0), of(1)], meshes);
        assert_eq!(partial.missing, [1, 2]);
        assert!(partial.can_draw(3) && !partial.can_draw(0));
        assert!(!robot(&[of(9)], Vec::new()).can_draw(3));
    }

    #[test]
    fn a_ray_meets_a_body_where_its_pose_has_put_it() {
        let robot = robot(&[Solid::Box { half_sizes: Vec3::new(0.1, 0.1, 1.0) }], Vec::new());
        let lying = Quat::from_rotation_y(std::f32::consts::FRAC_PI_2);
        let pose = Pose { body_pos: vec![Vec3::Y], body_rot: vec![lying] };
        let nearest = |x| {
            let ray = Ray { origin: Vec3::new(x, 1.02, 5.0), direction: -Vec3::Z };
            robot.hits(&pose, ray).map(|(distance, _)| distance).reduce(f32::min)
        };
        assert!((nearest(0.9).unwrap() - 4.9).abs() < 1e-5);
        assert_eq!(nearest(1.1), None);
    }
}
