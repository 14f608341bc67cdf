//! Rows on the character that they were made for, whose joints they list in its file's order.

use motiondeck_shared::motion::Motion;
use motiondeck_shared::rotation::log;
use motiondeck_shared::skeleton::Joint;

use super::{Cells, HINGE_AXIS};
use crate::Model;
use crate::error::Result;

/// A duration, a position and a quaternion.
const BEFORE_JOINTS: usize = 8;

pub fn fits(robot: &Model, width: usize) -> bool {
    let skeleton = &robot.skeleton;
    let balls = skeleton.balls().count();
    // Another robot may have the right number by chance, but a character's hinges share an axis.
    let is_deepmimics = |joint: &Joint| match joint {
        Joint::Hinge { axis, .. } => *axis == HINGE_AXIS,
        other => matches!(other, Joint::Ball { .. }),
    };
    skeleton.joints().all(is_deepmimics)
        && robot.with_balls == *skeleton
        && width == BEFORE_JOINTS + skeleton.dof_count() + balls
}

/// For a robot that [`fits`].
pub fn motion(robot: &Model, rows: &[Vec<f64>]) -> Result<Motion> {
    let bodies = robot.skeleton.bodies();
    let mut motion = Motion::default();
    let mut dofs_by_body = vec![Vec::new(); bodies.len()];
    for mut cells in Cells::of(rows) {
        motion.root_pos.push(cells.position());
        motion.root_rot.push(cells.rotation()?);
        for &body in &robot.listed_order {
            let dofs = &mut dofs_by_body[body];
            for joint in &bodies[body].joints {
                match joint {
                    Joint::Ball { .. } => dofs.extend(log(cells.rotation()?).to_array()),
                    _ => dofs.extend(cells.take::<1>()),
                }
            }
        }
        dofs_by_body.iter_mut().for_each(|dofs| motion.dof_pos.append(dofs));
    }
    Ok(motion)
}
