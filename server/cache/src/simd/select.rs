//! Picking the caller's bodies or dofs, in the caller's order, from a whole skeleton's values.

use motiondeck_shared::field::{Field, form};
use motiondeck_shared::plan::Plan;
use motiondeck_shared::query::QuatOrder;

/// How to make one field's row.
pub struct Selection<'a> {
    /// The bodies or dofs that the row takes.
    indices: &'a [u16],
    floats_each: usize,
    scalar_first: bool,
    /// Whether the row is simply the first [`Self::width`] floats.
    pub is_prefix: bool,
}

impl<'a> Selection<'a> {
    pub fn new(plan: &'a Plan, field: Field) -> Self {
        let indices = plan.selection(field);
        let (_, floats_each) = form(field);
        let scalar_first = floats_each == 4 && plan.quat == QuatOrder::Wxyz;
        let is_prefix = !scalar_first && Plan::is_in_order(indices);
        Self { indices, floats_each, scalar_first, is_prefix }
    }

    /// The number of floats in a row.
    #[inline(always)]
    pub fn width(&self) -> usize {
        self.indices.len() * self.floats_each
    }

    /// Fills the start of `row`, with floats or with columns of them.
    #[inline(always)]
    pub fn gather<T: Copy>(&self, all: &[T], row: &mut [T]) {
        match self.floats_each {
            1 => self.gather_each(all, row, |[value]| [value]),
            3 => self.gather_each(all, row, |vector: [T; 3]| vector),
            _ if self.scalar_first => self.gather_each(all, row, |[x, y, z, w]| [w, x, y, z]),
            _ => self.gather_each(all, row, |rot: [T; 4]| rot),
        }
    }

    #[inline(always)]
    fn gather_each<T: Copy, const N: usize>(
        &self,
        all: &[T],
        row: &mut [T],
        ordered: impl Fn([T; N]) -> [T; N],
    ) {
        let all = all.as_chunks().0;
        for (value, &index) in row.as_chunks_mut().0.iter_mut().zip(self.indices) {
            *value = ordered(all[usize::from(index)]);
        }
    }
}
