//! Fits what a robot format holds to one of the user's robots.
//!
//! No format says which robot it is for, and few say in which order they keep joints, bodies or a
//! quaternion's parts. Names settle that where a file has them, and kinematics where it stores
//! bodies. What is left is up to the user's options, and then to how plausible each reading is.

mod assemble;
mod decision;
mod explosion;
mod order;
mod plausibility;
mod prior;
mod raw;
pub mod robots;
mod rotation_rows;
mod search;

use std::sync::Arc;

use glam::Vec3;
use itertools::Itertools;
use motiondeck_shared::motion::Motion;
use motiondeck_shared::query::QuatOrder;
use motiondeck_shared::skeleton::{Body, Dof, Joint, Skeleton};

pub use self::assemble::{merged_centres, move_velocities};
use self::decision::AmbiguousClip;
use self::order::JointLayout;
pub use self::order::listed_dofs;
pub use self::prior::{Conventions, Prior, stated_quat};
pub use self::raw::{Bodies, BodyKind, Names, RawClip, channels};
pub use self::robots::check_limits;
pub use self::rotation_rows::RotationRows;
use self::search::Fit;
use crate::context::Context;
use crate::error::{Flag, Notes, Result, bail, message, quote};
use crate::{JointOrder, SourceClip, UpAxis};

/// A body further off than this many metres gets a note. Files made with the same model agree to a
/// tenth of a millimetre.
const NOTABLE_RESIDUAL: f32 = 2e-3;

/// How many frames are compared with what kinematics give.
const PROBES: usize = 24;

/// For each of a robot's dofs or bodies, its index in a file, if the file has it.
type Mapping = Vec<Option<usize>>;

/// Converts a raw clip to a clip of the robot that fits it best.
pub fn clip(stored: &RawClip, context: &mut Context) -> Result<SourceClip> {
    let options = context.options;
    // The frames after an explosion would spoil the evidence for the file's orders.
    if options.are_rollouts
        && let Some(earlier) = stored.before_explosion()?
    {
        return clip(&earlier, context);
    }
    let record = options.layout.keeps_bodies();
    let Conventions { quat, joint_order, .. } = stored.conventions;
    if stored.frames() == 0 {
        bail!("it has no frames; remove it");
    }
    stored.names.check_counts(stored.dof_count(), stored.bodies.as_ref().map(|it| it.count))?;
    let robots = if options.as_stored && record { &[] } else { options.robots };
    if let (None, Some(bodies), []) = (&stored.root, &stored.bodies, robots) {
        if !record {
            bail!(
                "it does not describe its robot; pass the model with {}, or play its stored bodies \
                 as they are with {}",
                Flag::Robot,
                Flag::Layout.text("bodies")
            );
        }
        if !options.as_stored {
            context.notes.add(message!(
                "with no {}, its bodies and joints keep the file's order and have no tree, and its \
                 velocities are of whichever points the file chose",
                Flag::Robot
            ));
        }
        return without_robot(stored, bodies, context);
    }

    // Bodies in the world show the file's unit: they fit the robot in one and not in another.
    let shows_unit = stored.bodies.as_ref().is_some_and(|bodies| bodies.kind != BodyKind::Local);
    let found = search::best(stored, options);
    if let Some(scale) = options.scale.filter(|_| shows_unit && stored.known_scale.is_none())
        && (found.is_err() || options.as_is)
    {
        return clip(&stored.scaled(scale), context);
    }
    let fit = found?;
    context.took_if(Flag::MatchJoints, stored.names.dofs.is_some());
    let Some((root_pos, root_rot)) = &stored.root_track(&fit.bodies) else {
        bail!("it stores no root; export it again with the root's pose");
    };
    let scale = stored.known_scale.or(shows_unit.then_some(1.0));
    let ambiguous = AmbiguousClip {
        skeleton: fit.skeleton,
        fps: stored.fps,
        root_pos,
        root_rot,
        dof_pos: &stored.dof_pos.values,
        quats: &fit.quats,
        layouts: &fit.layouts,
        conventions: stored.conventions,
        known: Known { scale, ..Known::default() },
    };
    let chosen = ambiguous.decide(context)?;
    let JointLayout { order, mapping } = &fit.layouts[chosen.layout];
    if fit.quats.len() == 1 {
        quat.report(Some(chosen.quat), context);
    }
    if fit.layouts.iter().all(|layout| layout.order == *order) {
        joint_order.report(*order, context);
    }

    let mut motion = assemble::motion(stored, mapping, &fit.bodies, chosen.quat, record);
    if !motion.recorded.bodies.is_empty() {
        let robot = &options.robots[fit.robot];
        let is_isaac = *order == Some(JointOrder::Isaac);
        assemble::move_to_origins(&mut motion, robot, is_isaac, &mut context.notes);
    }
    chosen.world.convert(&mut motion);
    // Stored bodies have already shown that it is this robot's.
    if stored.bodies.is_none() {
        check_limits(&motion, fit.skeleton, context)?;
    }
    note_residual(stored, &fit, &mut context.notes);
    note_unmatched_joints(stored, &fit, &mut context.notes);
    Ok(SourceClip { skeleton: fit.skeleton.clone(), robot: Some(fit.robot), motion, weight: None })
}

