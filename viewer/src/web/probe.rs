//! What is on screen and where. A canvas has no elements, so tests find its controls through this.

use std::cell::RefCell;

use eframe::egui::{Painter, Rect};
use serde_json::{Value, json};

#[derive(Default)]
struct Screen {
    /// Each label, with its left, top, right and bottom.
    labels: Vec<(String, [f32; 4])>,
    repaints: u64,
    is_settled: bool,
}

thread_local! {
    static SCREEN: RefCell<Screen> = RefCell::default();
}

pub fn begin_repaint() {
    SCREEN.with_borrow_mut(|screen| {
        screen.labels.clear();
        screen.repaints += 1;
    });
}

/// `is_settled` says that nothing more is awaited from the server.
pub fn end_repaint(is_settled: bool) {
    SCREEN.with_borrow_mut(|screen| screen.is_settled = is_settled);
}

/// Records a label and where it is drawn, unless that is scrolled out of sight.
pub fn mark(painter: &Painter, label: &str, rect: Rect) {
    if painter.is_visible() && painter.clip_rect().contains(rect.center()) {
        let edges = [rect.left(), rect.top(), rect.right(), rect.bottom()];
        SCREEN.with_borrow_mut(|screen| screen.labels.push((label.into(), edges)));
    }
}

pub fn report() -> Value {
    SCREEN.with_borrow(|Screen { labels, repaints, is_settled }| {
        json!({
            "labels": labels,
            "repaints": repaints,
            "settled": is_settled,
            "heap_bytes": std::arch::wasm32::memory_size::<0>() << 16,
        })
    })
}
