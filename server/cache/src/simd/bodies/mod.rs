//! `sample` in the `bodies` layout.
//!
//! A stored frame is already laid out like a row of the result, so rows go one at a time, with the lanes
//! across a row's floats or bodies.

mod blend;
mod pose;

use fearless_simd::prelude::*;
use fearless_simd_macros::simd;
use motiondeck_shared::sample::Outputs;

use self::blend::{Blender, FramePair};
use self::pose::Pose;
use super::channels::Channels;
use super::lookahead::{BATCH, FirstFrame, Lookahead};
use super::pages::{Pages, prefetch_body_outputs, prefetch_line};
use crate::arena::{Call, SampleFailure};

/// How many rows ahead frames are prefetched. More would crowd the first-level cache.
const FETCH_LEAD: usize = 2;

/// Fills `out` with the call's rows from `first_row` on.
#[simd]
pub fn fill<S: Simd>(
    simd: S,
    pages: Pages,
    call: &Call,
    first_row: usize,
    mut out: Outputs,
) -> Result<(), SampleFailure> {
    let plan = call.plan;
    let layout = call.plan.frame_layout();
    let rows = first_row..first_row + out.rows();
    let mut ahead = Lookahead::new(simd, pages, call, rows, FirstFrame::B)?;
    let mut pose = Pose::new(plan);
    let mut channels = Channels::new(pages, plan);
    let blender = Blender::new(plan, &pose);
    let mut copy = Vec::new();
    for batch in (0..out.rows()).step_by(BATCH) {
        ahead.advance(simd)?;
        // Touch the next batch's pages back to back, so that their TLB misses overlap.
        ahead.upcoming.iter().for_each(|source| prefetch_line(source.frames.as_ptr().cast()));
        for (index, source) in ahead.current.iter().enumerate() {
            let row = batch + index;
            let upcoming = ahead.row(index + FETCH_LEAD).unwrap_or(source);
            let frames = FramePair::new(pages, layout, [source, upcoming], &mut copy);
            prefetch_body_outputs(&mut out, row);
            blender.blend(simd, &frames, source.cursor.blend, &mut pose);
            pose::move_to_world(
                simd,
                &mut pose,
                source.cursor.travel,
                &call.rows.get(first_row + row),
            );
            pose::derive_fields(&mut pose, plan);
            pose.write(simd, &mut out, row);
        }
        if let Some(channels) = &mut channels {
            channels.fill(&ahead, &mut out, batch)?;
        }
    }
    Ok(())
}
