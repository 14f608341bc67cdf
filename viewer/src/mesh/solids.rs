//! Triangles for a model's primitive shapes and meshes.

use std::borrow::Cow;
use std::f32::consts::{FRAC_PI_2, TAU};

use glam::{Vec2, Vec3, Vec4};
use motiondeck_shared::shape::{Mesh, Solid};

const AROUND: u32 = 32;
const RINGS_OF_CAP: u32 = 8;
/// A cylinder has each rim twice, so that the side and the ends have normals of their own.
const CYLINDER: [[f32; 3]; 6] =
    [[0., 0., 0.], [1., 0., 0.], [1., 0., 0.], [1., 0., 1.], [1., 0., 1.], [0., 0., 1.]];

/// The points and triangles of a round solid of radius 1. Each point's `w` is 0 if it belongs to
/// the solid's lower end, and 1 if to the upper.
pub type Round = (Vec<Vec4>, Vec<[u32; 3]>);

/// Triangles, anticlockwise from outside unless a negative scale has mirrored them.
pub struct Surface<'a> {
    pub points: Vec<Vec3>,
    pub triangles: Cow<'a, [[u32; 3]]>,
}

/// A solid's triangles, or `None` for a mesh that is missing or not finite.
pub fn surface<'a>(solid: &Solid, meshes: &'a [Mesh]) -> Option<Surface<'a>> {
    let sphere = || sphere(AROUND, RINGS_OF_CAP);
    let surface = match *solid {
        Solid::Sphere { radius } => stretched(sphere(), Vec3::splat(radius), 0.0),
        Solid::Ellipsoid { radii } => stretched(sphere(), radii, 0.0),
        Solid::Capsule { radius, half_length } => {
            stretched(sphere(), Vec3::splat(radius), half_length)
        }
        Solid::Cylinder { radius, half_length } => {
            stretched(lathe(CYLINDER, AROUND), Vec3::splat(radius), half_length)
        }
        Solid::Box { half_sizes } => cuboid(half_sizes),
        Solid::Mesh { index, scale } => {
            let mesh = meshes.get(index as usize)?;
            let points = mesh.vertices.iter().map(|&point| Vec3::from(point) * scale).collect();
            Surface { points, triangles: Cow::Borrowed(&mesh.triangles) }
        }
    };
    let is_finite = surface.points.iter().all(|point| point.is_finite());
    (is_finite && !surface.triangles.is_empty()).then_some(surface)
}

/// A sphere that is cut at its equator, so that it can be drawn apart into a capsule.
pub fn sphere(around: u32, rings_of_cap: u32) -> Round {
    let ring = |ring: u32| {
        let end = ring / rings_of_cap;
        let latitude = FRAC_PI_2 * ((ring - end) as f32 / (rings_of_cap - 1) as f32 - 1.0);
        [latitude.cos(), latitude.sin(), end as f32]
    };
    lathe((0..2 * rings_of_cap).map(ring), around)
}

/// Joins rings of `around` points from the bottom up, each given as its radius, height and end.
fn lathe(rings: impl IntoIterator<Item = [f32; 3]>, around: u32) -> Round {
    let ring = |[radius, height, end]: [f32; 3]| {
        let direction = move |step| Vec2::from_angle(TAU * step as f32 / around as f32);
        (0..around).map(move |step| (direction(step) * radius, height, end).into())
    };
    let points: Vec<Vec4> = rings.into_iter().flat_map(ring).collect();
    let triangles = (0..points.len() as u32 - around).flat_map(|below| {
        let beside = below - below % around + (below + 1) % around;
        [[below, beside, beside + around], [below, beside + around, below + around]]
    });
    (points, triangles.collect())
}

/// Scales a round solid, and draws its ends apart along Z.
fn stretched((points, triangles): Round, radii: Vec3, half_length: f32) -> Surface<'static> {
    let place = |it: Vec4| it.truncate() * radii + (2.0 * it.w - 1.0) * half_length * Vec3::Z;
    Surface { points: points.into_iter().map(place).collect(), triangles: triangles.into() }
}

fn cuboid(half_sizes: Vec3) -> Surface<'static> {
    let face = |face: usize| {
        let sign = if face < 3 { 1.0 } else { -1.0 };
        let [out, across, up] = [0, 1, 2].map(|turn| Vec3::AXES[(face + turn) % 3]);
        let corners = [[-1.0, -1.0], [1.0, -1.0], [1.0, 1.0], [-1.0, 1.0]];
        corners.map(|[u, v]: [f32; 2]| (sign * (out + u * across) + v * up) * half_sizes)
    };
    let triangles =
        (0..6).flat_map(|face| [[0, 1, 2], [0, 2, 3]].map(|it| it.map(|at| 4 * face + at)));
    Surface { points: (0..6).flat_map(face).collect(), triangles: triangles.collect() }
}
