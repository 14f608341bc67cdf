//! Finding each row's frames some rows before they are needed.
//!
//! A row takes three trips to memory, each of which needs the one before: its slot in the table,
//! its clip's header, and its frames. Each starts some rows early, so that the
//! arithmetic does not wait for them.

use std::ops::Range;

use bytemuck::{Zeroable, pod_read_unaligned};
use motiondeck_shared::clip::{FrameLayout, Header, Layout};
use motiondeck_shared::cursor::Cursor;
use motiondeck_shared::query::Row;

use super::lanes::MAX_LANES;
use super::memory::{Pages, prefetch};
use crate::arena::{Call, SampleFailure};
use crate::span::{PAGE_BYTES, Page, Span};
use crate::table::{Slot, VACANT, probes};

/// Rows between one step for a row and its next.
const LEAD: usize = 7;
/// Rows whose clips are looked up together.
const BURST: usize = 16;
const RING: usize = (2 * LEAD + BURST + 1).next_power_of_two();
/// Dofs are read two vectors at a time, so a load may run this far past the last one.
const SLACK: usize = 2 * MAX_LANES * size_of::<f32>();

/// Where a row is.
#[derive(Clone, Copy)]
pub struct Place {
    pub clip: Span,
    pub header: Header,
    pub cursor: Cursor,
}

impl Default for Place {
    fn default() -> Self {
        Self { clip: Span::default(), header: Header::zeroed(), cursor: Cursor::default() }
    }
}

/// A row's bytes in the `joints` layout. Each slice runs on for at least [`SLACK`] bytes of anything.
pub struct Found<'a> {
    pub cursor: &'a Cursor,
    /// The clip's bytes before its frames.
    pub preamble: &'a [u8],
    /// The cursor's four.
    pub frames: [&'a [u8]; 4],
}

/// A row on its way.
#[derive(Default)]
struct Pending<'a> {
    place: Place,
    time: f64,
    preamble: Piece<'a>,
    frames: Piece<'a>,
}

/// Some bytes of a clip. They are read where they lie, or copied if that is too near a page's end.
#[derive(Default)]
struct Piece<'a> {
    range: Range<usize>,
    /// From the range's start to the end of that page.
    in_place: &'a [u8],
    copy: Vec<u8>,
}

impl<'a> Piece<'a> {
    /// Starts fetching the bytes.
    #[inline(always)]
    fn fetch(&mut self, pages: Pages<'a>, clip: Span, range: Range<usize>) {
        self.in_place = pages.rest_of_page(clip, range.start);
        match self.in_place.get(..range.len()) {
            Some(bytes) => prefetch(bytes),
            None => pages.parts(clip, range.clone()).for_each(prefetch),
        }
        self.range = range;
        self.copy.clear();
    }

    #[inline(always)]
    fn bytes(&mut self, pages: Pages, clip: Span) -> &[u8] {
        if self.in_place.len() >= self.range.len() + SLACK {
            return self.in_place;
        }
        if self.copy.is_empty() {
            self.copy.reserve(self.range.len() + SLACK);
            pages.parts(clip, self.range.clone()).for_each(|part| self.copy.extend(part));
            self.copy.resize(self.range.len() + SLACK, 0);
        }
        &self.copy
    }
}

pub struct Lookahead<'a> {
    pages: Pages<'a>,
    call: &'a Call<'a>,
    /// The rows still to yield.
    rows: Range<usize>,
    /// The first row whose clip is yet to be looked up.
    found: usize,
    layout: FrameLayout,
    ring: [Pending<'a>; RING],
}

impl<'a> Lookahead<'a> {
    #[inline(always)]
    pub fn new(
        pages: Pages<'a>,
        call: &'a Call<'a>,
        rows: Range<usize>,
    ) -> Result<Self, SampleFailure> {
        let (layout, found) = (call.plan.frame_layout(), rows.start);
        let mut ahead =
            Self { pages, call, rows: rows.clone(), found, layout, ring: Default::default() };
        ahead.find_clips(rows.start..rows.start + 2 * LEAD)?;
        for row in rows.clone().take(2 * LEAD) {
            ahead.fetch_preamble(row);
        }
        for row in rows.take(LEAD) {
            ahead.find_frames(row);
        }
        Ok(ahead)
    }

