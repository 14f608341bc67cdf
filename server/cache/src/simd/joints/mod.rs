//! `sample` in the `joints` layout, for a group of rows at a time, one in each lane.
//!
//! Frames are transposed into columns and blended, kinematics gives the bodies, and each field's
//! columns are transposed out into rows. Each stage is `#[inline(never)]`, so that its loop has the
//! registers to itself.

pub mod columns;
pub mod dofs;
pub mod kinematics;
pub mod root;
pub mod window;

use fearless_simd::prelude::*;
use fearless_simd_macros::simd;
use motiondeck_shared::sample::Outputs;

use self::columns::Columns;
use self::dofs::DofFrames;
use self::kinematics::Tree;
use self::root::{Placement, RootFrames};
use self::window::Windows;
use crate::arena::{Call, SampleFailure};
use crate::simd::channels::Channels;
use crate::simd::lanes::Floats;
use crate::simd::lookahead::{BATCH, Lookahead};
use crate::simd::pages::{Pages, prefetch_outputs};

/// Frames are brought into the first-level cache this many rows before they are read.
pub const FETCH_LEAD: usize = 6;

/// Fills `out` with the call's rows from `first_row` on.
#[simd]
pub fn fill<S: Simd>(
    simd: S,
    pages: Pages,
    call: &Call,
    first_row: usize,
    mut out: Outputs,
) -> Result<(), SampleFailure> {
    let lanes = Floats::<S>::LEN;
    let rows = first_row..first_row + out.rows();
    let mut ahead = Lookahead::new(simd, pages, call, rows)?;
    let mut group = Group::new(simd, pages, call);
    let mut channels = Channels::new(pages, call.plan);
    for batch in (0..out.rows()).step_by(BATCH) {
        ahead.advance(simd)?;
        for first in (0..ahead.current.len()).step_by(lanes) {
            let row = batch + first;
            group.read(simd, &ahead, first, first_row + row);
            group.blend(simd);
            group.walk(simd, &ahead, first, &mut out, row);
            group.columns.write(simd, &mut out, row);
        }
        if let Some(channels) = &mut channels {
            channels.fill(&ahead, &mut out, batch)?;
        }
    }
    Ok(())
}

struct Group<'a, S: Simd> {
    call: &'a Call<'a>,
    windows: Windows<'a>,
    placement: Placement<S>,
    root: RootFrames<S>,
    dofs: DofFrames<S>,
    tree: Tree<'a>,
    columns: Columns<'a, S>,
}

impl<'a, S: Simd> Group<'a, S> {
    #[inline(always)]
    fn new(simd: S, pages: Pages<'a>, call: &'a Call<'a>) -> Self {
        let plan = call.plan;
        let columns = Columns::new(simd, call.plan);
        Self {
            call,
            windows: Windows::new(pages, columns.dofs),
            placement: Placement::new(simd, call.rows),
            root: RootFrames::new(simd, plan.blending),
            dofs: DofFrames::new(simd, plan, columns.dofs),
            tree: Tree::new(&plan.skeleton.bodies()[..columns.bodies], plan.wanted_bodies()),
            columns,
        }
    }

    /// Reads the frames of the current batch's rows from `first` on. In a last, short group the spare lanes keep
    /// old values, and are never written out.
    #[simd]
    #[inline(never)]
    fn read(&mut self, simd: S, ahead: &Lookahead, first: usize, first_row: usize) {
        let mut dof_columns = self.columns.split().0;
        for (lane, source) in (0..Floats::<S>::LEN).zip(&ahead.current[first..]) {
            if let Some(upcoming) = ahead.row(first + lane + FETCH_LEAD) {
                self.windows.fetch(upcoming);
            }
            let window = self.windows.of(source);
            self.placement.set_row(lane, &source.cursor, self.call.rows, first_row + lane);
            self.root.set_row(lane, &source.cursor, &window);
            self.dofs.set_row(simd, lane, &source.cursor, &window, &mut dof_columns);
        }
    }

    #[simd]
    #[inline(never)]
    fn blend(&mut self, simd: S) {
        let (dof_columns, mut links) = self.columns.split();
        links.set(0, self.placement.apply(self.root.blend()));
        self.dofs.blend(simd, &self.root.weights, dof_columns);
    }

    /// Runs forward kinematics. That leaves the memory bus idle, so it is cut into parts, and each
    /// part first prefetches one row of this group's outputs and one of the next group's frames.
    #[simd]
    #[inline(never)]
    fn walk(
        &mut self,
        simd: S,
        ahead: &Lookahead,
        first: usize,
        out: &mut Outputs,
        first_row: usize,
    ) {
        let lanes = Floats::<S>::LEN;
        let (mut dofs, mut links) = self.columns.split();
        self.tree.find_turns(&mut dofs);
        for lane in 0..lanes {
            if let Some(in_next_group) = ahead.row(first + lanes + lane) {
                self.windows.fetch_early(in_next_group);
            }
            if first_row + lane < out.rows() {
                prefetch_outputs(out, first_row + lane);
            }
            self.tree.walk_part::<S, true>(simd, lane, lanes, &dofs, &mut links);
        }
        links.derive_fields(self.call.plan, self.tree.bodies());
    }
}
