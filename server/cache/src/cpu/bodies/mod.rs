//! `sample` in the `bodies` layout. `motiondeck_shared::reference` is the same, written plainly.
//!
//! A stored frame already looks like a row of the answer, so rows go one at a time, with the lanes
//! across a row's floats or bodies, and mostly straight into the caller's arrays.

mod blend;
mod frames;
mod place;
mod pose;

use fearless_simd::prelude::*;
use motiondeck_shared::sample::Outputs;

use self::blend::Blender;
use self::frames::FramePair;
use self::pose::{Needs, Pose};
use super::channels::Channels;
use super::lookahead::Lookahead;
use super::memory::Pages;
use crate::arena::{Call, SampleFailure};

/// Rows between asking for frames and blending them. More would crowd the first-level cache.
const FETCH_LEAD: usize = 2;

/// Fills `out` with the call's rows from `first_row` on.
#[inline(always)]
pub fn sample<S: Simd>(
    simd: S,
    pages: Pages,
    call: &Call,
    first_row: usize,
    mut out: Outputs,
) -> Result<(), SampleFailure> {
    let (plan, layout) = (call.plan, call.plan.frame_layout());
    let mut ahead = Lookahead::new(pages, call, first_row..first_row + out.rows())?;
    let (needs, mut channels) = (Needs::new(plan), Channels::new(pages, plan));
    let (blender, mut spare, mut copy) = (Blender::new(plan, &needs), needs.spare(), Vec::new());
    for row in 0..out.rows() {
        ahead.advance()?;
        let place = ahead.current();
        let upcoming = ahead.upcoming(FETCH_LEAD).unwrap_or(place);
        let frames = FramePair::new(pages, layout, [place, upcoming], &mut copy);
        let mut rest = out.rows_from(row);
        let mut pose = Pose::new(&needs, &mut rest, &mut spare);
        blender.blend(simd, &frames, place.cursor.blend, &mut pose);
        place::in_world(simd, &mut pose, place.cursor.travel, &call.rows.get(first_row + row));
        place::derive_fields(&mut pose, plan);
        pose.write(rest);
        if let Some(channels) = &mut channels {
            channels.fill(&ahead, &mut out, row)?;
        }
    }
    Ok(())
}
