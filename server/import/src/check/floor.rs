//! Floating, penetration and skating, judged by the few points that can first touch the floor.

use std::ops::Range;

use glam::Vec3;
use motiondeck_shared::motion::Track;
use motiondeck_shared::quality::Fault;
use motiondeck_shared::shape::{Shape, Solid, Visuals, cube_directions, extreme_points};
use motiondeck_shared::skeleton::Skeleton;

use super::{Flagger, Measure};

const GRAVITY: f32 = 9.81;
/// A flight may last this much longer than a free fall from its height and back.
const FLIGHT_ALLOWANCE_SECONDS: f32 = 0.5;
/// Sliding counts once it lasts this long, which is longer than a running stride's flight.
const SKATING_SECONDS: f64 = 0.25;
/// A robot whose lowest point is higher than this, in metres, is off the floor.
const CONTACT_HEIGHT: f32 = 0.05;
/// Any point that is within this of the lowest may be the one that carries the robot.
const CONTACT_BAND: f32 = 0.03;
/// Slip is measured over at least this long, which evens out the noise of high frame rates.
const SLIP_SECONDS: f64 = 1.0 / 30.0;
/// With no shape to go by, a body's surface is taken to be within this of its origin, in metres.
const UNKNOWN_REACH: f32 = 0.1;

/// A sphere on a body, whose radius may be known only roughly.
struct Sphere {
    centre: Vec3,
    min_radius: f32,
    max_radius: f32,
}

/// The spheres that stand for one body's surface.
pub struct Part {
    body: usize,
    spheres: Vec<Sphere>,
    /// No sphere is farther than this from the body's origin.
    reach: f32,
}

/// One of the hull's spheres, placed in the world at one frame.
struct Placed<'a> {
    body: usize,
    sphere: &'a Sphere,
    centre: Vec3,
}

impl Placed<'_> {
    /// A lower bound on the sphere's height above the floor.
    fn clearance(&self) -> f32 {
        self.centre.z - self.sphere.max_radius
    }

    /// A lower bound on the sphere's depth below the floor.
    fn depth(&self) -> f32 {
        self.sphere.min_radius - self.centre.z
    }
}

pub(super) fn check(tracks: &[Track], hull: &[Part], skeleton: &Skeleton, flagger: &mut Flagger) {
    let Flagger { frames, fps, .. } = *flagger;
    let name = |sphere: &Placed| skeleton.bodies()[sphere.body].name.as_str();
    let mut clearances = Vec::<Measure>::with_capacity(frames);
    let mut depths = Vec::with_capacity(frames);
    let mut slips = Vec::with_capacity(frames);
    let step = (SLIP_SECONDS * fps).round().max(1.0) as usize;
    let mut spheres = Vec::new();
    for frame in 0..frames {
        place_lowest(tracks, hull, frame, &mut spheres);
        let least = |measure: &dyn Fn(&Placed) -> f32| {
            let measures = spheres.iter().map(|sphere| (measure(sphere), name(sphere)));
            measures.min_by(|a, b| a.0.total_cmp(&b.0)).unwrap_or_default()
        };
        let clearance = least(&|sphere| sphere.clearance());
        let (height, deepest) = least(&|sphere| -sphere.depth());
        // Rolling and pivoting leave one point still, so the stillest is what counts.
        let before = frame.saturating_sub(step);
        let after = frame.max(step).min(frames - 1);
        let slip = |placed: &Placed| {
            let Placed { body, sphere, .. } = *placed;
            let band = CONTACT_BAND + sphere.max_radius - sphere.min_radius;
            let at =
                |frame: usize| tracks[body].pos[frame] + tracks[body].rot[frame] * sphere.centre;
            let speed = (at(after) - at(before)).truncate().length() * fps as f32 / step as f32;
            if placed.clearance() <= clearance.0 + band { speed } else { f32::INFINITY }
        };
        slips.push(if clearance.0 <= CONTACT_HEIGHT { least(&slip) } else { (0.0, "") });
        clearances.push(clearance);
        depths.push((-height, deepest));
    }

    let seconds = |run: &Range<usize>| run.len() as f64 / fps;
    flagger.add_lasting(Fault::Floating, &clearances, |run, highest| {
        let lowest = clearances[run.clone()].iter().fold(highest, |low, it| low.min(it.0));
        let flight = 2.0 * (2.0 * (highest - lowest) / GRAVITY).sqrt() + FLIGHT_ALLOWANCE_SECONDS;
        run.len() == frames || seconds(&run) > flight.into()
    });
    flagger.add(Fault::Penetration, &depths);
    flagger.add_lasting(Fault::Skating, &slips, |run, _| seconds(&run) >= SKATING_SECONDS);
}

/// Replaces `placed` with the spheres of the bodies that may reach as low as any does.
fn place_lowest<'a>(
    tracks: &[Track],
    hull: &'a [Part],
    frame: usize,
    placed: &mut Vec<Placed<'a>>,
) {
    let height = |body: usize| tracks[body].pos[frame].z;
    let ceiling = hull.iter().map(|part| height(part.body) + part.reach).fold(f32::MAX, f32::min);
    placed.clear();
    let may_be_lowest = |part: &&Part| height(part.body) - part.reach <= ceiling + CONTACT_BAND;
    for &Part { body, ref spheres, .. } in hull.iter().filter(may_be_lowest) {
        let pos = tracks[body].pos[frame];
        let rot = tracks[body].rot[frame];
        for sphere in spheres {
            placed.push(Placed { body, sphere, centre: pos + rot * sphere.centre });
        }
    }
}

/// A robot's surface, from visible and colliding shapes alike. A body's origin stands in if all its
/// shapes are missing meshes, or if the robot has no shapes.
pub fn hull(visuals: &Visuals, skeleton: &Skeleton) -> Vec<Part> {
    let part = |body: usize| {
        let shapes = visuals.shapes.iter().filter(|shape| usize::from(shape.body) == body);
        let mut spheres: Vec<_> = shapes.clone().flat_map(|it| spheres(it, visuals)).collect();
        if spheres.is_empty() && (shapes.count() > 0 || visuals.shapes.is_empty()) {
            spheres.push(Sphere { centre: Vec3::ZERO, min_radius: 0.0, max_radius: UNKNOWN_REACH });
        }
        let reach = spheres.iter().map(|it| it.centre.length() + it.max_radius).reduce(f32::max)?;
        Some(Part { body, spheres, reach })
    };
    (0..skeleton.bodies().len()).filter_map(part).collect()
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
    finite.map(move |centre| Sphere { centre, min_radius: radius, max_radius: radius })
}
