//! The list of clips, and the menus that sort and filter it.

use eframe::egui::{Margin, Rect, ScrollArea, TextEdit, Ui, Vec2};
use motiondeck_shared::quality::Fault;
use motiondeck_shared::report::ClipInfo;
use motiondeck_shared::wire::{Entry, Order, Page, Quality, Selection};

use super::probe;
use super::theme::{self, Pen};
use super::widgets::{self, Chip, ROW};
use crate::session::Session;

const ROW_HEIGHT: f32 = 28.0;
const MAX_SEARCH_CHARS: usize = 256;
const MAX_FILTER_SECONDS: f64 = 86_400.0;
const ORDERS: [(&str, Order); 6] = [
    ("Id", Order::Id),
    ("Name", Order::Name),
    ("Longest", Order::Length),
    ("In the cache", Order::Residency),
    ("Most faults", Order::Faults),
    ("Failure rate", Order::FailureRate),
];

#[derive(Default)]
pub struct ClipList {
    /// Set to put the cursor in the search box.
    pub wants_focus: bool,
    /// The clip last scrolled into view. Each is revealed once, so the user can scroll away from it.
    revealed: Option<u32>,
}

impl ClipList {
    pub fn show(&mut self, ui: &mut Ui, session: &mut Session) {
        let before = session.catalog.selection.clone();
        self.show_head(ui, session);
        ui.add_space(6.0);
        ui.spacing_mut().item_spacing = Vec2::ZERO;

        let shown = session.player.as_ref().map(|player| player.clip.info.id);
        let mut area = ScrollArea::vertical().auto_shrink(false);
        if before != session.catalog.selection {
            area = area.vertical_scroll_offset(0.0);
        } else if let Some(row) = self.row_to_reveal(session, shown) {
            let centred = row as f32 * ROW_HEIGHT - ui.available_height() / 2.0;
            area = area.vertical_scroll_offset(centred.max(0.0));
        }
        let page = session.catalog.page.as_ref();
        if page.is_some_and(|page| page.total == 0 && page.unscanned == 0) {
            widgets::paragraph(ui, "No clip matches.");
        }
        area.show_rows(ui, ROW_HEIGHT, page.map_or(0, |page| page.total) as usize, |ui, rows| {
            session.catalog.visible = rows.start as u32..rows.end as u32;
            for row in rows {
                match session.catalog.row(row as u32).cloned() {
                    Some(entry) => show_row(ui, &entry, shown == Some(entry.clip.id), session),
                    None => ui.add_space(ROW_HEIGHT),
                }
            }
        });
    }

    fn show_head(&mut self, ui: &mut Ui, session: &mut Session) {
        let mut heading = widgets::line(ui, 30.0);
        theme::TITLE.write_left(ui.painter(), &mut heading, "motiondeck");
        if let Some(Page { total, .. }) = session.catalog.page {
            let noun = if total == 1 { "clip" } else { "clips" };
            theme::SMALL.write_right(ui.painter(), &mut heading, &format!("{total} {noun}"));
        }
        let search = TextEdit::singleline(&mut session.catalog.selection.search)
            .hint_text("Search names")
            .char_limit(MAX_SEARCH_CHARS)
            .margin(Margin::symmetric(8, 6))
            .desired_width(f32::INFINITY);
        let search = ui.add(search);
        probe::mark(ui.painter(), "search", search.rect);
        if std::mem::take(&mut self.wants_focus) {
            search.request_focus();
        }
        ui.add_space(2.0);
        let mut row = widgets::line(ui, ROW);
        show_menus(ui, &mut row, &mut session.catalog.selection);
        let export = Chip::new("Export").right(ui, &mut row);
        if export.on_hover_text("Save the listed clips as a manifest").clicked() {
            session.export();
        }
        if let Some(Page { unscanned: left @ 1.., .. }) = session.catalog.page {
            let mut row = widgets::line(ui, 20.0);
            let progress = format!("Scanning: {left} to go");
            Pen(13.0, theme::WARNING).write_left(ui.painter(), &mut row, &progress);
        }
    }

    /// The row of a newly shown clip, if it is out of view.
    fn row_to_reveal(&mut self, session: &Session, shown: Option<u32>) -> Option<u32> {
        let row = session.catalog.row_of(shown.filter(|_| shown != self.revealed)?)?;
        self.revealed = shown;
        let visible = &session.catalog.visible;
        // The last rows that are laid out may be hidden.
        (!(visible.start..visible.end.saturating_sub(1)).contains(&row)).then_some(row)
    }
}

/// Plays the clip this many rows from the one shown, or the first if that is not listed.
pub fn open_neighbour(session: &mut Session, rows: i32) {
    let current =
        session.player.as_ref().and_then(|player| session.catalog.row_of(player.clip.info.id));
    let row = current.map_or(Some(0), |row| row.checked_add_signed(rows));
    if let Some(entry) = row.and_then(|row| session.catalog.row(row)).cloned() {
        session.open(&entry.clip.name, None);
    }
}

