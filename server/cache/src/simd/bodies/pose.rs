//! One row's values, on their way from two frames to the caller.

use fearless_simd::prelude::*;
use fearless_simd_macros::simd;
use glam::{Vec3, Vec3A};
use motiondeck_shared::field::{ALL_FIELDS, Field, PerField, form};
use motiondeck_shared::plan::Plan;
use motiondeck_shared::query::Row;
use motiondeck_shared::sample::Outputs;

use crate::simd::lanes::{Floats, MAX_LANES, Quat};
use crate::simd::select::Selection;

pub struct Pose<'a> {
    /// How many bodies or dofs of each field, from the first on, the plan's fields depend on.
    /// Nothing else is read. The root's fields count among the bodies'.
    pub counts: PerField<usize>,
    /// Each field's values in the skeleton's order, with rotations as xyzw. Each is padded to a
    /// whole number of vectors, and the padding may be overwritten.
    pub values: PerField<Vec<f32>>,
    wanted: Vec<(Field, Selection<'a>)>,
}

impl<'a> Pose<'a> {
    pub fn new(plan: &'a Plan) -> Self {
        let mut counts = PerField::<usize>::default();
        let mut need = |field, count: usize| counts[field] = count.max(counts[field]);
        let mut wanted = Vec::with_capacity(ALL_FIELDS.len());
        for field in ALL_FIELDS {
            let Some(&last) = plan.selection(field).iter().max() else { continue };
            let count = usize::from(last) + 1;
            wanted.push((field, Selection::new(plan, field)));
            need(stored_as(field), count);
            match stored_as(field) {
                Field::LocalRot => need(Field::BodyRot, count),
                Field::BodyVel if plan.at_com => {
                    need(Field::BodyRot, count);
                    need(Field::BodyAngVel, count);
                }
                // A ball's dofs blend together.
                Field::DofPos => need(field, plan.skeleton.dof_count()),
                _ => {}
            }
        }
        let room = |field| vec![0.0; counts[field].next_multiple_of(MAX_LANES) * form(field).1];
        Self { values: PerField::from_fn(room), counts, wanted }
    }

    /// The bodies' values of a field of vectors.
    #[inline(always)]
    pub fn vectors(&mut self, field: Field) -> &mut [[f32; 3]] {
        &mut self.values[field].as_chunks_mut().0[..self.counts[field]]
    }

    #[simd]
    #[inline(never)]
    pub fn write<S: Simd>(&self, _: S, out: &mut Outputs, row: usize) {
        for (field, selection) in &self.wanted {
            let all = &self.values[stored_as(*field)];
            let out = out.row(*field, row);
            match out.len() {
                // The root's fields are too short to be worth a call to `memcpy`.
                width @ 5.. if selection.is_prefix => out.copy_from_slice(&all[..width]),
                _ => selection.gather(all, out),
            }
        }
    }
}

/// The field of a [`Pose`] that holds `field`'s values: the root is the first body.
#[inline(always)]
fn stored_as(field: Field) -> Field {
    match field {
        Field::RootPos => Field::BodyPos,
        Field::RootRot => Field::BodyRot,
        Field::RootVel => Field::BodyVel,
        Field::RootAngVel => Field::BodyAngVel,
        other => other,
    }
}

/// Adds the travel of earlier laps, turns about the world's Z axis, then shifts.
#[inline(always)]
pub fn move_to_world<S: Simd>(simd: S, pose: &mut Pose, [x, y]: [f32; 2], row: &Row) {
    let mut shift = Vec3::new(x, y, 0.0);
    if row.yaw != 0.0 {
        let heading = glam::Quat::from_rotation_z(row.yaw);
        let Vec3 { x: cos, y: sin, .. } = heading * Vec3::X;
        for field in [Field::BodyPos, Field::BodyVel, Field::BodyAngVel] {
            for [x, y, _] in pose.vectors(field) {
                (*x, *y) = (cos * *x - sin * *y, sin * *x + cos * *y);
            }
        }
        let lanes = Floats::<S>::LEN;
        let bodies = pose.counts[Field::BodyRot];
        for body in (0..bodies).step_by(lanes) {
            let floats = &mut pose.values[Field::BodyRot][4 * body..][..4 * lanes];
            let rot = Quat::load_each(simd, bytemuck::cast_slice(floats));
            (Quat::splat(simd, heading) * rot).store_each(floats);
        }
        shift = heading * shift;
    }
    shift += Vec3::from(row.offset);
    if shift != Vec3::ZERO {
        // Four bodies' positions are a whole number of the narrowest vectors.
        let shifts: [f32; 12] = bytemuck::cast([shift; 4]);
        let fours = pose.counts[Field::BodyPos].div_ceil(4);
        for four in &mut pose.values[Field::BodyPos].as_chunks_mut::<12>().0[..fours] {
            four.iter_mut().zip(shifts).for_each(|(pos, shift)| *pos += shift);
        }
    }
}

/// Fills the local rotations, and moves velocities to centres of mass.
#[inline(always)]
pub fn derive_fields(Pose { counts, values, .. }: &mut Pose, plan: &Plan) {
    let [.., rot, vel, ang_vel, local_rot] = &mut values.0;
    let bodies = plan.skeleton.bodies();
    let rot = |body| glam::Quat::from_slice(&rot[4 * body..]);
    for (index, body) in bodies[..counts[Field::LocalRot]].iter().enumerate() {
        let local = body.parent.map_or(rot(index), |parent| rot(parent).conjugate() * rot(index));
        local.write_to_slice(&mut local_rot[4 * index..]);
    }
    if plan.at_com {
        for (index, body) in bodies[..counts[Field::BodyVel]].iter().enumerate() {
            let arm = rot(index) * Vec3A::from(body.com.unwrap_or_default());
            let gain = Vec3A::from_slice(&ang_vel[3 * index..]).cross(arm);
            (Vec3A::from_slice(&vel[3 * index..]) + gain).write_to_slice(&mut vel[3 * index..]);
        }
    }
}
