//! Floating, penetration and skating.

use std::ops::Range;

use glam::Vec3;
use motiondeck_shared::motion::Track;
use motiondeck_shared::quality::Fault;
use motiondeck_shared::skeleton::Skeleton;

use super::hull::{Hull, Sphere};
use super::runs::{Flagger, Measure};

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

pub fn check(tracks: &[Track], hull: &Hull, skeleton: &Skeleton, flagger: &mut Flagger) {
    let frames = tracks[0].pos.len();
    let fps = flagger.fps;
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
fn place_lowest<'a>(tracks: &[Track], hull: &'a Hull, frame: usize, placed: &mut Vec<Placed<'a>>) {
    let height = |body: usize| tracks[body].pos[frame].z;
    let ceiling = hull.0.iter().map(|part| height(part.body) + part.reach).fold(f32::MAX, f32::min);
    placed.clear();
    for part in
        hull.0.iter().filter(|part| height(part.body) - part.reach <= ceiling + CONTACT_BAND)
    {
        let body = part.body;
        let pos = tracks[part.body].pos[frame];
        let rot = tracks[part.body].rot[frame];
        placed.extend(part.spheres.iter().map(|sphere| Placed {
            body,
            sphere,
            centre: pos + rot * sphere.centre,
        }));
    }
}
