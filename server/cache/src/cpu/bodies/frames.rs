//! Reading a row's two frames, while the same floats of a later row's are fetched.

use motiondeck_shared::clip::FrameLayout;

use crate::cpu::lanes::MAX_LANES;
use crate::cpu::lookahead::Place;
use crate::cpu::memory::{Pages, prefetch_line};

const CACHE_LINE_BYTES: usize = 64;
/// Rotations are read one for each lane, so a read may run this far past a frame's end.
const SLACK: usize = MAX_LANES * size_of::<[f32; 4]>();

#[derive(Clone, Copy)]
pub struct FramePair<'a> {
    early: &'a [u8],
    late: &'a [u8],
    /// Where the upcoming row's frames start. They are fetched as if their pages were neighbours,
    /// as they nearly always are; a wrong guess costs only time.
    upcoming: [*const u8; 2],
}

impl<'a> FramePair<'a> {
    /// The frames are read where they lie, or by way of `copy` if that is not in one piece.
    #[inline(always)]
    pub fn new(
        pages: Pages<'a>,
        layout: FrameLayout,
        [place, upcoming]: [&Place; 2],
        copy: &'a mut Vec<u8>,
    ) -> Self {
        let [_, early, late, _] = place.cursor.frames;
        let window = layout.offset(early)..layout.offset(late + 1);
        let mut bytes = pages.rest_of_run(place.clip, window.clone());
        if bytes.len() < window.len() + SLACK {
            copy.clear();
            copy.reserve(window.len() + SLACK);
            pages.parts(place.clip, window.clone()).for_each(|part| copy.extend(part));
            copy.resize(window.len() + SLACK, 0);
            bytes = copy;
        }
        let next = pages.rest_of_page(upcoming.clip, layout.offset(upcoming.cursor.frames[1]));
        Self {
            early: bytes,
            late: &bytes[window.len() - layout.stride..],
            upcoming: [next.as_ptr(), next.as_ptr().wrapping_add(layout.stride)],
        }
    }

    /// The bytes of `count` floats in each frame. Fetching just as much as is read keeps memory
    /// busy but never swamped, which is a third faster than asking for whole frames at once.
    #[inline(always)]
    pub fn read(&self, first: usize, count: usize) -> [&'a [u8]; 2] {
        let (at, bytes) = (4 * first, 4 * count);
        for line in 0..bytes.div_ceil(CACHE_LINE_BYTES) {
            for start in self.upcoming {
                prefetch_line(start.wrapping_add(at + line * CACHE_LINE_BYTES).cast());
            }
        }
        [&self.early[at..][..bytes], &self.late[at..][..bytes]]
    }

    /// Both frames from a float on, where [`Self::read`] has already been.
    #[inline(always)]
    pub fn reread(&self, first: usize) -> [&'a [u8]; 2] {
        [&self.early[4 * first..], &self.late[4 * first..]]
    }
}
