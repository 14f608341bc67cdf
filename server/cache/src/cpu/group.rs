//! `sample` in the `joints` layout, for a group of rows at a time, one in each lane.
//! `motiondeck_shared::reference` is the same computation, written plainly.
//!
//! Frames are transposed into columns and blended, kinematics gives the bodies, and each field's
//! columns are transposed out into rows.

use fearless_simd::prelude::*;
use motiondeck_shared::field::{ALL_FIELDS, Field};
use motiondeck_shared::plan::Plan;
use motiondeck_shared::sample::Outputs;

use super::channels::Channels;
use super::columns::Columns;
use super::dofs::DofFrames;
use super::lanes::Floats;
use super::lookahead::Lookahead;
use super::memory::Pages;
use super::placement::Placement;
use super::root::RootFrames;
use super::transpose::scatter;
use super::tree::Tree;
use crate::arena::{Call, SampleFailure};

/// Fills `out` with the call's rows from `first_row` on.
#[inline(always)]
pub fn sample<S: Simd>(
    simd: S,
    pages: Pages,
    call: &Call,
    first_row: usize,
    mut out: Outputs,
) -> Result<(), SampleFailure> {
    let (lanes, skeleton) = (Floats::<S>::LEN, call.plan.skeleton);
    let mut ahead = Lookahead::new(pages, call, first_row..first_row + out.rows())?;
    let (mut columns, mut placement) =
        (Columns::new(simd, call.plan), Placement::new(simd, call.rows));
    let (mut root, mut dofs) =
        (RootFrames::new(simd, call.plan.blending), DofFrames::new(call.plan, &columns));
    let mut tree = Tree::new(simd, skeleton, &columns);
    let (mut channels, mut spare_rows) = (Channels::new(pages, call.plan), Vec::new());

    for start in (0..out.rows()).step_by(lanes) {
        // In a last, short group the spare lanes keep old values, and are never written out.
        for lane in 0..lanes.min(out.rows() - start) {
            ahead.advance()?;
            let found = ahead.joints();
            placement.set_row(lane, found.cursor, call.rows, first_row + start + lane);
            root.set_row(lane, &found);
            dofs.set_row(simd, lane, &found, &mut columns);
            if let Some(channels) = &mut channels {
                channels.fill(&ahead, &mut out, start + lane)?;
            }
        }
        dofs.blend(simd, &root.weights, skeleton, &mut columns);
        columns.set_link(0, placement.apply(root.blend()));
        tree.walk(simd, &mut columns);
        derive_fields(&mut columns, call.plan);
        for field in ALL_FIELDS {
            let columns = columns.of(field);
            scatter(simd, columns, &mut out.field(field)[start * columns.len()..], &mut spare_rows);
        }
    }
    Ok(())
}

/// Fills the columns that follow from the links.
#[inline(always)]
fn derive_fields<S: Simd>(columns: &mut Columns<S>, plan: &Plan) {
    let bodies = &plan.skeleton.bodies()[..columns.bodies()];
    if plan.wanted[Field::LocalRot] {
        for (index, body) in bodies.iter().enumerate() {
            let mut rot = columns.link(index).rot;
            if let Some(parent) = body.parent {
                rot = columns.link(parent).rot.conjugate() * rot;
            }
            columns.local_rot[index] = rot.to_array();
        }
    }
    if plan.at_com {
        for (index, body) in bodies.iter().enumerate() {
            columns.vel[index] = columns.link(index).at(body.com.unwrap_or_default()).vel.0;
        }
    }
}
