//! Blending two stored frames into a pose.

use bytemuck::pod_read_unaligned;
use fearless_simd::prelude::*;
use fearless_simd_macros::simd;
use motiondeck_shared::clip::bodies::Row;
use motiondeck_shared::field::Field;
use motiondeck_shared::plan::Plan;
use motiondeck_shared::query::Blending;

use super::frames::FramePair;
use super::pose::Pose;
use crate::cpu::lanes::{Floats, Quat, Vec3, load};
use crate::cpu::share::Share;

pub struct Blender {
    blending: Blending,
    stored: Row,
    /// The first dof of each ball, if `dof_pos` is needed.
    balls: Vec<usize>,
}

impl Blender {
    pub fn new(plan: &Plan, pose: &Pose) -> Self {
        let balls = plan.skeleton.balls().take(pose.counts[Field::DofPos]).collect();
        Self { blending: plan.blending, stored: Row::new(plan.skeleton), balls }
    }

    #[simd]
    #[inline(never)]
    pub fn blend<S: Simd>(&self, simd: S, frames: &FramePair, blend: f32, pose: &mut Pose) {
        let lanes = Floats::<S>::LEN;
        let stored = &self.stored;
        let Pose { counts, values, .. } = pose;
        let share = Share::splat(simd, self.blending, blend);
        let slerp = share.slerp();
        let of_velocity = self.blending.velocity_weight(blend);
        for (field, first, floats, share) in [
            (Field::BodyPos, stored.pos, 3, blend),
            (Field::BodyVel, stored.vel, 3, of_velocity),
            (Field::BodyAngVel, stored.ang_vel, 3, of_velocity),
            (Field::DofVel, stored.dof_vel, 1, of_velocity),
        ] {
            let out = &mut values[field][..(floats * counts[field]).next_multiple_of(lanes)];
            for ([early, late], out) in frames.zip(first, lanes, out) {
                let early = vector(simd, early);
                let late = vector(simd, late);
                (late - early).mul_add(share, early).store_slice(out);
            }
        }

        let out = &mut values[Field::DofPos][..counts[Field::DofPos].next_multiple_of(lanes)];
        for ([early, late], out) in frames.zip(stored.dof_pos, lanes, out) {
            let early = vector(simd, early);
            let late = vector(simd, late);
            share.dof(early, late - early).store_slice(out);
        }
        for balls in self.balls.chunks(lanes) {
            let [early, late] = frames.from(stored.dof_pos);
            let rot = slerp.between(ball_rot(simd, early, balls), ball_rot(simd, late, balls));
            let Vec3([x, y, z]) = rot.log();
            for (lane, &dof) in balls.iter().enumerate() {
                out[dof..dof + 3].copy_from_slice(&[x[lane], y[lane], z[lane]]);
            }
        }

        let out = &mut values[Field::BodyRot][..4 * counts[Field::BodyRot].next_multiple_of(lanes)];
        for ([early, late], out) in frames.zip(stored.rot, 4 * lanes, out) {
            let early = Quat::load_each(simd, early);
            let late = Quat::load_each(simd, late);
            slerp.between(early, late).store_each(out);
        }
    }
}

#[inline(always)]
fn vector<S: Simd>(simd: S, bytes: &[u8]) -> Floats<S> {
    load(simd, bytes, 0).bitcast()
}

/// A ball in each lane, from a frame's dofs. Spare lanes repeat the last.
#[inline(always)]
fn ball_rot<S: Simd>(simd: S, dofs: &[u8], balls: &[usize]) -> Quat<S> {
    let mut turn = Vec3::splat(simd, glam::Vec3::ZERO);
    for lane in 0..Floats::<S>::LEN {
        let dof = balls[lane.min(balls.len() - 1)];
        let [x, y, z] = pod_read_unaligned::<[f32; 3]>(&dofs[4 * dof..][..12]);
        turn.0[0][lane] = x;
        turn.0[1][lane] = y;
        turn.0[2][lane] = z;
    }
    Quat::from_scaled_axis(turn)
}
