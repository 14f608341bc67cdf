//! The dofs of the `joints` layout, for a group of rows.

use fearless_simd::prelude::*;
use motiondeck_shared::clip::Cursor;
use motiondeck_shared::clip::joints::ROOT_BYTES;
use motiondeck_shared::plan::Plan;
use motiondeck_shared::query::Blending;
use motiondeck_shared::skeleton::Joint;

use super::balls::Balls;
use super::columns::Dofs;
use super::lanes::{Floats, Ints, Octets, Shorts, load, splat};
use super::root::Weights;
use super::transpose::transpose_in_place;
use super::window::Window;

/// A frame's dofs lie side by side, so a row's are decoded across the dofs. That leaves them as
/// one vector in each square of columns, to be transposed once the group is whole.
pub struct DofFrames<S: Simd> {
    /// All ones in the lanes that hold a dof, for each vector of a row. The others are zeroed,
    /// since stray bytes could be slow subnormals.
    real: Vec<Ints<S>>,
    /// Each dof in the four frames, if some do not blend linearly. Otherwise a row is blended
    /// before it is transposed, which halves that work.
    unblended: Option<Unblended<S>>,
}

struct Unblended<S: Simd> {
    frames: [Vec<Floats<S>>; 4],
    balls: Balls<S>,
    /// The dofs that are not a ball's.
    others: Vec<usize>,
}

impl<S: Simd> DofFrames<S> {
    #[inline(always)]
    pub fn new(simd: S, Plan { skeleton, blending, .. }: &Plan, columns: usize) -> Self {
        let lanes = Floats::<S>::LEN;
        let dofs = skeleton.dof_count();
        let mut real = Vec::with_capacity(columns / lanes);
        for first in (0..columns).step_by(lanes) {
            real.push(Ints::<S>::from_fn(simd, |lane| -i32::from(first + lane < dofs)));
        }
        let is_ball = |joint: &Joint| matches!(joint, Joint::Ball { .. });
        let is_linear = *blending != Blending::MimicKit && !skeleton.joints().any(is_ball);
        let zero = splat(simd, 0.0);
        let unblended = (columns > 0 && !is_linear).then(|| {
            let others = skeleton.indexed_joints().filter(|(_, joint)| !is_ball(joint));
            Unblended {
                frames: [(); 4].map(|()| vec![zero; columns]),
                balls: Balls::new(skeleton, zero),
                others: others.map(|(dof, _)| dof).collect(),
            }
        });
        Self { real, unblended }
    }

    #[inline(always)]
    pub fn set_row(
        &mut self,
        simd: S,
        lane: usize,
        cursor: &Cursor,
        window: &Window,
        dofs: &mut Dofs<S>,
    ) {
        let lanes = Floats::<S>::LEN;
        let Cursor { blend, rates: [first, second], .. } = *cursor;
        let pairs = self.real.as_chunks().0.iter().enumerate();
        if let Some(Unblended { frames, .. }) = &mut self.unblended {
            for (pair, real) in pairs {
                let ranges = ranges(simd, window, pair, real);
                for (frame, bytes) in frames.iter_mut().zip(window.frames) {
                    let codes = codes(simd, bytes, pair);
                    let squares = squares::<S>(frame, pair);
                    for (half, (low, step)) in ranges.into_iter().enumerate() {
                        squares[half * lanes + lane] = step.mul_add(codes[half], low);
                    }
                }
            }
            return;
        }
        for (pair, real) in pairs {
            let [a, b, c, d] = window.frames;
            let [a, b] = [codes(simd, a, pair), codes(simd, b, pair)];
            let [c, d] = [codes(simd, c, pair), codes(simd, d, pair)];
            let pos = squares::<S>(dofs.pos, pair);
            let vel = squares::<S>(dofs.vel, pair);
            for (half, (low, step)) in ranges(simd, window, pair, real).into_iter().enumerate() {
                let [a, b, c, d] = [a[half], b[half], c[half], d[half]];
                let at = half * lanes + lane;
                pos[at] = (step * (c - b)).mul_add(blend, step.mul_add(b, low));
                vel[at] = step * (c - a).mul_add(first, (d - b) * second);
            }
        }
    }

    /// Completes the dofs' columns, once every row is set.
    #[inline(always)]
    pub fn blend(&mut self, simd: S, weights: &Weights<S>, dofs: Dofs<S>) {
        let Some(Unblended { frames, balls, others }) = &mut self.unblended else {
            transpose_in_place(simd, dofs.pos);
            return transpose_in_place(simd, dofs.vel);
        };
        for frame in frames.iter_mut() {
            transpose_in_place(simd, frame);
        }
        let Weights { share, rates: [first, second] } = *weights;
        for &dof in &*others {
            let [a, b, c, d] = [frames[0][dof], frames[1][dof], frames[2][dof], frames[3][dof]];
            dofs.pos[dof] = share.dof(b, c - b);
            dofs.vel[dof] = (c - a).mul_add(first, (d - b) * second);
        }
        balls.blend(simd, weights, frames, dofs);
    }
}

/// A frame's codes for two vectors of dofs, as floats.
#[inline(always)]
fn codes<S: Simd>(simd: S, frame: &[u8], pair: usize) -> [Floats<S>; 2] {
    let at = ROOT_BYTES + pair * Octets::<S>::LEN;
    let (low, high) = load(simd, frame, at).bitcast::<Shorts<S>>().widen();
    [low.bitcast::<Ints<S>>().to_float(), high.bitcast::<Ints<S>>().to_float()]
}

/// Their lowest values and steps.
#[inline(always)]
fn ranges<S: Simd>(
    simd: S,
    window: &Window,
    pair: usize,
    real: &[Ints<S>; 2],
) -> [(Floats<S>, Floats<S>); 2] {
    let mut ranges = [(splat(simd, 0.0), splat(simd, 0.0)); 2];
    for (half, (low, step)) in ranges.iter_mut().enumerate() {
        let at = (2 * pair + half) * Octets::<S>::LEN;
        *low = (load(simd, window.lows, at).bitcast::<Ints<S>>() & real[half]).bitcast();
        *step = (load(simd, window.steps, at).bitcast::<Ints<S>>() & real[half]).bitcast();
    }
    ranges
}

/// Their two squares of columns.
#[inline(always)]
fn squares<S: Simd>(columns: &mut [Floats<S>], pair: usize) -> &mut [Floats<S>] {
    &mut columns[2 * pair * Floats::<S>::LEN..][..2 * Floats::<S>::LEN]
}