fn show_row(ui: &mut Ui, entry: &Entry, is_shown: bool, session: &mut Session) {
    let (mut row, response) = widgets::item(ui, ROW_HEIGHT, is_shown);
    let clip = &entry.clip;
    let painter = ui.painter();
    let (colour, residency) = match (clip.pins, clip.resident) {
        (1.., _) => (theme::HELD, "held"),
        (0, true) => (theme::CACHED, "cached"),
        (0, false) => (theme::FREE, "not in the cache"),
    };
    theme::dot(painter, &mut row, colour);
    if is_shown || !response.contains_pointer() {
        write_marks(ui, &mut row, entry);
    } else if Chip::new("Compare").right(ui, &mut row).clicked() {
        session.view.versus = Some(clip.name.clone());
    }
    theme::BODY.write_name(painter, row, &clip.name);
    let details = |ui: &mut Ui| {
        let size = bytesize::ByteSize(clip.bytes);
        let ClipInfo { name, id, frames, .. } = clip;
        let faults = entry.faults.iter().flat_map(|faults| faults.iter());
        let faults: String = faults.map(|fault| format!("\n{}", fault.name())).collect();
        ui.label(format!("{name}\nid {id}, {frames} frames, {size}, {residency}{faults}"));
    };
    if response.on_hover_ui(details).clicked() {
        session.open(&clip.name, None);
    }
}

fn write_marks(ui: &Ui, row: &mut Rect, Entry { clip, faults, failure_rate }: &Entry) {
    theme::SMALL.write_right(ui.painter(), row, &format!("{:.1} s", clip.duration));
    if let Some(rate) = failure_rate.filter(|&rate| rate > 0.0) {
        Pen(13.0, theme::FAILURE).write_right(ui.painter(), row, &format!("{:.0}%", 100.0 * rate));
    }
    if faults.is_some_and(|faults| !faults.is_empty()) {
        Pen(13.0, theme::WARNING).write_right(ui.painter(), row, "⚠");
    }
}

fn show_menus(ui: &Ui, row: &mut Rect, selection: &mut Selection) {
    let is_sorted = selection.order != Order::Id || selection.reversed;
    widgets::menu(&Chip::new("Sort").on(is_sorted).left(ui, row), 150.0, |ui| {
        for (name, order) in ORDERS {
            if widgets::choice(ui, name, selection.order == order) {
                selection.order = order;
                selection.reversed = false;
            }
        }
        ui.separator();
        selection.reversed ^= widgets::choice(ui, "Reversed", selection.reversed);
    });
    let is_filtered = *selection != unfiltered(selection);
    widgets::menu(&Chip::new("Filter").on(is_filtered).left(ui, row), 270.0, |ui| {
        filter(ui, selection)
    });
}

/// `selection` with its filters cleared, but its search, thresholds and order kept.
fn unfiltered(selection: &Selection) -> Selection {
    let Selection { search, thresholds, order, reversed, .. } = selection.clone();
    Selection { search, thresholds, order, reversed, ..Selection::default() }
}

fn filter(ui: &mut Ui, selection: &mut Selection) {
    widgets::heading(ui, "Quality");
    let kinds = Fault::ALL.map(|fault| (fault.name(), Quality::Has(fault)));
    let verdicts = [("Clean", Quality::Clean), ("Flagged", Quality::Flagged)];
    for line in [&verdicts, &kinds[..3], &kinds[3..]] {
        one_of(ui, &mut selection.quality, line);
    }
    widgets::heading(ui, "Training");
    let rates = [("Has failed", 0.0), ("Over 10%", 0.1), ("Over 50%", 0.5)];
    one_of(ui, &mut selection.failing_over, &rates);
    widgets::heading(ui, "Cache");
    one_of(ui, &mut selection.resident, &[("Resident", true), ("Not resident", false)]);
    widgets::heading(ui, "Length (0 for any)");
    let limits = [("At least", &mut selection.shortest), ("At most", &mut selection.longest)];
    for (name, limit) in limits {
        let mut seconds = limit.unwrap_or(0.0);
        widgets::number(ui, name, &mut seconds, 0.0..=MAX_FILTER_SECONDS, "s");
        *limit = (seconds > 0.0).then_some(seconds);
    }
    ui.separator();
    if widgets::choice(ui, "Clear filters", false) {
        *selection = unfiltered(selection);
    }
}

/// A line of chips. A click on the one that is on turns it off.
fn one_of<T: Copy + PartialEq>(ui: &mut Ui, chosen: &mut Option<T>, offers: &[(&str, T)]) {
    let mut row = widgets::line(ui, ROW + 2.0).shrink2([6.0, 0.0].into());
    for &(name, offer) in offers {
        let is_on = *chosen == Some(offer);
        if Chip::new(name).on(is_on).left(ui, &mut row).clicked() {
            *chosen = (!is_on).then_some(offer);
        }
    }
}
