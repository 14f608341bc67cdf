//! Chooses and checks the robot of a file that stores no bodies, by its dofs and their limits.

use std::f32::consts::TAU;

use itertools::Itertools;
use motiondeck_shared::kinematics::Link;
use motiondeck_shared::motion::Motion;
use motiondeck_shared::rotation::turn;
use motiondeck_shared::skeleton::{Joint, Skeleton};

use super::spread;
use crate::Model;
use crate::context::Context;
use crate::error::{Flag, Result, bail, message, pass_its_robot};
use crate::tree::{body_dofs, posed};

/// How far a robot's URDF and MJCF differ by rounding, in metres or radians.
const ROUNDING: f32 = 2e-4;

/// The indices of the robots with this many dofs: at least one, and a repeated robot only once.
///
/// `evidence` says how the file shows the count, as in "its rows have 29 joint angles".
pub fn with_dofs(robots: &[Model], dofs: usize, evidence: &str) -> Result<Vec<usize>> {
    if robots.is_empty() {
        bail!(
            "{evidence}, and it does not describe its robot; pass the MJCF or URDF model with {}",
            Flag::Robot
        );
    }
    let fits = |&index: &usize| {
        let robot = &robots[index].skeleton;
        robot.dof_count() == dofs && robots[..index].iter().all(|other| other.skeleton != *robot)
    };
    let fitting: Vec<usize> = (0..robots.len()).filter(fits).collect();
    if fitting.is_empty() {
        let count = |robot: &Skeleton| format!("`{}` has {}", robot.name(), robot.dof_count());
        let counts = robots.iter().map(|robot| count(&robot.skeleton)).join(" and ");
        bail!("{evidence}, but robot {counts} dofs; {}", pass_its_robot());
    }
    Ok(fitting)
}

/// Calls `fit` on each robot, and returns the successes, or the first error if there is none.
pub(super) fn that_fit<T>(robots: Vec<usize>, fit: impl Fn(usize) -> Result<T>) -> Result<Vec<T>> {
    let (fits, refusals): (Vec<_>, Vec<_>) = robots.into_iter().map(fit).partition(Result::is_ok);
    if fits.is_empty() { refusals } else { fits }.into_iter().collect()
}

/// The one robot that fits, or the first of several that would all play the file alike.
pub fn only(robots: &[Model], fitting: &[usize]) -> Result<usize> {
    if let [first, others @ ..] = fitting
        && others.iter().all(|&other| move_alike(&robots[*first].skeleton, &robots[other].skeleton))
    {
        return Ok(*first);
    }
    let names = fitting.iter().map(|&index| robots[index].skeleton.name()).join("` and `");
    let paths = fitting.iter().map(|&index| robots[index].path.display()).join(", ");
    bail!(
        "it fits robots `{names}` equally ({paths}), and does not say which it is for; pass only \
         one of them with {}, or give each file or folder its `robot` in a manifest",
        Flag::Robot
    )
}

/// Whether two robots have the same dofs, and the same values put their shared bodies in the same
/// poses.
fn move_alike(one: &Skeleton, other: &Skeleton) -> bool {
    if !one.dof_names().eq(other.dof_names()) {
        return false;
    }
    let bent: Vec<f32> = (1..=one.dof_count()).map(|dof| (dof as f32).sin()).collect();
    let [ours, theirs] = [one, other].map(|robot| posed(robot, Link::default(), &bent));
    one.bodies().iter().zip(ours).all(|(body, link)| {
        match other.body_names().position(|name| name == body.name).map(|index| theirs[index]) {
            Some(twin) => {
                link.pos.distance(twin.pos).max(turn(link.rot, twin.rot).length()) < ROUNDING
            }
            None => body.joints.is_empty(),
        }
    })
}

/// How many frames are checked against the limits, spread over the clip.
const FRAMES: usize = 100;
/// A joint counts if it is past its limit in one frame of so many, which a spike is not.
const ONE_FRAME_IN: usize = 5;
/// A joint this many radians past its limit gets a warning. Retargeting keeps within the limits,
/// and a real robot passes them by far less.
const PAST: f32 = 0.1;
/// A clip with this many joints that are this far past their limits is refused.
const MANY: usize = 3;
const FAR_PAST: f32 = 0.2;
const IN_DEGREES: &str =
    "its joints go turns past their limits; if they are in degrees, make them radians";

