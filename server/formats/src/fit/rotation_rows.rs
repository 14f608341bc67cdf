//! Fits a pose kept as a rotation vector for each joint, whose axes show which robot it is for.

use std::sync::Arc;

use glam::Vec3;
use motiondeck_shared::skeleton::{Joint, Skeleton};

use super::{Names, order, robots};
use crate::document::Floats;
use crate::error::{Error, Result, bail, message, pass_its_robot};
use crate::{JointOrder, Model};

/// The difference in radians that counts as none: well above the rounding of float32, and below
/// what the eye can see.
const TOLERANCE: f32 = 1e-3;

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

/// Where one dof is in a frame of either copy.
struct Source {
    /// The first of its row's three values. A slide has none.
    row: Option<usize>,
    axis: Vec3,
    /// Whether the whole row must lie along the axis.
    is_hinge: bool,
    column: usize,
}

impl RotationRows<'_> {
    pub fn fit<'a>(&self, models: &'a [Model]) -> Result<RowFit<'a>> {
        let dofs = self.dofs.shape[1];
        self.names.check_counts(dofs, None)?;
        let eligible = robots::with_dofs(models, dofs, &format!("its `dof` has {dofs} joints"))?;
        let mut fits = robots::that_fit(eligible, |robot| self.on_robot(robot, &models[robot]))?;
        let robot = robots::only(models, &fits.iter().map(|fit| fit.robot).collect::<Vec<_>>())?;
        fits.retain(|fit| fit.robot == robot);
        Ok(fits.swap_remove(0))
    }

    /// Takes the joints by name, or else in the first order in which the rows lie along their axes.
    fn on_robot<'a>(&self, robot: usize, model: &'a Model) -> Result<RowFit<'a>> {
        let layouts = match self.names.dof_mapping(&model.skeleton, false, false)? {
            Some(mapping) => vec![(None, mapping.into_iter().flatten().collect())],
            None => order::dof_layouts(&model.skeleton, &[JointOrder::Mjcf, JointOrder::Isaac])
                .into_iter()
                .map(|(order, columns)| (Some(order), columns))
                .collect::<Vec<_>>(),
        };
        let mut fits = layouts.into_iter().map(|(joint_order, columns)| {
            Ok(RowFit { joint_order, ..self.with_columns(robot, model, &columns)? })
        });
        let first: Result<RowFit> = fits.next().expect("a robot has at least one layout");
        first.or_else(|refusal| fits.find(Result::is_ok).unwrap_or(Err(refusal)))
    }

    /// Tries a row for each hinge, then for each ball, then for each body, fixed ones too.
    fn with_columns<'a>(
        &self,
        robot: usize,
        model: &'a Model,
        columns: &[usize],
    ) -> Result<RowFit<'a>> {
        let named_bodies = self.names.body_mapping(&model.skeleton)?;
        let attempt = |skeleton, rows: Vec<usize>| self.extract(robot, skeleton, &rows, columns);
        let mut best = attempt(&model.skeleton, rows_by_joint(&model.skeleton, columns));
        if best.as_ref().is_ok_and(|fit| fit.agrees) {
            return best;
        }
        let balls = &model.with_balls;
        for rows in [rows_by_joint(balls, columns), rows_by_body(balls, named_bodies.as_deref())] {
            match attempt(balls, rows) {
                Ok(fit) if fit.agrees => return Ok(fit),
                Ok(fit) if best.is_err() => best = Ok(fit),
                _ => {}
            }
        }
        best
    }

    /// Reads the joint values, given the row of each joint and the column of each dof.
    fn extract<'a>(
        &self,
        robot: usize,
        skeleton: &'a Arc<Skeleton>,
        rows: &[usize],
        columns: &[usize],
    ) -> Result<RowFit<'a>> {
        let row_count = self.rows.shape[1];
        if rows.iter().any(|&row| row >= row_count) {
            bail!(
                "`pose_aa` has {row_count} rows a frame, too few for the root and the {} joints of \
                 `dof`; export it again with a row for each",
                rows.len()
            );
        }
        let sources = sources(skeleton, rows, columns);
        let mut dof_pos = Vec::with_capacity(self.dofs.values.len());
        let mut agrees = true;
        for (frame, vectors) in self.rows.values.chunks_exact(3 * row_count).enumerate() {
            let stored = &self.dofs.values[frame * columns.len()..];
            for (dof, &Source { row, axis, is_hinge, column }) in sources.iter().enumerate() {
                let vector =
                    row.map_or(axis * stored[column], |row| Vec3::from_slice(&vectors[row..]));
                let value = vector.dot(axis);
                if is_hinge && vector.cross(axis).length_squared() > TOLERANCE * TOLERANCE {
                    return Err(off_axis(skeleton, dof));
                }
                agrees &= (value - stored[column]).abs() <= TOLERANCE;
                dof_pos.push(value);
            }
        }
        Ok(RowFit { robot, skeleton, joint_order: None, dof_pos, agrees })
    }
}

/// Each joint's row, if the rows follow the root's in the order of the joints' columns.
fn rows_by_joint(robot: &Skeleton, columns: &[usize]) -> Vec<usize> {
    let firsts: Vec<usize> = robot.indexed_joints().map(|(dof, _)| columns[dof]).collect();
    firsts.iter().map(|first| 1 + firsts.iter().filter(|&other| other < first).count()).collect()
}

/// Each joint's row, if there is a row for each body that the file names, or else for each of the
/// robot's.
fn rows_by_body(robot: &Skeleton, mapping: Option<&[Option<usize>]>) -> Vec<usize> {
    let row = |body: usize| mapping.and_then(|mapping| mapping[body]).unwrap_or(body);
    let bodies = robot.bodies().iter().enumerate();
    bodies.flat_map(|(index, body)| body.joints.iter().map(move |_| row(index))).collect()
}

fn sources(robot: &Skeleton, rows: &[usize], columns: &[usize]) -> Vec<Source> {
    let mut sources = Vec::with_capacity(columns.len());
    for (joint, row) in robot.joints().zip(rows) {
        let (row, axes, is_hinge) = match joint {
            Joint::Hinge { axis, .. } => (Some(3 * row), std::slice::from_ref(axis), true),
            Joint::Ball { .. } => (Some(3 * row), &Vec3::AXES[..], false),
            Joint::Slide { .. } | Joint::Unplaced { .. } => (None, &Vec3::AXES[..1], false),
        };
        for &axis in axes {
            sources.push(Source { row, axis, is_hinge, column: columns[sources.len()] });
        }
    }
    sources
}

#[cold]
fn off_axis(robot: &Skeleton, dof: usize) -> Error {
    Error::format(message!(
        "`pose_aa` turns joint `{}` of `{}` about another axis than the model's; {}",
        robot.dof_names().nth(dof).unwrap_or_default(),
        robot.name(),
        pass_its_robot()
    ))
}
