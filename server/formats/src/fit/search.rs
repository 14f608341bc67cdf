//! Finds a file's robot and orders by comparing its stored bodies with kinematics.

use std::sync::Arc;

use glam::{Quat, Vec3};
use itertools::{Itertools, iproduct};
use motiondeck_shared::kinematics::Link;
use motiondeck_shared::query::QuatOrder;
use motiondeck_shared::rotation::is_plausible;
use motiondeck_shared::skeleton::{Body, Skeleton};

use super::order::JointLayout;
use super::{BodyKind, Mapping, PROBES, Prior, RawClip, gather, order, robots, spread};
use crate::ReadOptions;
use crate::axes::rotation;
use crate::error::{Result, bail, pass_its_robot};
use crate::tree::posed;

/// A body further off than this share of the robot's reach means that it is another robot. A
/// recording of a simulated G1 gets to 5%.
const MAX_RESIDUAL: f32 = 0.12;

/// One reading of a file on one robot.
#[derive(Clone)]
pub struct Fit<'a> {
    pub robot: usize,
    pub skeleton: &'a Arc<Skeleton>,
    /// The reading's orders, and then any others that the file's bodies leave open.
    pub quats: Vec<QuatOrder>,
    pub layouts: Vec<JointLayout>,
    /// The file's index for each of the skeleton's bodies.
    pub bodies: Mapping,
    /// Whether the bodies were matched by their positions.
    pub by_position: bool,
    /// The skeleton's bodies that the file has, and how far off each is.
    gaps: Vec<(usize, Gap)>,
}

impl<'a> Fit<'a> {
    fn mean_gap(&self) -> Gap {
        let share = 1.0 / self.gaps.len().max(1) as f32;
        let mean = |part: fn(&Gap) -> f32| self.gaps.iter().map(|it| share * part(&it.1)).sum();
        Gap { distance: mean(|gap| gap.distance), angle: mean(|gap| gap.angle) }
    }

    /// Of the bodies that count, the one that is furthest off, and its distance.
    pub fn worst(&self, counts: impl Fn(&Body) -> bool) -> (&'a str, f32) {
        let bodies = self.skeleton.bodies();
        let mut worst = ("", 0.0);
        for &(body, gap) in &self.gaps {
            // Of bodies that are about equally far off, similar files should blame the same one.
            if gap.distance > 1.05 * worst.1 && counts(&bodies[body]) {
                worst = (&bodies[body].name, gap.distance);
            }
        }
        worst
    }

    /// How many joints, and how many bodies, are in only one of the robot and the file.
    fn unmatched(&self, stored: &RawClip) -> (usize, usize) {
        let unmatched = |mapping: &[Option<usize>], stored: usize| {
            (mapping.len() + stored).saturating_sub(2 * mapping.iter().flatten().count())
        };
        let listed = stored.bodies.as_ref().filter(|bodies| bodies.kind != BodyKind::Key);
        let bodies = listed.map_or(0, |bodies| unmatched(&self.bodies, bodies.count));
        (unmatched(&self.layouts[0].mapping, stored.dof_count()), bodies)
    }
}

/// Tries each way to read a file on each robot, and keeps the one that its bodies bear out. A file
/// with no bodies has no gaps, so all its readings fit.
pub fn best<'a>(stored: &RawClip, options: &ReadOptions<'a>) -> Result<Fit<'a>> {
    let models = options.robots;
    let dofs = stored.dof_count();
    let eligible = if stored.names.dofs.is_some() && !models.is_empty() {
        // A robot of the right size is the likeliest to have been meant.
        let size_gap = |&robot: &usize| models[robot].skeleton.dof_count().abs_diff(dofs);
        (0..models.len()).sorted_by_key(size_gap).collect()
    } else {
        robots::with_dofs(models, dofs, &format!("it has {dofs} joint values a frame"))?
    };
    let fits = robots::that_fit(eligible, |robot| on_robot(stored, options, robot))?;
    // A robot with just as many bodies was meant, even if another revision would fit closer.
    let fits = fits.into_iter().min_set_by_key(|fit| fit.by_position);
    let least = fits.iter().map(|fit| fit.mean_gap().size()).fold(f32::INFINITY, f32::min);
    let closest = fits.into_iter().filter(|fit| fit.mean_gap().size() <= 1.01 * least + 2e-5);
    // The remaining robots move alike, so take the one whose parts are most nearly the file's.
    let mut fits = closest.min_set_by_key(|fit| fit.unmatched(stored));
    if stored.bodies.is_none() {
        robots::only(models, &fits.iter().map(|fit| fit.robot).collect_vec())?;
    }
    Ok(fits.swap_remove(0))
}

