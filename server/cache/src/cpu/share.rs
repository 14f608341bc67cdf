//! Blending two frames in every lane. `motiondeck_shared::blending` is the same, written plainly.

use std::f32::consts::TAU;

use fearless_simd::prelude::*;
use motiondeck_shared::blending::{NO_TURN, SMALL_TURN};
use motiondeck_shared::query::Blending;

use super::lanes::{Floats, Quat, splat};

/// How far each lane is from one frame to the next, and by whose rules.
#[derive(Clone, Copy)]
pub struct Share<S: Simd> {
    pub blending: Blending,
    pub blend: Floats<S>,
}

impl<S: Simd> Share<S> {
    #[inline(always)]
    pub fn splat(simd: S, blending: Blending, blend: f32) -> Self {
        Self { blending, blend: splat(simd, blend) }
    }

    #[inline(always)]
    pub fn slerp(self, from: Quat<S>, to: Quat<S>) -> Quat<S> {
        let turn = from.turn_to(to);
        Quat::from_scaled_axis(turn.scaled(self.of_turn(turn.dot(turn)))) * from
    }

    /// A dof that is not a ball's, given its earlier value and its step to the next.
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
        let (simd, mut share) = (self.blend.token(), self.blend);
        if self.blending == Blending::Exact {
            return share;
        }
        if self.blending == Blending::Amp {
            let turns = angle_squared.sqrt() * (1.0 / TAU);
            share = share - (share * turns).round_ties_even() / turns;
        }
        let share = angle_squared.simd_lt(SMALL_TURN * SMALL_TURN).select(splat(simd, 0.5), share);
        angle_squared.simd_lt(NO_TURN * NO_TURN).select(splat(simd, 0.0), share)
    }
}
