//! Fits what a robot format holds to one of the user's robots.
//!
//! No format says which robot it is for, and few say in which order they keep joints, bodies or a
//! quaternion's parts. Names settle that where a file has them, and kinematics where it stores
//! bodies. What is left is the user's option, or an assumption that is noted.

mod assemble;
mod channels;
mod choice;
mod evidence;
mod flat;
mod merged;
mod names;
mod order;
pub mod robots;
mod rotation_rows;
mod search;
mod stored;
mod velocity;

use motiondeck_shared::clip::Layout;

pub use self::channels::channels;
use self::choice::Choice;
pub use self::choice::Order;
pub use self::merged::merged_centres;
pub use self::rotation_rows::RotationRows;
use self::search::{Fit, Search};
pub use self::stored::{Bodies, BodyKind, Habit, Habits, Names, Stored, keeps_velocities};
use crate::error::{Result, bail};
use crate::feet::{self, Assumed};
use crate::motion::Reading;
use crate::notes::Notes;
use crate::{JointOrder, SourceClip};

/// In metres. Files made with the same model agree to a tenth of a millimetre.
const NOTABLE_MISFIT: f32 = 2e-3;

/// The clip on the robot that fits it best.
pub fn clip(stored: &Stored, reading: &mut Reading) -> Result<SourceClip> {
    let (options, notes) = (reading.options, &mut reading.notes);
    let record = options.layout == Layout::Bodies;
    let quat = &Choice::new(stored.habits.quat, options.quat);
    let joint_order = &Choice::new(stored.habits.joint_order, options.joint_order);
    stored.check()?;
    let robots = if options.as_stored && record { &[] } else { options.robots };
    if let (None, Some(bodies), []) = (&stored.root, &stored.bodies, robots) {
        if !record {
            bail!(
                "it does not describe its robot; pass the model with --robot, or play its stored \
                 bodies as they are with --layout bodies"
            );
        }
        if !options.as_stored {
            notes.add(
                "with no --robot, its bodies and joints keep the file's order and have no tree, \
                 and its velocities are of whichever points the file chose",
            );
        }
        return flat::clip(stored, bodies, quat, notes);
    }

    let fit = Search { stored, options, quat, joint_order }.best()?;
    let mut motion = assemble::motion(stored, &fit.dofs, &fit.bodies, fit.quat, record);
    if stored.habits.is_scene {
        motion.channels.extend(assemble::objects(stored, &fit.dofs, &fit.bodies, fit.quat));
    }
    if !motion.recorded.bodies.is_empty() {
        let is_isaac = fit.joint_order == Some(JointOrder::Isaac);
        velocity::move_to_origins(&mut motion, &options.robots[fit.robot], is_isaac, notes);
    }

    note_misfit(stored, &fit, notes);
    let assumed = Assumed {
        quat: quat.report(Some(fit.quat), fit.quat_is_open, notes),
        joint_order: joint_order.report(fit.joint_order, fit.joint_order_is_open, notes),
    };
    feet::warn(&motion, fit.skeleton, assumed, notes);
    Ok(SourceClip { skeleton: fit.skeleton.clone(), robot: Some(fit.robot), motion, weight: None })
}

fn note_misfit(stored: &Stored, fit: &Fit, notes: &mut Notes) {
    let (robot, distance) = (fit.skeleton.name(), fit.misfit.worst_distance);
    if distance > NOTABLE_MISFIT {
        // Round figures, so that like files get the same words.
        let about = match distance {
            ..0.008 => format!("{:.0} mm", 1000.0 * distance),
            _ => format!("{:.0} cm", 100.0 * distance),
        };
        notes.add(&format!(
            "its bodies do not quite fit robot `{robot}`: `{}` is about {about} from where its \
             joints put it; if it was made for another revision, pass that with --robot",
            fit.skeleton.bodies()[fit.misfit.worst_body].name
        ));
    }
    if let Some(bodies) = &stored.bodies
        && fit.by_position
        && bodies.kind != BodyKind::Key
    {
        notes.add(&format!(
            "it stores {} unnamed bodies and robot `{robot}` has {}, so they were matched by position",
            bodies.count,
            fit.bodies.len()
        ));
    }
    if fit.dofs.contains(&None) {
        notes.add(&format!("it lacks some joints of robot `{robot}`, which stay at zero"));
    }
}