/// The likeliest of the readings that fit about as well as any does.
fn on_robot<'a>(stored: &RawClip, options: &ReadOptions<'a>, robot: usize) -> Result<Fit<'a>> {
    let (mut fits, reach) = readings(stored, options, robot)?;
    let by_size = |a: &&Fit, b: &&Fit| a.mean_gap().size().total_cmp(&b.mean_gap().size());
    let best = fits.iter().min_by(by_size).map(Fit::mean_gap).unwrap_or_default();
    fits.retain(|fit| fit.mean_gap().rivals(best));

    let meaning = |fit: &Fit| (Arc::as_ptr(fit.skeleton), fit.layouts[0].order, fit.quats[0]);
    let likeliest = fits.iter().filter(|fit| meaning(fit) == meaning(&fits[0])).min_by(by_size);
    let Some(fit) = likeliest else { bail!("its joint values are too large to be angles") };
    // Models of one robot put a `head_link` in different places, so a fixed link whose parent is
    // stored too is no sign of another robot.
    let lacks_parent = |body: &Body| body.parent.is_none_or(|parent| fit.bodies[parent].is_none());
    let (body, distance) =
        fit.worst(|body| fit.by_position || !body.joints.is_empty() || lacks_parent(body));
    if distance > MAX_RESIDUAL * reach.max(0.1) && !options.as_is {
        bail!(
            "its bodies are not where its joints put those of robot `{}`, in MJCF or Isaac order \
             (`{body}` is {:.0} cm off); {}",
            fit.skeleton.name(),
            100.0 * distance.min(1e6),
            pass_its_robot()
        );
    }
    let rivals = fits.iter().filter(|other| Arc::ptr_eq(other.skeleton, fit.skeleton));
    let open = [fit].into_iter().chain(rivals);
    let quats = open.clone().map(|it| it.quats[0]).unique().collect();
    let layouts = open.map(|it| &it.layouts[0]).unique_by(|&it| &it.mapping).cloned().collect();
    Ok(Fit { quats, layouts, ..fit.clone() })
}

/// Every reading, the likeliest first, and how far the robot reaches in them.
fn readings<'a>(
    stored: &RawClip,
    options: &ReadOptions<'a>,
    robot: usize,
) -> Result<(Vec<Fit<'a>>, f32)> {
    let model = &options.robots[robot];
    let dof_layouts = dof_layouts(stored, options, &model.skeleton)?;
    let body_layouts = body_layouts(stored, &model.skeleton)?;
    let by_position = body_layouts.is_empty();
    let mut skeletons = vec![&model.skeleton];
    if model.with_balls != model.skeleton {
        skeletons.insert(usize::from(!stored.conventions.balls), &model.with_balls);
    }
    let root = body_layouts.first().and_then(|mapping| *mapping.first()?).unwrap_or_default();
    let quats = stored.conventions.quat.candidates(options);
    let observed = quats.iter().map(|&quat| stored_poses(stored, root, quat)).collect_vec();

    let mut fits = Vec::new();
    let mut reach = 0.0f32;
    for (skeleton, layout) in iproduct!(skeletons, &dof_layouts) {
        let computed = computed_poses(stored, skeleton, &layout.mapping);
        reach = computed.iter().flatten().map(|(pos, _)| pos.length()).fold(reach, f32::max);
        for (&quat, observed) in quats.iter().zip(&observed) {
            let found = by_position.then(|| nearest(skeleton, &computed, observed));
            for bodies in body_layouts.iter().cloned().chain(found) {
                let gap =
                    |body| Some((body, Gap::between(&computed, body, observed, bodies[body]?)));
                let gaps = (0..bodies.len()).filter_map(gap).collect();
                let quats = vec![quat];
                let layouts = vec![layout.clone()];
                fits.push(Fit { robot, skeleton, quats, layouts, bodies, by_position, gaps });
            }
        }
    }
    Ok((fits, reach))
}

fn dof_layouts(
    clip: &RawClip,
    options: &ReadOptions,
    robot: &Skeleton,
) -> Result<Vec<JointLayout>> {
    let RawClip { names, conventions, .. } = clip;
    let orders = conventions.joint_order.candidates(options);
    let mut layouts = order::dof_layouts(robot, &orders);
    Ok(match names.dof_mapping(robot, conventions.is_scene, options.match_joints)? {
        Some(mapping) => {
            let order = layouts.find(|it| it.mapping == mapping).and_then(|it| it.order);
            vec![JointLayout { order, mapping }]
        }
        None if matches!(conventions.joint_order, Prior::Fixed(_)) => layouts.take(1).collect(),
        None => layouts.collect(),
    })
}

/// The possible mappings of the bodies. There are none if they must be matched by position.
fn body_layouts(stored: &RawClip, robot: &Skeleton) -> Result<Vec<Mapping>> {
    Ok(match (stored.names.body_mapping(robot)?, &stored.bodies) {
        (Some(named), _) if named[0].is_none() && stored.root.is_none() => bail!(
            "it stores no pose for `{}`, the root of robot `{}`; export it again with that body",
            robot.bodies()[0].name,
            robot.name()
        ),
        (_, None) => vec![Mapping::new()],
        (Some(named), _) => vec![named],
        (None, Some(bodies)) => order::body_layouts(robot, bodies),
    })
}

