//! The cache's budget as a bar: held, cached and free.

use bytesize::ByteSize;
use eframe::egui::{Sense, Ui, vec2};

use super::probe;
use super::theme::{self, Pen};
use crate::monitor::Memory;
use crate::session::Session;

/// So that one clip still shows in a budget of gigabytes.
const MIN_SEGMENT_WIDTH: f32 = 3.0;

pub fn show(ui: &mut Ui, session: &Session) {
    ui.add_space(4.0);
    let (mut bar, _) = ui.allocate_exact_size(vec2(ui.available_width(), 6.0), Sense::hover());
    let (mut row, _) = ui.allocate_exact_size(vec2(ui.available_width(), 22.0), Sense::hover());
    let painter = ui.painter();
    painter.rect_filled(bar, 2.0, theme::FREE);
    probe::mark(painter, "memory bar", bar);
    let Some(Memory { cache, holding }) = session.monitor.latest() else { return };

    let cached = cache.resident_bytes.saturating_sub(cache.held_bytes);
    let free = cache.budget_bytes.saturating_sub(cache.resident_bytes);
    let width_of_byte = bar.width() / cache.budget_bytes.max(1) as f32;
    for (name, bytes, colour) in [
        ("held", cache.held_bytes, theme::HELD),
        ("cached", cached, theme::CACHED),
        ("free", free, theme::FREE),
    ] {
        if bytes > 0 {
            let width = (bytes as f32 * width_of_byte).max(MIN_SEGMENT_WIDTH).min(bar.width());
            painter.rect_filled(bar.with_max_x(bar.left() + width), 2.0, colour);
            bar.min.x += width;
        }
        theme::dot(painter, &mut row, colour);
        Pen(13.0, theme::TEXT).write_left(
            painter,
            &mut row,
            &format!("{} {name}", ByteSize(bytes)),
        );
    }
    if !holding && session.picture().is_some() {
        let reason = "reading from the store: no room to hold this clip";
        Pen(13.0, theme::WARNING).write_right(painter, &mut row, reason);
    }
    let budget = format!("{} on {}", ByteSize(cache.budget_bytes), cache.device);
    theme::SMALL.write_right(painter, &mut row, &budget);
}
