//! Colours, and text drawn the same way everywhere.

use std::sync::Arc;

use eframe::egui::text::{LayoutJob, TextWrapping};
use eframe::egui::{
    Align2, Color32, Context, FontId, Frame, Galley, Margin, Painter, Rect, Rgba, Stroke, Theme,
    vec2,
};
use glam::Vec3;

use super::probe;
use crate::bones::Paint;

pub const PANEL: Color32 = Color32::from_rgb(0x14, 0x17, 0x1d);
pub const HOVERED: Color32 = Color32::from_rgb(0x1e, 0x23, 0x2c);
pub const RAISED: Color32 = Color32::from_rgb(0x2a, 0x31, 0x3e);
pub const TEXT: Color32 = Color32::from_rgb(0xee, 0xf1, 0xf6);
pub const MUTED: Color32 = Color32::from_rgb(0xa3, 0xad, 0xbd);
pub const HELD: Color32 = Color32::from_rgb(0x47, 0xd6, 0xa5);
pub const CACHED: Color32 = Color32::from_rgb(0x8b, 0x85, 0xe8);
pub const FREE: Color32 = Color32::from_rgb(0x38, 0x41, 0x50);
pub const WARNING: Color32 = Color32::from_rgb(0xf2, 0xc0, 0x6b);
/// The colour of what trainers report: failures, and the ghost.
pub const FAILURE: Color32 = Color32::from_rgb(0xff, 0x5c, 0x7a);
/// The colour of the compared clip.
pub const OTHER: Color32 = Color32::from_rgb(0x4f, 0xd2, 0xf0);
/// The colours of X, Y and Z, and a quaternion's W.
pub const AXES: [Color32; 4] = [
    Color32::from_rgb(0xff, 0x7a, 0x66),
    Color32::from_rgb(0x8a, 0xe0, 0x5c),
    Color32::from_rgb(0x66, 0xa8, 0xff),
    TEXT,
];

pub fn colour(paint: Paint) -> Color32 {
    match paint {
        Paint::Left => Color32::from_rgb(0x4d, 0xa6, 0xff),
        Paint::Right => Color32::from_rgb(0xff, 0x8f, 0x4d),
        Paint::Middle => Color32::from_rgb(0xe2, 0xe6, 0xec),
        Paint::Trim => Color32::from_rgb(0x3c, 0x44, 0x52),
    }
}

/// A colour as the shaders take it.
pub fn linear(colour: Color32) -> Vec3 {
    Vec3::from_slice(&Rgba::from(colour).to_array())
}

pub fn install(context: &Context) {
    context.set_theme(Theme::Dark);
    context.global_style_mut(|style| {
        style.interaction.selectable_labels = false;
        // Each animation would cost a string of repaints.
        style.animation_time = 0.0;
        style.visuals.widgets.inactive.weak_bg_fill = RAISED;
        style.visuals.override_text_color = Some(TEXT);
        style.visuals.extreme_bg_color = HOVERED;
        style.visuals.selection.stroke = Stroke::new(1.0, HELD);
        style.visuals.widgets.noninteractive.bg_stroke = Stroke::new(1.0, RAISED);
    });
}

pub fn panel() -> Frame {
    Frame::new().fill(PANEL).inner_margin(Margin::same(12))
}

/// The frame of a menu or a dialog.
pub fn popup(radius: f32, margin: i8) -> Frame {
    let frame = Frame::new().fill(PANEL).stroke(Stroke::new(1.0, FREE));
    frame.corner_radius(radius).inner_margin(margin)
}

/// A text style: a font size and a colour.
#[derive(Clone, Copy)]
pub struct Pen(pub f32, pub Color32);

pub const TITLE: Pen = Pen(20.0, TEXT);
pub const BODY: Pen = Pen(14.0, TEXT);
pub const SMALL: Pen = Pen(13.0, MUTED);

impl Pen {
    /// Writes one line within `row`, cut short if need be, and returns the room that it took.
    pub fn write(self, painter: &Painter, row: Rect, align: Align2, text: &str) -> Rect {
        let font = FontId::proportional(self.0);
        let mut job = LayoutJob::simple_singleline(text.into(), font, self.1);
        job.wrap = TextWrapping::truncate_at_width(row.width().max(0.0));
        let line = painter.layout_job(job);
        let rect = align.anchor_size(align.pos_in_rect(&row), line.size());
        painter.galley(rect.min, line, self.1);
        probe::mark(painter, text, rect);
        rect
    }

    pub fn lay_out(self, painter: &Painter, text: String) -> Arc<Galley> {
        painter.layout_no_wrap(text, FontId::proportional(self.0), self.1)
    }

    /// Writes at the left of `row`, and shrinks `row` to the room that remains.
    pub fn write_left(self, painter: &Painter, row: &mut Rect, text: &str) {
        if row.width() > self.0 {
            row.min.x = self.write(painter, *row, Align2::LEFT_CENTER, text).right() + self.0;
        }
    }

    /// Writes at the right of `row`, and shrinks `row` to the room that remains.
    pub fn write_right(self, painter: &Painter, row: &mut Rect, text: &str) {
        if row.width() > self.0 {
            row.max.x = self.write(painter, *row, Align2::RIGHT_CENTER, text).left() - self.0;
        }
    }

    /// Writes a clip's name in `row`. A long one loses its middle: names differ most at their ends.
    pub fn write_name(self, painter: &Painter, row: Rect, name: &str) {
        let mut line = self.lay_out(painter, name.into());
        if line.size().x > row.width() {
            let half = (row.width() - self.0) / 2.0;
            let glyphs = line.rows.iter().flat_map(|row| &row.glyphs);
            let start = glyphs.clone().take_while(|glyph| glyph.max_x() <= half);
            let end = glyphs.skip_while(|glyph| glyph.pos.x < line.size().x - half);
            let start = start.map(|glyph| glyph.chr);
            let end = end.map(|glyph| glyph.chr);
            line = self.lay_out(painter, start.chain(['…']).chain(end).collect());
        }
        let rect = Align2::LEFT_CENTER.anchor_size(row.left_center(), line.size());
        probe::mark(painter, name, rect);
        painter.galley(rect.min, line, self.1);
    }
}

/// Draws a legend's dot at the left of `row`, and shrinks `row` to the room that remains.
pub fn dot(painter: &Painter, row: &mut Rect, colour: Color32) {
    if row.width() > 16.0 {
        painter.circle_filled(row.left_center() + vec2(4.0, 0.0), 4.0, colour);
        row.min.x += 15.0;
    }
}