/// What a radian counts for, in metres.
const LEVER: f32 = 0.1;
/// An unnamed body within this many metres of one of the robot's is that body.
const NEAR: f32 = 0.025;

/// For each of the frames that are compared, each body's position and any rotation in the root's
/// frame.
type Poses = Vec<Vec<(Vec3, Option<Quat>)>>;

/// The poses that the file stores, if its quaternions are in this order and this body is the root.
fn stored_poses(stored: &RawClip, root: usize, quat: QuatOrder) -> Poses {
    let Some(bodies) = &stored.bodies else { return Poses::new() };
    let unit = |&rot: &Quat| is_plausible(rot).then(|| rotation(rot, quat).normalize());
    let in_frame = |frame: usize| {
        let first = frame * bodies.count;
        let (origin, heading) = match &stored.root {
            _ if bodies.kind == BodyKind::Local => (Vec3::ZERO, None),
            Some((pos, rot)) => (pos[frame], unit(&rot[frame])),
            None => (bodies.pos[first + root], unit(&bodies.rot[first + root])),
        };
        let root_from_world = heading.unwrap_or_default().conjugate();
        Vec::from_iter((first..first + bodies.count).map(|at| {
            let rot = bodies.rot.get(at).and_then(unit);
            (root_from_world * (bodies.pos[at] - origin), rot.map(|rot| root_from_world * rot))
        }))
    };
    spread(stored.frames(), PROBES).map(in_frame).collect()
}

/// The poses that kinematics give, if the robot's dofs are in these columns of the file.
fn computed_poses(stored: &RawClip, robot: &Skeleton, mapping: &[Option<usize>]) -> Poses {
    let in_frame = |frame: usize| {
        let row = &stored.dof_pos.values[frame * stored.dof_count()..];
        let links = posed(robot, Link::default(), &gather(row, mapping).collect_vec());
        links.iter().map(|link| (link.pos, Some(link.rot))).collect()
    };
    let probes = if stored.bodies.is_some() { PROBES } else { 0 };
    spread(stored.frames(), probes).map(in_frame).collect()
}

/// The difference between two poses, in metres and radians.
#[derive(Clone, Copy, Default)]
struct Gap {
    distance: f32,
    angle: f32,
}

impl Gap {
    /// The mean gap between one of the computed bodies and one of the stored ones.
    fn between(computed: &Poses, body: usize, stored: &Poses, index: usize) -> Self {
        let share = 1.0 / computed.len() as f32;
        let mut gap = Self::default();
        for (ours, theirs) in computed.iter().zip(stored) {
            gap.distance += share * ours[body].0.distance(theirs[index].0);
            if let (Some(ours), Some(theirs)) = (ours[body].1, theirs[index].1) {
                // Twice the sine of half the angle is near enough, and far cheaper.
                gap.angle += share * 2.0 * (ours * theirs.conjugate()).xyz().length();
            }
        }
        // Huge numbers overflow, and must not then pass for a good fit.
        gap.distance = gap.distance.min(f32::MAX);
        gap
    }

    /// The distance and the angle as one length.
    fn size(self) -> f32 {
        self.distance + LEVER * self.angle
    }

    /// Whether this gap is too near the best one to rule it out.
    fn rivals(self, best: Self) -> bool {
        self.distance <= 1.5 * best.distance + 1e-5 && self.angle <= 1.5 * best.angle + 1e-4
    }
}

/// Matches the robot's bodies by position to unnamed ones that are in no simulator's order.
///
/// A file with enough bodies must have every jointed one. Of a shorter list, a third may be fixed
/// links that this model lacks.
fn nearest(robot: &Skeleton, computed: &Poses, stored: &Poses) -> Mapping {
    let mut mapping = vec![None; robot.bodies().len()];
    let mut taken = vec![false; stored[0].len()];
    let is_fixed = |body: usize| body > 0 && robot.bodies()[body].joints.is_empty();
    let is_complete = taken.len() >= (0..mapping.len()).filter(|&body| !is_fixed(body)).count();
    let pairs = iproduct!(0..mapping.len(), 0..taken.len()).map(|(body, index)| {
        (is_complete && is_fixed(body), Gap::between(computed, body, stored, index), body, index)
    });
    let pairs = pairs.sorted_by(|a, b| a.0.cmp(&b.0).then(a.1.size().total_cmp(&b.1.size())));

    let mut found = 0;
    for (is_optional, gap, body, index) in pairs {
        let is_needed = if is_complete { !is_optional } else { 3 * found < 2 * taken.len() };
        if mapping[body].is_none() && !taken[index] && (is_needed || gap.distance < NEAR) {
            mapping[body] = Some(index);
            taken[index] = true;
            found += 1;
        }
    }
    mapping
}
