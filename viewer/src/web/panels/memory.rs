//! The cache over time, the host's memory, and who holds what.

use bytesize::ByteSize;
use eframe::egui::{Rect, Ui, vec2};
use motiondeck_shared::report::{CacheStats, Stats};

use crate::monitor::{HISTORY_SECONDS, Memory, Monitor};
use crate::web::{page, probe, theme, widgets};

pub fn show(ui: &mut Ui, monitor: &Monitor) {
    let Some(Memory { cache, .. }) = monitor.latest() else { return };
    let size = |bytes| ByteSize(bytes).to_string();
    widgets::heading(ui, &format!("{}, last 3 minutes", cache.device));
    history(ui, monitor, cache);
    widgets::fact(ui, "budget", &size(cache.budget_bytes));
    widgets::fact(ui, "held", &size(cache.held_bytes));
    widgets::fact(ui, "cached", &size(cache.resident_bytes.saturating_sub(cache.held_bytes)));
    widgets::fact(ui, "free", &size(cache.budget_bytes.saturating_sub(cache.resident_bytes)));
    widgets::fact(ui, "taken from the device", &size(cache.allocated_bytes));
    let share =
        |rate: Option<f64>| rate.map_or("–".into(), |rate| format!("{:.0}%", 100.0 * rate));
    let reads = cache.hits + cache.misses;
    let ever = share((reads > 0).then(|| cache.hits as f64 / reads as f64));
    widgets::fact(
        ui,
        "hit rate",
        &format!("{} lately, {ever} in all", share(monitor.recent_hit_rate())),
    );
    widgets::fact(ui, "evictions", &cache.evictions.to_string());

    let Some(Stats { caches, holders, host, .. }) = monitor.stats() else { return };
    for other in caches.iter().skip(1) {
        let held = format!("{} held of {}", size(other.held_bytes), size(other.budget_bytes));
        widgets::fact(ui, &other.device, &held);
    }
    widgets::heading(ui, "Host");
    widgets::fact(ui, "this process", &size(host.rss_bytes));
    widgets::fact(ui, "available", &size(host.available_bytes));
    widgets::heading(ui, "Holders");
    for holder in holders {
        let noun = if holder.clips == 1 { "clip" } else { "clips" };
        let place = if caches.len() > 1 { format!(" on {}", holder.device) } else { String::new() };
        widgets::fact(
            ui,
            &holder.owner,
            &format!("{} {noun}, {}{place}", holder.clips, size(holder.bytes)),
        );
    }
}

/// Held bytes under cached ones, with the budget at the top and now at the right.
fn history(ui: &mut Ui, monitor: &Monitor, latest: &CacheStats) {
    let area = widgets::line(ui, 104.0).shrink2(vec2(8.0, 4.0));
    let painter = ui.painter_at(area);
    let now = page::now();
    painter.rect_filled(area, 0.0, theme::HOVERED);
    probe::mark(&painter, "memory history", area);
    let x = |time: f64| {
        (area.right() - 2.0 - area.width() * ((now - time) / HISTORY_SECONDS) as f32).round()
    };
    let readings = monitor.history().iter().map(|(time, cache)| (x(*time), cache));
    let mut right = area.right();
    for (left, cache) in readings.chain([(x(now), latest)]).rev() {
        for (bytes, colour) in
            [(cache.resident_bytes, theme::CACHED), (cache.held_bytes, theme::HELD)]
        {
            let height = (area.height() * bytes as f32 / cache.budget_bytes.max(1) as f32).ceil();
            let column =
                Rect::from_x_y_ranges(left..=right, area.bottom() - height..=area.bottom());
            painter.rect_filled(column, 0.0, colour);
        }
        right = left;
    }
}
