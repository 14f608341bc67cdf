//! The clip list, of which only the pages in view are kept.

use std::collections::BTreeMap;
use std::ops::{Range, RangeInclusive};

use motiondeck_shared::wire::{self, Entry, Selection};

/// How many rows one request asks for.
pub const PAGE_ROWS: u32 = 100;
/// The least time between two fetches of a page, however busy the cache is.
const REFRESH_SECONDS: f64 = 1.0;

#[derive(Debug)]
struct Page {
    entries: Vec<Entry>,
    fetched_at: f64,
    stale: bool,
}

/// The selected clips, as numbered rows.
#[derive(Debug, Default)]
pub struct Catalog {
    /// What the user has typed and chosen.
    pub selection: Selection,
    /// The rows on screen.
    pub visible: Range<u32>,
    /// The selection that the fields below describe. They are shown until a newer one is answered.
    answered: Selection,
    /// How many clips match, once that is known.
    pub total: Option<u32>,
    /// How many clips the selection's scan has yet to reach.
    pub unscanned: u32,
    /// The id of the clip shown, and its row.
    shown: Option<(u32, u32)>,
    pages: BTreeMap<u32, Page>,
}

impl Catalog {
    /// The clip in a row, if its page is here.
    pub fn row(&self, row: u32) -> Option<&Entry> {
        self.pages.get(&(row / PAGE_ROWS))?.entries.get((row % PAGE_ROWS) as usize)
    }

    /// A clip's row, if it is known.
    pub fn row_of(&self, id: u32) -> Option<u32> {
        let listed = self.pages.iter().find_map(|(number, page)| {
            Some(number * PAGE_ROWS + page.entries.iter().position(|it| it.clip.id == id)? as u32)
        });
        listed.or(self.shown.filter(|&(shown, _)| shown == id).map(|(_, row)| row))
    }

    /// Notes that another clip is shown. If its row is not known, the next page will tell.
    pub fn locate(&mut self, id: u32) {
        if self.row_of(id).is_none() {
            self.mark_stale();
            self.pages.values_mut().for_each(|page| page.fetched_at = f64::NEG_INFINITY);
        }
    }

    /// Marks every page for a refresh, after a change in the cache or in the trainers' reports.
    pub fn mark_stale(&mut self) {
        self.pages.values_mut().for_each(|page| page.stale = true);
    }

    /// Whether a page in view is yet to be refreshed.
    pub fn is_stale(&self) -> bool {
        self.pages.range(self.wanted()).any(|(_, page)| page.stale)
    }

    /// The first row of a page that is missing or stale.
    pub fn wanted_offset(&self, now: f64) -> Option<u32> {
        let due = |number: &u32| {
            self.pages
                .get(number)
                .is_none_or(|page| page.stale && now - page.fetched_at >= REFRESH_SECONDS)
        };
        let page = if self.selection == self.answered { self.wanted().find(due)? } else { 0 };
        Some(page * PAGE_ROWS)
    }

    /// Takes a page that has arrived, and drops those out of view.
    pub fn receive(&mut self, selection: Selection, offset: u32, page: wire::Page, now: f64) {
        if selection != self.answered {
            self.answered = selection;
            self.pages.clear();
        }
        self.total = Some(page.total);
        self.shown = page.shown;
        self.unscanned = page.unscanned;
        let wanted = self.wanted();
        let stale = page.unscanned > 0;
        self.pages.retain(|number, _| wanted.contains(number));
        let page = Page { entries: page.entries, fetched_at: now, stale };
        self.pages.insert(offset / PAGE_ROWS, page);
    }

    /// The pages in view, with a margin so that scrolling seldom shows an empty row.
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
        while let Some(offset) = catalog.wanted_offset(now) {
            let selection = catalog.selection.clone();
            let (total, first_id) =
                if selection.search.is_empty() { (1_000_000, 0) } else { (3, 70) };
            let entry =
                |row| Entry { clip: info(first_id + row, 10), faults: None, failure_rate: None };
            let entries = (offset..total.min(offset + PAGE_ROWS)).map(entry).collect();
            catalog.receive(
                selection,
                offset,
                wire::Page { total, entries, ..Default::default() },
                now,
            );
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
        assert_eq!(catalog.row(500_119).unwrap().clip.id, 500_119);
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
        catalog.selection.search = "walk".into();
        assert_eq!(settle(&mut catalog, 0.1), [0]);
        assert_eq!(catalog.total, Some(3));
        assert_eq!((catalog.row_of(72), catalog.row_of(900)), (Some(2), None));
    }
}
