//! Blending two frames in every lane. `motiondeck_shared::blending` is the scalar definition.

use std::f32::consts::TAU;
use std::hint::cold_path;

use fearless_simd::prelude::*;
use motiondeck_shared::blending::{NO_TURN, SMALL_TURN};
use motiondeck_shared::query::Blending;

use super::lanes::{Floats, Quat, Vec3, polynomial, splat};

/// Up to this squared distance between two rotations, which is a turn of 0.9 radians, a series of
/// [`TERMS`] terms is within 5e-8 of their slerp.
const NEAR: f32 = 0.2;
const TERMS: usize = 5;

/// How far each lane is from one frame to the next, and whose rules blend the two.
#[derive(Clone, Copy)]
pub struct BlendWeight<S: Simd> {
    pub blending: Blending,
    pub blend: Floats<S>,
}

/// A [`BlendWeight`], prepared for slerping many pairs of rotations.
pub struct Slerp<S: Simd> {
    weight: BlendWeight<S>,
    /// The weights of the earlier and the later rotation, as series in their squared distance.
    series: [[Floats<S>; TERMS]; 2],
}

impl<S: Simd> BlendWeight<S> {
    #[inline(always)]
    pub fn splat(simd: S, blending: Blending, blend: f32) -> Self {
        Self { blending, blend: splat(simd, blend) }
    }

    #[inline(always)]
    pub fn slerp(self) -> Slerp<S> {
        let early = splat(self.blend.token(), 1.0) - self.blend;
        Slerp { weight: self, series: [series::<S>(early), series::<S>(self.blend)] }
    }

    /// Blends a dof that is not a ball's, given its earlier value and its step to the next.
    #[inline(always)]
    pub fn dof(self, from: Floats<S>, step: Floats<S>) -> Floats<S> {
        if self.blending != Blending::MimicKit {
            return step.mul_add(self.blend, from);
        }
        let short_way = (step * (1.0 / TAU)).round_ties_even().mul_add(-TAU, step);
        short_way.mul_add(self.of_turn(short_way * short_way), from)
    }

    #[inline(always)]
    fn of_turn(self, angle_squared: Floats<S>) -> Floats<S> {
        let mut weight = self.blend;
        if self.blending == Blending::Amp {
            let turns = angle_squared.sqrt() * (1.0 / TAU);
            weight = weight - (weight * turns).round_ties_even() / turns;
        }
        self.unless_small(angle_squared, weight, 0.0)
    }

    /// The trainers' slerp replaces `weight` by a half for a small turn, and by `still` for no turn.
    #[inline(always)]
    fn unless_small(self, angle_squared: Floats<S>, weight: Floats<S>, still: f32) -> Floats<S> {
        if self.blending == Blending::Exact {
            return weight;
        }
        let simd = weight.token();
        let weight =
            angle_squared.simd_lt(SMALL_TURN * SMALL_TURN).select(splat(simd, 0.5), weight);
        angle_squared.simd_lt(NO_TURN * NO_TURN).select(splat(simd, still), weight)
    }
}

/// sin(tθ) / sin θ in powers of 2 − 2 cos θ, the squared distance of unit vectors θ apart.
#[inline(always)]
fn series<S: Simd>(t: Floats<S>) -> [Floats<S>; TERMS] {
    let mut terms = [t; TERMS];
    for power in 1..TERMS {
        let n = power as f32;
        let scale = 1.0 / (2 * power * (2 * power + 1)) as f32;
        terms[power] = terms[power - 1] * (t * t).mul_add(-scale, n * n * scale);
    }
    terms
}

impl<S: Simd> Slerp<S> {
    /// Slerps each lane, independently of the others. Neighbouring frames are nearly always close,
    /// and then a series gives the result without computing an angle.
    #[inline(always)]
    pub fn between(&self, from: Quat<S>, to: Quat<S>) -> Quat<S> {
        let Self { weight, series: [early, late] } = self;
        let v = to.v - from.v;
        let w = to.w - from.w;
        let distance = w.mul_add(w, v.dot(v));
        let early = weight.unless_small(distance * 4.0, polynomial::<S>(early, distance), 1.0);
        let late = weight.unless_small(distance * 4.0, polynomial::<S>(late, distance), 0.0);
        let near = Quat {
            v: to.v.mul_add(late, from.v.scaled(early)),
            w: to.w.mul_add(late, from.w * early),
        };
        // AMP extrapolates, where the series is not accurate.
        let is_far = distance.simd_gt(if weight.blending == Blending::Amp { -1.0 } else { NEAR });
        if is_far.all_false() {
            return near;
        }
        cold_path();
        let turn = from.turn_to(to);
        let far = Quat::from_scaled_axis(turn.scaled(weight.of_turn(turn.dot(turn)))) * from;
        let [x, y, z] = near.v.0;
        let [a, b, c] = far.v.0;
        let v = Vec3([is_far.select(a, x), is_far.select(b, y), is_far.select(c, z)]);
        Quat { v, w: is_far.select(far.w, near.w) }
    }
}
