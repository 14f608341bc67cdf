//! Where one row's values are kept, on their way from two frames to the caller.

use std::mem::take;

use motiondeck_shared::field::{ALL_FIELDS, Field, PerField, form};
use motiondeck_shared::plan::Plan;

use crate::cpu::lanes::MAX_LANES;
use crate::cpu::pick::Pick;

/// The fields that a pose holds. The root's are the first values of the bodies'.
const HELD: &[Field] = ALL_FIELDS.split_at(Field::DofPos as usize).1;

/// What a plan's fields depend on. Nothing else is read.
pub struct Needs {
    /// How many bodies or dofs of each held field, from the first on.
    counts: PerField<usize>,
    /// The floats of as many, rounded up to whole vectors.
    room: PerField<usize>,
    /// Whether just those values, in that order, are the field's row.
    as_held: PerField<bool>,
    picks: PerField<Pick>,
}

impl Needs {
    pub fn new(plan: &Plan) -> Self {
        let mut counts = PerField::<usize>::default();
        let mut need = |field, count: usize| counts[field] = count.max(counts[field]);
        for field in ALL_FIELDS {
            let Some(&last) = plan.selection(field).iter().max() else { continue };
            let count = usize::from(last) + 1;
            need(holder(field), count);
            match holder(field) {
                Field::LocalRot => need(Field::BodyRot, count),
                Field::BodyVel if plan.at_com => {
                    need(Field::BodyRot, count);
                    need(Field::BodyAngVel, count);
                }
                // A ball's dofs blend together.
                Field::DofPos => need(field, plan.skeleton.dof_count()),
                _ => {}
            }
        }
        let picks = PerField::from_fn(|field| Pick::new(plan, field));
        let floats = |field, count: usize| count * form(field).1;
        Self {
            counts,
            room: PerField::from_fn(|field| {
                floats(field, counts[field].next_multiple_of(MAX_LANES))
            }),
            as_held: PerField::from_fn(|field| {
                picks[field] == Pick::First(floats(field, counts[field]))
            }),
            picks,
        }
    }

    pub fn count(&self, field: Field) -> usize {
        self.counts[field]
    }

    /// Room for a whole pose.
    pub fn spare(&self) -> Vec<f32> {
        vec![0.0; self.room.0.iter().sum()]
    }
}

fn holder(field: Field) -> Field {
    match field {
        Field::RootPos => Field::BodyPos,
        Field::RootRot => Field::BodyRot,
        Field::RootVel => Field::BodyVel,
        Field::RootAngVel => Field::BodyAngVel,
        held => held,
    }
}

/// Each held field's values in the skeleton's order, with rotations as xyzw.
pub struct Pose<'a> {
    pub needs: &'a Needs,
    /// Each runs on to a whole number of vectors, and anything may be written there.
    pub values: PerField<&'a mut [f32]>,
}

impl<'a> Pose<'a> {
    /// Takes a field's own array out of `rest` where it can, which saves a copy. That spoils the
    /// start of the next rows, so rows must be filled in order.
    #[inline(always)]
    pub fn new(
        needs: &'a Needs,
        rest: &mut PerField<&'a mut [f32]>,
        mut spare: &'a mut [f32],
    ) -> Self {
        let mut values = PerField::<&mut [f32]>::default();
        for &field in HELD {
            let room = needs.room[field];
            values[field] = if needs.as_held[field] && rest[field].len() >= room {
                take(&mut rest[field])
            } else {
                spare.split_off_mut(..room).expect("there is room for every field")
            };
        }
        Self { needs, values }
    }

    /// The bodies' values of a field of vectors.
    #[inline(always)]
    pub fn vectors(&mut self, field: Field) -> &mut [[f32; 3]] {
        &mut self.values[field].as_chunks_mut().0[..self.needs.counts[field]]
    }

    /// Fills the first row of each array that is left in `rest`.
    #[inline(always)]
    pub fn write(&self, mut rest: PerField<&mut [f32]>) {
        for field in ALL_FIELDS {
            let (all, out) = (&*self.values[holder(field)], &mut *rest[field]);
            match &self.needs.picks[field] {
                _ if out.is_empty() => {}
                // The root's, whose fixed lengths need no call to `memcpy`.
                Pick::First(3) => out[..3].copy_from_slice(&all[..3]),
                Pick::First(4) => out[..4].copy_from_slice(&all[..4]),
                Pick::First(count) => out[..*count].copy_from_slice(&all[..*count]),
                Pick::Each(floats) => {
                    out.iter_mut().zip(floats).for_each(|(to, &at)| *to = all[at])
                }
            }
        }
    }
}
