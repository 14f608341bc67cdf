//! The `bodies` layout, for a group of rows.

use fearless_simd::prelude::*;
use motiondeck_shared::clip::bodies::Row;
use motiondeck_shared::plan::Plan;
use motiondeck_shared::skeleton::Skeleton;

use super::columns::Columns;
use super::lanes::{Floats, Link, Quat, Vec3, load, splat};
use super::lookahead::Found;
use super::placement::Placement;
use super::share::Share;
use super::transpose::transpose_in_place;

/// Like dofs, a row's floats are loaded side by side, and transposed once the group is whole.
pub struct BodyFrames<S: Simd> {
    row: Row,
    /// The floats before `row.dof_pos`, which are blended as they are loaded.
    blended: Vec<Floats<S>>,
    /// The rest hold rotations, so they are kept for both frames.
    early: Vec<Floats<S>>,
    late: Vec<Floats<S>>,
    share: Share<S>,
}

impl<S: Simd> BodyFrames<S> {
    #[inline(always)]
    pub fn new(simd: S, plan: &Plan) -> Self {
        let (row, zero) = (Row::new(plan.skeleton), splat(simd, 0.0));
        let blended = vec![zero; row.dof_pos.next_multiple_of(Floats::<S>::LEN)];
        let early = vec![zero; (row.end - row.dof_pos).next_multiple_of(Floats::<S>::LEN)];
        Self {
            row,
            blended,
            late: early.clone(),
            early,
            share: Share::splat(simd, plan.blending, 0.0),
        }
    }

    #[inline(always)]
    pub fn set_row(&mut self, simd: S, lane: usize, Found { cursor, frames, .. }: &Found) {
        let (lanes, [_, early, late, _]) = (Floats::<S>::LEN, *frames);
        self.share.blend[lane] = cursor.blend;
        let velocity_share = splat(simd, self.share.blending.velocity_share(cursor.blend));
        for float in (0..self.blended.len()).step_by(lanes) {
            let early: Floats<S> = load(simd, early, 4 * float).bitcast();
            let late: Floats<S> = load(simd, late, 4 * float).bitcast();
            let floats = Floats::<S>::from_fn(simd, |lane| lane as f32) + float as f32;
            let is_pos = floats.simd_lt(self.row.vel as f32);
            let share = is_pos.select(splat(simd, cursor.blend), velocity_share);
            self.blended[float + lane] = (late - early).mul_add(share, early);
        }
        for float in (0..self.early.len()).step_by(lanes) {
            let at = 4 * (self.row.dof_pos + float);
            self.early[float + lane] = load(simd, early, at).bitcast();
            self.late[float + lane] = load(simd, late, at).bitcast();
        }
    }

    /// Fills the bodies' and dofs' columns, once every row is set.
    #[inline(always)]
    pub fn blend(
        &mut self,
        simd: S,
        placement: &Placement<S>,
        skeleton: &Skeleton,
        columns: &mut Columns<S>,
    ) {
        for floats in [&mut self.blended, &mut self.early, &mut self.late] {
            transpose_in_place(simd, floats);
        }
        let Self { row, blended, early, late, share } = &*self;
        let heading = placement.heading();
        for body in 0..columns.bodies() {
            let rot = row.rot - row.dof_pos + 4 * body;
            let link = Link {
                pos: Vec3::from_slice(&blended[row.pos + 3 * body..]),
                rot: share.slerp(Quat::from_slice(&early[rot..]), Quat::from_slice(&late[rot..])),
                vel: Vec3::from_slice(&blended[row.vel + 3 * body..]),
                ang_vel: Vec3::from_slice(&blended[row.ang_vel + 3 * body..]),
            };
            columns.set_link(body, placement.apply(heading, link));
        }

        if columns.dof_pos.is_empty() {
            return;
        }
        for dof in 0..skeleton.dof_count() {
            columns.dof_pos[dof] = share.dof(early[dof], late[dof] - early[dof]);
            columns.dof_vel[dof] = blended[row.dof_vel + dof];
        }
        for dof in skeleton.balls() {
            let rot = share.slerp(Quat::from_dofs(&early[dof..]), Quat::from_dofs(&late[dof..]));
            columns.dof_pos[dof..dof + 3].copy_from_slice(&rot.log().0);
        }
    }
}
