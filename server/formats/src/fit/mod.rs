//! Fits what a robot format holds to one of the user's robots.
//!
//! No format says which robot it is for, and few say in which order they keep joints, bodies or a
//! quaternion's parts. Names settle that where a file has them, and kinematics where it stores
//! bodies. What is left is up to the user's options, and then to how plausible each reading is.

mod assemble;
mod channels;
mod choice;
mod decision;
mod evidence;
mod flat;
mod limits;
mod merged;
mod names;
mod order;
mod plausibility;
pub mod robots;
mod rotation_rows;
mod search;
mod stored;
mod velocity;
mod world;

use glam::Vec3;
use motiondeck_shared::query::QuatOrder;

pub use self::channels::channels;
use self::choice::Choice;
pub use self::choice::stated_quat;
use self::decision::{JointLayout, Unsettled};
pub use self::limits::check as check_limits;
pub use self::merged::merged_centres;
pub use self::rotation_rows::RotationRows;
use self::search::{Fit, Search};
pub use self::stored::{Bodies, BodyKind, Habit, Habits, Names, Stored};
use crate::error::{Flag, Notes, Result, bail, message, quote};
use crate::motion::Reading;
use crate::{JointOrder, SourceClip, UpAxis};

/// In metres. Files made with the same model agree to a tenth of a millimetre.
const NOTABLE_MISFIT: f32 = 2e-3;

/// The clip on the robot that fits it best.
pub fn clip(stored: &Stored, reading: &mut Reading) -> Result<SourceClip> {
    let options = reading.options;
    let record = options.layout.keeps_bodies();
    let quat = &Choice::new(stored.habits.quat, options.quat, options.as_is);
    let joint_order = &Choice::new(stored.habits.joint_order, options.joint_order, options.as_is);
    stored.check()?;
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
            reading.notes.add(message!(
                "with no {}, its bodies and joints keep the file's order and have no tree, and its \
                 velocities are of whichever points the file chose",
                Flag::Robot
            ));
        }
        return flat::clip(stored, bodies, quat, reading);
    }

    // Bodies in the world show the file's unit: they fit the robot in one and not in another.
    let shows_unit = stored.bodies.as_ref().is_some_and(|bodies| bodies.kind != BodyKind::Local);
    let found = Search { stored, options, quat, joint_order }.best();
    if let Some(scale) = options.scale.filter(|_| shows_unit && stored.known_scale.is_none())
        && (found.is_err() || options.as_is)
    {
        return clip(&stored.scaled(scale), reading);
    }
    let fit = found?;
    reading.took_if(Flag::MatchJoints, stored.names.dofs.is_some());
    let root_body;
    let (root_pos, root_rot) = match (&stored.root, &stored.bodies) {
        (Some((pos, rot)), _) => (pos, rot),
        (None, Some(bodies)) => {
            root_body = bodies.track(fit.bodies[0].unwrap_or_default(), QuatOrder::Xyzw);
            (&root_body.pos, &root_body.rot)
        }
        (None, None) => bail!("it stores no root; export it again with the root's pose"),
    };
    let unsettled = Unsettled {
        skeleton: fit.skeleton,
        fps: stored.fps,
        root_pos,
        root_offset: Vec3::ZERO,
        root_rot,
        dof_pos: &stored.dof_pos.values,
        quats: &fit.open_quats,
        layouts: &fit.open_layouts,
        habits: stored.habits,
        known_scale: stored.known_scale.or(shows_unit.then_some(1.0)),
        known_up: None,
    };
    let chosen = unsettled.decide(reading)?;
    let JointLayout { order, places } = &fit.open_layouts[chosen.layout];
    if fit.open_quats.len() == 1 {
        quat.report(Some(chosen.quat), reading);
    }
    if fit.open_layouts.iter().all(|layout| layout.order == *order) {
        joint_order.report(*order, reading);
    }

    let mut motion = assemble::motion(stored, places, &fit.bodies, chosen.quat, record);
    if stored.habits.is_scene {
        motion.channels.extend(assemble::objects(stored, places, &fit.bodies, chosen.quat));
    }
    if !motion.recorded.bodies.is_empty() {
        let robot = &options.robots[fit.robot];
        let is_isaac = *order == Some(JointOrder::Isaac);
        velocity::move_to_origins(&mut motion, robot, is_isaac, &mut reading.notes);
    }
    chosen.world.convert(&mut motion);
    // Stored bodies have already shown that it is this robot's.
    if stored.bodies.is_none() {
        check_limits(&motion, fit.skeleton, reading)?;
    }
    note_misfit(stored, &fit, &mut reading.notes);
    note_unmatched_joints(stored, &fit, &mut reading.notes);
    Ok(SourceClip { skeleton: fit.skeleton.clone(), robot: Some(fit.robot), motion, weight: None })
}

