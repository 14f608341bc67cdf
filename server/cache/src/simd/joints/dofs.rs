//! The dofs of the `joints` layout, for a group of rows.

use fearless_simd::prelude::*;
use fearless_simd_macros::simd;
use motiondeck_shared::clip::Cursor;
use motiondeck_shared::clip::joints::ROOT_BYTES;
use motiondeck_shared::plan::Plan;
use motiondeck_shared::query::Blending;
use motiondeck_shared::skeleton::{Joint, Skeleton};

use super::columns::Dofs;
use super::root::Weights;
use super::window::Window;
use crate::simd::lanes::{ByteVector, Floats, Ints, Quat, Shorts, Vec3, load, splat};
use crate::simd::transpose::transpose_in_place;

/// Decodes and blends a group's dofs. A frame's codes are adjacent, so each row is decoded with the
/// lanes across its dofs, and the columns are transposed once every row of the group is in.
pub struct DofFrames<S: Simd> {
    decoder: Decoder<S>,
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
        Self { decoder: Decoder::new(simd, skeleton.dof_count(), columns), unblended }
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
        if let Some(Unblended { frames, .. }) = &mut self.unblended {
            return self.decoder.set_row(simd, lane, window, frames);
        }
        for (pair, masks) in self.decoder.masks.as_chunks().0.iter().enumerate() {
            let [a, b, c, d] = window.frames;
            let [a, b] = [codes(simd, a, pair), codes(simd, b, pair)];
            let [c, d] = [codes(simd, c, pair), codes(simd, d, pair)];
            let pos = squares::<S>(dofs.pos, pair);
            let vel = squares::<S>(dofs.vel, pair);
            for (half, (low, step)) in ranges(simd, window, pair, masks).into_iter().enumerate() {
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
        let Weights { weight, rates: [first, second] } = *weights;
        for &dof in &*others {
            let [a, b, c, d] = [frames[0][dof], frames[1][dof], frames[2][dof], frames[3][dof]];
            dofs.pos[dof] = weight.dof(b, c - b);
            dofs.vel[dof] = (c - a).mul_add(first, (d - b) * second);
        }
        balls.blend(simd, weights, frames, dofs);
    }
}

/// Turns a row's codes into values, with the lanes across its dofs.
pub struct Decoder<S: Simd> {
    /// For each vector of a row, a mask of the lanes that hold a dof. The other lanes are zeroed,
    /// since stray bytes could be slow subnormals.
    masks: Vec<Ints<S>>,
}

impl<S: Simd> Decoder<S> {
    #[inline(always)]
    pub fn new(simd: S, dofs: usize, columns: usize) -> Self {
        let lanes = Floats::<S>::LEN;
        let mut masks = Vec::with_capacity(columns / lanes);
        for first in (0..columns).step_by(lanes) {
            masks.push(Ints::<S>::from_fn(simd, |lane| -i32::from(first + lane < dofs)));
        }
        Self { masks }
    }

    /// Decodes the last `N` of a window's frames, as row `lane` of squares yet to be transposed.
    #[inline(always)]
    pub fn set_row<const N: usize>(
        &self,
        simd: S,
        lane: usize,
        window: &Window,
        frames: &mut [Vec<Floats<S>>; N],
    ) {
        for (pair, masks) in self.masks.as_chunks().0.iter().enumerate() {
            let ranges = ranges(simd, window, pair, masks);
            for (frame, bytes) in frames.iter_mut().zip(&window.frames[4 - N..]) {
                let codes = codes(simd, bytes, pair);
                let squares = squares::<S>(frame, pair);
                for (half, (low, step)) in ranges.into_iter().enumerate() {
                    squares[half * Floats::<S>::LEN + lane] = step.mul_add(codes[half], low);
                }
            }
        }
    }
}

/// A frame's codes for two vectors of dofs, as floats.
#[inline(always)]
fn codes<S: Simd>(simd: S, frame: &[u8], pair: usize) -> [Floats<S>; 2] {
    let at = ROOT_BYTES + pair * ByteVector::<S>::LEN;
    let (low, high) = load(simd, frame, at).bitcast::<Shorts<S>>().widen();
    [low.bitcast::<Ints<S>>().to_float(), high.bitcast::<Ints<S>>().to_float()]
}

/// The lowest values and the steps of two vectors of dofs.
#[inline(always)]
fn ranges<S: Simd>(
    simd: S,
    window: &Window,
    pair: usize,
    masks: &[Ints<S>; 2],
) -> [(Floats<S>, Floats<S>); 2] {
    let mut ranges = [(splat(simd, 0.0), splat(simd, 0.0)); 2];
    for (half, (low, step)) in ranges.iter_mut().enumerate() {
        let at = (2 * pair + half) * ByteVector::<S>::LEN;
        *low = (load(simd, window.lows, at).bitcast::<Ints<S>>() & masks[half]).bitcast();
        *step = (load(simd, window.steps, at).bitcast::<Ints<S>>() & masks[half]).bitcast();
    }
    ranges
}

/// The two squares of columns that hold two vectors of dofs.
#[inline(always)]
fn squares<S: Simd>(columns: &mut [Floats<S>], pair: usize) -> &mut [Floats<S>] {
    &mut columns[2 * pair * Floats::<S>::LEN..][..2 * Floats::<S>::LEN]
}

/// Blends the ball joints.
struct Balls<S: Simd> {
    /// Each ball's first dof, and the scalar part of its rotation in each frame.
    balls: Vec<(usize, [Floats<S>; 4])>,
}

impl<S: Simd> Balls<S> {
    fn new(skeleton: &Skeleton, zero: Floats<S>) -> Self {
        Self { balls: skeleton.balls().map(|dof| (dof, [zero; 4])).collect() }
    }

    /// One ball is a long dependency chain, so short loops let the processor overlap several balls.
    #[simd]
    #[inline(never)]
    fn blend(
        &mut self,
        _: S,
        Weights { weight, rates: [first, second] }: &Weights<S>,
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
        let slerp = weight.slerp();
        for (dof, scalars) in &self.balls {
            let rot = |frame: usize| Quat::<S> {
                v: Vec3::from_slice(&frames[frame][*dof..]),
                w: scalars[frame],
            };
            let spin = rot(0).own_turn_to(rot(2)).scaled(*first);
            rot(1).own_turn_to(rot(3)).mul_add(*second, spin).store(&mut dofs.vel[*dof..]);
            // Take the sign that `exp` of the ball's dofs would give.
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
