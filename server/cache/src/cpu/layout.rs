//! Which of a group's columns holds which result.

use fearless_simd::prelude::*;
use motiondeck_shared::field::{Field, PerField, Subject};
use motiondeck_shared::plan::Plan;
use motiondeck_shared::query::QuatOrder;

use super::lanes::{LINK_FLOATS, Link, Shorts};

/// Where each kind of result starts among a group's columns. The links come first.
pub struct Layout {
    pub dofs: usize,
    /// How many bodies need kinematics: all, or the root alone.
    pub bodies: usize,
    pub com_vel: usize,
    pub local_rot: usize,
    pub dof_pos: usize,
    pub dof_vel: usize,
    pub end: usize,
    /// The column of each float in a field's row. Selections and quaternion order live here.
    pub sources: PerField<Vec<u16>>,
}

impl Layout {
    pub fn new<S: Simd>(plan: &Plan) -> Self {
        let needs_bodies = plan.wants(Subject::Bodies);
        let needs_dofs = needs_bodies || plan.wants(Subject::Dofs);
        let bodies = if needs_bodies { plan.skeleton.bodies().len() } else { 1 };
        let dofs = if needs_dofs { plan.skeleton.dof_count() } else { 0 };
        // One load of codes fills two squares.
        let dof_columns = dofs.next_multiple_of(Shorts::<S>::LEN);
        let com_vel = LINK_FLOATS * bodies;
        let local_rot = com_vel + 3 * bodies;
        let dof_pos = local_rot + 4 * bodies;
        let (dof_vel, end) = (dof_pos + dof_columns, dof_pos + 2 * dof_columns);

        let (scalar, vector): (&[usize], &[usize]) = (&[0], &[0, 1, 2]);
        let quat: &[usize] = match plan.quat {
            QuatOrder::Xyzw => &[0, 1, 2, 3],
            QuatOrder::Wxyz => &[3, 0, 1, 2],
        };
        let sources = PerField::from_fn(|field| {
            let (first, stride, parts) = match field {
                Field::RootPos | Field::BodyPos => (Link::<S>::POS, LINK_FLOATS, vector),
                Field::RootRot | Field::BodyRot => (Link::<S>::ROT, LINK_FLOATS, quat),
                Field::RootVel | Field::BodyVel if plan.at_com => (com_vel, 3, vector),
                Field::RootVel | Field::BodyVel => (Link::<S>::VEL, LINK_FLOATS, vector),
                Field::RootAngVel | Field::BodyAngVel => (Link::<S>::ANG_VEL, LINK_FLOATS, vector),
                Field::DofPos => (dof_pos, 1, scalar),
                Field::DofVel => (dof_vel, 1, scalar),
                _ => (local_rot, 4, quat),
            };
            let mut sources = Vec::with_capacity(plan.width(field));
            for &index in plan.selection(field) {
                let start = first + stride * usize::from(index);
                sources.extend(parts.iter().map(|part| (start + part) as u16));
            }
            sources
        });
        Self { dofs, bodies, com_vel, local_rot, dof_pos, dof_vel, end, sources }
    }
}
