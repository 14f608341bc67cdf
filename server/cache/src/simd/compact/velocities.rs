//! The 16-bit velocities of the `compact` layout, for a group of rows.

use fearless_simd::prelude::*;
use motiondeck_shared::clip::compact::VelocityTable;
use motiondeck_shared::clip::fixed;
use motiondeck_shared::field::Field;
use motiondeck_shared::plan::Plan;
use motiondeck_shared::query::Blending;

use crate::simd::joints::columns::{Dofs, Links};
use crate::simd::lanes::{ByteVector, Floats, Quat, Shorts, Vec3, load, splat};
use crate::simd::lookahead::RowSource;
use crate::simd::pages::{Pages, prefetch_guess};
use crate::simd::transpose::transpose_in_place;

/// A row's codes are adjacent, so each row is blended with the lanes across its values, and the
/// columns are transposed once every row of the group is in.
pub struct Velocities<'a, S: Simd> {
    pages: Pages<'a>,
    blending: Blending,
    bodies: usize,
    /// The bodies' and the dofs' columns. Either is empty if the plan does not need it.
    of_bodies: Vec<Floats<S>>,
    of_dofs: Vec<Floats<S>>,
    /// Whether any row of this group has a stored dof velocity. Few do where they are differences.
    has_dof_rows: bool,
    copy: Vec<u8>,
}

impl<'a, S: Simd> Velocities<'a, S> {
    #[inline(always)]
    pub fn new(simd: S, pages: Pages<'a>, plan: &Plan) -> Self {
        let bodies = plan.skeleton.bodies().len();
        let zero = splat(simd, 0.0);
        let columns = |fields: &[Field], count: usize| {
            let is_wanted = fields.iter().any(|&field| plan.wanted[field]);
            vec![zero; if is_wanted { count.next_multiple_of(Shorts::<S>::LEN) } else { 0 }]
        };
        let of_bodies = [Field::RootVel, Field::RootAngVel, Field::BodyVel, Field::BodyAngVel];
        Self {
            pages,
            blending: plan.blending,
            bodies,
            of_bodies: columns(&of_bodies, 6 * bodies),
            of_dofs: columns(&[Field::DofVel], plan.skeleton.dof_count()),
            has_dof_rows: false,
            copy: Vec::new(),
        }
    }

    /// Starts fetching a row's body velocities.
    #[inline(always)]
    pub fn fetch(&self, source: &RowSource) {
        if !self.of_bodies.is_empty() {
            let [table, _] = VelocityTable::both(&source.header, self.bodies);
            let rows = self.pages.rest_of_page(source.clip, table.offset(source.cursor.frames[1]));
            prefetch_guess(rows, 2 * table.stride);
        }
    }

    #[inline(always)]
    pub fn set_row(&mut self, simd: S, lane: usize, source: &RowSource) {
        let RowSource { header, cursor, .. } = source;
        let [_, early, late, _] = cursor.frames;
        let [of_bodies, of_dofs] = VelocityTable::both(header, self.bodies);
        let step = fixed::step(header.velocity_bits);
        let weight = self.blending.velocity_weight(cursor.blend);
        let weights = [(1.0 - weight) * step, weight * step];
        let mut rows = TableRows { pages: self.pages, source, lane, copy: &mut self.copy };
        rows.blend(simd, of_bodies, weights, &mut self.of_bodies);

        let is_stored = |frame| header.stores_dof_vel() || frame == header.frames - 1;
        if is_stored(late) {
            let weights = [if is_stored(early) { weights[0] } else { 0.0 }, weights[1]];
            rows.blend(simd, of_dofs, weights, &mut self.of_dofs);
            self.has_dof_rows = true;
        }
    }

    /// Sets the links' velocities, and adds the stored dof velocities to the differences in `dofs`.
    #[inline(always)]
    pub fn write(
        &mut self,
        simd: S,
        heading: Option<Quat<S>>,
        dofs: &mut Dofs<S>,
        links: &mut Links<S>,
    ) {
        if std::mem::take(&mut self.has_dof_rows) {
            transpose_in_place(simd, &mut self.of_dofs);
            for (vel, stored) in dofs.vel.iter_mut().zip(&mut self.of_dofs) {
                *vel += std::mem::replace(stored, splat(simd, 0.0));
            }
        }
        transpose_in_place(simd, &mut self.of_bodies);
        let Some((vel, ang_vel)) = self.of_bodies.as_chunks().0.split_at_checked(self.bodies)
        else {
            return;
        };
        for (into, from) in [(&mut *links.vel, vel), (&mut *links.ang_vel, ang_vel)] {
            for (into, &from) in into.iter_mut().zip(from) {
                *into = match heading {
                    Some(heading) => (heading * Vec3(from)).0,
                    None => from,
                };
            }
        }
    }
}

/// The two rows that one lane reads of a table.
struct TableRows<'a> {
    pages: Pages<'a>,
    source: &'a RowSource<'a>,
    lane: usize,
    copy: &'a mut Vec<u8>,
}

impl TableRows<'_> {
    /// Writes the weighted sum of the two rows' codes as the lane's row of squares.
    #[inline(always)]
    fn blend<S: Simd>(
        &mut self,
        simd: S,
        table: VelocityTable,
        [first, second]: [f32; 2],
        columns: &mut [Floats<S>],
    ) {
        if columns.is_empty() {
            return;
        }
        let lanes = Floats::<S>::LEN;
        let [_, early, late, _] = self.source.cursor.frames;
        let range = table.offset(early)..table.offset(late) + table.stride;
        let late_start = range.len() - table.stride;
        let bytes = self.pages.padded(self.source.clip, range, ByteVector::<S>::LEN, self.copy);
        for (pair, squares) in columns.chunks_exact_mut(2 * lanes).enumerate() {
            let at = pair * ByteVector::<S>::LEN;
            let [early, late] = [codes(simd, bytes, at), codes(simd, bytes, late_start + at)];
            squares[self.lane] = early[0].mul_add(first, late[0] * second);
            squares[lanes + self.lane] = early[1].mul_add(first, late[1] * second);
        }
    }
}

/// Two vectors of signed codes, as floats.
#[inline(always)]
fn codes<S: Simd>(simd: S, bytes: &[u8], at: usize) -> [Floats<S>; 2] {
    let (low, high) = load(simd, bytes, at).bitcast::<S::i16s>().widen();
    [low.to_float(), high.to_float()]
}
