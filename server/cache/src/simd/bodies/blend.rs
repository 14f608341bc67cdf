//! Blending two stored frames into a pose.

use bytemuck::pod_read_unaligned;
use fearless_simd::prelude::*;
use fearless_simd_macros::simd;
use motiondeck_shared::clip::bodies::Row;
use motiondeck_shared::field::Field;
use motiondeck_shared::plan::Plan;
use motiondeck_shared::query::Blending;

use super::pose::Pose;
use crate::simd::blend::BlendWeight;
use crate::simd::lanes::{Floats, MAX_LANES, Quat, Vec3, load};
use crate::simd::lookahead::RowSource;
use crate::simd::pages::{CACHE_LINE_BYTES, Pages, prefetch_line};

/// Rotations are read one for each lane, so a read may run this far past a frame's end.
const SLACK: usize = MAX_LANES * size_of::<[f32; 4]>();

pub struct Blender {
    blending: Blending,
    stored: Row,
    /// The first dof of each ball, if `dof_pos` is needed.
    balls: Vec<usize>,
}

impl Blender {
    pub fn new(plan: &Plan, pose: &Pose) -> Self {
        let balls = plan.skeleton.balls().take(pose.counts[Field::DofPos]).collect();
        let stored = Row::new(plan.skeleton.bodies().len(), plan.skeleton.dof_count());
        Self { blending: plan.blending, stored, balls }
    }

    #[simd]
    #[inline(never)]
    pub fn blend<S: Simd>(&self, simd: S, frames: &FramePair, blend: f32, pose: &mut Pose) {
        let lanes = Floats::<S>::LEN;
        let stored = &self.stored;
        let Pose { counts, values, .. } = pose;
        let weight = BlendWeight::splat(simd, self.blending, blend);
        let slerp = weight.slerp();
        let of_velocity = self.blending.velocity_weight(blend);
        for (field, first, floats, weight) in [
            (Field::BodyPos, stored.pos, 3, blend),
            (Field::BodyVel, stored.vel, 3, of_velocity),
            (Field::BodyAngVel, stored.ang_vel, 3, of_velocity),
            (Field::DofVel, stored.dof_vel, 1, of_velocity),
        ] {
            let out = &mut values[field][..(floats * counts[field]).next_multiple_of(lanes)];
            for ([early, late], out) in frames.zip(first, lanes, out) {
                let early = vector(simd, early);
                let late = vector(simd, late);
                (late - early).mul_add(weight, early).store_slice(out);
            }
        }

        let out = &mut values[Field::DofPos][..counts[Field::DofPos].next_multiple_of(lanes)];
        for ([early, late], out) in frames.zip(stored.dof_pos, lanes, out) {
            let early = vector(simd, early);
            let late = vector(simd, late);
            weight.dof(early, late - early).store_slice(out);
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

/// Reads a row's two frames, and meanwhile prefetches the same floats of a later row.
#[derive(Clone, Copy)]
pub struct FramePair<'a> {
    early: &'a [u8],
    late: &'a [u8],
    /// Where the upcoming row's frames start. They are fetched as if their pages were adjacent,
    /// as they nearly always are; a wrong guess costs only time.
    upcoming: [*const u8; 2],
}

impl<'a> FramePair<'a> {
    /// Reads the frames in place, or through `copy` if their pages are not adjacent.
    #[inline(always)]
    pub fn new(
        pages: Pages<'a>,
        [source, upcoming]: [&RowSource<'a>; 2],
        copy: &'a mut Vec<u8>,
    ) -> Self {
        let layout = source.layout;
        let [_, early, late, _] = source.cursor.frames;
        let window = layout.offset(early)..layout.offset(late + 1);
        let mut bytes = source.frames;
        if bytes.len() < window.len() + SLACK {
            bytes = pages.padded(source.clip, window.clone(), SLACK, copy);
        }
        let next = upcoming.frames;
        Self {
            early: bytes,
            late: &bytes[window.len() - layout.stride..],
            upcoming: [next.as_ptr(), next.as_ptr().wrapping_add(layout.stride)],
        }
    }

    /// Cuts `out` into parts of `floats`, each beside its bytes in the two frames from `first` on.
    ///
    /// Each part prefetches as many bytes as it reads. That keeps memory busy but never saturated,
    /// and is a third faster than prefetching whole frames at once.
    #[inline(always)]
    pub fn zip<'b>(
        &self,
        first: usize,
        floats: usize,
        out: &'b mut [f32],
    ) -> impl Iterator<Item = ([&'a [u8]; 2], &'b mut [f32])> {
        let [early, late] = self.from(first);
        let bytes = 4 * floats;
        let [early, late] = [&early[..4 * out.len()], &late[..4 * out.len()]];
        let [next_early, next_late] = self.upcoming;
        let frames = early.chunks_exact(bytes).zip(late.chunks_exact(bytes));
        frames.zip(out.chunks_exact_mut(floats)).enumerate().map(
            #[inline(always)]
            move |(part, ((early, late), out))| {
                for line in 0..bytes.div_ceil(CACHE_LINE_BYTES) {
                    let at = 4 * first + part * bytes + line * CACHE_LINE_BYTES;
                    prefetch_line(next_early.wrapping_add(at).cast());
                    prefetch_line(next_late.wrapping_add(at).cast());
                }
                ([early, late], out)
            },
        )
    }

    /// The bytes of both frames, from float number `first` on.
    #[inline(always)]
    pub fn from(&self, first: usize) -> [&'a [u8]; 2] {
        [&self.early[4 * first..], &self.late[4 * first..]]
    }
}