/// What a reader knows of a clip whose format leaves no order open.
#[derive(Clone, Copy, Default)]
pub struct Known {
    /// The orders that the file is in, if it has quaternions or a list of joint values.
    pub quat: Option<QuatOrder>,
    pub joint_order: Option<JointOrder>,
    /// Metres in one of its units, if it could have no other.
    pub scale: Option<f64>,
    /// The axis that points up in the clip as it was read, if it could be no other.
    pub up: Option<UpAxis>,
    /// In metres: what the reader added to each root position.
    pub root_offset: Vec3,
}

/// Brings such a clip, of at least one frame, to metres and Z up.
pub fn upright(mut clip: SourceClip, known: Known, reading: &mut Reading) -> Result<SourceClip> {
    let SourceClip { skeleton, motion, .. } = &clip;
    let options = reading.options;
    if let Some(order) = known.quat {
        Choice::new(Habit::Always(order), options.quat, false).report(known.quat, reading);
    }
    if let Some(order) = known.joint_order {
        let choice = Choice::new(Habit::Usually(order), options.joint_order, false);
        choice.report(known.joint_order, reading);
    }
    let places = (0..skeleton.dof_count()).map(Some).collect();
    let unsettled = Unsettled {
        skeleton,
        fps: motion.fps,
        root_pos: &motion.root_pos,
        root_offset: known.root_offset,
        root_rot: &motion.root_rot,
        dof_pos: &motion.dof_pos,
        quats: &[QuatOrder::Xyzw],
        layouts: &[JointLayout { order: None, places }],
        habits: Habits {
            quat: Habit::Always(QuatOrder::Xyzw),
            joint_order: Habit::Always(JointOrder::Mjcf),
            balls: false,
            is_scene: false,
        },
        known_scale: known.scale,
        known_up: known.up,
    };
    let world = unsettled.decide(reading)?.world;
    world.convert(&mut clip.motion);
    Ok(clip)
}

fn note_misfit(stored: &Stored, fit: &Fit, notes: &mut Notes) {
    let robot = fit.skeleton.name();
    let distance = fit.misfit.worst_distance;
    if distance > NOTABLE_MISFIT {
        // Round figures, so that like files get the same words.
        let about = match distance {
            ..0.008 => format!("{:.0} mm", 1000.0 * distance),
            _ => format!("{:.0} cm", 100.0 * distance),
        };
        notes.add(message!(
            "its bodies do not quite fit robot `{robot}`: `{}` is about {about} from where its \
             joints put it; if it was made for another revision, pass that with {}",
            fit.skeleton.bodies()[fit.misfit.worst_body].name,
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

fn note_unmatched_joints(stored: &Stored, fit: &Fit, notes: &mut Notes) {
    let Some(names) = &stored.names.dofs else { return };
    let robot = fit.skeleton.name();
    let missing = fit.skeleton.dof_names().zip(&fit.dofs).filter(|(_, place)| place.is_none());
    let missing = Vec::from_iter(missing.map(|(name, _)| quote(name))).join(", ");
    if !missing.is_empty() {
        notes
            .add(format!("it lacks some joints of robot `{robot}`, which stay at zero: {missing}"));
    }
    let extra = stored.names.extra_dofs(&fit.dofs, stored.habits.is_scene);
    let extra = Vec::from_iter(extra.into_iter().map(|place| quote(&names[place]))).join(", ");
    if !extra.is_empty() {
        notes.add(format!("dropped the joints that robot `{robot}` lacks: {extra}"));
    }
}
