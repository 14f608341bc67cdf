//! Finds a file's robot and orders by comparing its stored bodies with kinematics.

use std::sync::Arc;

use glam::{Quat, Vec3};
use motiondeck_shared::kinematics::{Link, walk_still};
use motiondeck_shared::query::QuatOrder;
use motiondeck_shared::rotation::is_plausible;
use motiondeck_shared::skeleton::{Body, Skeleton};

use super::decision::JointLayout;
use super::{Bodies, BodyKind, Mapping, PROBES, Prior, RawClip, gather, order, robots, spread};
use crate::ReadOptions;
use crate::axes::rotation;
use crate::error::{Result, bail, pass_its_robot};

/// A body further off than this share of the robot's reach means that it is another robot. A
/// recording of a simulated G1 gets to 5%.
const MAX_RESIDUAL: f32 = 0.12;

/// One reading of a file on one robot.
#[derive(Clone)]
pub struct Fit<'a> {
    pub robot: usize,
    pub skeleton: &'a Arc<Skeleton>,
    pub quat: QuatOrder,
    pub layout: JointLayout,
    /// The file's index for each of the skeleton's bodies.
    pub bodies: Mapping,
    /// Whether the bodies were matched by their positions.
    pub by_position: bool,
    pub residual: Residual,
    /// The quaternion orders that the file's bodies leave open, with `quat` first.
    pub open_quats: Vec<QuatOrder>,
    /// The joint orders that the file's bodies leave open, with `layout` first.
    pub open_layouts: Vec<JointLayout>,
}

/// Tries each way to read a file on each robot, and keeps the one that its bodies bear out.
pub struct Search<'a> {
    pub stored: &'a RawClip,
    pub options: &'a ReadOptions<'a>,
}

