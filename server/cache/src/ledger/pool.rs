//! Which pages are free, and which slabs are charged to the budget.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};
use std::ops::Range;

use crate::span::{PAGE_BYTES, Page};

const MAX_SLAB_BYTES: u64 = 32 << 20;
/// Slabs are small beside the budget, so that a trim can give most of it back.
const SLABS_IN_A_SMALL_BUDGET: u64 = 16;

/// How a budget divides into slabs. All are of one size, but the last may be shorter.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Geometry {
    pub pages: u64,
    pub slab_pages: u64,
}

impl Geometry {
    /// Rounds the budget down to the device's granularity. `None` if that leaves nothing.
    pub fn new(budget: u64, granularity: u64) -> Option<Self> {
        let unit = granularity.next_multiple_of(PAGE_BYTES as u64);
        let in_pages = |bytes: u64| bytes / unit * unit / PAGE_BYTES as u64;
        let slab = (budget / SLABS_IN_A_SMALL_BUDGET).min(MAX_SLAB_BYTES).max(unit);
        let pages = in_pages(budget.min(u64::from(Page::MAX) * PAGE_BYTES as u64));
        (pages > 0).then_some(Self { pages, slab_pages: in_pages(slab) })
    }

    pub fn bytes(&self) -> usize {
        self.pages as usize * PAGE_BYTES
    }

    pub fn slab_of(&self, page: Page) -> usize {
        (u64::from(page) / self.slab_pages) as usize
    }

    /// A slab's offsets in the arena.
    pub fn slab_bytes(&self, slab: usize) -> Range<usize> {
        let size = self.slab_pages as usize * PAGE_BYTES;
        slab * size..self.bytes().min((slab + 1) * size)
    }
}

#[derive(Clone, Copy, Default)]
struct Slab {
    used_pages: u32,
    mapped: bool,
}

impl Slab {
    /// A slab counts from the moment that a page of it is promised, before it is mapped.
    fn is_charged(self) -> bool {
        self.mapped || self.used_pages > 0
    }
}

/// Hands out the lowest free pages, so that the high slabs empty first.
pub struct Pool {
    geometry: Geometry,
    /// This page and all above it have never been taken.
    untouched: Page,
    returned: BinaryHeap<Reverse<Page>>,
    /// Untouched pages that may not be taken for now.
    barred: u64,
    slabs: Vec<Slab>,
    pub(super) charged_bytes: u64,
    pub(super) peak_charged_bytes: u64,
}

impl Pool {
    pub fn new(geometry: Geometry) -> Self {
        Self {
            geometry,
            untouched: 0,
            returned: BinaryHeap::new(),
            barred: 0,
            slabs: vec![Slab::default(); geometry.pages.div_ceil(geometry.slab_pages) as usize],
            charged_bytes: 0,
            peak_charged_bytes: 0,
        }
    }

    pub fn capacity(&self) -> u64 {
        self.geometry.pages
    }

    pub fn used(&self) -> u64 {
        u64::from(self.untouched) - self.returned.len() as u64
    }

    pub fn free(&self) -> u64 {
        self.capacity() - self.used() - self.barred
    }

    pub(super) fn take(&mut self, count: u32) -> Vec<Page> {
        assert!(u64::from(count) <= self.free(), "the budget is a hard limit");
        let take_one = |_| {
            let Reverse(page) = self.returned.pop().unwrap_or_else(|| {
                self.untouched += 1;
                Reverse(self.untouched - 1)
            });
            self.change(self.geometry.slab_of(page), |slab| slab.used_pages += 1);
            page
        };
        (0..count).map(take_one).collect()
    }

    pub(super) fn give_back(&mut self, pages: &[Page]) {
        for &page in pages {
            self.change(self.geometry.slab_of(page), |slab| slab.used_pages -= 1);
            self.returned.push(Reverse(page));
        }
    }

    /// Takes the free pages of unmapped slabs out of use, until they are passed to [`Self::unbar`].
    pub(super) fn bar_unmapped(&mut self) -> Vec<Reverse<Page>> {
        let is_mapped = |page: Page| self.slabs[self.geometry.slab_of(page)].mapped;
        let (open, barred): (Vec<_>, _) = self.returned.drain().partition(|page| is_mapped(page.0));
        self.returned = open.into();
        // Untouched slabs are mapped in order, so those below the highest are mapped too.
        let highest = self.slabs.iter().rposition(|slab| slab.mapped);
        let end = highest.map_or(0, |slab| self.geometry.slab_bytes(slab).end / PAGE_BYTES);
        self.barred = self.capacity() - (end as u64).max(self.untouched.into());
        barred
    }

    pub(super) fn unbar(&mut self, pages: Vec<Reverse<Page>>) {
        self.returned.extend(pages);
        self.barred = 0;
    }

    pub fn is_fully_mapped(&self) -> bool {
        self.slabs.iter().all(|slab| slab.mapped)
    }

    pub fn unmapped_bytes(&self) -> u64 {
        let unmapped = (0..self.slabs.len()).filter(|&slab| !self.slabs[slab].mapped);
        unmapped.map(|slab| self.geometry.slab_bytes(slab).len() as u64).sum()
    }

    /// The mapped slabs that have a page in use, or else those that have none.
    pub fn mapped_slabs(&self, in_use: bool) -> Vec<usize> {
        let is_wanted = |slab: Slab| slab.mapped && (slab.used_pages > 0) == in_use;
        (0..self.slabs.len()).filter(|&slab| is_wanted(self.slabs[slab])).collect()
    }

    /// The slabs that must be mapped before these pages can be written.
    pub fn unmapped_slabs(&self, pages: &[Page]) -> BTreeSet<usize> {
        let slabs = pages.iter().map(|&page| self.geometry.slab_of(page));
        slabs.filter(|&slab| !self.slabs[slab].mapped).collect()
    }

    /// Notes that the arena has mapped or unmapped a slab.
    pub fn set_mapped(&mut self, slab: usize, mapped: bool) {
        self.change(slab, |slab| slab.mapped = mapped);
    }

    fn change(&mut self, slab: usize, change: impl FnOnce(&mut Slab)) {
        let bytes = self.geometry.slab_bytes(slab).len() as u64;
        let slab = &mut self.slabs[slab];
        self.charged_bytes -= bytes * u64::from(slab.is_charged());
        change(slab);
        self.charged_bytes += bytes * u64::from(slab.is_charged());
        self.peak_charged_bytes = self.peak_charged_bytes.max(self.charged_bytes);
    }

    /// Checks the pool against a list of every page in use.
    #[cfg(test)]
    pub fn recount(&self, used: Vec<Page>) {
        let mut charged_bytes = 0;
        for (number, slab) in self.slabs.iter().enumerate() {
            let pages = used.iter().filter(|&&page| self.geometry.slab_of(page) == number).count();
            assert_eq!(slab.used_pages as usize, pages);
            charged_bytes +=
                usize::from(slab.is_charged()) * self.geometry.slab_bytes(number).len();
        }
        assert_eq!(self.charged_bytes, charged_bytes as u64);
        assert!(self.peak_charged_bytes <= self.geometry.bytes() as u64);

        let mut all: Vec<_> =
            used.into_iter().chain(self.returned.iter().map(|page| page.0)).collect();
        all.sort_unstable();
        assert!(all.into_iter().eq(0..self.untouched), "each page is in exactly one place");
        assert!(u64::from(self.untouched) <= self.capacity());
    }
}
