//! The dofs of the `compact` layout, and their forward differences, for a group of rows.

use fearless_simd::prelude::*;
use motiondeck_shared::plan::Plan;
use motiondeck_shared::query::Blending;
use motiondeck_shared::skeleton::Joint;

use crate::simd::blend::{BlendWeight, Slerp};
use crate::simd::joints::columns::Dofs;
use crate::simd::joints::dofs::Decoder;
use crate::simd::joints::window::Window;
use crate::simd::lanes::{Floats, Quat, Vec3, splat};
use crate::simd::lookahead::RowSource;
use crate::simd::transpose::transpose_in_place;

pub struct DofFrames<S: Simd> {
    decoder: Decoder<S>,
    blending: Blending,
    /// Each dof in the two frames that are blended, and in the frame after them.
    frames: [Vec<Floats<S>>; 3],
    /// What each of the two steps between those frames adds to a velocity. Zero in a row whose clip
    /// stores its dof velocities.
    rates: [Floats<S>; 2],
    /// The first dof of each ball, and every other dof.
    balls: Vec<usize>,
    others: Vec<usize>,
}

impl<S: Simd> DofFrames<S> {
    #[inline(always)]
    pub fn new(simd: S, Plan { skeleton, blending, .. }: &Plan, columns: usize) -> Self {
        let zero = splat(simd, 0.0);
        let joints = skeleton.indexed_joints().take(columns);
        let others = joints.filter(|(_, joint)| !matches!(joint, Joint::Ball { .. }));
        Self {
            decoder: Decoder::new(simd, skeleton.dof_count(), columns),
            blending: *blending,
            frames: [(); 3].map(|()| vec![zero; columns]),
            rates: [zero; 2],
            balls: skeleton.balls().take(columns).collect(),
            others: others.map(|(dof, _)| dof).collect(),
        }
    }

    #[inline(always)]
    pub fn set_row(&mut self, simd: S, lane: usize, source: &RowSource, window: &Window) {
        self.decoder.set_row(simd, lane, window, &mut self.frames);
        let fps = if source.header.stores_dof_vel() { 0.0 } else { source.header.fps as f32 };
        let late = self.blending.velocity_weight(source.cursor.blend);
        self.rates[0][lane] = (1.0 - late) * fps;
        self.rates[1][lane] = late * fps;
    }

    /// Makes columns of the rows, once every row is set.
    #[inline(always)]
    pub fn transpose(&mut self, simd: S) {
        for frame in &mut self.frames {
            transpose_in_place(simd, frame);
        }
    }

    /// Gives `dofs` the values and the balls' turns of the earlier frame, 0, or of the later, 1.
    #[inline(always)]
    pub fn copy_frame(&self, frame: usize, dofs: &mut Dofs<S>) {
        let values = &self.frames[frame];
        for &dof in &self.others {
            dofs.pos[dof] = values[dof];
        }
        for &dof in &self.balls {
            let turn = Quat::<S>::from_dofs(&values[dof..]);
            turn.v.store(&mut dofs.sin[dof..]);
            dofs.cos[dof] = turn.w;
        }
    }

    /// Replaces the earlier frame's values with the blend, and its velocities with the differences.
    #[inline(always)]
    pub fn blend(
        &self,
        weight: BlendWeight<S>,
        slerp: &Slerp<S>,
        dofs: &mut Dofs<S>,
        late: &Dofs<S>,
    ) {
        let Self { frames: [b, c, d], rates: [first, second], .. } = self;
        for &dof in &self.others {
            let step = c[dof] - b[dof];
            dofs.pos[dof] = weight.dof(b[dof], step);
            dofs.vel[dof] = step.mul_add(*first, (d[dof] - c[dof]) * *second);
        }
        for &dof in &self.balls {
            let b = Quat::<S> { v: Vec3::from_slice(&dofs.sin[dof..]), w: dofs.cos[dof] };
            let c = Quat::<S> { v: Vec3::from_slice(&late.sin[dof..]), w: late.cos[dof] };
            let spin = c.own_turn_to(Quat::from_dofs(&d[dof..])).scaled(*second);
            b.own_turn_to(c).mul_add(*first, spin).store(&mut dofs.vel[dof..]);
            slerp.between(b, c).log().store(&mut dofs.pos[dof..]);
        }
    }
}
