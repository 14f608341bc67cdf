//! Finding each row's frames some rows before they are needed.
//!
//! A row takes three trips to memory, each of which needs the one before: its slot in the table,
//! its clip's header, and its frames. Each starts a fixed number of rows early, so that the
//! arithmetic does not wait for them.

use std::ops::Range;

use motiondeck_shared::clip::Header;
use motiondeck_shared::cursor::Cursor;

use super::memory::Pages;
use crate::arena::{Call, SampleFailure};
use crate::span::Span;
use crate::table::{Slot, VACANT, probes};

/// Rows between one step for a row and its next.
const LEAD: usize = 8;
const RING: usize = (2 * LEAD + 1).next_power_of_two();

/// A row whose frames are on their way.
#[derive(Clone, Default)]
pub struct Located {
    pub clip: Span,
    pub cursor: Cursor,
    /// The bytes of the cursor's frames within the clip.
    pub window: Range<usize>,
    pub frame_bytes: usize,
}

pub struct Lookahead<'a> {
    pages: Pages<'a>,
    call: &'a Call<'a>,
    /// The rows still to yield.
    rows: Range<usize>,
    /// The bytes of a clip before its frames.
    preamble: usize,
    ring: [Located; RING],
}

impl<'a> Lookahead<'a> {
    #[inline(always)]
    pub fn new(
        pages: Pages<'a>,
        call: &'a Call<'a>,
        rows: Range<usize>,
    ) -> Result<Self, SampleFailure> {
        let preamble = size_of::<Header>() + 8 * call.plan.skeleton.dof_count();
        let ring = std::array::from_fn(|_| Located::default());
        let mut ahead = Self { pages, call, rows: rows.clone(), preamble, ring };
        for row in rows.clone().take(2 * LEAD) {
            ahead.find_clip(row)?;
        }
        for row in rows.take(LEAD) {
            ahead.find_frames(row);
        }
        Ok(ahead)
    }

    /// The next row. Call it once for each.
    #[inline(always)]
    pub fn advance(&mut self) -> Result<&Located, SampleFailure> {
        let row = self.rows.start;
        self.rows.start += 1;
        if row + 3 * LEAD < self.rows.end {
            self.fetch_slot(row + 3 * LEAD);
        }
        if row + 2 * LEAD < self.rows.end {
            self.find_clip(row + 2 * LEAD)?;
        }
        if row + LEAD < self.rows.end {
            self.find_frames(row + LEAD);
        }
        Ok(&self.ring[row % RING])
    }

    #[inline(always)]
    fn fetch_slot(&self, row: usize) {
        let table = &self.call.table;
        if let Some(at) = probes(self.call.rows.get(row).clip, table.slot_shift).next() {
            self.pages.prefetch(table.span, at * size_of::<Slot>()..(at + 1) * size_of::<Slot>());
        }
    }

    #[inline(always)]
    fn find_clip(&mut self, row: usize) -> Result<(), SampleFailure> {
        let (table, clip) = (&self.call.table, self.call.rows.get(row).clip);
        for at in probes(clip, table.slot_shift) {
            let slot: Slot = self.pages.record(table.span, at * size_of::<Slot>());
            if slot.clip == VACANT {
                break;
            }
            if slot.clip == clip && slot.skeleton == table.skeleton.id {
                self.pages.prefetch_page_list(slot.span);
                self.pages.prefetch(slot.span, 0..self.preamble);
                self.ring[row % RING].clip = slot.span;
                return Ok(());
            }
        }
        Err(SampleFailure::Rejected)
    }

    #[inline(always)]
    fn find_frames(&mut self, row: usize) {
        let (rows, located) = (self.call.rows, &mut self.ring[row % RING]);
        // The header may cross a page, but its halves cannot.
        let halves: [[u8; 16]; 2] =
            [self.pages.record(located.clip, 0), self.pages.record(located.clip, 16)];
        let header: Header = bytemuck::cast(halves);
        let looping = self.call.plan.looping;
        located.cursor = Cursor::new(&header, rows.get(row).time, rows.in_frames(), looping);
        let [first, .., last] = located.cursor.frames;
        located.window = header.frame_offset(first)..header.frame_offset(last + 1);
        located.frame_bytes = header.frame_bytes();
        self.pages.prefetch(located.clip, located.window.clone());
    }
}
