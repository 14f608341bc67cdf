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
use super::lookahead::{BATCH, Lookahead};
use super::pages::{Pages, prefetch_line, prefetch_outputs};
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
    let rows = first_row..first_row + out.rows();
    let mut ahead = Lookahead::new(simd, pages, call, rows)?;
    let mut kernel = RowKernel::new(pages, call, first_row);
    let mut channels = Channels::new(pages, call.plan);
    for batch in (0..out.rows()).step_by(BATCH) {
        ahead.advance(simd)?;
        // Touch the next batch's pages back to back, so that their TLB misses overlap.
        ahead.upcoming.iter().for_each(|source| prefetch_line(source.frames.as_ptr().cast()));
        for index in 0..ahead.current.len() {
            kernel.fill(simd, &ahead, index, &mut out, batch + index);
        }
        if let Some(channels) = &mut channels {
            channels.fill(&ahead, &mut out, batch)?;
        }
    }
    Ok(())
}

/// Fills the fields of one row at a time.
pub struct RowKernel<'a> {
    pages: Pages<'a>,
    call: &'a Call<'a>,
    /// The call's row that is the first of the outputs.
    first_row: usize,
    blender: Blender,
    pose: Pose<'a>,
    copy: Vec<u8>,
}

impl<'a> RowKernel<'a> {
    pub fn new(pages: Pages<'a>, call: &'a Call<'a>, first_row: usize) -> Self {
        let pose = Pose::new(call.plan);
        let blender = Blender::new(call.plan, &pose);
        Self { pages, call, first_row, blender, pose, copy: Vec::new() }
    }

    /// Fills `row` of `out` from row `index` of the current batch.
    #[inline(always)]
    pub fn fill<S: Simd>(
        &mut self,
        simd: S,
        ahead: &Lookahead,
        index: usize,
        out: &mut Outputs,
        row: usize,
    ) {
        let Self { pages, call, first_row, blender, pose, copy } = self;
        let source = &ahead.current[index];
        let upcoming = ahead.row(index + FETCH_LEAD).unwrap_or(source);
        let frames = FramePair::new(*pages, [source, upcoming], copy);
        prefetch_outputs(out, row);
        blender.blend(simd, &frames, source.cursor.blend, pose);
        pose::move_to_world(simd, pose, source.cursor.travel, &call.rows.get(*first_row + row));
        pose::derive_fields(pose, call.plan);
        pose.write(simd, out, row);
    }
}
