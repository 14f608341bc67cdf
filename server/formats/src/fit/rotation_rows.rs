//! Fits a pose kept as a rotation vector for each joint, whose axes show which robot it is for.

use std::sync::Arc;

use glam::Vec3;
use itertools::Itertools;
use motiondeck_shared::skeleton::{Joint, Skeleton};

use super::order::{JointLayout, dof_layouts};
use super::prior::Order;
use super::{Names, gather, robots};
use crate::document::Floats;
use crate::error::{Result, bail, pass_its_robot};
use crate::human::TOLERANCE;
use crate::{JointOrder, Model};

/// PHC's two copies of a pose.
pub struct RotationRows<'a> {
    /// `pose_aa`, not empty: in each frame the root's rotation vector, then each joint's, then any
    /// for bodies that exist only in the trainer's configuration.
    pub rows: &'a Floats,
    /// `dof`: as many frames of joint values.
    pub dofs: &'a Floats,
    pub names: &'a Names,
}

pub struct RowFit<'a> {
    pub robot: usize,
    pub skeleton: &'a Arc<Skeleton>,
    /// The order of the file's rows and columns, or `None` if it names its joints.
    pub joint_order: Option<JointOrder>,
    /// The joint values that the rows give.
    pub dof_pos: Vec<f32>,
    /// Whether `dof` agrees with those values.
    pub agrees: bool,
}

impl RotationRows<'_> {
    pub fn fit<'a>(&self, models: &'a [Model]) -> Result<RowFit<'a>> {
        let dofs = self.dofs.shape[1];
        self.names.check_counts(dofs, None)?;
        let eligible = robots::with_dofs(models, dofs, &format!("its `dof` has {dofs} joints"))?;
        let mut fits = robots::that_fit(eligible, |robot| self.on_robot(robot, &models[robot]))?;
        robots::only(models, &fits.iter().map(|fit| fit.robot).collect_vec())?;
        Ok(fits.swap_remove(0))
    }

    /// Takes the joints by name, or else in the first order in which the rows lie along their axes.
    fn on_robot<'a>(&self, robot: usize, model: &'a Model) -> Result<RowFit<'a>> {
        let named = self.names.dof_mapping(&model.skeleton, false, false)?;
        let bodies = self.names.body_mapping(&model.skeleton)?;
        let balls = &model.with_balls;
        // Tries a row for each hinge, then for each ball, then for each body, fixed ones too.
        let in_layout = |layout: JointLayout| {
            let attempt = |skeleton, rows: Vec<_>| self.extract(robot, skeleton, &rows, &layout);
            let mut best = attempt(&model.skeleton, rows_by_joint(&model.skeleton, &layout));
            if best.as_ref().is_ok_and(|fit| fit.agrees) {
                return best;
            }
            for rows in [rows_by_joint(balls, &layout), rows_by_body(balls, bodies.as_deref())] {
                match attempt(balls, rows) {
                    Ok(fit) if fit.agrees => return Ok(fit),
                    Ok(fit) if best.is_err() => best = Ok(fit),
                    _ => {}
                }
            }
            best
        };
        if let Some(mapping) = named {
            return in_layout(JointLayout { order: None, mapping });
        }
        let fits = dof_layouts(&model.skeleton, &JointOrder::BOTH).map(in_layout);
        fits.find_or_first(Result::is_ok).expect("a robot has at least one layout")
    }

    /// Reads the joint values, given the row of each joint.
    fn extract<'a>(
        &self,
        robot: usize,
        skeleton: &'a Arc<Skeleton>,
        rows: &[usize],
        layout: &JointLayout,
    ) -> Result<RowFit<'a>> {
        let row_count = self.rows.shape[1];
        if rows.iter().any(|&row| row >= row_count) {
            bail!(
                "`pose_aa` has {row_count} rows a frame, too few for the root and the {} joints of \
                 `dof`; export it again with a row for each",
                rows.len()
            );
        }
        let joints = skeleton.joints().zip(rows).collect_vec();
        let mut dof_pos = Vec::with_capacity(self.dofs.values.len());
        let mut agrees = true;
        for vectors in self.rows.values.chunks_exact(3 * row_count) {
            let mut stored = gather(&self.dofs.values[dof_pos.len()..], &layout.mapping);
            let mut push = |from_row: Option<f32>| {
                let stored = stored.next().unwrap_or_default();
                let value = from_row.unwrap_or(stored);
                agrees &= (value - stored).abs() <= TOLERANCE;
                dof_pos.push(value);
            };
            for &(joint, row) in &joints {
                let vector = Vec3::from_slice(&vectors[3 * row..]);
                match joint {
                    Joint::Hinge { dof, axis, .. } if is_off_axis(vector, *axis) => bail!(
                        "`pose_aa` turns joint `{}` of `{}` about another axis than the model's; {}",
                        dof.name,
                        skeleton.name(),
                        pass_its_robot()
                    ),
                    Joint::Hinge { axis, .. } => push(Some(vector.dot(*axis))),
                    Joint::Ball { .. } => {
                        vector.to_array().into_iter().for_each(|it| push(Some(it)))
                    }
                    Joint::Slide { .. } | Joint::Unplaced { .. } => push(None),
                }
            }
        }
        Ok(RowFit { robot, skeleton, joint_order: layout.order, dof_pos, agrees })
    }
}

fn is_off_axis(vector: Vec3, axis: Vec3) -> bool {
    vector.cross(axis).length_squared() > TOLERANCE * TOLERANCE
}

/// Each joint's row, if the rows follow the root's in the order of the joints' columns.
fn rows_by_joint(robot: &Skeleton, layout: &JointLayout) -> Vec<usize> {
    let firsts = robot.indexed_joints().map(|(dof, _)| layout.mapping[dof]).collect_vec();
    firsts.iter().map(|first| 1 + firsts.iter().filter(|&other| other < first).count()).collect()
}

/// Each joint's row, if there is a row for each body that the file names, or else for each of the
/// robot's.
fn rows_by_body(robot: &Skeleton, mapping: Option<&[Option<usize>]>) -> Vec<usize> {
    let row = |body: usize| mapping.and_then(|mapping| mapping[body]).unwrap_or(body);
    let bodies = robot.bodies().iter().enumerate();
    bodies.flat_map(|(index, body)| body.joints.iter().map(move |_| row(index))).collect()
}
