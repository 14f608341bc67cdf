//! The faults of the root and of single joints: jumps, jitter, and limits of range and speed.

use std::collections::BTreeMap;
use std::iter;

use glam::{Quat, Vec3};
use itertools::Itertools;
use motiondeck_shared::motion::Motion;
use motiondeck_shared::quality::Fault;
use motiondeck_shared::rotation::{exp, own_turn, turn};
use motiondeck_shared::skeleton::{Joint, Skeleton};

use super::{Flagger, jitter};

/// A step is compared with the steps within this time of it, and with at least
/// [`MIN_NEIGHBOURS`] on each side.
const NEIGHBOURHOOD_SECONDS: f64 = 0.1;
const MIN_NEIGHBOURS: usize = 3;
/// The root's shaking counts as the turn that would move the end of a limb of this many metres as far.
const LIMB_LENGTH: f32 = 0.25;
/// The speed limit of a hinge whose model gives none, in radians a second. ProtoMotions uses it too.
const HINGE_SPEED_LIMIT: f32 = 40.0;
/// A joint is at its limit when within this share of its range of it.
const AT_LIMIT: f32 = 0.005;
/// A joint may stay at a limit that is within this share of its range of its rest, as a straight
/// knee does.
const AT_REST: f32 = 0.05;

/// A joint that the scan looks at.
pub struct Checked {
    joint: Joint,
    first_dof: usize,
    speed_limit: Option<f32>,
}

/// Every joint but those of fingers and toes.
pub fn checked(skeleton: &Skeleton, speed_limits: &BTreeMap<String, f32>) -> Vec<Checked> {
    let bodies = skeleton.bodies().iter().enumerate();
    let owners = bodies.flat_map(|(index, body)| body.joints.iter().map(move |_| index));
    let joints = skeleton.indexed_joints().zip(owners);
    let kept = joints.filter(|&(_, body)| !is_finger_or_toe(skeleton, body));
    let checked = |((first_dof, joint), _): ((usize, &Joint), usize)| {
        let stated = speed_limits.get(&joint.dofs()[0].name).copied();
        let usual = matches!(joint, Joint::Hinge { .. }).then_some(HINGE_SPEED_LIMIT);
        Checked { joint: joint.clone(), first_dof, speed_limit: stated.or(usual) }
    };
    kept.map(checked).collect()
}

/// Whether a body turns freely, and is beyond a hand or a foot. Motion capture has few markers
/// there, so such bodies flicker in good takes. A robot's fingers are hinges, and do not count.
fn is_finger_or_toe(skeleton: &Skeleton, body: usize) -> bool {
    let bodies = skeleton.bodies();
    let above = iter::successors(bodies[body].parent, |&above| bodies[above].parent);
    let mut names =
        above.filter(|&above| above != 0).map(|above| bodies[above].name.to_lowercase());
    bodies[body].joints.iter().flat_map(Joint::dofs).count() == 3
        && names.any(|name| ["hand", "wrist", "foot", "ankle"].iter().any(|it| name.contains(it)))
}

pub fn check(motion: &Motion, root: &str, joints: &[Checked], flagger: &mut Flagger) {
    let moves = steps(motion.root_pos.iter().copied(), |from, to| to - from);
    jumps(Fault::Teleport, root, &moves, flagger);
    jitter::check(root, &moves.iter().map(|step| *step / LIMB_LENGTH).collect_vec(), flagger);
    let turns = steps(motion.root_rot.iter().copied(), turn);
    jumps(Fault::JointJump, root, &turns, flagger);
    jitter::check(root, &turns, flagger);

    for &Checked { ref joint, first_dof, speed_limit } in joints {
        let mut name = joint.dofs()[0].name.as_str();
        let frames = (0..flagger.frames).map(|frame| &motion.dofs(frame)[first_dof..]);
        let steps = if let Joint::Ball { .. } = joint {
            name = name.strip_suffix("_x").unwrap_or(name);
            steps::<Quat>(frames.map(exp), own_turn)
        } else {
            let values = frames.map(|dofs| dofs[0]).collect_vec();
            limits(joint, &values, flagger);
            steps(values.into_iter(), |from, to| (to - from) * Vec3::X)
        };
        jumps(Fault::JointJump, name, &steps, flagger);
        jitter::check(name, &steps, flagger);
        if let Some(limit) = speed_limit {
            let longest = limit / flagger.fps as f32;
            let shares = steps.iter().map(|step| step.length() / longest);
            flagger.add_for(Fault::JointSpeed, name, iter::once(0.0).chain(shares));
        }
    }
}

/// The change from each frame to the next.
fn steps<T: Copy>(values: impl Iterator<Item = T>, change: impl Fn(T, T) -> Vec3) -> Vec<Vec3> {
    values.tuple_windows().map(|(from, to)| change(from, to)).collect()
}

/// Flags a joint of one dof where it is beyond a limit, and where it stays at one.
fn limits(joint: &Joint, values: &[f32], flagger: &mut Flagger) {
    let dof = &joint.dofs()[0];
    let Some([low, high]) = dof.range else { return };
    let excesses = values.iter().map(|value| (low - value).max(value - high));
    flagger.add_for(Fault::JointLimit, &dof.name, excesses);

    let (Joint::Hinge { reference, .. } | Joint::Slide { reference, .. }) = joint else { return };
    let range = high - low;
    let fps = flagger.fps as f32;
    for limit in [low, high].into_iter().filter(|it| (it - reference).abs() > AT_REST * range) {
        let is_held = |value: &f32| (value - limit).abs() <= AT_LIMIT * range;
        let runs = values.chunk_by(|a, b| is_held(a) == is_held(b));
        let seconds = runs.flat_map(|run| {
            let held = if is_held(&run[0]) { (run.len() - 1) as f32 / fps } else { 0.0 };
            iter::repeat_n(held, run.len())
        });
        flagger.add_for(Fault::HeldLimit, &dof.name, seconds);
    }
}

/// A jump is a step that is fast, and unlike those around it, which a sprint's or a kick's is not.
fn jumps(fault: Fault, subject: &str, steps: &[Vec3], flagger: &mut Flagger) {
    let fps = flagger.fps as f32;
    let threshold = flagger.thresholds[fault];
    let neighbours = ((NEIGHBOURHOOD_SECONDS * flagger.fps) as usize).max(MIN_NEIGHBOURS);
    let measure = |(at, step): (usize, &Vec3)| match step.length() * fps {
        slow if slow <= threshold => slow,
        fast => fast.min(step.distance(median_step(steps, at, neighbours)) * fps),
    };
    flagger.add_for(fault, subject, iter::once(0.0).chain(steps.iter().enumerate().map(measure)));
}

/// The median of the steps around `at`, by component. Near a clip's end, the window shifts inwards.
fn median_step(steps: &[Vec3], at: usize, neighbours: usize) -> Vec3 {
    let count = 2 * neighbours + 1;
    let first = at.saturating_sub(neighbours).min(steps.len().saturating_sub(count));
    Vec3::from([0, 1, 2].map(|axis| {
        let component = |at: usize| steps.get(at).map_or(0.0, |step| step[axis]);
        let mut around: Vec<f32> = (first..first + count).map(component).collect();
        *around.select_nth_unstable_by(neighbours, f32::total_cmp).1
    }))
}
