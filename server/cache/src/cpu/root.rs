//! The root's pose and velocity in the `joints` layout, for a group of rows.

use fearless_simd::prelude::*;
use motiondeck_shared::clip::Cursor;
use motiondeck_shared::clip::joints::ROOT_BYTES;
use motiondeck_shared::query::Blending;

use super::lanes::{Floats, Ints, Link, Quat, Vec3, splat};
use super::share::Share;
use super::window::Window;

/// Each row's share of its four frames, as in its `Cursor`.
#[derive(Clone, Copy)]
pub struct Weights<S: Simd> {
    pub share: Share<S>,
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
        let share = Share::splat(simd, blending, 0.0);
        Self { words, weights: Weights { share, rates: [zero; 2] } }
    }

    #[inline(always)]
    pub fn set_row(&mut self, lane: usize, cursor: &Cursor, Window { frames, .. }: &Window) {
        for (words, frame) in self.words.iter_mut().zip(frames) {
            for (word, bytes) in words.iter_mut().zip(frame[..ROOT_BYTES].as_chunks().0) {
                word[lane] = i32::from_le_bytes(*bytes);
            }
        }
        self.weights.share.blend[lane] = cursor.blend;
        [self.weights.rates[0][lane], self.weights.rates[1][lane]] = cursor.rates;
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
        let Weights { share, rates: [first, second] } = self.weights;
        Link {
            pos: (pc - pb).mul_add(share.blend, pb),
            rot: share.slerp().between(qb, qc),
            vel: (pc - pa).mul_add(first, (pd - pb).scaled(second)),
            ang_vel: qa.turn_to(qc).mul_add(first, qb.turn_to(qd).scaled(second)),
        }
    }
}