/// How far each dof is past its limits. A hinge's angle counts modulo a whole turn.
pub fn limit_excesses<'a>(skeleton: &'a Skeleton, dofs: &'a [f32]) -> impl Iterator<Item = f32> {
    let ranges = skeleton.joints().flat_map(|joint| {
        let is_hinge = matches!(joint, Joint::Hinge { .. });
        joint.dofs().iter().map(move |dof| dof.range.filter(|_| is_hinge))
    });
    ranges.zip(dofs).map(|(range, value)| {
        let Some([low, high]) = range else { return 0.0 };
        let from_middle = value - (low + high) / 2.0;
        let wrapped = from_middle - TAU * (from_middle / TAU).round();
        (wrapped.abs() - (high - low) / 2.0).max(0.0)
    })
}

/// Refuses a clip with many joints far past their limits, and warns of one with a few.
pub fn check_limits(motion: &Motion, skeleton: &Skeleton, context: &mut Context) -> Result<()> {
    if context.options.as_is {
        return Ok(());
    }
    // For each dof, in how many frames it is past its limits, and in how many far past them.
    let mut counts = vec![[0, 0]; skeleton.dof_count()];
    for frame in spread(motion.frames(), FRAMES) {
        let excesses = limit_excesses(skeleton, motion.dofs(frame));
        for ([past, far], excess) in counts.iter_mut().zip(excesses) {
            *past += usize::from(excess > PAST);
            *far += usize::from(excess > FAR_PAST);
        }
    }
    // Simulators limit three hinges on one body as a rotation vector, and the same pose as a chain
    // of hinges can be far outside those limits.
    for (dofs, _) in body_dofs(skeleton).filter(|(_, body)| body.joints.len() >= 3) {
        counts[dofs].fill([0, 0]);
    }
    let rare = motion.frames().min(FRAMES) / ONE_FRAME_IN;
    let [past, far] = [0, 1].map(|level| {
        let often = skeleton.dof_names().zip(&counts).filter(|(_, counts)| counts[level] > rare);
        often.map(|(name, _)| name).collect_vec()
    });

    let robot = skeleton.name();
    let is_in_degrees = looks_like_degrees(motion, skeleton);
    if far.len() >= MANY && is_in_degrees {
        bail!("{IN_DEGREES}");
    }
    // PHC's drop-in classes take whatever their trainers do, and have no `--as-is`.
    if far.len() >= MANY && !context.options.for_phc {
        bail!(
            "it is probably another robot's: {} joints are far past the limits of `{robot}`, such \
             as `{}`; {}, check {}, or read it anyway with {}",
            far.len(),
            far[..MANY].join("`, `"),
            pass_its_robot(),
            Flag::SourceJointOrder,
            Flag::AsIs
        );
    }
    if is_in_degrees {
        context.notes.add(IN_DEGREES);
    } else if !past.is_empty() {
        context.notes.add(message!(
            "it often takes `{}` past the limits of `{robot}`, so it may be another robot's; if it \
             is, {}",
            past.join("`, `"),
            pass_its_robot()
        ));
    }
    Ok(())
}

/// Whether a hinge that cannot make one turn makes two.
fn looks_like_degrees(motion: &Motion, skeleton: &Skeleton) -> bool {
    let is_two_turns = |value: &f32| value.abs() > 2.0 * TAU;
    let is_wound = |(at, joint): (usize, &Joint)| {
        let Joint::Hinge { dof, .. } = joint else { return false };
        let mut values = motion.dof_pos.iter().skip(at).step_by(skeleton.dof_count());
        dof.range.is_some_and(|[low, high]| -TAU <= low && high <= TAU) && values.any(is_two_turns)
    };
    // Counting needs no branch, so it is a quick way to clear nearly every clip.
    let count = motion.dof_pos.iter().filter(|value| is_two_turns(value)).count();
    count > 0 && skeleton.indexed_joints().any(is_wound)
}
