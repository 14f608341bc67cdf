//! The few controls that every panel is made of.
//!
//! Every control senses `CLICK` alone, which takes no keyboard focus and so leaves space and the
//! arrows to the player.

use std::ops::RangeInclusive;

use eframe::egui::{
    Align, Align2, DragValue, Frame, Layout, Margin, Popup, PopupCloseBehavior, Rect, Response,
    Sense, Ui, UiBuilder, vec2,
};

use super::probe;
use super::theme::{self, Pen};

/// The height of a line of controls.
pub const ROW: f32 = 26.0;
const GAP: f32 = 4.0;
const CHIP_PADDING: f32 = 9.0;

/// A button with a word on it. One that has no room is left out, and is never clicked.
pub struct Chip<'a> {
    text: &'a str,
    is_on: bool,
}

impl<'a> Chip<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { text, is_on: false }
    }

    pub fn on(self, is_on: bool) -> Self {
        Self { is_on, ..self }
    }

    /// Draws the chip at the left of `row`, and shrinks `row` to the room that remains.
    pub fn left(self, ui: &Ui, row: &mut Rect) -> Response {
        self.show(ui, row, Align2::LEFT_CENTER)
    }

    /// Draws the chip at the right of `row`, and shrinks `row` to the room that remains.
    pub fn right(self, ui: &Ui, row: &mut Rect) -> Response {
        self.show(ui, row, Align2::RIGHT_CENTER)
    }

    fn show(self, ui: &Ui, row: &mut Rect, side: Align2) -> Response {
        // A count, which follows two spaces, may change during a click. It is no part of the id.
        let id = ui.scope_id().with(self.text.split("  ").next());
        let text_width = theme::SMALL.lay_out(ui.painter(), self.text.into()).size().x;
        let size = vec2(text_width.ceil() + 2.0 * CHIP_PADDING, ROW - 2.0);
        if size.x > row.width() {
            return ui.interact(Rect::ZERO, id, Sense::hover());
        }
        let rect = side.anchor_size(side.pos_in_rect(row), size);
        match side.x() {
            Align::Min => row.min.x = rect.right() + GAP,
            _ => row.max.x = rect.left() - GAP,
        }
        let response = ui.interact(rect, id, Sense::CLICK);
        let (fill, ink) = match (self.is_on, response.hovered()) {
            (true, _) => (theme::TEXT, theme::PANEL),
            (false, true) => (theme::FREE, theme::TEXT),
            (false, false) => (theme::HOVERED, theme::TEXT),
        };
        ui.painter().rect_filled(rect, 6.0, fill);
        Pen(13.0, ink).write(ui.painter(), rect, Align2::CENTER_CENTER, self.text);
        response
    }
}

/// The next line of a panel.
pub fn line(ui: &mut Ui, height: f32) -> Rect {
    ui.allocate_space(vec2(ui.available_width(), height)).1
}

/// The next line of a panel, inset to align with the text of an [`item`].
pub fn padded_line(ui: &mut Ui, height: f32) -> Rect {
    line(ui, height).shrink2(vec2(8.0, 0.0))
}

/// The next line, which can be clicked as a whole. Returns the room inside it, and its response.
pub fn item(ui: &mut Ui, height: f32, is_on: bool) -> (Rect, Response) {
    let (rect, response) = ui.allocate_exact_size(vec2(ui.available_width(), height), Sense::CLICK);
    if is_on || response.contains_pointer() {
        ui.painter().rect_filled(rect, 5.0, if is_on { theme::RAISED } else { theme::HOVERED });
    }
    (rect.shrink2(vec2(8.0, 0.0)), response)
}

pub fn heading(ui: &mut Ui, text: &str) {
    ui.add_space(8.0);
    let mut row = padded_line(ui, ROW);
    Pen(12.0, theme::MUTED).write_left(ui.painter(), &mut row, &text.to_uppercase());
}

/// A name and its value.
pub fn property(ui: &mut Ui, name: &str, value: &str) {
    let row = padded_line(ui, 22.0);
    write_property(ui, row, name, value);
}

pub fn write_property(ui: &Ui, mut row: Rect, name: &str, value: &str) {
    Pen(13.0, theme::TEXT).write_right(ui.painter(), &mut row, value);
    theme::SMALL.write_name(ui.painter(), row, name);
}

pub fn paragraph(ui: &mut Ui, text: &str) {
    Frame::new().inner_margin(Margin::symmetric(8, 4)).show(ui, |ui| {
        let rect = ui.label(eframe::egui::RichText::new(text).size(13.0).color(theme::MUTED)).rect;
        probe::mark(ui.painter(), text, rect);
    });
}

/// A menu that opens below a chip, and closes at a click outside it.
pub fn menu(chip: &Response, width: f32, contents: impl FnOnce(&mut Ui)) {
    let popup = Popup::menu(chip).frame(theme::popup(8.0, 6)).gap(GAP);
    popup.close_behavior(PopupCloseBehavior::CloseOnClickOutside).show(|ui| {
        ui.set_width(width);
        ui.spacing_mut().item_spacing.y = 0.0;
        contents(ui);
    });
}

/// One line of a menu. Returns whether it was clicked, which also closes the menu.
pub fn choice(ui: &mut Ui, text: &str, is_on: bool) -> bool {
    let (mut row, response) = item(ui, ROW, is_on);
    theme::BODY.write_left(ui.painter(), &mut row, text);
    if response.clicked() {
        ui.close();
    }
    response.clicked()
}

/// A named number, to be dragged or typed.
pub fn number(ui: &mut Ui, name: &str, value: &mut f64, range: RangeInclusive<f64>, unit: &str) {
    let mut row = padded_line(ui, ROW);
    let place =
        UiBuilder::new().id_salt(name).max_rect(row).layout(Layout::right_to_left(Align::Center));
    let step = (0.01 * value.abs()).max(0.001);
    let field =
        DragValue::new(value).range(range).speed(step).max_decimals(3).suffix(format!(" {unit}"));
    let rect = ui.new_child(place).add(field.update_while_editing(false)).rect;
    probe::mark(ui.painter(), &format!("field for {name}"), rect);
    theme::SMALL.write_left(ui.painter(), &mut row, name);
}

/// Formats a number to about three significant digits.
pub fn short(value: f32) -> String {
    let decimals = [100.0, 10.0, 1.0].iter().take_while(|&&limit| value.abs() < limit).count();
    format!("{value:.decimals$}")
}
