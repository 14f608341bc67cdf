//! A group's results: one vector, or *column*, for each float of a row.

use fearless_simd::prelude::*;
use motiondeck_shared::field::{Field, PerField, Subject};
use motiondeck_shared::plan::Plan;

use super::lanes::{Floats, Link, Quat, Shorts, Vec3, splat};
use super::pick::Pick;

/// In the skeleton's order, so a field with no selection is a run of neighbouring columns.
pub struct Columns<S: Simd> {
    pos: Vec<[Floats<S>; 3]>,
    rot: Vec<[Floats<S>; 4]>,
    pub vel: Vec<[Floats<S>; 3]>,
    ang_vel: Vec<[Floats<S>; 3]>,
    pub local_rot: Vec<[Floats<S>; 4]>,
    pub dof_pos: Vec<Floats<S>>,
    pub dof_vel: Vec<Floats<S>>,
    picks: PerField<Pick>,
    picked: Vec<Floats<S>>,
}

impl<S: Simd> Columns<S> {
    /// Has room for the bodies and dofs that the plan's fields depend on, and no others.
    #[inline(always)]
    pub fn new(simd: S, plan: &Plan) -> Self {
        let zero = splat(simd, 0.0);
        let bodies = if plan.wants(Subject::Bodies) { plan.skeleton.bodies().len() } else { 1 };
        let needs_dofs = plan.wants(Subject::Bodies) || plan.wants(Subject::Dofs);
        let dofs = if needs_dofs { plan.skeleton.dof_count() } else { 0 };
        // One load of codes fills two squares.
        let dofs = dofs.next_multiple_of(Shorts::<S>::LEN);
        Self {
            pos: vec![[zero; 3]; bodies],
            rot: vec![[zero; 4]; bodies],
            vel: vec![[zero; 3]; bodies],
            ang_vel: vec![[zero; 3]; bodies],
            local_rot: vec![[zero; 4]; if plan.wanted[Field::LocalRot] { bodies } else { 0 }],
            dof_pos: vec![zero; dofs],
            dof_vel: vec![zero; dofs],
            picks: PerField::from_fn(|field| Pick::new(plan, field)),
            picked: Vec::new(),
        }
    }

    #[inline(always)]
    pub fn bodies(&self) -> usize {
        self.pos.len()
    }

    #[inline(always)]
    pub fn link(&self, body: usize) -> Link<S> {
        let [x, y, z, w] = self.rot[body];
        let (pos, rot) = (Vec3(self.pos[body]), Quat { v: Vec3([x, y, z]), w });
        Link { pos, rot, vel: Vec3(self.vel[body]), ang_vel: Vec3(self.ang_vel[body]) }
    }

    #[inline(always)]
    pub fn set_link(&mut self, body: usize, link: Link<S>) {
        (self.pos[body], self.rot[body]) = (link.pos.0, link.rot.to_array());
        (self.vel[body], self.ang_vel[body]) = (link.vel.0, link.ang_vel.0);
    }

    /// A field's columns, in the order of its row.
    #[inline(always)]
    pub fn of(&mut self, field: Field) -> &[Floats<S>] {
        let all = match field {
            Field::RootPos | Field::BodyPos => self.pos.as_flattened(),
            Field::RootRot | Field::BodyRot => self.rot.as_flattened(),
            Field::RootVel | Field::BodyVel => self.vel.as_flattened(),
            Field::RootAngVel | Field::BodyAngVel => self.ang_vel.as_flattened(),
            Field::DofPos => &self.dof_pos,
            Field::DofVel => &self.dof_vel,
            Field::LocalRot => self.local_rot.as_flattened(),
            _ => unreachable!("every field has columns"),
        };
        match &self.picks[field] {
            Pick::First(count) => &all[..*count],
            Pick::Each(columns) => {
                self.picked.clear();
                for &column in columns {
                    self.picked.push(all[column]);
                }
                &self.picked
            }
        }
    }
}
