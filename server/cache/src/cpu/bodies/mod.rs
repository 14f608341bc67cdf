//! `sample` in the `bodies` layout. `motiondeck_shared::reference` is the same, written plainly.
//!
//! A stored frame already looks like a row of the answer, so rows go one at a time, with the lanes
//! across a row's floats or bodies.

mod blend;
mod frames;
mod place;
mod pose;

use fearless_simd::prelude::*;
use fearless_simd_macros::simd;
use motiondeck_shared::sample::Outputs;

use self::blend::Blender;
use self::frames::FramePair;
use self::pose::Pose;
use super::channels::Channels;
use super::lookahead::{BATCH, Lookahead};
use super::memory::{Pages, prefetch_line};
use crate::arena::{Call, SampleFailure};

/// Rows between asking for frames and blending them. More would crowd the first-level cache.
const FETCH_LEAD: usize = 2;

/// Fills `out` with the call's rows from `first_row` on.
#[simd]
pub fn sample<S: Simd>(
    simd: S,
    pages: Pages,
    call: &Call,
    first_row: usize,
    mut out: Outputs,
) -> Result<(), SampleFailure> {
    let plan = call.plan;
    let layout = call.plan.frame_layout();
    let mut ahead = Lookahead::new(simd, pages, call, first_row..first_row + out.rows())?;
    let mut pose = Pose::new(plan);
    let mut channels = Channels::new(pages, plan);
    let blender = Blender::new(plan, &pose);
    let mut copy = Vec::new();
    for batch in (0..out.rows()).step_by(BATCH) {
        ahead.advance(simd)?;
        // Back to back, their pages' TLB misses overlap.
        ahead.upcoming.iter().for_each(|place| prefetch_line(place.frames.as_ptr().cast()));
        for (index, place) in ahead.current.iter().enumerate() {
            let row = batch + index;
            let upcoming = ahead.row(index + FETCH_LEAD).unwrap_or(place);
            let frames = FramePair::new(pages, layout, [place, upcoming], &mut copy);
            pose.fetch(&mut out, row);
            blender.blend(simd, &frames, place.cursor.blend, &mut pose);
            place::in_world(simd, &mut pose, place.cursor.travel, &call.rows.get(first_row + row));
            place::derive_fields(&mut pose, plan);
            pose.write(simd, &mut out, row);
        }
        if let Some(channels) = &mut channels {
            channels.fill(&ahead, &mut out, batch)?;
        }
    }
    Ok(())
}
