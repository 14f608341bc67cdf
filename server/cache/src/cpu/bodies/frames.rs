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
        [place, upcoming]: [&Place<'a>; 2],
        copy: &'a mut Vec<u8>,
    ) -> Self {
        let [_, early, late, _] = place.cursor.frames;
        let window = layout.offset(early)..layout.offset(late + 1);
        let mut bytes = place.frames;
        if bytes.len() < window.len() + SLACK {
            bytes = pages.rest_of_run(place.clip, window.clone());
        }
        if bytes.len() < window.len() + SLACK {
            bytes = pages.padded_copy(place.clip, window.clone(), SLACK, copy);
        }
        let next = upcoming.frames;
        Self {
            early: bytes,
            late: &bytes[window.len() - layout.stride..],
            upcoming: [next.as_ptr(), next.as_ptr().wrapping_add(layout.stride)],
        }
    }

    /// Cuts `out` into parts of `floats`, each beside its bytes in the two frames from `first` on.
    ///
    /// It fetches just as much as it reads. That keeps memory busy but never swamped, and is a third
    /// faster than asking for whole frames at once.
    #[inline(always)]
    pub fn zip<'b>(
        &self,
        first: usize,
        floats: usize,
        out: &'b mut [f32],
    ) -> impl Iterator<Item = ([&'a [u8]; 2], &'b mut [f32])> {
        let [early, late] = self.from(first);
        let bytes = 4 * floats;
        let [early, late] = [&early[..4 * out.len()], &late[..4 * out.len()]];
        let [next_early, next_late] = self.upcoming;
        let frames = early.chunks_exact(bytes).zip(late.chunks_exact(bytes));
        frames.zip(out.chunks_exact_mut(floats)).enumerate().map(
            #[inline(always)]
            move |(part, ((early, late), out))| {
                for line in 0..bytes.div_ceil(CACHE_LINE_BYTES) {
                    let at = 4 * first + part * bytes + line * CACHE_LINE_BYTES;
                    prefetch_line(next_early.wrapping_add(at).cast());
                    prefetch_line(next_late.wrapping_add(at).cast());
                }
                ([early, late], out)
            },
        )
    }

    /// Both frames from a float on.
    #[inline(always)]
    pub fn from(&self, first: usize) -> [&'a [u8]; 2] {
        [&self.early[4 * first..], &self.late[4 * first..]]
    }
}
