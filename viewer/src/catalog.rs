//! The clip list, of which only the rows around those in view are kept.

use std::ops::Range;

use motiondeck_shared::wire::{Entry, Page, Selection};

/// The rows that are fetched on each side of those in view.
const FETCHED_MARGIN: u32 = 100;
/// Rows are fetched again once fewer are left on a side, so scrolling seldom shows an empty row.
const LEAST_MARGIN: u32 = 40;
/// The least time between two refreshes, however busy the cache is.
const REFRESH_SECONDS: f64 = 1.0;

/// The selected clips, as numbered rows.
#[derive(Debug, Default)]
pub struct Catalog {
    /// What the user has typed and chosen.
    pub selection: Selection,
    /// The rows on screen.
    pub visible: Range<u32>,
    /// The server's latest answer, which is shown until a newer one arrives.
    pub page: Option<Page>,
    /// Set after a change in the cache or in the trainers' reports, to have `page` refreshed.
    pub is_stale: bool,
    /// The selection that `page` answers.
    answered: Selection,
    /// The rows that `page` answers, which may run past the list's end.
    rows: Range<u32>,
    refresh_at: f64,
}

impl Catalog {
    /// The clip in a row, if that is here.
    pub fn row(&self, row: u32) -> Option<&Entry> {
        self.page.as_ref()?.entries.get(row.checked_sub(self.rows.start)? as usize)
    }

    /// A clip's row, if it is known.
    pub fn row_of(&self, id: u32) -> Option<u32> {
        let page = self.page.as_ref()?;
        let listed = page.entries.iter().map(|entry| entry.clip.id).zip(self.rows.clone());
        listed.chain(page.shown).find(|&(of, _)| of == id).map(|(_, row)| row)
    }

    /// Notes that another clip is shown. If its row is not known, the next page will tell.
    pub fn locate(&mut self, id: u32) {
        if self.row_of(id).is_none() {
            self.is_stale = true;
            self.refresh_at = 0.0;
        }
    }

    /// The rows to ask for, if any are missing or stale.
    pub fn wanted(&self, now: f64) -> Option<Range<u32>> {
        if self.page.is_none() || self.selection != self.answered {
            return Some(0..FETCHED_MARGIN);
        }
        let around = |margin| self.visible.start.saturating_sub(margin)..self.visible.end + margin;
        let needed = around(LEAST_MARGIN);
        let is_missing = needed.start < self.rows.start || needed.end > self.rows.end;
        (is_missing || (self.is_stale && now >= self.refresh_at)).then(|| around(FETCHED_MARGIN))
    }

    pub fn receive(&mut self, selection: Selection, rows: Range<u32>, page: Page, now: f64) {
        self.answered = selection;
        self.rows = rows;
        self.is_stale = page.unscanned > 0;
        self.refresh_at = now + REFRESH_SECONDS;
        self.page = Some(page);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::info;

    /// Answers from a dataset of a million clips, of which a search finds three. Returns the first
    /// row of each request.
    fn settle(catalog: &mut Catalog, now: f64) -> Vec<u32> {
        let mut offsets = Vec::new();
        while let Some(rows) = catalog.wanted(now) {
            let selection = catalog.selection.clone();
            let (total, first_id) =
                if selection.search.is_empty() { (1_000_000, 0) } else { (3, 70) };
            let entry =
                |row| Entry { clip: info(first_id + row, 10), faults: None, failure_rate: None };
            let entries = (rows.start..total.min(rows.end)).map(entry).collect();
            offsets.push(rows.start);
            catalog.receive(selection, rows, Page { total, entries, ..Page::default() }, now);
        }
        offsets
    }

    #[test]
    fn only_the_rows_in_view_are_fetched_kept_and_refreshed() {
        let mut catalog = Catalog { visible: 0..30, ..Catalog::default() };
        assert_eq!(settle(&mut catalog, 0.0), [0]);
        catalog.visible = 500_090..500_120;
        assert_eq!(settle(&mut catalog, 0.1), [499_990]);
        assert_eq!(catalog.row(500_119).unwrap().clip.id, 500_119);
        assert_eq!(catalog.row(0), None);
        catalog.is_stale = true;
        assert!(settle(&mut catalog, 0.9).is_empty());
        assert_eq!(settle(&mut catalog, 1.2), [499_990]);
        assert!(settle(&mut catalog, 9.0).is_empty());
    }

    #[test]
    fn a_search_replaces_the_rows() {
        let mut catalog = Catalog { visible: 900..930, ..Catalog::default() };
        settle(&mut catalog, 0.0);
        catalog.selection.search = "walk".into();
        catalog.visible = 0..30;
        assert_eq!(settle(&mut catalog, 0.1), [0]);
        assert_eq!(catalog.page.as_ref().unwrap().total, 3);
        assert_eq!((catalog.row_of(72), catalog.row_of(900)), (Some(2), None));
    }
}
