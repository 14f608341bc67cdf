//! A run of bytes on scattered pages, which carries its own page list.
//!
//! The pages, laid end to end, hold one `u32` page number for each page and then the payload. A
//! list too long for the first page runs on into the next, whose number is near the list's start.
//! So the first page alone leads to every byte, in at most two steps, and a table needs only one
//! fixed-size row for a clip of any length.

use bytemuck::{Pod, Zeroable};
use serde::{Deserialize, Serialize};

/// The unit that the cache allots. All pages are alike, so nothing fragments.
pub const PAGE_BYTES: usize = 4096;
pub const ENTRIES_PER_PAGE: usize = PAGE_BYTES / size_of::<Page>();

/// A page's number: its offset in the arena over [`PAGE_BYTES`].
pub type Page = u32;

/// Where a payload is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Pod, Zeroable, Serialize, Deserialize)]
#[repr(C)]
pub struct Span {
    /// The first page.
    pub head: Page,
    /// Bytes before the payload. A multiple of 16, so aligned records never cross a page.
    pub start: u32,
}

impl Span {
    /// The span of a payload on these pages.
    pub fn on(pages: &[Page]) -> Self {
        Self { head: pages[0], start: list_bytes(pages.len()) as u32 }
    }
}

fn list_bytes(pages: usize) -> usize {
    (pages * size_of::<Page>()).next_multiple_of(16)
}

/// The fewest pages that hold a payload and their own list.
pub fn pages_for(payload_bytes: usize) -> u32 {
    let mut pages = payload_bytes.div_ceil(PAGE_BYTES).max(1);
    while list_bytes(pages) + payload_bytes > pages * PAGE_BYTES {
        pages += 1;
    }
    pages as u32
}

/// Whole pages in host memory, on their way to an arena.
#[derive(Default)]
pub struct StagingBuffer {
    pub pages: Vec<Page>,
    pub bytes: Vec<u8>,
}

impl StagingBuffer {
    /// Replaces the buffer's spans with these, given as pages and payload bytes. The payloads that
    /// are returned are not cleared, so the caller fills all of each.
    pub fn refill<'a>(
        &mut self,
        spans: impl Iterator<Item = (&'a [Page], usize)> + Clone,
    ) -> impl Iterator<Item = &mut [u8]> {
        self.pages.clear();
        self.pages.extend(spans.clone().flat_map(|(pages, _)| pages));
        self.bytes.resize(self.bytes.len().max(self.pages.len() * PAGE_BYTES), 0);
        let mut rest = self.bytes.as_mut_slice();
        spans.map(move |(pages, payload_bytes)| {
            let span = rest.split_off_mut(..pages.len() * PAGE_BYTES).expect("there is room");
            let (list, after) = span.split_at_mut(list_bytes(pages.len()));
            let (payload, padding) = after.split_at_mut(payload_bytes);
            list.fill(0);
            list[..size_of_val(pages)].copy_from_slice(bytemuck::cast_slice(pages));
            padding.fill(0);
            payload
        })
    }

    /// Each run of neighbouring pages, as its offset in the arena and its bytes.
    pub fn runs(&self) -> impl Iterator<Item = (usize, &[u8])> {
        let mut rest = self.bytes.as_slice();
        self.pages.chunk_by(|&page, &next| page + 1 == next).map(move |run| {
            let bytes;
            (bytes, rest) = rest.split_at(run.len() * PAGE_BYTES);
            (run[0] as usize * PAGE_BYTES, bytes)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_page_list_counts_against_the_pages() {
        assert_eq!(pages_for(0), 1);
        assert_eq!(pages_for(4080), 1);
        assert_eq!(pages_for(4081), 2);
        // 2,050 pages have a list of 8,208 bytes, which leaves 16 too few.
        assert_eq!(pages_for(2048 * PAGE_BYTES), 2051);
    }

    #[test]
    fn neighbouring_pages_make_one_run() {
        let mut staged = StagingBuffer::default();
        let spans: [(&[Page], usize); 2] = [(&[4, 5, 9], 1), (&[10], 1)];
        staged.refill(spans.into_iter()).zip(7..).for_each(|(payload, byte)| payload.fill(byte));
        let runs: Vec<_> =
            staged.runs().map(|(at, bytes)| (at / PAGE_BYTES, bytes.len())).collect();
        assert_eq!(runs, [(4, 2 * PAGE_BYTES), (9, 2 * PAGE_BYTES)]);
        assert_eq!((staged.bytes[16], staged.bytes[3 * PAGE_BYTES + 16]), (7, 8));
    }

    #[test]
    fn a_refilled_buffer_keeps_nothing_of_its_last_use() {
        let mut fresh = StagingBuffer::default();
        let mut reused = StagingBuffer::default();
        reused.refill([(&[1, 2, 3, 4, 5][..], 20_000)].into_iter()).for_each(|it| it.fill(0xff));
        let spans: [(&[Page], usize); 2] = [(&[7, 9], 5000), (&[3], 10)];
        fresh.refill(spans.into_iter()).for_each(|payload| payload.fill(1));
        reused.refill(spans.into_iter()).for_each(|payload| payload.fill(1));
        assert!(reused.runs().eq(fresh.runs()));
    }
}
