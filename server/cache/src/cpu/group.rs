//! `sample` for a group of rows at a time, one in each lane. `motiondeck_shared::reference` is the
//! same computation, written plainly.
//!
//! A group's results are *columns*: one vector for each float of a row. Frames are transposed into
//! columns, kinematics fills in the rest, and each field's columns are transposed out into rows.

use fearless_simd::prelude::*;
use motiondeck_shared::clip::{Header, ROOT_BYTES};
use motiondeck_shared::field::{ALL_FIELDS, Field};
use motiondeck_shared::plan::Plan;
use motiondeck_shared::query::Row;
use motiondeck_shared::sample::Outputs;

use super::lanes::{Floats, Ints, LINK_FLOATS, Link, Octets, Quat, Shorts, Vec3, splat};
use super::layout::Layout;
use super::lookahead::{Located, Lookahead};
use super::memory::Pages;
use super::root::RootFrames;
use super::transpose::{scatter, transpose_in_place};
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
    let mut ahead = Lookahead::new(pages, call, first_row..first_row + out.rows())?;
    let mut group = Group::new(simd, call.plan);
    let lanes = Floats::<S>::LEN;
    for start in (0..out.rows()).step_by(lanes) {
        // In a last, short group the spare lanes keep old values, and are never written out.
        let rows = lanes.min(out.rows() - start);
        for lane in 0..rows {
            group.gather(pages, lane, ahead.advance()?, call.rows.get(first_row + start + lane));
        }
        transpose_in_place(simd, &mut group.columns[group.layout.dof_pos..]);
        group.walk_tree(group.root.blend(call.rows.query().yaw.is_some()));
        for field in ALL_FIELDS {
            let sources = &group.layout.sources[field];
            let rest = &mut out.field(field)[start * sources.len()..];
            scatter(simd, &group.columns, sources, rest, &mut group.spare_rows);
        }
    }
    Ok(())
}

struct Group<'a, S: Simd> {
    simd: S,
    plan: &'a Plan<'a>,
    layout: Layout,
    root: RootFrames<S>,
    columns: Vec<Floats<S>>,
    spare_rows: Vec<f32>,
    /// For bytes that cross a page.
    spare_ranges: Vec<u8>,
    spare_frames: Vec<u8>,
}

impl<'a, S: Simd> Group<'a, S> {
    #[inline(always)]
    fn new(simd: S, plan: &'a Plan<'a>) -> Self {
        let layout = Layout::new::<S>(plan);
        let columns = vec![splat(simd, 0.0); layout.end];
        let (spare_rows, spare_ranges, spare_frames) = Default::default();
        let root = RootFrames::new(simd);
        Self { simd, plan, layout, root, columns, spare_rows, spare_ranges, spare_frames }
    }

    /// Reads one row's frames. Its dofs lie side by side there, so they are blended here, across
    /// the dofs, and left as one row of each square to be transposed.
    #[inline(always)]
    fn gather(&mut self, pages: Pages, lane: usize, located: &Located, row: Row) {
        let Located { clip, cursor, window, frame_bytes } = located;
        let (simd, lanes, dofs) = (self.simd, Floats::<S>::LEN, self.layout.dofs);
        let slack = 2 * Octets::<S>::LEN;
        let bytes = pages.bytes(*clip, window.clone(), slack, &mut self.spare_frames);
        let [first, b, c, d] = cursor.frames;
        let at = |frame: u32| &bytes[(frame - first) as usize * frame_bytes..];
        let frames = [bytes, at(b), at(c), at(d)];
        self.root.set(lane, frames, located, row);

        let ranges = size_of::<Header>()..size_of::<Header>() + 8 * dofs;
        let ranges = pages.bytes(*clip, ranges, slack, &mut self.spare_ranges);
        let [first_rate, second_rate] = cursor.rates;
        for start in (0..dofs).step_by(2 * lanes) {
            let at = ROOT_BYTES + 2 * start;
            let [a, b] = [codes(simd, &frames[0][at..]), codes(simd, &frames[1][at..])];
            let [c, d] = [codes(simd, &frames[2][at..]), codes(simd, &frames[3][at..])];
            for half in 0..2 {
                let (a, b, c, d, dof) = (a[half], b[half], c[half], d[half], start + half * lanes);
                let low = floats(simd, &ranges[4 * dof..], dofs.saturating_sub(dof));
                let step = floats(simd, &ranges[4 * (dofs + dof)..], dofs.saturating_sub(dof));
                self.columns[self.layout.dof_pos + dof + lane] =
                    step.mul_add((c - b).mul_add(cursor.blend, b), low);
                self.columns[self.layout.dof_vel + dof + lane] =
                    step * (c - a).mul_add(first_rate, (d - b) * second_rate);
            }
        }
    }

