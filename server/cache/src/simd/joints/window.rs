//! The bytes that a row reads in the `joints` layout.

use motiondeck_shared::clip::Header;
use motiondeck_shared::clip::joints::ROOT_BYTES;

use crate::simd::lookahead::RowSource;
use crate::simd::pages::{Pages, prefetch_guess, prefetch_guess_to_l2};

/// The bytes of one row. Dofs are read in whole vectors, so each slice is padded past the last dof.
pub struct Window<'a> {
    pub lows: &'a [u8],
    pub steps: &'a [u8],
    /// The cursor's four frames.
    pub frames: [&'a [u8]; 4],
}

/// Reads windows in place, or copies those that are too near a page's end.
pub struct Windows<'a> {
    pages: Pages<'a>,
    /// How many dofs are read, in whole vectors.
    padded: usize,
    copies: [Vec<u8>; 2],
}

impl<'a> Windows<'a> {
    pub fn new(pages: Pages<'a>, padded: usize) -> Self {
        Self { pages, padded, copies: Default::default() }
    }

    /// Starts fetching a row's window.
    #[inline(always)]
    pub fn fetch(&self, source: &RowSource) {
        prefetch_guess(source.start, source.layout.offset(0));
        prefetch_guess(source.frames, 4 * source.layout.stride);
    }

    /// Starts fetching a window of the next group. This group's results would push it out of the
    /// first-level cache.
    #[inline(always)]
    pub fn fetch_early(&self, source: &RowSource) {
        prefetch_guess_to_l2(source.start, source.layout.offset(0));
        prefetch_guess_to_l2(source.frames, 4 * source.layout.stride);
    }

    #[inline(always)]
    pub fn of<'b>(&'b mut self, source: &'b RowSource) -> Window<'b> {
        let Self { pages, padded, copies: [start_copy, frames_copy] } = self;
        let layout = source.layout;
        let lows = size_of::<Header>();
        let steps = size_of::<Header>() + 4 * source.header.dofs as usize;
        let range_bytes = 4 * *padded;
        let frame_bytes = ROOT_BYTES + 2 * *padded;
        let [a, b, c, d] = source.cursor.frames;

        let mut start = source.start;
        let mut frames = source.frames;
        if start.len() < steps + range_bytes {
            start = pages.padded_copy(source.clip, 0..layout.offset(0), range_bytes, start_copy);
        }
        if frames.len() < 3 * layout.stride + frame_bytes {
            let range = layout.offset(a)..layout.offset(d + 1);
            frames = pages.padded_copy(source.clip, range, frame_bytes, frames_copy);
        }
        let frame = |frame: u32| &frames[(frame - a) as usize * layout.stride..][..frame_bytes];
        Window {
            lows: &start[lows..][..range_bytes],
            steps: &start[steps..][..range_bytes],
            frames: [frame(a), frame(b), frame(c), frame(d)],
        }
    }
}
