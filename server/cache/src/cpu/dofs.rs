//! The dofs of the `joints` layout, for a group of rows.

use fearless_simd::prelude::*;
use motiondeck_shared::clip::Header;
use motiondeck_shared::clip::joints::ROOT_BYTES;
use motiondeck_shared::plan::Plan;
use motiondeck_shared::query::Blending;
use motiondeck_shared::skeleton::{Joint, Skeleton};

use super::columns::Columns;
use super::lanes::{Floats, Ints, Octets, Quat, Shorts, Vec3, load, splat};
use super::lookahead::Found;
use super::root::Weights;
use super::share::Share;
use super::transpose::transpose_in_place;

/// Where a clip's lowest joint values start. Their steps follow them.
const LOWS: usize = size_of::<Header>();

/// A frame's dofs lie side by side, so a row's are decoded across the dofs. That leaves them as
/// one vector in each square of columns, to be transposed once the group is whole.
pub struct DofFrames<S: Simd> {
    /// Each row's four frames, if the skeleton has a ball. Without one, a row is blended before it
    /// is transposed, which halves that work.
    unblended: Option<[Vec<Floats<S>>; 4]>,
    dofs: usize,
    blending: Blending,
}

impl<S: Simd> DofFrames<S> {
    #[inline(always)]
    pub fn new(Plan { skeleton, blending, .. }: &Plan, columns: &Columns<S>) -> Self {
        let has_balls = !columns.dof_pos.is_empty() && skeleton.balls().next().is_some();
        let unblended = has_balls.then(|| [(); 4].map(|()| columns.dof_pos.clone()));
        Self { unblended, dofs: skeleton.dof_count(), blending: *blending }
    }

    #[inline(always)]
    pub fn set_row(&mut self, simd: S, lane: usize, found: &Found, columns: &mut Columns<S>) {
        let Found { cursor, preamble, frames, .. } = found;
        let (lanes, [first_rate, second_rate]) = (Floats::<S>::LEN, cursor.rates);
        let share = Share::splat(simd, self.blending, cursor.blend);
        for index in 0..columns.dof_pos.len() / (2 * lanes) {
            let at = ROOT_BYTES + index * Octets::<S>::LEN;
            let [a, b] = [codes(simd, frames[0], at), codes(simd, frames[1], at)];
            let [c, d] = [codes(simd, frames[2], at), codes(simd, frames[3], at)];
            for half in 0..2 {
                let ([a, b, c, d], dof) =
                    ([a[half], b[half], c[half], d[half]], (2 * index + half) * lanes);
                if dof >= self.dofs {
                    break;
                }
                let (low, step) = self.range(simd, preamble, dof);
                if let Some(unblended) = &mut self.unblended {
                    for (frame, code) in unblended.iter_mut().zip([a, b, c, d]) {
                        frame[dof + lane] = step.mul_add(code, low);
                    }
                } else {
                    columns.dof_pos[dof + lane] = share.dof(step.mul_add(b, low), step * (c - b));
                    columns.dof_vel[dof + lane] =
                        step * (c - a).mul_add(first_rate, (d - b) * second_rate);
                }
            }
        }
    }

    /// The lowest values and steps of a vector of dofs.
    #[inline(always)]
    fn range(&self, simd: S, preamble: &[u8], first: usize) -> (Floats<S>, Floats<S>) {
        // The lanes past the last dof are zeroed, since stray bytes could be slow subnormals.
        let real =
            Ints::<S>::from_fn(simd, |lane| lane as i32).simd_lt(self.dofs as i32 - first as i32);
        let lows = load(simd, preamble, LOWS + 4 * first).bitcast();
        let steps = load(simd, preamble, LOWS + 4 * (self.dofs + first)).bitcast();
        (real.select(lows, splat(simd, 0.0)), real.select(steps, splat(simd, 0.0)))
    }

    /// Completes the dofs' columns, once every row is set.
    #[inline(always)]
    pub fn blend(
        &mut self,
        simd: S,
        weights: &Weights<S>,
        skeleton: &Skeleton,
        columns: &mut Columns<S>,
    ) {
        let Some(frames) = &mut self.unblended else {
            transpose_in_place(simd, &mut columns.dof_pos);
            return transpose_in_place(simd, &mut columns.dof_vel);
        };
        for frame in frames.iter_mut() {
            transpose_in_place(simd, frame);
        }
        let ([a, b, c, d], Weights { share, rates: [first, second] }) = (&*frames, *weights);
        for (dof, joint) in skeleton.indexed_joints() {
            if let Joint::Ball { .. } = joint {
                let [a, b] = [Quat::from_dofs(&a[dof..]), Quat::from_dofs(&b[dof..])];
                let [c, d] = [Quat::from_dofs(&c[dof..]), Quat::from_dofs(&d[dof..])];
                let spin: Vec3<S> =
                    a.own_turn_to(c).mul_add(first, b.own_turn_to(d).scaled(second));
                columns.dof_pos[dof..dof + 3].copy_from_slice(&share.slerp(b, c).log().0);
                columns.dof_vel[dof..dof + 3].copy_from_slice(&spin.0);
            } else {
                let [a, b, c, d] = [a[dof], b[dof], c[dof], d[dof]];
                columns.dof_pos[dof] = share.dof(b, c - b);
                columns.dof_vel[dof] = (c - a).mul_add(first, (d - b) * second);
            }
        }
    }
}

/// Two vectors' worth of 16-bit codes, as floats.
#[inline(always)]
fn codes<S: Simd>(simd: S, frame: &[u8], at: usize) -> [Floats<S>; 2] {
    let (low, high) = load(simd, frame, at).bitcast::<Shorts<S>>().widen();
    [low.bitcast::<Ints<S>>().to_float(), high.bitcast::<Ints<S>>().to_float()]
}
