//! From the floats of a whole skeleton to those of a field's row.

use motiondeck_shared::field::{Field, form};
use motiondeck_shared::plan::Plan;
use motiondeck_shared::query::QuatOrder;

/// Which of its floats a field's row takes.
#[derive(PartialEq)]
pub enum Pick {
    First(usize),
    /// For a selection, or for quaternions with the scalar first.
    Each(Vec<usize>),
}

impl Pick {
    pub fn new(plan: &Plan, field: Field) -> Self {
        let (selection, (_, floats)) = (plan.selection(field), form(field));
        let turn = if floats == 4 && plan.quat == QuatOrder::Wxyz { 3 } else { 0 };
        if turn == 0 && selection.iter().copied().eq(0..selection.len() as u16) {
            return Self::First(selection.len() * floats);
        }
        let floats_of = |&index| {
            (0..floats).map(move |part| usize::from(index) * floats + (part + turn) % floats)
        };
        Self::Each(selection.iter().flat_map(floats_of).collect())
    }
}
