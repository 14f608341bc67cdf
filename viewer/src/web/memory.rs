//! The cache's memory: the bar under the timeline, and the Memory tab.

use bytesize::ByteSize;
use eframe::egui::{Color32, Rect, Ui, vec2};
use motiondeck_shared::report::{CacheStats, Stats};

use super::theme::{self, Pen};
use super::{page, probe, widgets};
use crate::monitor::{HISTORY_SECONDS, Monitor};
use crate::session::Session;

/// The narrowest segment of the bar, so that one clip still shows in a budget of gigabytes.
const MIN_SEGMENT_WIDTH: f32 = 3.0;

/// The budget in three parts, each with its name, bytes and colour.
fn segments(cache: &CacheStats) -> [(&'static str, u64, Color32); 3] {
    [
        ("held", cache.held_bytes, theme::HELD),
        ("cached", cache.resident_bytes.saturating_sub(cache.held_bytes), theme::CACHED),
        ("free", cache.budget_bytes.saturating_sub(cache.resident_bytes), theme::FREE),
    ]
}

pub fn show_bar(ui: &mut Ui, session: &Session) {
    ui.add_space(4.0);
    let mut bar = widgets::line(ui, 6.0);
    let mut row = widgets::line(ui, 22.0);
    let painter = ui.painter();
    painter.rect_filled(bar, 2.0, theme::FREE);
    probe::mark(painter, "memory bar", bar);
    let Some(cache) = &session.monitor.latest else { return };

    let width_of_byte = bar.width() / cache.budget_bytes.max(1) as f32;
    for (name, bytes, colour) in segments(cache) {
        if bytes > 0 {
            let width = (bytes as f32 * width_of_byte).max(MIN_SEGMENT_WIDTH).min(bar.width());
            painter.rect_filled(bar.with_max_x(bar.left() + width), 2.0, colour);
            bar.min.x += width;
        }
        theme::dot(painter, &mut row, colour);
        let label = format!("{} {name}", ByteSize(bytes));
        Pen(13.0, theme::TEXT).write_left(painter, &mut row, &label);
    }
    if !session.monitor.holding && session.picture().is_some() {
        let reason = "reading from the store: no room to hold this clip";
        Pen(13.0, theme::WARNING).write_right(painter, &mut row, reason);
    }
    let budget = format!("{} on {}", ByteSize(cache.budget_bytes), cache.device);
    theme::SMALL.write_right(painter, &mut row, &budget);
}

pub fn show_tab(ui: &mut Ui, monitor: &Monitor) {
    let Some(cache) = &monitor.latest else { return };
    let size = |bytes| ByteSize(bytes).to_string();
    widgets::heading(ui, &format!("{}, last 3 minutes", cache.device));
    history(ui, monitor, cache);
    widgets::property(ui, "budget", &size(cache.budget_bytes));
    for (name, bytes, _) in segments(cache) {
        widgets::property(ui, name, &size(bytes));
    }
    widgets::property(ui, "taken from the device", &size(cache.allocated_bytes));
    let percent =
        |rate: Option<f64>| rate.map_or("–".into(), |rate| format!("{:.0}%", 100.0 * rate));
    let ever = percent(monitor.hit_rate(&CacheStats::default()));
    let lately = percent(monitor.history.front().and_then(|(_, then)| monitor.hit_rate(then)));
    widgets::property(ui, "hit rate", &format!("{lately} lately, {ever} in all"));
    widgets::property(ui, "evictions", &cache.evictions.to_string());

    let Some((_, Stats { caches, holders, host, .. })) = &monitor.stats else { return };
    for other in caches.iter().skip(1) {
        let held = format!("{} held of {}", size(other.held_bytes), size(other.budget_bytes));
        widgets::property(ui, &other.device, &held);
    }
    widgets::heading(ui, "Host");
    widgets::property(ui, "this process", &size(host.rss_bytes));
    widgets::property(ui, "available", &size(host.available_bytes));
    widgets::heading(ui, "Holders");
    for holder in holders {
        let noun = if holder.clips == 1 { "clip" } else { "clips" };
        let place = if caches.len() > 1 { format!(" on {}", holder.device) } else { String::new() };
        let held = format!("{} {noun}, {}{place}", holder.clips, size(holder.bytes));
        widgets::property(ui, &holder.owner, &held);
    }
}

/// Plots held bytes under cached ones, with the budget at the top and now at the right.
fn history(ui: &mut Ui, monitor: &Monitor, latest: &CacheStats) {
    let area = widgets::line(ui, 104.0).shrink2(vec2(8.0, 4.0));
    let painter = ui.painter_at(area);
    let now = page::now();
    painter.rect_filled(area, 0.0, theme::HOVERED);
    probe::mark(&painter, "memory history", area);
    let x = |time: f64| {
        (area.right() - 2.0 - area.width() * ((now - time) / HISTORY_SECONDS) as f32).round()
    };
    let readings = monitor.history.iter().map(|(time, cache)| (x(*time), cache));
    let mut right = area.right();
    for (left, cache) in readings.chain([(x(now), latest)]).rev() {
        let layers = [(cache.resident_bytes, theme::CACHED), (cache.held_bytes, theme::HELD)];
        for (bytes, colour) in layers {
            let height = (area.height() * bytes as f32 / cache.budget_bytes.max(1) as f32).ceil();
            let column =
                Rect::from_x_y_ranges(left..=right, area.bottom() - height..=area.bottom());
            painter.rect_filled(column, 0.0, colour);
        }
        right = left;
    }
}
