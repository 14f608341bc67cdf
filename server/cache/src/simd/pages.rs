//! Reading spans from the arena's pages, and prefetching.

#![expect(unsafe_code, reason = "reads the arena through its base address")]

use std::marker::PhantomData;
use std::ops::Range;

use motiondeck_shared::field::Field;
use motiondeck_shared::sample::Outputs;

use crate::span::{ENTRIES_PER_PAGE, PAGE_BYTES, Page, Span};

pub const CACHE_LINE_BYTES: usize = 64;

/// The arena's pages, for the length of one `sample`.
#[derive(Clone, Copy)]
pub struct Pages<'a> {
    base: *const u8,
    arena: PhantomData<&'a [u8]>,
}

// SAFETY: `Pages` only reads, and only pages that nothing writes during the call.
unsafe impl Sync for Pages<'_> {}

impl<'a> Pages<'a> {
    /// The pages of the arena that starts at `base`.
    ///
    /// # Safety
    /// The result is used only for a call whose table and clips are written in that arena, and stay
    /// mapped and unchanged for `'a`.
    pub unsafe fn new(base: *const u8) -> Self {
        Self { base, arena: PhantomData }
    }

    /// A span's payload from `offset` to the end of that page.
    #[inline(always)]
    pub(super) fn rest_of_page(self, span: Span, offset: usize) -> &'a [u8] {
        let position = span.start as usize + offset;
        let index = position / PAGE_BYTES;
        let mut page = span.head;
        if index >= ENTRIES_PER_PAGE {
            page = self.entry(page, index / ENTRIES_PER_PAGE);
        }
        if index > 0 {
            page = self.entry(page, index % ENTRIES_PER_PAGE);
        }
        &self.page(page)[position % PAGE_BYTES..]
    }

    /// A span's payload from the start of `range`, through as many of the range's pages as are
    /// adjacent in memory.
    #[inline(always)]
    fn rest_of_run(self, span: Span, range: Range<usize>) -> &'a [u8] {
        let first = self.rest_of_page(span, range.start);
        let start = self.base.with_addr(first.as_ptr().addr());
        let mut length = first.len();
        while length < range.len()
            && self.rest_of_page(span, range.start + length).as_ptr() == start.wrapping_add(length)
        {
            length += PAGE_BYTES;
        }
        // SAFETY: these are pages of the span, side by side in the one mapping.
        unsafe { std::slice::from_raw_parts(start, length) }
    }

    /// Some of a span's payload and `slack` more bytes: in place if they are adjacent in memory, and
    /// otherwise through `copy`.
    #[inline(always)]
    pub(super) fn padded<'b>(
        self,
        span: Span,
        range: Range<usize>,
        slack: usize,
        copy: &'b mut Vec<u8>,
    ) -> &'b [u8]
    where
        'a: 'b,
    {
        match self.rest_of_run(span, range.clone()) {
            bytes if bytes.len() >= range.len() + slack => bytes,
            _ => self.padded_copy(span, range, slack, copy),
        }
    }

    /// Some of a span's payload, as one slice for each page that it lies on.
    pub(super) fn parts(
        self,
        span: Span,
        mut range: Range<usize>,
    ) -> impl Iterator<Item = &'a [u8]> {
        std::iter::from_fn(move || {
            let rest = (!range.is_empty()).then(|| self.rest_of_page(span, range.start))?;
            let part = &rest[..rest.len().min(range.len())];
            range.start += part.len();
            Some(part)
        })
    }

    /// Fills `into` with a span's payload from `offset` on.
    pub(super) fn copy(self, span: Span, offset: usize, mut into: &mut [u8]) {
        for part in self.parts(span, offset..offset + into.len()) {
            into.split_off_mut(..part.len()).expect("the parts add up").copy_from_slice(part);
        }
    }

    /// Some of a span's payload in one piece, followed by `slack` bytes of no particular value.
    #[cold]
    pub(super) fn padded_copy(
        self,
        span: Span,
        range: Range<usize>,
        slack: usize,
        copy: &mut Vec<u8>,
    ) -> &[u8] {
        copy.resize(range.len() + slack, 0);
        self.copy(span, range.start, &mut copy[..range.len()]);
        copy
    }

    /// Starts fetching the start of a span's page list.
    #[inline(always)]
    pub(super) fn prefetch_page_list(self, span: Span) {
        prefetch_line(self.page(span.head).as_ptr().cast());
    }

    #[inline(always)]
    fn entry(self, page: Page, index: usize) -> Page {
        Page::from_le_bytes(self.page(page).as_chunks().0[index])
    }

    #[inline(always)]
    fn page(self, page: Page) -> &'a [u8; PAGE_BYTES] {
        // SAFETY: page numbers come from the call's table and its spans' lists, and the caller of
        // `new` keeps those pages mapped and unchanged.
        unsafe { &*self.base.add(page as usize * PAGE_BYTES).cast() }
    }
}

/// Asks the processor to bring values into its cache.
#[inline(always)]
pub fn prefetch<T>(values: &[T]) {
    if !values.is_empty() {
        prefetch_guess(values, size_of_val(values));
    }
}

/// Prefetches `bytes` from the start of `from`, even past its end. That guesses that the span's next
/// page is adjacent in memory, which it nearly always is, and a wrong guess costs only time.
#[inline(always)]
pub fn prefetch_guess<T>(from: &[T], bytes: usize) {
    for_each_line(from, bytes, prefetch_line);
}

/// [`prefetch_guess`] into the second-level cache alone, for bytes that are needed much later.
#[inline(always)]
pub fn prefetch_guess_to_l2<T>(from: &[T], bytes: usize) {
    for_each_line(from, bytes, prefetch_line_to_l2);
}

#[inline(always)]
fn for_each_line<T>(from: &[T], bytes: usize, visit: impl Fn(*const i8)) {
    // Counting from the start, and not by address, keeps the loop's length predictable.
    let start = from.as_ptr().cast::<i8>();
    let mut offset = 0;
    while offset < bytes {
        visit(start.wrapping_add(offset));
        offset += CACHE_LINE_BYTES;
    }
    visit(start.wrapping_add(bytes - 1));
}

/// Prefetches one row of the wide fields ahead of the stores to it.
#[inline(always)]
pub fn prefetch_outputs(out: &mut Outputs, row: usize) {
    use Field::{BodyAngVel, BodyPos, BodyRot, BodyVel, DofPos, DofVel};
    for field in [BodyPos, BodyRot, BodyVel, BodyAngVel, DofPos, DofVel] {
        prefetch(out.row(field, row));
    }
}

#[inline(always)]
pub fn prefetch_line(line: *const i8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: SSE is part of x86-64, and a prefetch cannot fault.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(line);
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch cannot fault, and changes no register or memory.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) line, options(nostack, readonly));
    }
}

#[inline(always)]
fn prefetch_line_to_l2(line: *const i8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: SSE is part of x86-64, and a prefetch cannot fault.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(line);
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch cannot fault, and changes no register or memory.
    unsafe {
        std::arch::asm!("prfm pldl2keep, [{}]", in(reg) line, options(nostack, readonly));
    }
}
