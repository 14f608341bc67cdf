//! The tables of MimicKit's motion library. That library holds no bodies, so its tables are stored
//! as channels of the `joints` layout.

use glam::{Quat, Vec3};
use motiondeck_shared::channel::{Blend, Channel};
use motiondeck_shared::motion::Motion;
use motiondeck_shared::rotation::{exp, own_turn, turn};
use motiondeck_shared::skeleton::{Body, Joint, Skeleton};

use crate::diagnostic::Diagnostic;

/// In radians. MimicKit counts a smaller step between two frames as none.
const STILL: f32 = 2e-5;

/// Adds `mimickit_root_rot`, `mimickit_joint_rot` for the bodies after the root, and the forward
/// differences `mimickit_root_vel`, `mimickit_root_ang_vel` and `mimickit_dof_vel`.
pub fn add_tables(motion: &mut Motion, skeleton: &Skeleton) -> Result<(), Diagnostic> {
    let bodies = &skeleton.bodies()[1..];
    let joints = bodies.iter().map(JointKind::of).collect::<Result<Vec<_>, _>>()?;
    let frames = motion.frames();
    let fps = motion.fps as f32;
    let rate = |step: Vec3| if step.length() > STILL { step * fps } else { Vec3::ZERO };
    let joint_rot = |frame| {
        let mut dofs = motion.dofs(frame);
        joints.iter().map(move |joint| joint.take_rotation(&mut dofs))
    };

    let mut root_rot = Vec::new();
    let mut joint_rots = Vec::new();
    let mut root_vel = Vec::new();
    let mut root_ang_vel = Vec::new();
    let mut dof_vel = Vec::new();
    for frame in 0..frames {
        root_rot.extend(with_positive_w(motion.root_rot[frame].normalize()));
        joint_rots.extend(joint_rot(frame).flat_map(with_positive_w));

        // The last frame repeats the step before it.
        let to = (frame + 1).min(frames - 1);
        let from = to.saturating_sub(1);
        root_vel.extend(((motion.root_pos[to] - motion.root_pos[from]) * fps).to_array());
        root_ang_vel.extend(rate(turn(motion.root_rot[from], motion.root_rot[to])).to_array());
        for (joint, (from, to)) in joints.iter().zip(joint_rot(from).zip(joint_rot(to))) {
            let spin = rate(own_turn(from, to));
            match joint {
                JointKind::Fixed => {}
                JointKind::Hinge(axis) => dof_vel.push(spin.dot(*axis)),
                JointKind::Ball => dof_vel.extend(spin.to_array()),
            }
        }
    }
    motion.channels = vec![
        Channel::new("mimickit_root_rot", &[4], Blend::Slerp, root_rot),
        Channel::new("mimickit_joint_rot", &[bodies.len(), 4], Blend::Slerp, joint_rots),
        Channel::new("mimickit_root_vel", &[3], Blend::Hold, root_vel),
        Channel::new("mimickit_root_ang_vel", &[3], Blend::Hold, root_ang_vel),
        Channel::new("mimickit_dof_vel", &[skeleton.dof_count()], Blend::Hold, dof_vel),
    ];
    Ok(())
}

/// Adds only the forward differences, for clips whose 16-bit joints are too coarse to give them.
pub fn add_velocities(motion: &mut Motion, skeleton: &Skeleton) -> Result<(), Diagnostic> {
    add_tables(motion, skeleton)?;
    motion.channels.retain(|channel| channel.spec.name.ends_with("_vel"));
    Ok(())
}

/// The ways in which MimicKit lets a body move.
enum JointKind {
    Fixed,
    Hinge(Vec3),
    Ball,
}

impl JointKind {
    fn of(body: &Body) -> Result<Self, Diagnostic> {
        match body.joints[..] {
            [] => Ok(Self::Fixed),
            [Joint::Hinge { axis, .. }] => Ok(Self::Hinge(axis)),
            [Joint::Ball { .. }] => Ok(Self::Ball),
            _ => Err(Diagnostic::new(format!(
                "MimicKit takes one hinge or ball a body, and `{}` has other joints; use the \
                 character's own model",
                body.name
            ))),
        }
    }

    /// Takes this joint's values off the front of a frame's dofs, and gives its rotation.
    fn take_rotation(&self, dofs: &mut &[f32]) -> Quat {
        let (rotation, count) = match self {
            Self::Fixed => (Quat::IDENTITY, 0),
            Self::Hinge(axis) => (Quat::from_axis_angle(*axis, dofs[0]), 1),
            Self::Ball => (exp(dofs), 3),
        };
        *dofs = &dofs[count..];
        rotation
    }
}

fn with_positive_w(rotation: Quat) -> [f32; 4] {
    if rotation.w < 0.0 { -rotation } else { rotation }.to_array()
}