/// What a reader knows of a clip for certain.
#[derive(Clone, Copy, Default)]
pub struct Known {
    /// The orders that the file is in, if it has quaternions or a list of joint values.
    pub quat: Option<QuatOrder>,
    pub joint_order: Option<JointOrder>,
    /// Metres in one of the file's units, if that is fixed. The positions are then in metres.
    pub scale: Option<f64>,
    /// The axis that points up in the clip as it was read, if its format fixes that.
    pub up: Option<UpAxis>,
    /// What the reader added to each root position, in metres.
    pub root_offset: Vec3,
}

/// Converts a clip whose orders are known, of at least one frame, to metres and Z up.
pub fn upright(mut clip: SourceClip, known: Known, context: &mut Context) -> Result<SourceClip> {
    let SourceClip { skeleton, motion, .. } = &clip;
    if let Some(order) = known.quat {
        Prior::Fixed(order).report(known.quat, context);
    }
    if let Some(order) = known.joint_order {
        Prior::Strong(order).report(known.joint_order, context);
    }
    let mapping = (0..skeleton.dof_count()).map(Some).collect();
    let ambiguous = AmbiguousClip {
        skeleton,
        fps: motion.fps,
        root_pos: &motion.root_pos,
        root_rot: &motion.root_rot,
        dof_pos: &motion.dof_pos,
        quats: &[QuatOrder::Xyzw],
        layouts: &[JointLayout { order: None, mapping }],
        conventions: Conventions::default(),
        known,
    };
    ambiguous.decide(context)?.world.convert(&mut clip.motion);
    Ok(clip)
}

fn note_residual(stored: &RawClip, fit: &Fit, notes: &mut Notes) {
    let robot = fit.skeleton.name();
    let (body, distance) = fit.worst(|_| true);
    if distance > NOTABLE_RESIDUAL {
        // Round figures, so that similar files get the same words.
        let about = match distance {
            ..0.008 => format!("{:.0} mm", 1000.0 * distance),
            _ => format!("{:.0} cm", 100.0 * distance),
        };
        notes.add(message!(
            "its bodies do not quite fit robot `{robot}`: `{body}` is about {about} from where \
             its joints put it; if it was made for another revision, pass that with {}",
            Flag::Robot
        ));
    }
    if let Some(bodies) = &stored.bodies
        && fit.by_position
        && bodies.kind != BodyKind::Key
    {
        notes.add(format!(
            "it stores {} unnamed bodies and robot `{robot}` has {}, so they were matched by position",
            bodies.count,
            fit.bodies.len()
        ));
    }
}

