//! One row's values, on their way from two frames to the caller.

use fearless_simd::Simd;
use fearless_simd_macros::simd;
use motiondeck_shared::field::{ALL_FIELDS, Field, PerField, form};
use motiondeck_shared::plan::Plan;
use motiondeck_shared::sample::Outputs;

use crate::cpu::lanes::MAX_LANES;
use crate::cpu::memory::prefetch;
use crate::cpu::pick::Pick;

pub struct Pose<'a> {
    /// How many bodies or dofs of each field, from the first on, the plan's fields depend on.
    /// Nothing else is read. The root's fields count among the bodies'.
    pub counts: PerField<usize>,
    /// Those values in the skeleton's order, with rotations as xyzw. Each runs on to a whole number
    /// of vectors, and anything may be written there.
    pub values: PerField<Vec<f32>>,
    wanted: Vec<(Field, Pick<'a>)>,
}

impl<'a> Pose<'a> {
    pub fn new(plan: &'a Plan) -> Self {
        let mut counts = PerField::<usize>::default();
        let mut need = |field, count: usize| counts[field] = count.max(counts[field]);
        let mut wanted = Vec::with_capacity(ALL_FIELDS.len());
        for field in ALL_FIELDS {
            let Some(&last) = plan.selection(field).iter().max() else { continue };
            let count = usize::from(last) + 1;
            wanted.push((field, Pick::new(plan, field)));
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
        let room = |field| vec![0.0; counts[field].next_multiple_of(MAX_LANES) * form(field).1];
        Self { values: PerField::from_fn(room), counts, wanted }
    }

    /// The bodies' values of a field of vectors.
    #[inline(always)]
    pub fn vectors(&mut self, field: Field) -> &mut [[f32; 3]] {
        &mut self.values[field].as_chunks_mut().0[..self.counts[field]]
    }

    /// Starts fetching the row that [`Self::write`] will store to.
    #[inline(always)]
    pub fn fetch(&self, out: &mut Outputs, row: usize) {
        for field in [Field::BodyPos, Field::BodyRot, Field::BodyVel, Field::BodyAngVel] {
            prefetch(out.row(field, row));
        }
    }

    #[simd]
    #[inline(never)]
    pub fn write<S: Simd>(&self, _: S, out: &mut Outputs, row: usize) {
        for (field, pick) in &self.wanted {
            let all = &self.values[holder(*field)];
            let out = out.row(*field, row);
            match out.len() {
                // The root's are too short to be worth a call to `memcpy`.
                width @ 5.. if pick.is_prefix => out.copy_from_slice(&all[..width]),
                _ => pick.gather(all, out),
            }
        }
    }
}

#[inline(always)]
fn holder(field: Field) -> Field {
    match field {
        Field::RootPos => Field::BodyPos,
        Field::RootRot => Field::BodyRot,
        Field::RootVel => Field::BodyVel,
        Field::RootAngVel => Field::BodyAngVel,
        held => held,
    }
}
