//! What is on screen and where. A canvas has no elements, so tests find its controls through this.

use std::cell::RefCell;

use eframe::egui::{Painter, Rect};

thread_local! {
    /// Each label of the latest repaint, with its left, top, right and bottom.
    pub static LABELS: RefCell<Vec<(String, [f32; 4])>> = RefCell::default();
}

/// Records a label and where it is drawn, unless that is scrolled out of sight.
pub fn mark(painter: &Painter, label: &str, rect: Rect) {
    if painter.is_visible() && painter.clip_rect().contains(rect.center()) {
        let edges = [rect.left(), rect.top(), rect.right(), rect.bottom()];
        LABELS.with_borrow_mut(|labels| labels.push((label.into(), edges)));
    }
}
