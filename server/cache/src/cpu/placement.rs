//! Where each row of a group is put in the world.

use fearless_simd::prelude::*;
use motiondeck_shared::clip::Cursor;
use motiondeck_shared::query::Rows;

use super::lanes::{Floats, Link, Quat, Vec3, splat};

pub struct Placement<S: Simd> {
    /// Of the laps before this one.
    travel: Vec3<S>,
    /// Whether the query has a yaw or an offset.
    is_moved: bool,
    yaw: Floats<S>,
    offset: Vec3<S>,
}

impl<S: Simd> Placement<S> {
    #[inline(always)]
    pub fn new(simd: S, rows: &Rows) -> Self {
        let is_moved = rows.query().yaw.is_some() || rows.query().offset.is_some();
        let origin = Vec3::splat(simd, glam::Vec3::ZERO);
        Self { travel: origin, is_moved, yaw: splat(simd, 0.0), offset: origin }
    }

    #[inline(always)]
    pub fn set_row(&mut self, lane: usize, cursor: &Cursor, rows: &Rows, row: usize) {
        [self.travel.0[0][lane], self.travel.0[1][lane]] = cursor.travel;
        if self.is_moved {
            let row = rows.get(row);
            self.yaw[lane] = row.yaw;
            [self.offset.0[0][lane], self.offset.0[1][lane], self.offset.0[2][lane]] = row.offset;
        }
    }

    /// Adds the travel, turns about the world's Z axis, then shifts.
    #[inline(always)]
    pub fn apply(&self, link: Link<S>) -> Link<S> {
        let pos = link.pos + self.travel;
        if !self.is_moved {
            return Link { pos, ..link };
        }
        let heading = Quat::from_axis_angle(Vec3::splat(self.yaw.token(), glam::Vec3::Z), self.yaw);
        Link {
            pos: heading * pos + self.offset,
            rot: heading * link.rot,
            vel: heading * link.vel,
            ang_vel: heading * link.ang_vel,
        }
    }
}
