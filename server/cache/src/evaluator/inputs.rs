//! The arrays of one step, and their checks.

use motiondeck_shared::error::{Error, Result};
use motiondeck_shared::field::Field;
use motiondeck_shared::query::QuatOrder;

use crate::array::{Dtype, View};

/// What a robot's state is compared on, in the order of a sample.
pub const FIELDS: [Field; 5] =
    [Field::RootAngVel, Field::DofPos, Field::DofVel, Field::BodyPos, Field::BodyRot];

/// One step of B simulated robots. The arrays are read in place, with any strides, and the floats
/// are float32 or float64. A metric whose array is missing is left out.
#[derive(Clone)]
#[non_exhaustive]
pub struct EvaluatorInputs {
    /// `[B]` ids of pinned clips. A clip keeps its row for a whole episode.
    pub clips: View,
    /// `[B]` seconds from each clip's start, or one number for every row, which may be on the host.
    pub times: View,
    /// `[B, J, 3]`, in the world.
    pub body_pos: View,
    /// `[B, J, 4]`.
    pub body_rot: Option<View>,
    /// The order of `body_rot`.
    pub quat: QuatOrder,
    /// `[B, D]`.
    pub dof_pos: Option<View>,
    /// `[B, D]`.
    pub dof_vel: Option<View>,
    /// `[B, 3]`, in the world.
    pub root_ang_vel: Option<View>,
    /// `[B, 3]`: each environment's origin, which is taken off `body_pos`.
    pub origins: Option<View>,
    /// `[B]` booleans. A row that is false is left out.
    pub active: Option<View>,
}

impl EvaluatorInputs {
    /// A step with none of the optional arrays.
    pub fn new(clips: View, times: View, body_pos: View) -> Self {
        Self {
            clips,
            times,
            body_pos,
            body_rot: None,
            quat: QuatOrder::default(),
            dof_pos: None,
            dof_vel: None,
            root_ang_vel: None,
            origins: None,
            active: None,
        }
    }

    /// The array of each of [`FIELDS`].
    pub(super) fn robot(&self) -> [Option<&View>; 5] {
        let Self { root_ang_vel, dof_pos, dof_vel, body_pos, body_rot, .. } = self;
        [
            root_ang_vel.as_ref(),
            dof_pos.as_ref(),
            dof_vel.as_ref(),
            Some(body_pos),
            body_rot.as_ref(),
        ]
    }

    /// Checks the arrays against the numbers of bodies and dofs. A pin checks the clips.
    pub(super) fn check(&self, [body_count, dof_count]: [usize; 2]) -> Result<()> {
        let Self { clips, times, body_pos, origins, active, .. } = self;
        let location = body_pos.location;
        let &[rows] = &clips.shape[..] else {
            let why =
                format!("`clips` has the shape {:?}; give [B], one for each row", clips.shape);
            return Err(Error::query(why));
        };
        let check_shape = |name: &str, view: &View, shape: &[usize], and: &str| {
            if view.shape[..] == *shape {
                return Ok(());
            }
            Err(Error::query(format!(
                "`{name}` has the shape {:?}; give {shape:?}, with a row for each of `clips`{and}",
                view.shape
            )))
        };
        let bodies = ", or name the bodies that it has in the evaluator's `bodies`";
        let dofs = ", or name the dofs that it has in the evaluator's `dofs`";
        let shapes: [(&[usize], _); 6] = [
            (&[rows, 3], ""),
            (&[rows, dof_count], dofs),
            (&[rows, dof_count], dofs),
            (&[rows, body_count, 3], bodies),
            (&[rows, body_count, 4], bodies),
            (&[rows, 3], ""),
        ];
        let names = FIELDS.map(Field::name).into_iter().chain(["origins"]);
        let views = self.robot().into_iter().chain([origins.as_ref()]);
        for ((name, view), (shape, and)) in names.zip(views).zip(shapes) {
            let Some(view) = view else { continue };
            check_shape(name, view, shape, and)?;
            view.check_floats(name, shape, location)?;
        }
        if !matches!(times.dtype, Dtype::Float(4 | 8)) {
            let fix = "give float32 or float64 seconds, which are the steps times `dt`";
            return Err(Error::query(format!("`times` is {}; {fix}", times.dtype)));
        }
        if !times.shape.is_empty() {
            check_shape("times", times, &[rows], ", or one number")?;
        }
        if let Some(active) = active {
            check_shape("active", active, &[rows], "")?;
            active.check_readable("active", location)?;
            if active.dtype != Dtype::Bool {
                return Err(Error::query(format!("`active` is {}; give booleans", active.dtype)));
            }
        }
        Ok(())
    }
}
