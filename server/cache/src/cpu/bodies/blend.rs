//! Blending two stored frames into a pose.

use bytemuck::pod_read_unaligned;
use fearless_simd::prelude::*;
use motiondeck_shared::clip::bodies::Row;
use motiondeck_shared::field::Field;
use motiondeck_shared::plan::Plan;
use motiondeck_shared::query::Blending;

use super::frames::FramePair;
use super::pose::{Needs, Pose};
use crate::cpu::lanes::{Floats, Octets, Quat, Vec3, load};
use crate::cpu::share::Share;

pub struct Blender {
    blending: Blending,
    stored: Row,
    /// The most bodies that any field needs.
    bodies: usize,
    /// The first dof of each ball, if `dof_pos` is needed.
    balls: Vec<usize>,
}

impl Blender {
    pub fn new(plan: &Plan, needs: &Needs) -> Self {
        let fields = [Field::BodyPos, Field::BodyRot, Field::BodyVel, Field::BodyAngVel];
        Self {
            blending: plan.blending,
            stored: Row::new(plan.skeleton),
            bodies: fields.into_iter().fold(0, |most, field| needs.count(field).max(most)),
            balls: plan.skeleton.balls().take(needs.count(Field::DofPos)).collect(),
        }
    }

    #[inline(always)]
    pub fn blend<S: Simd>(&self, simd: S, frames: &FramePair, blend: f32, pose: &mut Pose) {
        let (lanes, stored, needs) = (Floats::<S>::LEN, &self.stored, pose.needs);
        let share = Share::splat(simd, self.blending, blend);
        let of_velocity = self.blending.velocity_share(blend);
        // All the fields of a few bodies at a time, so that slerps run while memory is busy.
        for body in (0..self.bodies).step_by(lanes) {
            for (field, start, share) in [
                (Field::BodyPos, stored.pos, blend),
                (Field::BodyVel, stored.vel, of_velocity),
                (Field::BodyAngVel, stored.ang_vel, of_velocity),
            ] {
                if body < needs.count(field) {
                    let out = &mut pose.values[field][3 * body..][..3 * lanes];
                    lerp(simd, frames.read(start + 3 * body, 3 * lanes), share, out);
                }
            }
            if body < needs.count(Field::BodyRot) {
                let [early, late] = frames.read(stored.rot + 4 * body, 4 * lanes);
                let rot = share.slerp(Quat::load_each(simd, early), Quat::load_each(simd, late));
                rot.store_each(&mut pose.values[Field::BodyRot][4 * body..][..4 * lanes]);
            }
        }

        for dof in (0..needs.count(Field::DofVel)).step_by(lanes) {
            let out = &mut pose.values[Field::DofVel][dof..][..lanes];
            lerp(simd, frames.read(stored.dof_vel + dof, lanes), of_velocity, out);
        }
        let (dofs, out) = (needs.count(Field::DofPos), &mut *pose.values[Field::DofPos]);
        for dof in (0..dofs).step_by(lanes) {
            let [early, late] = vectors(simd, frames.read(stored.dof_pos + dof, lanes), 0);
            share.dof(early, late - early).store_slice(&mut out[dof..][..lanes]);
        }
        for balls in self.balls.chunks(lanes) {
            let [early, late] = frames.reread(stored.dof_pos);
            let rot = share.slerp(ball_rot(simd, early, balls), ball_rot(simd, late, balls));
            let Vec3([x, y, z]) = rot.log();
            for (lane, &dof) in balls.iter().enumerate() {
                out[dof..dof + 3].copy_from_slice(&[x[lane], y[lane], z[lane]]);
            }
        }
    }
}

#[inline(always)]
fn lerp<S: Simd>(simd: S, frames: [&[u8]; 2], share: f32, out: &mut [f32]) {
    for (index, out) in out.chunks_exact_mut(Floats::<S>::LEN).enumerate() {
        let [early, late] = vectors(simd, frames, index);
        (late - early).mul_add(share, early).store_slice(out);
    }
}

#[inline(always)]
fn vectors<S: Simd>(simd: S, [early, late]: [&[u8]; 2], index: usize) -> [Floats<S>; 2] {
    let at = index * Octets::<S>::LEN;
    [load(simd, early, at).bitcast(), load(simd, late, at).bitcast()]
}

/// A ball in each lane, from a frame's dofs. Spare lanes repeat the last.
#[inline(always)]
fn ball_rot<S: Simd>(simd: S, dofs: &[u8], balls: &[usize]) -> Quat<S> {
    let mut turn = Vec3::splat(simd, glam::Vec3::ZERO);
    for lane in 0..Floats::<S>::LEN {
        let dof = balls[lane.min(balls.len() - 1)];
        let [x, y, z] = pod_read_unaligned::<[f32; 3]>(&dofs[4 * dof..][..12]);
        (turn.0[0][lane], turn.0[1][lane], turn.0[2][lane]) = (x, y, z);
    }
    Quat::from_scaled_axis(turn)
}
