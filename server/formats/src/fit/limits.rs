//! Tells a clip of another robot from how far its joints are past this one's limits.

use std::f32::consts::TAU;

use motiondeck_shared::motion::Motion;
use motiondeck_shared::skeleton::{Joint, Skeleton};

use crate::error::{Flag, Result, bail, message, pass_its_robot};
use crate::motion::Reading;

/// How many frames are looked at, spread over the clip.
const FRAMES: usize = 100;
/// A joint counts if it is past its limit in one frame of so many, which a spike is not.
const ONE_FRAME_IN: usize = 5;
/// In radians. Retargeting keeps within the limits, and a real robot passes them by far less.
const PAST: f32 = 0.1;
/// A clip with this many joints that are this far past their limits is refused.
const MANY: usize = 3;
const FAR_PAST: f32 = 0.2;

/// How far each dof is past its limits. A hinge is where it would be a whole turn later.
pub fn excesses<'a>(skeleton: &'a Skeleton, dofs: &'a [f32]) -> impl Iterator<Item = f32> {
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
pub fn check(motion: &Motion, skeleton: &Skeleton, reading: &mut Reading) -> Result<()> {
    if reading.options.as_is {
        return Ok(());
    }
    let count = motion.frames().min(FRAMES);
    let frames = (0..count).map(|at| motion.dofs((2 * at + 1) * motion.frames() / (2 * count)));
    let rows = Vec::from_iter(frames.map(|dofs| Vec::from_iter(excesses(skeleton, dofs))));
    let usual_excess = |dof: usize| {
        let mut column = Vec::from_iter(rows.iter().map(|row| row[dof]));
        *column.select_nth_unstable_by(count / ONE_FRAME_IN, |a, b| b.total_cmp(a)).1
    };
    let usual = Vec::from_iter((0..skeleton.dof_count()).map(usual_excess));
    // Simulators limit three hinges on one body as a rotation vector, and the same pose as a chain
    // of hinges can be far outside those limits.
    let counts =
        Vec::from_iter(skeleton.bodies().iter().flat_map(|body| {
            body.joints.iter().flat_map(Joint::dofs).map(|_| body.joints.len() < 3)
        }));
    let past = |least: f32| {
        let joints = skeleton.dof_names().zip(&usual).zip(&counts);
        let past = joints.filter(|((_, excess), counts)| **counts && **excess > least);
        Vec::from_iter(past.map(|((name, _), _)| name))
    };

    let robot = skeleton.name();
    let is_in_degrees = looks_like_degrees(motion, skeleton);
    let far = past(FAR_PAST);
    if far.len() >= MANY && is_in_degrees {
        bail!("its joints go turns past their limits; if they are in degrees, make them radians");
    }
    // PHC's drop-in classes take whatever their trainers do, and have no `--as-is`.
    if far.len() >= MANY && !reading.options.for_phc {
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
        reading.notes.add(
            "its joints go turns past their limits; if they are in degrees, make them radians",
        );
    } else if let joints @ [_, ..] = &past(PAST)[..] {
        reading.notes.add(message!(
            "it often takes `{}` past the limits of `{robot}`, so it may be another robot's; if it \
             is, {}",
            joints.join("`, `"),
            pass_its_robot()
        ));
    }
    Ok(())
}

/// Whether a hinge that cannot make one turn makes two.
fn looks_like_degrees(motion: &Motion, skeleton: &Skeleton) -> bool {
    skeleton.indexed_joints().any(|(at, joint)| {
        let Joint::Hinge { dof, .. } = joint else { return false };
        let mut values = motion.dof_pos.iter().skip(at).step_by(skeleton.dof_count());
        dof.range.is_some_and(|[low, high]| -TAU <= low && high <= TAU)
            && values.any(|value| value.abs() > 2.0 * TAU)
    })
}
