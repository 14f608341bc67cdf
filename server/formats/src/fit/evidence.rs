//! Compares a file's stored bodies with where a robot's kinematics put them.

use glam::{Quat, Vec3};
use motiondeck_shared::kinematics::{Link, walk_still};
use motiondeck_shared::query::QuatOrder;
use motiondeck_shared::rotation::is_plausible;
use motiondeck_shared::skeleton::{Body, Skeleton};

use super::{Bodies, BodyKind, Stored};
use crate::axes::rotation;

/// How many frames are compared, spread over the clip.
const PROBES: usize = 24;
/// What a radian counts for, in metres.
const LEVER: f32 = 0.1;
/// In metres: an unnamed body this near to one of the robot's is that body.
const NEAR: f32 = 0.025;

/// Some of a clip's frames, evenly spread.
pub fn probes(frames: usize) -> impl Iterator<Item = usize> + Clone {
    let count = frames.min(PROBES);
    (0..count).map(move |probe| (2 * probe + 1) * frames / (2 * count))
}

/// Bodies in the root's frame, at each of the probes.
pub struct Poses {
    count: usize,
    poses: Vec<(Vec3, Option<Quat>)>,
}

impl Poses {
    /// What the file stores, if its quaternions are in this order and this body is the root.
    pub fn stored(stored: &Stored, bodies: &Bodies, root: usize, quat: QuatOrder) -> Self {
        let unit = |&rot: &Quat| is_plausible(rot).then(|| rotation(rot, quat).normalize());
        let mut poses = Vec::new();
        for frame in probes(stored.frames()) {
            let first = frame * bodies.count;
            let (origin, heading) = match &stored.root {
                _ if bodies.kind == BodyKind::Local => (Vec3::ZERO, None),
                Some((pos, rot)) => (pos[frame], unit(&rot[frame])),
                None => (bodies.pos[first + root], unit(&bodies.rot[first + root])),
            };
            let root_from_world = heading.unwrap_or_default().conjugate();
            poses.extend((first..first + bodies.count).map(|at| {
                let rot = bodies.rot.get(at).and_then(unit);
                (root_from_world * (bodies.pos[at] - origin), rot.map(|rot| root_from_world * rot))
            }));
        }
        Self { count: bodies.count, poses }
    }

    /// What kinematics gives, if the robot's dofs are at these places among the file's.
    pub fn walked(stored: &Stored, robot: &Skeleton, places: &[Option<usize>]) -> Self {
        let mut poses = Vec::new();
        let mut links = Vec::new();
        for frame in probes(stored.frames()) {
            let row = &stored.dof_pos.values[frame * stored.dof_count()..];
            let dofs: Vec<f32> =
                places.iter().map(|place| place.map_or(0.0, |at| row[at])).collect();
            walk_still(robot, Link::default(), &dofs, &mut links);
            poses.extend(links.iter().map(|link| (link.pos, Some(link.rot))));
        }
        Self { count: robot.bodies().len(), poses }
    }

    /// How far its furthest body gets from the root.
    pub fn reach(&self) -> f32 {
        self.poses.iter().map(|(pos, _)| pos.length()).fold(0.0, f32::max)
    }

    fn track(&self, body: usize) -> impl ExactSizeIterator<Item = &(Vec3, Option<Quat>)> {
        self.poses.chunks_exact(self.count).map(move |frame| &frame[body])
    }

    /// The mean gap between one of these bodies and one of the others.
    fn gap(&self, body: usize, others: &Self, other: usize) -> Gap {
        let share = 1.0 / self.track(body).len() as f32;
        let mut gap = Gap::default();
        for (ours, theirs) in self.track(body).zip(others.track(other)) {
            gap.distance += share * ours.0.distance(theirs.0);
            if let (Some(ours), Some(theirs)) = (ours.1, theirs.1) {
                // Twice the sine of half the angle is near enough, and far cheaper.
                gap.angle += share * 2.0 * (ours * theirs.conjugate()).xyz().length();
            }
        }
        // Huge numbers overflow, and must not then pass for a good fit.
        gap.distance = gap.distance.min(f32::MAX);
        gap
    }
}

/// In metres and radians.
#[derive(Clone, Copy, Default)]
pub struct Gap {
    pub distance: f32,
    pub angle: f32,
}

impl Gap {
    /// Both as one length.
    pub fn size(self) -> f32 {
        self.distance + LEVER * self.angle
    }

    /// Whether the evidence fails to tell it from the best.
    pub fn rivals(self, best: Self) -> bool {
        self.distance <= 1.5 * best.distance + 1e-5 && self.angle <= 1.5 * best.angle + 1e-4
    }
}

/// How badly one reading of a file agrees with its bodies.
#[derive(Clone, Copy, Default)]
pub struct Misfit {
    /// Over all bodies.
    pub mean: Gap,
    /// The robot's body that is furthest off.
    pub worst_body: usize,
    pub worst_distance: f32,
    /// Likewise, but for fixed links whose parents are stored too. Models of one robot put a
    /// `head_link` in different places, so those are no sign of another robot.
    pub telling: (usize, f32),
}

impl Misfit {
    /// With each of the robot's bodies at its place, if any, among the stored ones.
    pub fn measure(
        robot: &Skeleton,
        walked: &Poses,
        stored: &Poses,
        places: &[Option<usize>],
    ) -> Self {
        let share = 1.0 / places.iter().flatten().count().max(1) as f32;
        let mut misfit = Self::default();
        for (body, place) in places.iter().enumerate() {
            let Some(place) = *place else { continue };
            let gap = walked.gap(body, stored, place);
            misfit.mean.distance += share * gap.distance;
            misfit.mean.angle += share * gap.angle;
            // Of bodies that are about equally far off, like files should blame the same one.
            if gap.distance > 1.05 * misfit.worst_distance {
                misfit.worst_body = body;
                misfit.worst_distance = gap.distance;
            }
            let Body { parent, joints, .. } = &robot.bodies()[body];
            let is_carried = joints.is_empty() && parent.is_some_and(|at| places[at].is_some());
            if !is_carried && gap.distance > 1.05 * misfit.telling.1 {
                misfit.telling = (body, gap.distance);
            }
        }
        misfit
    }
}

/// Each of the robot's bodies' place among unnamed ones that are no simulator's list of them.
///
/// A file with enough bodies must have every jointed one. Of a shorter list, a third may be fixed
/// links that this model lacks.
pub fn nearest(robot: &Skeleton, walked: &Poses, stored: &Poses) -> Vec<Option<usize>> {
    let is_fixed = |body: usize| body > 0 && robot.bodies()[body].joints.is_empty();
    let is_complete = stored.count >= (0..walked.count).filter(|&body| !is_fixed(body)).count();
    let mut pairs: Vec<(bool, Gap, usize, usize)> = (0..walked.count)
        .flat_map(|body| (0..stored.count).map(move |place| (body, place)))
        .map(|(body, place)| {
            (is_complete && is_fixed(body), walked.gap(body, stored, place), body, place)
        })
        .collect();
    pairs.sort_by(|a, b| a.0.cmp(&b.0).then(a.1.size().total_cmp(&b.1.size())));

    let mut places = vec![None; walked.count];
    let mut taken = vec![false; stored.count];
    let mut found = 0;
    for (is_optional, gap, body, place) in pairs {
        let is_needed = if is_complete { !is_optional } else { 3 * found < 2 * stored.count };
        if places[body].is_none() && !taken[place] && (is_needed || gap.distance < NEAR) {
            places[body] = Some(place);
            taken[place] = true;
            found += 1;
        }
    }
    places
}
