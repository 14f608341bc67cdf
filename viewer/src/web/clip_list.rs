//! The searchable list of clips.

use eframe::egui::{Margin, Rect, ScrollArea, Sense, TextEdit, Ui, Vec2, vec2};
use motiondeck_shared::report::ClipInfo;

use super::theme;
use crate::address::Address;
use crate::session::Session;

const ROW_HEIGHT: f32 = 28.0;
const MAX_SEARCH_CHARS: usize = 256;

#[derive(Default)]
pub struct ClipList {
    /// The clip last scrolled into view.
    revealed: Option<u32>,
    /// The list must not move under the pointer when this one opens.
    clicked: Option<u32>,
}

impl ClipList {
    pub fn show(&mut self, ui: &mut Ui, session: &mut Session) {
        let (_, mut heading) = ui.allocate_space(vec2(ui.available_width(), 30.0));
        theme::TITLE.write_left(ui.painter(), &mut heading, "motiondeck");
        if let Some(total) = session.catalog.total() {
            let noun = if total == 1 { "clip" } else { "clips" };
            theme::SMALL.write_right(ui.painter(), &mut heading, &format!("{total} {noun}"));
        }
        let search = TextEdit::singleline(&mut session.catalog.search)
            .hint_text("Search names")
            .char_limit(MAX_SEARCH_CHARS)
            .margin(Margin::symmetric(8, 6))
            .desired_width(f32::INFINITY);
        let searched = ui.add(search).changed();
        ui.add_space(6.0);
        ui.spacing_mut().item_spacing = Vec2::ZERO;

        let selected = session.player.as_ref().map(|player| player.info().id);
        let mut area = ScrollArea::vertical().auto_shrink(false);
        if searched {
            area = area.vertical_scroll_offset(0.0);
        } else if let Some(row) = self.row_to_reveal(session, selected) {
            area = area.vertical_scroll_offset(
                (row as f32 * ROW_HEIGHT - ui.available_height() / 2.0).max(0.0),
            );
        }
        let (catalog, mut clicked) = (&mut session.catalog, None);
        area.show_rows(ui, ROW_HEIGHT, catalog.total().unwrap_or(0) as usize, |ui, rows| {
            catalog.visible = rows.start as u32..rows.end as u32;
            for row in catalog.visible.clone() {
                let (_, rect) = ui.allocate_space(vec2(ui.available_width(), ROW_HEIGHT));
                if let Some(clip) = catalog.row(row)
                    && show_row(ui, rect, clip, selected == Some(clip.id))
                {
                    clicked = Some((clip.id, clip.name.clone()));
                }
            }
        });
        if let Some((id, name)) = clicked {
            self.clicked = Some(id);
            session.open(Address { clip: Some(name), frame: None });
        }
    }

    /// The row of a newly selected clip, if it is not in full view.
    fn row_to_reveal(&mut self, session: &Session, selected: Option<u32>) -> Option<u32> {
        let catalog = &session.catalog;
        if catalog.total().is_none() || std::mem::replace(&mut self.revealed, selected) == selected
        {
            return None;
        }
        if self.clicked.take() == selected {
            return None;
        }
        // The rows at the edges are partly hidden.
        let in_view = catalog.visible.start + 1..catalog.visible.end.saturating_sub(2);
        catalog.row_of(selected?).filter(|row| !in_view.contains(row))
    }
}

/// Plays the clip this many rows from the selected one, or the first if that is not listed.
pub fn open_neighbour(session: &mut Session, rows: i32) {
    let current =
        session.player.as_ref().and_then(|player| session.catalog.row_of(player.info().id));
    let row = current.map_or(Some(0), |row| row.checked_add_signed(rows));
    if let Some(clip) = row.and_then(|row| session.catalog.row(row)) {
        session.open(Address { clip: Some(clip.name.clone()), frame: None });
    }
}

/// Whether it was clicked.
fn show_row(ui: &Ui, rect: Rect, clip: &ClipInfo, selected: bool) -> bool {
    // `CLICK` takes no keyboard focus, which would capture space and the arrows.
    let response = ui.interact(rect, ui.scope_id().with(clip.id), Sense::CLICK);
    if selected || response.hovered() {
        ui.painter().rect_filled(rect, 5.0, if selected { theme::RAISED } else { theme::HOVERED });
    }
    let (colour, residency) = match (clip.pins, clip.resident) {
        (1.., _) => (theme::HELD, "held"),
        (0, true) => (theme::CACHED, "cached"),
        (0, false) => (theme::FREE, "not in the cache"),
    };
    let mut row = rect.shrink2(vec2(9.0, 0.0));
    theme::dot(ui.painter(), &mut row, colour);
    theme::SMALL.write_right(ui.painter(), &mut row, &format!("{:.1} s", clip.duration));
    theme::BODY.write_name(ui.painter(), row, &clip.name);
    let details = |ui: &mut Ui| {
        let size = bytesize::ByteSize(clip.bytes);
        let (name, id, frames) = (&clip.name, clip.id, clip.frames);
        ui.label(format!("{name}\nid {id}, {frames} frames, {size}, {residency}"));
    };
    response.on_hover_ui(details).clicked()
}