    /// Moves on to the next row. Call it once for each.
    #[inline(always)]
    pub fn advance(&mut self) -> Result<(), SampleFailure> {
        let row = self.rows.start;
        self.rows.start += 1;
        if row + 2 * LEAD < self.rows.end {
            if row + 2 * LEAD == self.found {
                self.find_clips(self.found..self.found + BURST)?;
            }
            self.fetch_preamble(row + 2 * LEAD);
        }
        if row + LEAD < self.rows.end {
            self.find_frames(row + LEAD);
        }
        // Every preamble starts a page, so they crowd each other out of a few sets of the cache.
        let next = &self.ring[(row + 1) % RING].preamble;
        prefetch(next.in_place.get(..next.range.len()).unwrap_or_default());
        Ok(())
    }

    #[inline(always)]
    pub fn current(&self) -> &Place {
        &self.ring[(self.rows.start - 1) % RING].place
    }

    /// The row that is `distance`, at most [`LEAD`], after the current one.
    #[inline(always)]
    pub fn upcoming(&self, distance: usize) -> Option<&Place> {
        let row = self.rows.start - 1 + distance;
        (row < self.rows.end).then(|| &self.ring[row % RING].place)
    }

    /// The bytes of the current row, in the `joints` layout.
    #[inline(always)]
    pub fn joints(&mut self) -> Found<'_> {
        let Pending { place, preamble, frames, .. } = &mut self.ring[(self.rows.start - 1) % RING];
        let (bytes, [a, b, c, d]) = (frames.bytes(self.pages, place.clip), place.cursor.frames);
        let at = |frame: u32| &bytes[(frame - a) as usize * self.layout.stride..];
        Found {
            cursor: &place.cursor,
            preamble: preamble.bytes(self.pages, place.clip),
            frames: [bytes, at(b), at(c), at(d)],
        }
    }

    /// A clip's first page usually misses the TLB, and even a prefetch waits for that. Back to
    /// back, the waits overlap.
    #[inline(always)]
    fn find_clips(&mut self, rows: Range<usize>) -> Result<(), SampleFailure> {
        self.found = rows.end.min(self.rows.end);
        for row in rows.start..self.found {
            self.find_clip(row)?;
        }
        for row in rows.start..self.found {
            self.pages.prefetch_page_list(self.ring[row % RING].place.clip);
        }
        for row in (self.found..self.rows.end).take(BURST) {
            self.fetch_slot(row);
        }
        Ok(())
    }

    #[inline(always)]
    fn fetch_preamble(&mut self, row: usize) {
        let Pending { place, preamble, .. } = &mut self.ring[row % RING];
        preamble.fetch(self.pages, place.clip, 0..self.layout.offset(0));
    }

    #[inline(always)]
    fn fetch_slot(&self, row: usize) {
        let table = &self.call.table;
        if let Some(at) = probes(self.call.rows.get(row).clip, table.slot_shift).next() {
            prefetch(&self.pages.rest_of_page(table.span, at * size_of::<Slot>())[..1]);
        }
    }

    #[inline(always)]
    fn find_clip(&mut self, row: usize) -> Result<(), SampleFailure> {
        let (table, Row { clip, time, .. }) = (&self.call.table, self.call.rows.get(row));
        for at in probes(clip, table.slot_shift) {
            let bytes = self.pages.rest_of_page(table.span, at * size_of::<Slot>());
            let slot: Slot = pod_read_unaligned(&bytes[..size_of::<Slot>()]);
            if slot.clip == VACANT {
                break;
            }
            if slot.clip == clip && slot.skeleton == table.skeleton.id {
                let pending = &mut self.ring[row % RING];
                (pending.place.clip, pending.time) = (slot.span, time);
                return Ok(());
            }
        }
        Err(SampleFailure::Rejected)
    }

    #[inline(always)]
    fn find_frames(&mut self, row: usize) {
        let (Call { rows, plan, .. }, pending) = (self.call, &mut self.ring[row % RING]);
        let Place { clip, header, cursor } = &mut pending.place;
        let preamble = pending.preamble.bytes(self.pages, *clip);
        *header = pod_read_unaligned(&preamble[..size_of::<Header>()]);
        *cursor = Cursor::new(header, pending.time, rows.in_frames(), plan);
        let [first, early, _, last] = cursor.frames;
        if plan.layout == Layout::Joints {
            let window = self.layout.offset(first)..self.layout.offset(last + 1);
            return pending.frames.fetch(self.pages, *clip, window);
        }
        // Frames of bodies are too large to fetch this early, but their pages' numbers are not.
        let page = (clip.start as usize + self.layout.offset(early)) / PAGE_BYTES;
        let list = self.pages.rest_of_page(Span { start: 0, ..*clip }, page * size_of::<Page>());
        prefetch(&list[..size_of::<Page>()]);
    }
}