fn note_unmatched_joints(stored: &RawClip, fit: &Fit, notes: &mut Notes) {
    let Some(names) = &stored.names.dofs else { return };
    let robot = fit.skeleton.name();
    let mapping = &fit.layouts[0].mapping;
    let missing = fit.skeleton.dof_names().zip(mapping).filter(|(_, index)| index.is_none());
    let list = missing.map(|(name, _)| quote(name)).join(", ");
    if !list.is_empty() {
        notes.add(format!("it lacks some joints of robot `{robot}`, which stay at zero: {list}"));
    }
    let extra = stored.names.extra_dofs(mapping, stored.conventions.is_scene);
    let extra = extra.into_iter().map(|index| quote(&names[index])).join(", ");
    if !extra.is_empty() {
        notes.add(format!("dropped the joints that robot `{robot}` lacks: {extra}"));
    }
}

/// At most `most` of a clip's frames, evenly spread.
fn spread(frames: usize, most: usize) -> impl Iterator<Item = usize> + Clone {
    let count = frames.min(most);
    (0..count).map(move |at| (2 * at + 1) * frames / (2 * count))
}

/// A file's row of values in a robot's order, with zeros for those that the file lacks.
fn gather(row: &[f32], mapping: &[Option<usize>]) -> impl Iterator<Item = f32> {
    mapping.iter().map(|index| index.map_or(0.0, |index| row[index]))
}

/// The first index after all that a mapping takes from a file.
fn after(mapping: &[Option<usize>]) -> usize {
    mapping.iter().flatten().max().map_or(0, |last| last + 1)
}

/// Converts a raw clip that has no robot. It keeps the file's own order, with every body a child of
/// the first.
fn without_robot(stored: &RawClip, bodies: &Bodies, context: &mut Context) -> Result<SourceClip> {
    let skeleton = Arc::new(flat_skeleton(stored, bodies.count)?);
    let in_order = |count| (0..count).map(Some).collect::<Vec<_>>();
    let quat = stored.conventions.quat;
    let order = quat_order_by_velocities(stored, bodies, &quat.candidates(context.options));
    quat.report(Some(order), context);
    context.took_if(Flag::Up, context.options.up == Some(UpAxis::Z));
    context.took_if(Flag::Scale, context.options.scale == Some(1.0));
    let dofs = in_order(stored.dof_count());
    let motion = assemble::motion(stored, &dofs, &in_order(bodies.count), order, true);
    Ok(SourceClip { skeleton, robot: None, motion, weight: None })
}

fn flat_skeleton(stored: &RawClip, bodies: usize) -> Result<Skeleton> {
    let name = |names: &Option<Vec<String>>, kind, index: usize| {
        names.as_ref().map_or_else(|| format!("{kind}_{index}"), |names| names[index].clone())
    };
    let body = |index| Body {
        name: name(&stored.names.bodies, "body", index),
        parent: (index > 0).then_some(0),
        ..Body::default()
    };
    let mut bodies: Vec<Body> = (0..bodies).map(body).collect();
    let dof = |index| Joint::Unplaced { dof: Dof::free(name(&stored.names.dofs, "dof", index)) };
    bodies[0].joints = (0..stored.dof_count()).map(dof).collect();
    Skeleton::new("unknown", bodies)
}

/// The first order, unless the root's angular velocities plainly follow from another.
fn quat_order_by_velocities(stored: &RawClip, bodies: &Bodies, orders: &[QuatOrder]) -> QuatOrder {
    let error = |order| -> f32 {
        let track = bodies.track(0, order);
        let root = Motion { fps: stored.fps, root_pos: track.pos, ..Motion::default() };
        let error = |frame: usize| {
            Some(track.ang_vel.get(frame)?.distance(root.difference(frame).of_rot(&track.rot)))
        };
        spread(stored.frames(), PROBES).filter_map(error).sum()
    };
    match *orders {
        [first, other] if error(other) < 0.3 * error(first) - 1e-2 => other,
        _ => orders[0],
    }
}
