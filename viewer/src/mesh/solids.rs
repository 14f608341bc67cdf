//! Triangles for a model's primitive shapes and meshes.

use std::borrow::Cow;
use std::f32::consts::{FRAC_PI_2, TAU};

use glam::{Vec2, Vec3};
use motiondeck_shared::shape::{Mesh, Solid};

const AROUND: u32 = 32;
const RINGS_OF_CAP: u32 = 8;

/// Triangles, anticlockwise from outside unless a negative scale has mirrored them.
pub struct Surface<'a> {
    pub points: Vec<Vec3>,
    pub triangles: Cow<'a, [[u32; 3]]>,
}

/// A solid's triangles, or `None` for a mesh that is missing or damaged.
pub fn surface<'a>(solid: &Solid, meshes: &'a [Mesh]) -> Option<Surface<'a>> {
    let surface = match *solid {
        Solid::Sphere { radius } => rounded(Vec3::splat(radius), 0.0),
        Solid::Ellipsoid { radii } => rounded(radii, 0.0),
        Solid::Capsule { radius, half_length } => rounded(Vec3::splat(radius), half_length),
        Solid::Cylinder { radius, half_length } => {
            // Each rim twice, so that the side and the ends have normals of their own.
            let profile = [[0, -1], [1, -1], [1, -1], [1, 1], [1, 1], [0, 1]];
            lathe(profile.map(|[r, z]| {
                Vec3::new(r as f32 * radius, r as f32 * radius, z as f32 * half_length)
            }))
        }
        Solid::Box { half_sizes } => cuboid(half_sizes),
        Solid::Mesh { index, scale } => {
            let mesh = meshes.get(index as usize)?;
            let points = mesh.vertices.iter().map(|&point| Vec3::from(point) * scale).collect();
            Surface { points, triangles: Cow::Borrowed(&mesh.triangles) }
        }
    };
    let Surface { points, triangles } = &surface;
    let is_valid = points.iter().all(|point| point.is_finite())
        && triangles.as_flattened().iter().all(|&corner| (corner as usize) < points.len());
    (is_valid && !triangles.is_empty()).then_some(surface)
}

/// An ellipsoid, with its halves drawn apart along Z.
fn rounded(radii: Vec3, half_length: f32) -> Surface<'static> {
    lathe((0..2 * RINGS_OF_CAP).map(|ring| {
        let upper = ring / RINGS_OF_CAP;
        let latitude = FRAC_PI_2 * ((ring - upper) as f32 / (RINGS_OF_CAP - 1) as f32 - 1.0);
        let shift = if upper == 1 { half_length } else { -half_length };
        (radii.truncate() * latitude.cos()).extend(radii.z * latitude.sin() + shift)
    }))
}

/// Joins rings from the bottom up, each given as its two radii and its height.
fn lathe(rings: impl IntoIterator<Item = Vec3>) -> Surface<'static> {
    let around = |ring: Vec3| {
        (0..AROUND)
            .map(move |step| Vec2::from_angle(TAU * step as f32 / AROUND as f32).extend(1.0) * ring)
    };
    let points: Vec<Vec3> = rings.into_iter().flat_map(around).collect();
    Surface { triangles: ring_triangles(points.len() as u32, AROUND).collect(), points }
}

/// The triangles that join `points` points, which lie in consecutive rings of `around` each.
pub fn ring_triangles(points: u32, around: u32) -> impl Iterator<Item = [u32; 3]> {
    (0..points - around).flat_map(move |below| {
        let beside = below - below % around + (below + 1) % around;
        [[below, beside, beside + around], [below, beside + around, below + around]]
    })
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
