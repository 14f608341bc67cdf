//! A group's results: one vector, or *column*, for each float of a row.

use fearless_simd::prelude::*;
use fearless_simd_macros::simd;
use motiondeck_shared::field::{ALL_FIELDS, Field, PerField, Subject};
use motiondeck_shared::plan::Plan;
use motiondeck_shared::sample::Outputs;
use motiondeck_shared::skeleton::Body;

use crate::simd::lanes::{Floats, Link, Quat, Shorts, Vec3, splat};
use crate::simd::select::Selection;
use crate::simd::transpose::scatter;

/// Columns of [`Dofs`] for each dof, and of [`Links`] for each body.
const PER_DOF: usize = 4;
const PER_BODY: usize = 17;

/// Every column of a group, in the skeleton's order, so a field with no selection is a run of neighbouring columns.
pub struct Columns<'a, S: Simd> {
    /// The parts of [`Dofs`] and [`Links`] in order, then room for a selection.
    all: Vec<Floats<S>>,
    /// How many dofs the plan's fields depend on, rounded up to the two vectors that one load of
    /// 16-bit codes fills.
    pub dofs: usize,
    /// How many bodies there are up to the last that the plan's fields depend on.
    pub bodies: usize,
    selections: PerField<Selection<'a>>,
}

pub struct Dofs<'a, S: Simd> {
    pub pos: &'a mut [Floats<S>],
    pub vel: &'a mut [Floats<S>],
    /// Each joint's turn, as a quaternion: for a hinge the length of its vector part, and for a
    /// ball that part itself.
    pub sin: &'a mut [Floats<S>],
    /// The scalar part of each joint's turn, at the joint's first dof.
    pub cos: &'a mut [Floats<S>],
}

pub struct Links<'a, S: Simd> {
    pub pos: &'a mut [[Floats<S>; 3]],
    pub rot: &'a mut [[Floats<S>; 4]],
    pub vel: &'a mut [[Floats<S>; 3]],
    pub ang_vel: &'a mut [[Floats<S>; 3]],
    local_rot: &'a mut [[Floats<S>; 4]],
}

impl<'a, S: Simd> Columns<'a, S> {
    #[inline(always)]
    pub fn new(simd: S, plan: &'a Plan) -> Self {
        let bodies = 1 + usize::from(plan.wanted_bodies().iter().copied().max().unwrap_or(0));
        let needs_dofs = bodies > 1 || plan.wants(Subject::Dofs);
        let dofs = if needs_dofs { plan.skeleton.dof_count() } else { 0 };
        let dofs = dofs.next_multiple_of(Shorts::<S>::LEN);
        let selections = PerField::from_fn(|field| Selection::new(plan, field));
        let gathered = selections.0.iter().filter(|it| !it.is_prefix).map(Selection::width);
        let count = PER_DOF * dofs + PER_BODY * bodies + gathered.max().unwrap_or(0);
        Self { all: vec![splat(simd, 0.0); count + Floats::<S>::LEN], dofs, bodies, selections }
    }

    #[inline(always)]
    pub fn split(&mut self) -> (Dofs<'_, S>, Links<'_, S>) {
        let dofs = self.dofs;
        let bodies = self.bodies;
        let rest = &mut self.all.as_mut_slice();
        let [pos, vel] = [take::<_, 1>(rest, dofs), take(rest, dofs)].map(<[_]>::as_flattened_mut);
        let [sin, cos] = [take::<_, 1>(rest, dofs), take(rest, dofs)].map(<[_]>::as_flattened_mut);
        let links = Links {
            pos: take(rest, bodies),
            rot: take(rest, bodies),
            vel: take(rest, bodies),
            ang_vel: take(rest, bodies),
            local_rot: take(rest, bodies),
        };
        (Dofs { pos, vel, sin, cos }, links)
    }

    /// Writes the group as the rows of `out` from `row` on.
    #[simd]
    #[inline(never)]
    pub fn write(&mut self, _: S, out: &mut Outputs, row: usize) {
        for field in ALL_FIELDS {
            let (columns, width) = self.of(field);
            scatter::<S>(columns, width, &mut out.field(field)[row * width..]);
        }
    }

    /// A field's columns in the order of its row, and their count. The slice is padded to a square.
    #[inline(always)]
    fn of(&mut self, field: Field) -> (&[Floats<S>], usize) {
        let after_links = |columns: usize| PER_DOF * self.dofs + columns * self.bodies;
        let start = match field {
            Field::DofPos => 0,
            Field::DofVel => self.dofs,
            Field::RootPos | Field::BodyPos => after_links(0),
            Field::RootRot | Field::BodyRot => after_links(3),
            Field::RootVel | Field::BodyVel => after_links(7),
            Field::RootAngVel | Field::BodyAngVel => after_links(10),
            Field::LocalRot => after_links(13),
            _ => unreachable!("every field has columns"),
        };
        let selection = &self.selections[field];
        let spare = after_links(PER_BODY);
        if selection.is_prefix {
            return (&self.all[start..], selection.width());
        }
        let (all, gathered) = self.all.split_at_mut(spare);
        selection.gather(&all[start..], gathered);
        (gathered, selection.width())
    }
}

#[inline(always)]
fn take<'a, T, const N: usize>(rest: &mut &'a mut [T], count: usize) -> &'a mut [[T; N]] {
    let taken = rest.split_off_mut(..N * count).expect("there is room for every part");
    &mut taken.as_chunks_mut().0[..count]
}

impl<S: Simd> Links<'_, S> {
    #[inline(always)]
    pub fn get(&self, body: usize) -> Link<S> {
        let pos = Vec3(self.pos[body]);
        let rot = Quat::from_array(self.rot[body]);
        Link { pos, rot, vel: Vec3(self.vel[body]), ang_vel: Vec3(self.ang_vel[body]) }
    }

    #[inline(always)]
    pub fn set(&mut self, body: usize, link: Link<S>) {
        self.pos[body] = link.pos.0;
        self.rot[body] = link.rot.to_array();
        self.vel[body] = link.vel.0;
        self.ang_vel[body] = link.ang_vel.0;
    }

    /// Fills the local rotations and moves velocities to centres of mass, if the plan asks.
    #[inline(always)]
    pub fn derive_fields(&mut self, plan: &Plan, bodies: &[Body]) {
        if plan.wanted[Field::LocalRot] {
            self.find_local_rots(bodies);
        }
        if plan.at_com {
            self.move_velocities_to_centres_of_mass(bodies);
        }
    }

    #[inline(always)]
    fn find_local_rots(&mut self, bodies: &[Body]) {
        for (index, body) in bodies.iter().enumerate() {
            let mut rot = self.get(index).rot;
            if let Some(parent) = body.parent {
                rot = self.get(parent).rot.conjugate() * rot;
            }
            self.local_rot[index] = rot.to_array();
        }
    }

    #[inline(always)]
    fn move_velocities_to_centres_of_mass(&mut self, bodies: &[Body]) {
        for (index, body) in bodies.iter().enumerate() {
            self.vel[index] = self.get(index).at(body.com.unwrap_or_default()).vel.0;
        }
    }
}