impl<'a> Search<'a> {
    pub fn best(&self) -> Result<Fit<'a>> {
        let stored = self.stored;
        let models = self.options.robots;
        let eligible = if stored.names.dofs.is_some() && !models.is_empty() {
            // A robot of the right size is the likeliest to have been meant.
            let mut all = Vec::from_iter(0..models.len());
            all.sort_by_key(|&robot| {
                models[robot].skeleton.dof_count().abs_diff(stored.dof_count())
            });
            all
        } else {
            let dofs = stored.dof_count();
            robots::with_dofs(models, dofs, &format!("it has {dofs} joint values a frame"))?
        };
        let mut fits = robots::that_fit(eligible, |robot| self.on_robot(robot))?;
        if stored.bodies.is_none() {
            let fewest = fits.iter().map(|fit| self.unmatched(fit)).min();
            fits.retain(|fit| Some(self.unmatched(fit)) == fewest);
            let robot =
                robots::only(models, &fits.iter().map(|fit| fit.robot).collect::<Vec<_>>())?;
            fits.retain(|fit| fit.robot == robot);
        }
        // A robot with just as many bodies was meant, even if another revision would fit closer.
        if fits.iter().any(|fit| !fit.by_position) {
            fits.retain(|fit| !fit.by_position);
        }
        let size = |fit: &Fit| fit.residual.mean.size();
        let least = fits.iter().map(size).fold(f32::INFINITY, f32::min);
        fits.retain(|fit| size(fit) <= 1.01 * least + 2e-5);
        // The remaining robots move alike, so take the one whose parts are most nearly the file's.
        fits.sort_by_key(|fit| self.unmatched(fit));
        Ok(fits.swap_remove(0))
    }

    fn unmatched(&self, fit: &Fit) -> (usize, usize) {
        let unmatched = |mapping: &[Option<usize>], stored: usize| {
            (mapping.len() + stored).saturating_sub(2 * mapping.iter().flatten().count())
        };
        let listed = self.stored.bodies.as_ref().filter(|bodies| bodies.kind != BodyKind::Key);
        (
            unmatched(&fit.layout.mapping, self.stored.dof_count()),
            listed.map_or(0, |bodies| unmatched(&fit.bodies, bodies.count)),
        )
    }

    /// The likeliest of the readings that fit about as well as any does.
    fn on_robot(&self, robot: usize) -> Result<Fit<'a>> {
        let (mut fits, reach) = self.readings(robot)?;
        let by_size =
            |a: &&Fit, b: &&Fit| a.residual.mean.size().total_cmp(&b.residual.mean.size());
        let best = fits.iter().min_by(by_size).map(|fit| fit.residual.mean).unwrap_or_default();
        fits.retain(|fit| fit.residual.mean.rivals(best));

        let meaning = |fit: &Fit| (Arc::as_ptr(fit.skeleton), fit.layout.order, fit.quat);
        let likeliest = fits.iter().filter(|fit| meaning(fit) == meaning(&fits[0])).min_by(by_size);
        let Some(fit) = likeliest else { bail!("its joint values are too large to be angles") };
        let Residual { worst_body, worst_distance, worst_jointed, .. } = fit.residual;
        let (body, distance) =
            if fit.by_position { (worst_body, worst_distance) } else { worst_jointed };
        if distance > MAX_RESIDUAL * reach.max(0.1) && !self.options.as_is {
            bail!(
                "its bodies are not where its joints put those of robot `{}`, in MJCF or Isaac \
                 order (`{}` is {:.0} cm off); {}",
                fit.skeleton.name(),
                fit.skeleton.bodies()[body].name,
                100.0 * distance.min(1e6),
                pass_its_robot()
            );
        }
        let mut open = fit.clone();
        let rivals = fits.iter().filter(|other| Arc::ptr_eq(other.skeleton, fit.skeleton));
        for rival in [fit].into_iter().chain(rivals) {
            if !open.open_layouts.contains(&rival.layout) {
                open.open_layouts.push(rival.layout.clone());
            }
            if !open.open_quats.contains(&rival.quat) {
                open.open_quats.push(rival.quat);
            }
        }
        Ok(open)
    }

    /// Every reading, the likeliest first, and how far the robot reaches in them.
    fn readings(&self, robot: usize) -> Result<(Vec<Fit<'a>>, f32)> {
        let stored = self.stored;
        let model = &self.options.robots[robot];
        let dof_layouts = self.dof_layouts(&model.skeleton)?;
        let body_layouts = self.body_layouts(&model.skeleton)?;
        let mut skeletons = vec![&model.skeleton];
        if model.with_balls != model.skeleton {
            skeletons.insert(usize::from(!stored.conventions.balls), &model.with_balls);
        }
        let root = body_layouts.first().and_then(|mapping| mapping[0]).unwrap_or_default();
        let quats = stored.conventions.quat.candidates(self.options);
        let poses = |&quat| Some(Poses::stored(stored, stored.bodies.as_ref()?, root, quat));
        let observed: Vec<_> = quats.iter().map(poses).collect();
        let by_position = stored.bodies.is_some() && body_layouts.is_empty();

        let mut fits = Vec::new();
        let mut reach = 0.0f32;
        for skeleton in skeletons {
            for layout in &dof_layouts {
                let fit = |quat, bodies, residual| Fit {
                    robot,
                    skeleton,
                    quat,
                    layout: layout.clone(),
                    bodies,
                    by_position,
                    residual,
                    open_quats: Vec::new(),
                    open_layouts: Vec::new(),
                };
                if stored.bodies.is_none() {
                    fits.extend(quats.iter().map(|&it| fit(it, Vec::new(), Residual::default())));
                    continue;
                }
                let computed = Poses::computed(stored, skeleton, &layout.mapping);
                reach = reach.max(computed.reach());
                for (&quat, observed) in quats.iter().zip(observed.iter().flatten()) {
                    let found = by_position.then(|| nearest(skeleton, &computed, observed));
                    for bodies in body_layouts.iter().cloned().chain(found) {
                        let residual = Residual::measure(skeleton, &computed, observed, &bodies);
                        fits.push(fit(quat, bodies, residual));
                    }
                }
            }
        }
        Ok((fits, reach))
    }

    fn dof_layouts(&self, robot: &Skeleton) -> Result<Vec<JointLayout>> {
        let RawClip { names, conventions, .. } = self.stored;
        let orders = conventions.joint_order.candidates(self.options);
        let mut layouts = order::dof_layouts(robot, &orders).into_iter().map(|(order, columns)| {
            JointLayout { order: Some(order), mapping: columns.into_iter().map(Some).collect() }
        });
        Ok(match names.dof_mapping(robot, conventions.is_scene, self.options.match_joints)? {
            Some(mapping) => {
                let order = layouts.find(|it| it.mapping == mapping).and_then(|it| it.order);
                vec![JointLayout { order, mapping }]
            }
            None if matches!(conventions.joint_order, Prior::Fixed(_)) => layouts.take(1).collect(),
            None => layouts.collect(),
        })
    }

    /// The possible mappings of the bodies. There are none if they must be matched by position.
    fn body_layouts(&self, robot: &Skeleton) -> Result<Vec<Mapping>> {
        Ok(match (self.stored.names.body_mapping(robot)?, &self.stored.bodies) {
            (Some(named), _) if named[0].is_none() && self.stored.root.is_none() => bail!(
                "it stores no pose for `{}`, the root of robot `{}`; export it again with that body",
                robot.bodies()[0].name,
                robot.name()
            ),
            (Some(named), _) => vec![named],
            (None, Some(Bodies { indices: Some(indices), .. })) => {
                order::subset_layouts(robot, indices)
            }
            (None, Some(bodies)) if bodies.kind != BodyKind::Key => {
                order::body_layouts(robot, bodies.count)
            }
            (None, _) => Vec::new(),
        })
    }
}

/// What a radian counts for, in metres.
const LEVER: f32 = 0.1;
/// An unnamed body within this many metres of one of the robot's is that body.
const NEAR: f32 = 0.025;

