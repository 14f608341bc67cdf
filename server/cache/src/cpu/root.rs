//! The root's pose and velocity for a group of rows.

use fearless_simd::prelude::*;
use motiondeck_shared::clip::joints::ROOT_BYTES;
use motiondeck_shared::query::Row;

use super::lanes::{Floats, Ints, Link, Quat, Vec3, splat};
use super::lookahead::Found;

/// The root in each row's four frames, and the row's weights and placement.
pub struct RootFrames<S: Simd> {
    /// By frame: the position's three words, then the rotation's two.
    words: [[Ints<S>; ROOT_BYTES / 4]; 4],
    blend: Floats<S>,
    rates: [Floats<S>; 2],
    travel: Vec3<S>,
    yaw: Floats<S>,
    offset: Vec3<S>,
}

impl<S: Simd> RootFrames<S> {
    #[inline(always)]
    pub fn new(simd: S) -> Self {
        let (zero, origin) = (splat(simd, 0.0), Vec3::splat(simd, glam::Vec3::ZERO));
        let words = [[Ints::<S>::splat(simd, 0); _]; _];
        Self { words, blend: zero, rates: [zero; 2], travel: origin, yaw: zero, offset: origin }
    }

    #[inline(always)]
    pub fn set_frames(&mut self, lane: usize, Found { cursor, frames, .. }: &Found) {
        for (words, frame) in self.words.iter_mut().zip(frames) {
            for (word, bytes) in words.iter_mut().zip(frame[..ROOT_BYTES].as_chunks().0) {
                word[lane] = i32::from_le_bytes(*bytes);
            }
        }
        self.blend[lane] = cursor.blend;
        [self.rates[0][lane], self.rates[1][lane]] = cursor.rates;
        [self.travel.0[0][lane], self.travel.0[1][lane]] = cursor.travel;
    }

    #[inline(always)]
    pub fn set_place(&mut self, lane: usize, row: Row) {
        self.yaw[lane] = row.yaw;
        [self.offset.0[0][lane], self.offset.0[1][lane], self.offset.0[2][lane]] = row.offset;
    }

    #[inline(always)]
    fn frame(&self, frame: usize) -> (Vec3<S>, Quat<S>) {
        let [x, y, z, xy, zw] = self.words[frame];
        let v = Vec3([
            ((xy << 16) >> 16).to_float(),
            (xy >> 16).to_float(),
            ((zw << 16) >> 16).to_float(),
        ]);
        let rot = Quat { v, w: (zw >> 16).to_float() };
        (Vec3([x.bitcast(), y.bitcast(), z.bitcast()]), rot.normalize())
    }

    #[inline(always)]
    pub fn blend(&self) -> Link<S> {
        let [(pa, qa), (pb, qb), (pc, qc), (pd, qd)] =
            [self.frame(0), self.frame(1), self.frame(2), self.frame(3)];
        let [first, second] = self.rates;
        Link {
            pos: (pc - pb).mul_add(self.blend, pb) + self.travel,
            rot: Quat::from_scaled_axis(qb.turn_to(qc).scaled(self.blend)) * qb,
            vel: (pc - pa).mul_add(first, (pd - pb).scaled(second)),
            ang_vel: qa.turn_to(qc).mul_add(first, qb.turn_to(qd).scaled(second)),
        }
    }

    /// Turns the root about the world's Z axis, then shifts it.
    #[inline(always)]
    pub fn place(&self, Link { pos, rot, vel, ang_vel }: Link<S>) -> Link<S> {
        let yaw = Quat::from_axis_angle(Vec3::splat(self.yaw.token(), glam::Vec3::Z), self.yaw);
        Link {
            pos: yaw * pos + self.offset,
            rot: yaw * rot,
            vel: yaw * vel,
            ang_vel: yaw * ang_vel,
        }
    }
}
