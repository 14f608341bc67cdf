//! The clip list, of which only the pages in view are kept.

use std::collections::BTreeMap;
use std::ops::{Range, RangeInclusive};

use motiondeck_shared::report::ClipInfo;
use motiondeck_shared::wire::Request;

const PAGE_ROWS: u32 = 100;
/// The least time between two fetches of a page, however busy the cache is.
const REFRESH_SECONDS: f64 = 1.0;

#[derive(Debug)]
struct Page {
    clips: Vec<ClipInfo>,
    fetched_at: f64,
    stale: bool,
}

/// The clips that match a search, as numbered rows.
#[derive(Debug, Default)]
pub struct Catalog {
    /// What the user has typed.
    pub search: String,
    /// The rows on screen.
    pub visible: Range<u32>,
    /// The search that `total` and `pages` answer. They stay up until a newer one is answered.
    answered: String,
    total: Option<u32>,
    pages: BTreeMap<u32, Page>,
}

impl Catalog {
    /// How many clips match, once that is known.
    pub fn total(&self) -> Option<u32> {
        self.total
    }

    /// The clip in a row, if its page is here.
    pub fn row(&self, row: u32) -> Option<&ClipInfo> {
        self.pages.get(&(row / PAGE_ROWS))?.clips.get((row % PAGE_ROWS) as usize)
    }

    /// Where a clip is listed, if that can be told.
    pub fn row_of(&self, id: u32) -> Option<u32> {
        let listed = self.pages.iter().find_map(|(number, page)| {
            Some(number * PAGE_ROWS + page.clips.iter().position(|clip| clip.id == id)? as u32)
        });
        listed.or(self.answered.is_empty().then_some(id))
    }

    /// Notes that the cache has changed, and with it perhaps which clips are resident.
    pub fn mark_stale(&mut self) {
        self.pages.values_mut().for_each(|page| page.stale = true);
    }

    /// Whether a page in view is yet to be refreshed.
    pub fn is_stale(&self) -> bool {
        self.pages.range(self.wanted()).any(|(_, page)| page.stale)
    }

    /// Asks for a page that is missing or stale.
    pub fn request(&self, now: f64) -> Option<Request> {
        let due = |number: &u32| {
            self.pages
                .get(number)
                .is_none_or(|page| page.stale && now - page.fetched_at >= REFRESH_SECONDS)
        };
        let page = if self.search == self.answered { self.wanted().find(due)? } else { 0 };
        let search = self.search.clone();
        Some(Request::List { search, offset: page * PAGE_ROWS, limit: PAGE_ROWS })
    }

    /// Takes a page that has arrived, and drops those out of view.
    pub fn receive(
        &mut self,
        search: &str,
        offset: u32,
        total: u32,
        clips: Vec<ClipInfo>,
        now: f64,
    ) {
        if search != self.answered {
            self.answered = search.into();
            self.pages.clear();
        }
        self.total = Some(total);
        let wanted = self.wanted();
        self.pages.retain(|number, _| wanted.contains(number));
        self.pages.insert(offset / PAGE_ROWS, Page { clips, fetched_at: now, stale: false });
    }

    /// With a margin, so that scrolling seldom shows an empty row.
    fn wanted(&self) -> RangeInclusive<u32> {
        let last_row = self.total.unwrap_or(0).saturating_sub(1);
        let page_of = |row: u32| row.min(last_row) / PAGE_ROWS;
        page_of(self.visible.start.saturating_sub(PAGE_ROWS / 2))
            ..=page_of(self.visible.end.saturating_add(PAGE_ROWS / 2))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::info;

    /// Answers from a dataset of a million clips, of which a search finds three.
    fn settle(catalog: &mut Catalog, now: f64) -> Vec<u32> {
        let mut offsets = Vec::new();
        while let Some(Request::List { search, offset, limit }) = catalog.request(now) {
            let (total, first_id) = if search.is_empty() { (1_000_000, 0) } else { (3, 70) };
            let rows = offset..total.min(offset + limit);
            let clips = rows.map(|row| info(first_id + row, 10)).collect();
            catalog.receive(&search, offset, total, clips, now);
            offsets.push(offset);
        }
        offsets
    }

    #[test]
    fn only_the_pages_in_view_are_fetched_kept_and_refreshed() {
        let mut catalog = Catalog { visible: 0..30, ..Catalog::default() };
        assert_eq!(settle(&mut catalog, 0.0), [0]);
        catalog.visible = 500_090..500_120;
        assert_eq!(settle(&mut catalog, 0.1), [500_000, 500_100]);
        assert_eq!(catalog.row(500_119).unwrap().id, 500_119);
        assert_eq!(catalog.row(0), None);
        catalog.mark_stale();
        assert!(settle(&mut catalog, 0.9).is_empty());
        assert_eq!(settle(&mut catalog, 1.2), [500_000, 500_100]);
        assert!(settle(&mut catalog, 9.0).is_empty());
    }

    #[test]
    fn a_search_replaces_the_rows() {
        let mut catalog = Catalog { visible: 900..930, ..Catalog::default() };
        settle(&mut catalog, 0.0);
        catalog.search = "walk".into();
        assert_eq!(settle(&mut catalog, 0.1), [0]);
        assert_eq!(catalog.total(), Some(3));
        assert_eq!((catalog.row_of(72), catalog.row_of(900)), (Some(2), None));
    }
}
