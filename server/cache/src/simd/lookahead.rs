//! Finding each row's frames some rows before they are needed.
//!
//! A row needs three dependent loads: its slot in the table, its clip's header, and its frames.
//! This module does the first two a batch or more early, and each layout prefetches its own frames.
//! A new page usually misses the TLB, and even a prefetch waits for that, so a batch touches its
//! pages back to back and the waits overlap.

use std::ops::Range;

use bytemuck::{Zeroable, pod_read_unaligned};
use fearless_simd::Simd;
use fearless_simd_macros::simd;
use motiondeck_shared::clip::{Cursor, FrameLayout, Header, Layout};

use super::lanes::MAX_LANES;
use super::pages::{Pages, prefetch_line};
use crate::arena::{Call, SampleFailure};
use crate::span::Span;
use crate::table::{Slot, VACANT, probes};

/// How many rows are looked up together: a whole number of groups for any instruction set.
pub const BATCH: usize = MAX_LANES;

/// Where a row's values come from.
pub struct RowSource<'a> {
    pub clip: Span,
    pub header: Header,
    pub layout: FrameLayout,
    pub cursor: Cursor,
    /// The bytes from the clip's start to the end of that page.
    pub start: &'a [u8],
    /// The bytes from the first frame that the layout reads to the end of that page.
    pub frames: &'a [u8],
}

pub struct Lookahead<'a> {
    pages: Pages<'a>,
    call: &'a Call<'a>,
    /// The rows whose clips are yet to be looked up.
    rows: Range<usize>,
    /// The first row and the clips of the batch whose headers are being prefetched.
    clips: (usize, Vec<Span>),
    /// The batch after the current one.
    pub upcoming: Vec<RowSource<'a>>,
    pub current: Vec<RowSource<'a>>,
}

impl<'a> Lookahead<'a> {
    pub fn new<S: Simd>(
        simd: S,
        pages: Pages<'a>,
        call: &'a Call<'a>,
        rows: Range<usize>,
    ) -> Result<Self, SampleFailure> {
        let mut ahead = Self {
            pages,
            call,
            rows,
            clips: (0, Vec::new()),
            upcoming: Vec::new(),
            current: Vec::new(),
        };
        ahead.advance(simd)?;
        ahead.advance(simd)?;
        Ok(ahead)
    }

    /// Makes the next batch current. Call it before each batch, the first included.
    #[simd]
    #[inline(never)]
    pub fn advance<S: Simd>(&mut self, _: S) -> Result<(), SampleFailure> {
        std::mem::swap(&mut self.current, &mut self.upcoming);
        // Headers start pages, so they compete for one set of the cache and seldom last a batch.
        self.fetch_headers();
        self.fetch_slots();
        self.find_frames();
        self.find_clips()?;
        self.fetch_headers();
        Ok(())
    }

    /// A row of the current batch, or of the next if the index runs on past that.
    #[inline(always)]
    pub fn row(&self, index: usize) -> Option<&RowSource<'a>> {
        self.current.get(index).or_else(|| self.upcoming.get(index - self.current.len()))
    }

    #[inline(always)]
    fn fetch_headers(&self) {
        self.clips.1.iter().for_each(|&clip| self.pages.prefetch_page_list(clip));
    }

    #[inline(always)]
    fn fetch_slots(&self) {
        let Call { table, rows, .. } = self.call;
        for row in self.rows.clone().take(BATCH) {
            if let Some(offset) = table.first_offset(rows.clip(row)) {
                let slot = self.pages.rest_of_page(table.span, offset);
                prefetch_line(slot.as_ptr().cast());
            }
        }
    }

    #[inline(always)]
    fn find_clips(&mut self) -> Result<(), SampleFailure> {
        let Call { table, rows, .. } = self.call;
        let (first, clips) = &mut self.clips;
        *first = self.rows.start;
        clips.clear();
        clips.reserve(self.rows.len().min(BATCH));
        for row in self.rows.by_ref().take(BATCH) {
            let clip = rows.clip(row);
            if table.has_rows() {
                let offset = table.first_offset(clip).ok_or(SampleFailure::Rejected)?;
                let bytes = self.pages.rest_of_page(table.span, offset);
                let span: Span = pod_read_unaligned(&bytes[..size_of::<Span>()]);
                if span.start == 0 {
                    return Err(SampleFailure::Rejected);
                }
                clips.push(span);
                continue;
            }
            for at in probes(clip, table.slot_shift) {
                let bytes = self.pages.rest_of_page(table.span, at * size_of::<Slot>());
                let slot: Slot = pod_read_unaligned(&bytes[..size_of::<Slot>()]);
                if slot.clip == VACANT {
                    return Err(SampleFailure::Rejected);
                }
                if slot.clip == clip && slot.skeleton == table.skeleton.id {
                    clips.push(slot.span);
                    break;
                }
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn find_frames(&mut self) {
        let Call { rows, plan, .. } = self.call;
        let (first, clips) = &self.clips;
        let pages = self.pages;
        let bodies = plan.skeleton.bodies().len();
        self.upcoming.clear();
        self.upcoming.reserve(clips.len());
        for (&clip, row) in clips.iter().zip(*first..) {
            let start = pages.rest_of_page(clip, 0);
            let header: Header = match start.get(..size_of::<Header>()) {
                Some(bytes) => pod_read_unaligned(bytes),
                None => split_header(pages, clip),
            };
            let time = rows.time_in(row, header.fps);
            let cursor = Cursor::new(&header, time, rows.in_frames(), plan.looping, plan.blending);
            let layout = FrameLayout::new(&header, bodies);
            let first_read = match header.layout() {
                Layout::Joints | Layout::Compact => cursor.frames[0],
                Layout::Bodies => cursor.frames[1],
            };
            let frames = pages.rest_of_page(clip, layout.offset(first_read));
            self.upcoming.push(RowSource { clip, header, layout, cursor, start, frames });
        }
    }
}

/// A long page list can leave the header's halves on two pages.
#[cold]
fn split_header(pages: Pages, clip: Span) -> Header {
    let mut header = Header::zeroed();
    pages.copy(clip, 0, bytemuck::bytes_of_mut(&mut header));
    header
}
