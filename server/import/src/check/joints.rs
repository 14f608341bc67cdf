//! Teleports, joint jumps and limits.

use glam::Vec3;
use motiondeck_shared::motion::Motion;
use motiondeck_shared::quality::Fault;
use motiondeck_shared::rotation::{exp, own_turn, turn};
use motiondeck_shared::skeleton::{Joint, Skeleton};

use super::{Flagger, Measure};

/// A step is compared with the steps within this time of it, and with at least
/// [`MIN_NEIGHBOURS`] on each side.
const NEIGHBOURHOOD_SECONDS: f64 = 0.1;
const MIN_NEIGHBOURS: usize = 3;

pub(super) fn check(motion: &Motion, skeleton: &Skeleton, flagger: &mut Flagger) {
    let root = &skeleton.bodies()[0].name;
    let pos = &motion.root_pos;
    let rot = &motion.root_rot;
    jumps(Fault::Teleport, root, |at| pos[at] - pos[at - 1], flagger);
    jumps(Fault::JointJump, root, |at| turn(rot[at - 1], rot[at]), flagger);

    for (index, joint) in skeleton.indexed_joints() {
        let dof = &joint.dofs()[0];
        let values = |frame| &motion.dofs(frame)[index..];
        if let Joint::Ball { .. } = joint {
            let name = dof.name.strip_suffix("_x").unwrap_or(&dof.name);
            let step = |at| own_turn(exp(values(at - 1)), exp(values(at)));
            jumps(Fault::JointJump, name, step, flagger);
            continue;
        }
        let step = |at| (values(at)[0] - values(at - 1)[0]) * Vec3::X;
        jumps(Fault::JointJump, &dof.name, step, flagger);
        if let Some([low, high]) = dof.range {
            let excess = |at| ((low - values(at)[0]).max(values(at)[0] - high), dof.name.as_str());
            flagger.add(Fault::JointLimit, &(0..flagger.frames).map(excess).collect::<Vec<_>>());
        }
    }
}

/// `step` gives the change that leads to a frame. A jump is a step that is fast, and unlike those
/// around it, which a sprint's or a kick's is not.
fn jumps(fault: Fault, subject: &str, step: impl Fn(usize) -> Vec3, flagger: &mut Flagger) {
    let rates: Vec<Vec3> = (1..flagger.frames).map(|at| step(at) * flagger.fps as f32).collect();
    let threshold = flagger.thresholds[fault];
    let neighbours = ((NEIGHBOURHOOD_SECONDS * flagger.fps) as usize).max(MIN_NEIGHBOURS);
    let measure = |(at, rate): (usize, &Vec3)| match rate.length() {
        slow if slow <= threshold => slow,
        fast => fast.min(rate.distance(median_rate(&rates, at, neighbours))),
    };
    let measures = [0.0].into_iter().chain(rates.iter().enumerate().map(measure));
    flagger.add(fault, &measures.map(|value| (value, subject)).collect::<Vec<Measure>>());
}

/// The median of the rates around `at`, by component. Near a clip's end, the window shifts inwards.
fn median_rate(rates: &[Vec3], at: usize, neighbours: usize) -> Vec3 {
    let count = 2 * neighbours + 1;
    let first = at.saturating_sub(neighbours).min(rates.len().saturating_sub(count));
    Vec3::from([0, 1, 2].map(|axis| {
        let component = |at: usize| rates.get(at).map_or(0.0, |rate| rate[axis]);
        let mut around: Vec<f32> = (first..first + count).map(component).collect();
        *around.select_nth_unstable_by(neighbours, f32::total_cmp).1
    }))
}
