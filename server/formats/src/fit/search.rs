//! Tries each reading of a file on each robot, and keeps the one that its bodies bear out.

use std::sync::Arc;

use motiondeck_shared::query::QuatOrder;
use motiondeck_shared::skeleton::Skeleton;

use super::choice::Choice;
use super::decision::JointLayout;
use super::evidence::{Misfit, Poses, nearest};
use super::{Bodies, BodyKind, Habit, Stored, order, robots};
use crate::error::{Result, bail, pass_its_robot};
use crate::{JointOrder, ReadOptions};

/// A body further off than this share of the robot's reach means that it is another robot. A
/// recording of a simulated G1 gets to 5%.
const MAX_MISFIT: f32 = 0.12;

/// One reading of a file on one robot.
#[derive(Clone)]
pub struct Fit<'a> {
    pub robot: usize,
    pub skeleton: &'a Arc<Skeleton>,
    pub quat: QuatOrder,
    /// `None` if the file names its joints, in neither order.
    pub joint_order: Option<JointOrder>,
    /// Each of the skeleton's dofs' place in the file.
    pub dofs: Vec<Option<usize>>,
    /// Likewise for bodies.
    pub bodies: Vec<Option<usize>>,
    /// Whether those were found by where they are.
    pub by_position: bool,
    pub misfit: Misfit,
    /// The quaternion orders that its bodies leave open, with `quat` first.
    pub open_quats: Vec<QuatOrder>,
    /// Likewise for the orders of its joints.
    pub open_layouts: Vec<JointLayout>,
}

pub struct Search<'a> {
    pub stored: &'a Stored,
    pub options: &'a ReadOptions<'a>,
    pub quat: &'a Choice<QuatOrder>,
    pub joint_order: &'a Choice<JointOrder>,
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
        let size = |fit: &Fit| fit.misfit.mean.size();
        let least = fits.iter().map(size).fold(f32::INFINITY, f32::min);
        fits.retain(|fit| size(fit) <= 1.01 * least + 2e-5);
        // These move alike, so take the one whose parts are most nearly the file's.
        fits.sort_by_key(|fit| self.unmatched(fit));
        Ok(fits.swap_remove(0))
    }

    fn unmatched(&self, fit: &Fit) -> (usize, usize) {
        let unmatched = |places: &[Option<usize>], stored: usize| {
            (places.len() + stored).saturating_sub(2 * places.iter().flatten().count())
        };
        let listed = self.stored.bodies.as_ref().filter(|bodies| bodies.kind != BodyKind::Key);
        (
            unmatched(&fit.dofs, self.stored.dof_count()),
            listed.map_or(0, |bodies| unmatched(&fit.bodies, bodies.count)),
        )
    }

    /// The likeliest of the readings that fit about as well as any does.
    fn on_robot(&self, robot: usize) -> Result<Fit<'a>> {
        let (mut fits, reach) = self.readings(robot)?;
        let by_size = |a: &&Fit, b: &&Fit| a.misfit.mean.size().total_cmp(&b.misfit.mean.size());
        let best = fits.iter().min_by(by_size).map(|fit| fit.misfit.mean).unwrap_or_default();
        fits.retain(|fit| fit.misfit.mean.rivals(best));

        let meaning = |fit: &Fit| (Arc::as_ptr(fit.skeleton), fit.joint_order, fit.quat);
        let likeliest = fits.iter().filter(|fit| meaning(fit) == meaning(&fits[0])).min_by(by_size);
        let Some(fit) = likeliest else { bail!("its joint values are too large to be angles") };
        let Misfit { worst_body, worst_distance, telling, .. } = fit.misfit;
        let (body, distance) = if fit.by_position { (worst_body, worst_distance) } else { telling };
        if distance > MAX_MISFIT * reach.max(0.1) && !self.options.as_is {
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
            let layout = JointLayout { order: rival.joint_order, places: rival.dofs.clone() };
            if !open.open_layouts.contains(&layout) {
                open.open_layouts.push(layout);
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
            skeletons.insert(usize::from(!stored.habits.balls), &model.with_balls);
        }
        let root = body_layouts.first().and_then(|places| places[0]).unwrap_or_default();
        let seen = |&quat| {
            (quat, stored.bodies.as_ref().map(|bodies| Poses::stored(stored, bodies, root, quat)))
        };
        let seen: Vec<_> = self.quat.candidates().iter().map(seen).collect();

        let mut fits = Vec::new();
        let mut reach = 0.0f32;
        for skeleton in skeletons {
            for (joint_order, dofs) in &dof_layouts {
                let walked = stored.bodies.is_some().then(|| Poses::walked(stored, skeleton, dofs));
                reach = walked.iter().map(Poses::reach).fold(reach, f32::max);
                for (quat, seen) in &seen {
                    let seen = walked.as_ref().zip(seen.as_ref());
                    let layouts = match seen {
                        None => vec![Vec::new()],
                        Some((walked, seen)) if body_layouts.is_empty() => {
                            vec![nearest(skeleton, walked, seen)]
                        }
                        Some(_) => body_layouts.clone(),
                    };
                    fits.extend(layouts.into_iter().map(|bodies| {
                        Fit {
                            robot,
                            skeleton,
                            quat: *quat,
                            joint_order: *joint_order,
                            dofs: dofs.clone(),
                            misfit: seen
                                .map(|(walked, seen)| {
                                    Misfit::measure(skeleton, walked, seen, &bodies)
                                })
                                .unwrap_or_default(),
                            bodies,
                            by_position: seen.is_some() && body_layouts.is_empty(),
                            open_quats: Vec::new(),
                            open_layouts: Vec::new(),
                        }
                    }));
                }
            }
        }
        Ok((fits, reach))
    }

    fn dof_layouts(&self, robot: &Skeleton) -> Result<Vec<(Option<JointOrder>, Places)>> {
        let mut layouts = order::dof_layouts(robot, self.joint_order.candidates())
            .into_iter()
            .map(|(order, places)| (Some(order), places.into_iter().map(Some).collect()));
        let Stored { names, habits, .. } = self.stored;
        Ok(match names.dof_places(robot, habits.is_scene, self.options.match_joints)? {
            Some(named) => {
                vec![layouts.find(|(_, places)| *places == named).unwrap_or((None, named))]
            }
            None if matches!(habits.joint_order, Habit::Always(_)) => layouts.take(1).collect(),
            None => layouts.collect(),
        })
    }

    /// None, if the bodies are to be found by position.
    fn body_layouts(&self, robot: &Skeleton) -> Result<Vec<Places>> {
        Ok(match (self.stored.names.body_places(robot)?, &self.stored.bodies) {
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

type Places = Vec<Option<usize>>;
