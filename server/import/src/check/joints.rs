//! Teleports, joint jumps and limits.

use glam::Vec3;
use motiondeck_shared::motion::Motion;
use motiondeck_shared::quality::Fault;
use motiondeck_shared::rotation::{exp, own_turn, turn};
use motiondeck_shared::skeleton::{Joint, Skeleton};

use super::runs::{Findings, Measure};

/// A step is held against those within this of it, and at least so many on each side.
const NEIGHBOURHOOD_SECONDS: f64 = 0.1;
const LEAST_NEIGHBOURS: usize = 3;

pub fn check(motion: &Motion, skeleton: &Skeleton, findings: &mut Findings) {
    let root = &skeleton.bodies()[0].name;
    let frames = motion.frames();
    let pos = &motion.root_pos;
    let rot = &motion.root_rot;
    jumps(Fault::Teleport, root, frames, |at| pos[at] - pos[at - 1], findings);
    jumps(Fault::JointJump, root, frames, |at| turn(rot[at - 1], rot[at]), findings);

    for (index, joint) in skeleton.indexed_joints() {
        let dof = &joint.dofs()[0];
        let values = |frame| &motion.dofs(frame)[index..];
        if let Joint::Ball { .. } = joint {
            let name = dof.name.strip_suffix("_x").unwrap_or(&dof.name);
            let step = |at| own_turn(exp(values(at - 1)), exp(values(at)));
            jumps(Fault::JointJump, name, frames, step, findings);
            continue;
        }
        let step = |at| (values(at)[0] - values(at - 1)[0]) * Vec3::X;
        jumps(Fault::JointJump, &dof.name, frames, step, findings);
        if let Some([low, high]) = dof.range {
            let excess = |at| ((low - values(at)[0]).max(values(at)[0] - high), dof.name.as_str());
            findings.add(Fault::JointLimit, &(0..frames).map(excess).collect::<Vec<_>>());
        }
    }
}

/// `step` gives the change that leads to a frame. A jump is a step that is fast, and unlike those
/// around it, which a sprint's or a kick's is not.
fn jumps(
    fault: Fault,
    subject: &str,
    frames: usize,
    step: impl Fn(usize) -> Vec3,
    findings: &mut Findings,
) {
    let rates: Vec<Vec3> = (1..frames).map(|at| step(at) * findings.fps as f32).collect();
    let threshold = findings.thresholds[fault];
    let neighbours = ((NEIGHBOURHOOD_SECONDS * findings.fps) as usize).max(LEAST_NEIGHBOURS);
    let measure = |(at, rate): (usize, &Vec3)| match rate.length() {
        slow if slow <= threshold => slow,
        fast => fast.min(rate.distance(usual(&rates, at, neighbours))),
    };
    let measures = [0.0].into_iter().chain(rates.iter().enumerate().map(measure));
    findings.add(fault, &measures.map(|value| (value, subject)).collect::<Vec<Measure>>());
}

/// The median of the rates around one, component by component. At the clip's ends it looks inwards.
fn usual(rates: &[Vec3], at: usize, neighbours: usize) -> Vec3 {
    let count = 2 * neighbours + 1;
    let first = at.saturating_sub(neighbours).min(rates.len().saturating_sub(count));
    Vec3::from([0, 1, 2].map(|axis| {
        let component = |at: usize| rates.get(at).map_or(0.0, |rate| rate[axis]);
        let mut around: Vec<f32> = (first..first + count).map(component).collect();
        *around.select_nth_unstable_by(neighbours, f32::total_cmp).1
    }))
}
