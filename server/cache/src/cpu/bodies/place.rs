//! What follows blending: putting a pose in the world, and the fields made from other fields.

use fearless_simd::prelude::*;
use glam::{Vec3, Vec3A};
use motiondeck_shared::field::Field;
use motiondeck_shared::plan::Plan;
use motiondeck_shared::query::Row;

use super::pose::Pose;
use crate::cpu::lanes::{Floats, Quat};

/// Adds the travel of earlier laps, turns about the world's Z axis, then shifts.
#[inline(always)]
pub fn in_world<S: Simd>(simd: S, pose: &mut Pose, [x, y]: [f32; 2], row: &Row) {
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
