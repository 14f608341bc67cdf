//! `sample` for a group of rows at a time, one in each lane. `motiondeck_shared::reference` is the
//! same computation, written plainly.
//!
//! Frames are transposed into columns, kinematics fills in the rest of them, and each field's
//! columns are transposed out into rows.

use fearless_simd::prelude::*;
use motiondeck_shared::clip::Header;
use motiondeck_shared::clip::joints::ROOT_BYTES;
use motiondeck_shared::field::{ALL_FIELDS, Field};
use motiondeck_shared::plan::Plan;
use motiondeck_shared::sample::Outputs;
use motiondeck_shared::skeleton::Joint;

use super::columns::Columns;
use super::lanes::{Floats, Ints, Octets, Quat, Shorts, Vec3, splat};
use super::lookahead::{Found, Lookahead};
use super::memory::Pages;
use super::root::RootFrames;
use super::transpose::{scatter, transpose_in_place};
use crate::arena::{Call, SampleFailure};

/// Where a clip's lowest joint values start. Their steps follow them.
const LOWS: usize = size_of::<Header>();

/// Fills `out` with the call's rows from `first_row` on.
#[inline(always)]
pub fn sample<S: Simd>(
    simd: S,
    pages: Pages,
    call: &Call,
    first_row: usize,
    mut out: Outputs,
) -> Result<(), SampleFailure> {
    let (lanes, dofs) = (Floats::<S>::LEN, call.plan.skeleton.dof_count());
    let mut ahead = Lookahead::new(pages, call, first_row..first_row + out.rows())?;
    let (mut root, mut columns) = (RootFrames::new(simd), Columns::new(simd, call.plan));
    let mut spare_rows = Vec::new();
    let is_placed = call.rows.query().yaw.is_some() || call.rows.query().offset.is_some();

    for start in (0..out.rows()).step_by(lanes) {
        // In a last, short group the spare lanes keep old values, and are never written out.
        for lane in 0..lanes.min(out.rows() - start) {
            let found = ahead.advance()?;
            root.set_frames(lane, &found);
            if is_placed {
                root.set_place(lane, call.rows.get(first_row + start + lane));
            }
            blend_dofs(simd, &mut columns, lane, &found, dofs);
        }
        transpose_in_place(simd, &mut columns.dof_pos);
        transpose_in_place(simd, &mut columns.dof_vel);
        columns.set_link(0, if is_placed { root.place(root.blend()) } else { root.blend() });
        walk_tree(simd, &mut columns, call.plan);
        for field in ALL_FIELDS {
            let columns = columns.of(field);
            scatter(simd, columns, &mut out.field(field)[start * columns.len()..], &mut spare_rows);
        }
    }
    Ok(())
}

/// A frame's dofs lie side by side, so one row's are blended across the dofs. That leaves them as
/// one vector in each square of columns, to be transposed once the group is whole.
#[inline(always)]
fn blend_dofs<S: Simd>(
    simd: S,
    columns: &mut Columns<S>,
    lane: usize,
    Found { cursor, preamble, frames }: &Found,
    dofs: usize,
) {
    let (lanes, [first_rate, second_rate]) = (Floats::<S>::LEN, cursor.rates);
    for index in 0..columns.dof_pos.len() / (2 * lanes) {
        let at = ROOT_BYTES + index * Octets::<S>::LEN;
        let [a, b] = [codes(simd, frames[0], at), codes(simd, frames[1], at)];
        let [c, d] = [codes(simd, frames[2], at), codes(simd, frames[3], at)];
        for half in 0..2 {
            let (a, b, c, d, dof) =
                (a[half], b[half], c[half], d[half], (2 * index + half) * lanes);
            // The lanes past the last dof are zeroed, since stray bytes could be slow subnormals.
            let real =
                Ints::<S>::from_fn(simd, |lane| lane as i32).simd_lt(dofs as i32 - dof as i32);
            let low =
                real.select(vector(simd, preamble, LOWS + 4 * dof).bitcast(), splat(simd, 0.0));
            let step: Floats<S> = real.select(
                vector(simd, preamble, LOWS + 4 * (dofs + dof)).bitcast(),
                splat(simd, 0.0),
            );
            columns.dof_pos[dof + lane] = step.mul_add((c - b).mul_add(cursor.blend, b), low);
            columns.dof_vel[dof + lane] = step * (c - a).mul_add(first_rate, (d - b) * second_rate);
        }
    }
}

#[inline(always)]
fn vector<S: Simd>(simd: S, bytes: &[u8], at: usize) -> Octets<S> {
    Octets::<S>::from_slice(simd, &bytes[at..at + Octets::<S>::LEN])
}

/// Two vectors' worth of 16-bit codes, as floats.
#[inline(always)]
fn codes<S: Simd>(simd: S, frame: &[u8], at: usize) -> [Floats<S>; 2] {
    let (low, high) = vector(simd, frame, at).bitcast::<Shorts<S>>().widen();
    [low.bitcast::<Ints<S>>().to_float(), high.bitcast::<Ints<S>>().to_float()]
}

#[inline(always)]
fn walk_tree<S: Simd>(simd: S, columns: &mut Columns<S>, plan: &Plan) {
    let bodies = &plan.skeleton.bodies()[..columns.bodies()];
    let mut dof = 0;
    for (index, body) in bodies.iter().enumerate() {
        let Some(parent) = body.parent else { continue };
        let mut link = columns.link(parent).at(body.pos);
        if body.rot != glam::Quat::IDENTITY {
            link.rot = link.rot * Quat::splat(simd, body.rot);
        }
        for joint in &body.joints {
            let Joint::Hinge { axis, anchor, reference, .. } = *joint else { continue };
            let (axis, angle) = (Vec3::splat(simd, axis), columns.dof_pos[dof] - reference);
            link = link.at(anchor).bend(axis, angle, columns.dof_vel[dof]).at(-anchor);
            dof += 1;
        }
        columns.set_link(index, link);
    }

    if plan.wanted[Field::LocalRot] {
        for (index, body) in bodies.iter().enumerate() {
            let mut rot = columns.link(index).rot;
            if let Some(parent) = body.parent {
                rot = columns.link(parent).rot.conjugate() * rot;
            }
            columns.local_rot[index] = rot.to_array();
        }
    }
    // This comes last, because children need their parent's velocity at its origin.
    if plan.at_com {
        for (index, body) in bodies.iter().enumerate() {
            columns.vel[index] = columns.link(index).at(body.com.unwrap_or_default()).vel.0;
        }
    }
}
