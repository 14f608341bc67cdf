//! Blending the ball joints of the `joints` layout, for a group of rows.

use fearless_simd::prelude::*;
use fearless_simd_macros::simd;
use motiondeck_shared::skeleton::Skeleton;

use super::columns::Dofs;
use super::lanes::{Floats, Quat, Vec3};
use super::root::Weights;

pub struct Balls<S: Simd> {
    /// Each ball's first dof, and the scalar part of its rotation in each frame.
    balls: Vec<(usize, [Floats<S>; 4])>,
}

impl<S: Simd> Balls<S> {
    pub fn new(skeleton: &Skeleton, zero: Floats<S>) -> Self {
        Self { balls: skeleton.balls().map(|dof| (dof, [zero; 4])).collect() }
    }

    /// One ball's work is a long chain, so it is cut into short loops, in which balls overlap.
    #[simd]
    #[inline(never)]
    pub fn blend(
        &mut self,
        _: S,
        Weights { share, rates: [first, second] }: &Weights<S>,
        frames: &mut [Vec<Floats<S>>; 4],
        dofs: Dofs<S>,
    ) {
        for (frame, values) in frames.iter_mut().enumerate() {
            for (dof, scalars) in &mut self.balls {
                let rot = Quat::<S>::from_dofs(&values[*dof..]);
                rot.v.store(&mut values[*dof..]);
                scalars[frame] = rot.w;
            }
        }
        let slerp = share.slerp();
        for (dof, scalars) in &self.balls {
            let rot = |frame: usize| Quat::<S> {
                v: Vec3::from_slice(&frames[frame][*dof..]),
                w: scalars[frame],
            };
            let spin = rot(0).own_turn_to(rot(2)).scaled(*first);
            rot(1).own_turn_to(rot(3)).mul_add(*second, spin).store(&mut dofs.vel[*dof..]);
            // Of its two signs, the one that its dofs stand for.
            let turn = slerp.between(rot(1), rot(2)).with_positive_scalar();
            turn.v.store(&mut dofs.sin[*dof..]);
            dofs.cos[*dof] = turn.w;
        }
        for &(dof, _) in &self.balls {
            let turn = Quat::<S> { v: Vec3::from_slice(&dofs.sin[dof..]), w: dofs.cos[dof] };
            turn.log().store(&mut dofs.pos[dof..]);
        }
    }
}
