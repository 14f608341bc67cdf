//! Rows of `humanoid3d` on the MJCF humanoid that ASE and MimicKit made from it.

use glam::{Quat, Vec3};
use motiondeck_shared::motion::Motion;
use motiondeck_shared::skeleton::Skeleton;

use super::{Cells, HINGE_AXIS};
use crate::error::{Notes, Result};
use crate::motion::human::Poser;

pub const WIDTH: usize = 44;

#[derive(Clone, Copy, PartialEq)]
enum Stored {
    Quaternion,
    Angle,
}

/// The MJCF's name for each body that a row turns, in the row's order, and its parent here.
const BODIES: [(&str, Option<usize>, Stored); 13] = [
    ("pelvis", None, Stored::Quaternion),
    ("torso", Some(0), Stored::Quaternion),
    ("head", Some(1), Stored::Quaternion),
    ("right_thigh", Some(0), Stored::Quaternion),
    ("right_shin", Some(3), Stored::Angle),
    ("right_foot", Some(4), Stored::Quaternion),
    ("right_upper_arm", Some(1), Stored::Quaternion),
    ("right_lower_arm", Some(6), Stored::Angle),
    ("left_thigh", Some(0), Stored::Quaternion),
    ("left_shin", Some(8), Stored::Angle),
    ("left_foot", Some(9), Stored::Quaternion),
    ("left_upper_arm", Some(1), Stored::Quaternion),
    ("left_lower_arm", Some(11), Stored::Angle),
];

pub struct Humanoid<'a> {
    skeleton: &'a Skeleton,
    /// For each body, which of [`BODIES`] it is.
    sources: Vec<Option<usize>>,
    /// For each of those, the turn that makes its limb hang down at rest, as DeepMimic's do.
    /// MimicKit's arms point sideways.
    lowered: [Quat; BODIES.len()],
}

impl<'a> Humanoid<'a> {
    pub fn new(skeleton: &'a Skeleton) -> Option<Self> {
        let source = |name| BODIES.iter().position(|&(known, ..)| known == name);
        let sources: Vec<Option<usize>> = skeleton.body_names().map(source).collect();
        if sources[0] != Some(0) || sources.iter().flatten().count() != BODIES.len() {
            return None;
        }
        let mut lowered = [Quat::IDENTITY; _];
        for (body, &source) in skeleton.bodies().iter().zip(&sources) {
            if let Some(lower) = source
                && let (_, Some(upper), Stored::Angle) = BODIES[lower]
            {
                lowered[upper] = Quat::from_rotation_arc(body.pos.try_normalize()?, Vec3::NEG_Z);
                lowered[lower] = lowered[upper];
            }
        }
        Some(Self { skeleton, sources, lowered })
    }

    /// For rows of [`WIDTH`].
    pub fn motion(&self, rows: &[Vec<f64>], notes: &mut Notes) -> Result<Motion> {
        let mut poser = Poser::new(self.skeleton, rows.len());
        for mut cells in Cells::of(rows) {
            let root_pos = cells.position();
            let mut world = [Quat::IDENTITY; BODIES.len()];
            for (index, &(_, parent, stored)) in BODIES.iter().enumerate() {
                let turn = match stored {
                    Stored::Quaternion => cells.rotation()?,
                    Stored::Angle => Quat::from_axis_angle(HINGE_AXIS, cells.take::<1>()[0]),
                };
                world[index] = parent.map_or(turn, |parent| world[parent] * turn);
            }
            poser.push(root_pos, |body| self.sources[body].map(|at| world[at] * self.lowered[at]));
        }
        Ok(poser.finish(notes))
    }
}
