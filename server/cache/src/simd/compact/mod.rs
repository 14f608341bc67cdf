//! `sample` in the `compact` layout, for a group of rows at a time, one in each lane.
//!
//! The `joints` kernel's parts decode the two frames and place their bodies, which are then blended.
//! A row whose clip keeps its tables leaves its lane idle, and the `bodies` kernel fills it afterwards.

mod dofs;
mod velocities;

use fearless_simd::prelude::*;
use fearless_simd_macros::simd;
use motiondeck_shared::clip::Layout;
use motiondeck_shared::field::Field;
use motiondeck_shared::sample::Outputs;

use self::dofs::DofFrames;
use self::velocities::Velocities;
use super::bodies::RowKernel;
use super::channels::Channels;
use super::joints::FETCH_LEAD;
use super::joints::columns::Columns;
use super::joints::kinematics::Tree;
use super::joints::root::{Placement, RootFrames};
use super::joints::window::Windows;
use super::lanes::{Floats, Link, Quat, Vec3};
use super::lookahead::{BATCH, Lookahead, RowSource};
use super::pages::{Pages, prefetch_outputs};
use crate::arena::{Call, SampleFailure};

/// Fills `out` with the call's rows from `first_row` on.
#[simd]
pub fn fill<S: Simd>(
    simd: S,
    pages: Pages,
    call: &Call,
    first_row: usize,
    mut out: Outputs,
) -> Result<(), SampleFailure> {
    let rows = first_row..first_row + out.rows();
    let mut ahead = Lookahead::new(simd, pages, call, rows)?;
    let mut group = Group::new(simd, pages, call);
    let mut tables = None;
    let mut channels = Channels::new(pages, call.plan);
    for batch in (0..out.rows()).step_by(BATCH) {
        ahead.advance(simd)?;
        for first in (0..ahead.current.len()).step_by(Floats::<S>::LEN) {
            if ahead.current[first..].iter().take(Floats::<S>::LEN).all(keeps_tables) {
                continue;
            }
            let row = batch + first;
            group.read(simd, &ahead, first, first_row + row);
            group.place(simd, &ahead, first, &mut out, row);
            group.blend(simd);
            group.frames[0].write(simd, &mut out, row);
        }
        for index in (0..ahead.current.len()).filter(|&index| keeps_tables(&ahead.current[index])) {
            let kernel = tables.get_or_insert_with(|| RowKernel::new(pages, call, first_row));
            kernel.fill(simd, &ahead, index, &mut out, batch + index);
        }
        if let Some(channels) = &mut channels {
            channels.fill(&ahead, &mut out, batch)?;
        }
    }
    Ok(())
}

#[inline(always)]
fn keeps_tables(source: &RowSource) -> bool {
    source.header.layout() != Layout::Compact
}

struct Group<'a, S: Simd> {
    call: &'a Call<'a>,
    windows: Windows<'a>,
    placement: Placement<S>,
    root: RootFrames<S>,
    dofs: DofFrames<S>,
    velocities: Velocities<'a, S>,
    /// The bodies whose poses are needed.
    tree: Tree<'a>,
    /// The earlier and the later frame. Their blend replaces the earlier.
    frames: [Columns<'a, S>; 2],
}

impl<'a, S: Simd> Group<'a, S> {
    #[inline(always)]
    fn new(simd: S, pages: Pages<'a>, call: &'a Call<'a>) -> Self {
        let plan = call.plan;
        let frames = [Columns::new(simd, plan), Columns::new(simd, plan)];
        let poses = [Field::BodyPos, Field::BodyRot, Field::LocalRot];
        let needs_poses = plan.at_com || poses.iter().any(|&field| plan.wanted[field]);
        let needs_dofs = needs_poses || plan.wanted[Field::DofPos] || plan.wanted[Field::DofVel];
        let bodies = if needs_poses { frames[0].bodies } else { 1 };
        let posed = if needs_poses { plan.wanted_bodies() } else { &[] };
        let dofs = if needs_dofs { frames[0].dofs } else { 0 };
        Self {
            call,
            windows: Windows::new(pages, dofs),
            placement: Placement::new(simd, call.rows),
            root: RootFrames::new(simd, plan.blending),
            dofs: DofFrames::new(simd, plan, dofs),
            velocities: Velocities::new(simd, pages, plan),
            tree: Tree::new(&plan.skeleton.bodies()[..bodies], posed),
            frames,
        }
    }

    #[inline(always)]
    fn fetch(&self, source: Option<&RowSource>) {
        if let Some(source) = source.filter(|source| !keeps_tables(source)) {
            self.windows.fetch(source);
            self.velocities.fetch(source);
        }
    }

    /// Reads the frames of the current batch's rows from `first` on. Idle lanes keep old values.
    #[simd]
    #[inline(never)]
    fn read(&mut self, simd: S, ahead: &Lookahead, first: usize, first_row: usize) {
        for (lane, source) in (0..Floats::<S>::LEN).zip(&ahead.current[first..]) {
            self.fetch(ahead.row(first + lane + FETCH_LEAD));
            if keeps_tables(source) {
                continue;
            }
            let window = self.windows.of(source);
            self.placement.set_row(lane, &source.cursor, self.call.rows, first_row + lane);
            self.root.set_row(lane, &source.cursor, &window);
            self.dofs.set_row(simd, lane, source, &window);
            self.velocities.set_row(simd, lane, source);
        }
    }

    /// Runs forward kinematics in both frames, and meanwhile prefetches as the `joints` kernel does.
    #[simd]
    #[inline(never)]
    fn place(&mut self, simd: S, ahead: &Lookahead, first: usize, out: &mut Outputs, row: usize) {
        let lanes = Floats::<S>::LEN;
        let still = Vec3::splat(simd, glam::Vec3::ZERO);
        self.dofs.transpose(simd);
        for (frame, columns) in self.frames.iter_mut().enumerate() {
            let (mut dofs, mut links) = columns.split();
            let (pos, rot) = self.root.frame(1 + frame);
            links.set(0, self.placement.turned(Link { pos, rot, vel: still, ang_vel: still }));
            self.dofs.copy_frame(frame, &mut dofs);
            self.tree.find_turns(&mut dofs);
        }
        for lane in 0..lanes {
            self.fetch(ahead.row(first + lanes + lane));
            if row + lane < out.rows() {
                prefetch_outputs(out, row + lane);
            }
            for columns in &mut self.frames {
                let (dofs, mut links) = columns.split();
                self.tree.walk_part::<S, false>(simd, lane, lanes, &dofs, &mut links);
            }
        }
    }

    #[simd]
    #[inline(never)]
    fn blend(&mut self, simd: S) {
        let [early, late] = &mut self.frames;
        let (mut dofs, mut links) = early.split();
        let (late_dofs, late_links) = late.split();
        let weight = self.root.weights.weight;
        let slerp = weight.slerp();
        for body in self.tree.placed() {
            let [from, to] = [Vec3::<S>(links.pos[body]), Vec3(late_links.pos[body])];
            // The offset comes last, so that a large one does not coarsen every link of a chain.
            links.pos[body] = ((to - from).mul_add(weight.blend, from) + self.placement.offset).0;
            let [from, to] = [links.rot[body], late_links.rot[body]];
            links.rot[body] =
                slerp.between(Quat::from_array(from), Quat::from_array(to)).to_array();
        }
        self.dofs.blend(weight, &slerp, &mut dofs, &late_dofs);
        self.velocities.write(simd, self.placement.heading(), &mut dofs, &mut links);
        links.derive_fields(self.call.plan, self.tree.bodies());
    }
}
