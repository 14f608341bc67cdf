//! The root's pose and velocity in the `joints` layout, for a group of rows.

use fearless_simd::prelude::*;
use motiondeck_shared::clip::Cursor;
use motiondeck_shared::clip::joints::ROOT_BYTES;
use motiondeck_shared::query::{Blending, Rows};

use super::window::Window;
use crate::simd::blend::BlendWeight;
use crate::simd::lanes::{Floats, Ints, Link, Quat, Vec3, splat};

/// How each row's four frames are blended, as in its [`Cursor`].
#[derive(Clone, Copy)]
pub struct Weights<S: Simd> {
    pub weight: BlendWeight<S>,
    pub rates: [Floats<S>; 2],
}

/// The root in each row's four frames.
pub struct RootFrames<S: Simd> {
    /// By frame: the position's three words, then the rotation's two.
    words: [[Ints<S>; ROOT_BYTES / 4]; 4],
    pub weights: Weights<S>,
}

impl<S: Simd> RootFrames<S> {
    #[inline(always)]
    pub fn new(simd: S, blending: Blending) -> Self {
        let words = [[Ints::<S>::splat(simd, 0); _]; _];
        let zero = splat(simd, 0.0);
        let weight = BlendWeight::splat(simd, blending, 0.0);
        Self { words, weights: Weights { weight, rates: [zero; 2] } }
    }

    #[inline(always)]
    pub fn set_row(&mut self, lane: usize, cursor: &Cursor, Window { frames, .. }: &Window) {
        for (words, frame) in self.words.iter_mut().zip(frames) {
            for (word, bytes) in words.iter_mut().zip(frame[..ROOT_BYTES].as_chunks().0) {
                word[lane] = i32::from_le_bytes(*bytes);
            }
        }
        self.weights.weight.blend[lane] = cursor.blend;
        [self.weights.rates[0][lane], self.weights.rates[1][lane]] = cursor.rates;
    }

    /// The root's pose in one of the cursor's four frames.
    #[inline(always)]
    pub fn frame(&self, frame: usize) -> (Vec3<S>, Quat<S>) {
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
        let Weights { weight, rates: [first, second] } = self.weights;
        Link {
            pos: (pc - pb).mul_add(weight.blend, pb),
            rot: weight.slerp().between(qb, qc),
            vel: (pc - pa).mul_add(first, (pd - pb).scaled(second)),
            ang_vel: qa.turn_to(qc).mul_add(first, qb.turn_to(qd).scaled(second)),
        }
    }
}

/// Where each row of a group is put in the world.
pub struct Placement<S: Simd> {
    /// The root's travel in earlier laps.
    travel: Vec3<S>,
    /// Whether the query has a yaw or an offset.
    is_moved: bool,
    yaw: Floats<S>,
    pub offset: Vec3<S>,
}

impl<S: Simd> Placement<S> {
    #[inline(always)]
    pub fn new(simd: S, rows: &Rows) -> Self {
        let is_moved = rows.query().yaw.is_some() || rows.query().offset.is_some();
        let origin = Vec3::splat(simd, glam::Vec3::ZERO);
        Self { travel: origin, is_moved, yaw: splat(simd, 0.0), offset: origin }
    }

    #[inline(always)]
    pub fn set_row(&mut self, lane: usize, cursor: &Cursor, rows: &Rows, row: usize) {
        [self.travel.0[0][lane], self.travel.0[1][lane]] = cursor.travel;
        if self.is_moved {
            let row = rows.get(row);
            self.yaw[lane] = row.yaw;
            [self.offset.0[0][lane], self.offset.0[1][lane], self.offset.0[2][lane]] = row.offset;
        }
    }

    /// Each row's turn about the world's Z axis, unless the query moves no row.
    #[inline(always)]
    pub fn heading(&self) -> Option<Quat<S>> {
        if !self.is_moved {
            return None;
        }
        Some(Quat::from_axis_angle(Vec3::splat(self.yaw.token(), glam::Vec3::Z), self.yaw))
    }

    /// Adds the travel, turns about the world's Z axis, then shifts.
    #[inline(always)]
    pub fn apply(&self, link: Link<S>) -> Link<S> {
        let link = self.turned(link);
        Link { pos: link.pos + self.offset, ..link }
    }

    /// Adds the travel, and turns about the world's Z axis.
    #[inline(always)]
    pub fn turned(&self, link: Link<S>) -> Link<S> {
        let pos = link.pos + self.travel;
        let Some(heading) = self.heading() else { return Link { pos, ..link } };
        Link {
            pos: heading * pos,
            rot: heading * link.rot,
            vel: heading * link.vel,
            ang_vel: heading * link.ang_vel,
        }
    }
}