    #[inline(always)]
    fn walk_tree(&mut self, root: Link<S>) {
        let (simd, layout) = (self.simd, &self.layout);
        let bodies = &self.plan.skeleton.bodies()[..layout.bodies];
        let (links, rest) = self.columns.split_at_mut(layout.com_vel);
        let (com_vel, rest) = rest.split_at_mut(layout.local_rot - layout.com_vel);
        let (local_rot, dofs) = rest.split_at_mut(layout.dof_pos - layout.local_rot);
        let (dof_pos, dof_vel) = dofs.split_at(layout.dof_vel - layout.dof_pos);
        let links = links.as_chunks_mut::<LINK_FLOATS>().0;

        links[0] = root.to_array();
        let mut dof = 0;
        for (index, body) in bodies.iter().enumerate() {
            let Some(parent) = body.parent else { continue };
            let mut link = Link::<S>::from_array(&links[parent]).at(body.pos);
            if body.rot != glam::Quat::IDENTITY {
                link.rot = link.rot * Quat::splat(simd, body.rot);
            }
            for joint in &body.joints {
                let axis = Vec3::splat(simd, joint.axis);
                link = link.at(joint.anchor);
                link.ang_vel = (link.rot * axis).mul_add(dof_vel[dof], link.ang_vel);
                link.rot = link.rot * Quat::from_axis_angle(axis, dof_pos[dof] - joint.reference);
                link = link.at(-joint.anchor);
                dof += 1;
            }
            links[index] = link.to_array();
        }

        if self.plan.at_com {
            for ((vel, link), body) in com_vel.as_chunks_mut().0.iter_mut().zip(&*links).zip(bodies)
            {
                *vel = Link::<S>::from_array(link).at(body.com.unwrap_or_default()).vel.0;
            }
        }
        if self.plan.wanted[Field::LocalRot] {
            for (index, local) in local_rot.as_chunks_mut().0.iter_mut().enumerate() {
                let mut rot = Link::<S>::from_array(&links[index]).rot;
                if let Some(parent) = bodies[index].parent {
                    rot = Link::<S>::from_array(&links[parent]).rot.conjugate() * rot;
                }
                *local = rot.to_array();
            }
        }
    }
}

/// Two vectors' worth of 16-bit codes, as floats.
#[inline(always)]
fn codes<S: Simd>(simd: S, bytes: &[u8]) -> [Floats<S>; 2] {
    let codes: Shorts<S> = Octets::<S>::from_slice(simd, &bytes[..Octets::<S>::LEN]).bitcast();
    let (low, high) = codes.widen();
    [low.bitcast::<Ints<S>>().to_float(), high.bitcast::<Ints<S>>().to_float()]
}

/// The first `count` floats. The other lanes are zero, since stray bytes could be slow subnormals.
#[inline(always)]
fn floats<S: Simd>(simd: S, bytes: &[u8], count: usize) -> Floats<S> {
    let values: Floats<S> = Octets::<S>::from_slice(simd, &bytes[..Octets::<S>::LEN]).bitcast();
    let lane = Ints::<S>::from_fn(simd, |lane| lane as i32);
    lane.simd_lt(count as i32).select(values, splat(simd, 0.0))
}