/// Bodies in the root's frame, in each of the frames that are compared.
pub struct Poses {
    count: usize,
    poses: Vec<(Vec3, Option<Quat>)>,
}

impl Poses {
    /// The poses that the file stores, if its quaternions are in this order and this body is the
    /// root.
    pub fn stored(stored: &RawClip, bodies: &Bodies, root: usize, quat: QuatOrder) -> Self {
        let unit = |&rot: &Quat| is_plausible(rot).then(|| rotation(rot, quat).normalize());
        let mut poses = Vec::new();
        for frame in spread(stored.frames(), PROBES) {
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

    /// The poses that kinematics give, if the robot's dofs are in these columns of the file.
    pub fn computed(stored: &RawClip, robot: &Skeleton, mapping: &[Option<usize>]) -> Self {
        let mut poses = Vec::new();
        let mut links = Vec::new();
        for frame in spread(stored.frames(), PROBES) {
            let row = &stored.dof_pos.values[frame * stored.dof_count()..];
            let dofs: Vec<f32> = gather(row, mapping).collect();
            walk_still(robot, Link::default(), &dofs, &mut links);
            poses.extend(links.iter().map(|link| (link.pos, Some(link.rot))));
        }
        Self { count: robot.bodies().len(), poses }
    }

    /// How far the furthest body gets from the root.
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

/// The difference between two poses, in metres and radians.
#[derive(Clone, Copy, Default)]
pub struct Gap {
    pub distance: f32,
    pub angle: f32,
}

impl Gap {
    /// The distance and the angle as one length.
    pub fn size(self) -> f32 {
        self.distance + LEVER * self.angle
    }

    /// Whether this gap is too near the best one to rule it out.
    pub fn rivals(self, best: Self) -> bool {
        self.distance <= 1.5 * best.distance + 1e-5 && self.angle <= 1.5 * best.angle + 1e-4
    }
}

/// How badly one reading of a file agrees with its bodies.
#[derive(Clone, Copy, Default)]
pub struct Residual {
    /// The mean gap over all bodies.
    pub mean: Gap,
    /// The robot's body that is furthest off.
    pub worst_body: usize,
    pub worst_distance: f32,
    /// The worst body and its distance, leaving out fixed links whose parents are stored too.
    /// Models of one robot put a `head_link` in different places, so such links are no sign of
    /// another robot.
    pub worst_jointed: (usize, f32),
}

impl Residual {
    /// Compares each of the robot's bodies with the stored one that it maps to, if any.
    pub fn measure(
        robot: &Skeleton,
        computed: &Poses,
        stored: &Poses,
        mapping: &[Option<usize>],
    ) -> Self {
        let share = 1.0 / mapping.iter().flatten().count().max(1) as f32;
        let mut residual = Self::default();
        for (body, index) in mapping.iter().enumerate() {
            let Some(index) = *index else { continue };
            let gap = computed.gap(body, stored, index);
            residual.mean.distance += share * gap.distance;
            residual.mean.angle += share * gap.angle;
            // Of bodies that are about equally far off, similar files should blame the same one.
            if gap.distance > 1.05 * residual.worst_distance {
                residual.worst_body = body;
                residual.worst_distance = gap.distance;
            }
            let Body { parent, joints, .. } = &robot.bodies()[body];
            let is_carried = joints.is_empty() && parent.is_some_and(|at| mapping[at].is_some());
            if !is_carried && gap.distance > 1.05 * residual.worst_jointed.1 {
                residual.worst_jointed = (body, gap.distance);
            }
        }
        residual
    }
}

/// Matches the robot's bodies by position to unnamed ones that are in no simulator's order.
///
/// A file with enough bodies must have every jointed one. Of a shorter list, a third may be fixed
/// links that this model lacks.
pub fn nearest(robot: &Skeleton, computed: &Poses, stored: &Poses) -> Mapping {
    let is_fixed = |body: usize| body > 0 && robot.bodies()[body].joints.is_empty();
    let is_complete = stored.count >= (0..computed.count).filter(|&body| !is_fixed(body)).count();
    let mut pairs: Vec<(bool, Gap, usize, usize)> = (0..computed.count)
        .flat_map(|body| (0..stored.count).map(move |index| (body, index)))
        .map(|(body, index)| {
            (is_complete && is_fixed(body), computed.gap(body, stored, index), body, index)
        })
        .collect();
    pairs.sort_by(|a, b| a.0.cmp(&b.0).then(a.1.size().total_cmp(&b.1.size())));

    let mut mapping = vec![None; computed.count];
    let mut taken = vec![false; stored.count];
    let mut found = 0;
    for (is_optional, gap, body, index) in pairs {
        let is_needed = if is_complete { !is_optional } else { 3 * found < 2 * stored.count };
        if mapping[body].is_none() && !taken[index] && (is_needed || gap.distance < NEAR) {
            mapping[body] = Some(index);
            taken[index] = true;
            found += 1;
        }
    }
    mapping
}
