//! Step, play, speed and loop, with the timeline between them and the plots above it.

use eframe::egui::{Color32, Rect, Response, Sense, Shape, Stroke, Ui, Vec2};

use super::timeline::{self, TimeAxis};
use super::widgets::{self, Chip};
use super::{plots, probe, theme};
use crate::session::Session;
use crate::view::SPEEDS;

const BUTTON: f32 = 32.0;
const BUTTONS_WIDTH: f32 = 3.0 * (BUTTON + 4.0);
const CHIPS_WIDTH: f32 = 108.0;
const READOUT_WIDTH: f32 = 180.0;
/// Room for the knob at each end of the track.
const TRACK_MARGIN: f32 = 14.0;

/// Icons are convex polygons, in points from the button's centre.
type Icon = &'static [&'static [[f32; 2]]];

const PLAY: Icon = &[&[[-4.0, -7.0], [7.0, 0.0], [-4.0, 7.0]]];
const PAUSE: Icon = &[
    &[[-5.0, -6.0], [-2.0, -6.0], [-2.0, 6.0], [-5.0, 6.0]],
    &[[2.0, -6.0], [5.0, -6.0], [5.0, 6.0], [2.0, 6.0]],
];
const BACK: Icon = &[
    &[[5.0, -5.0], [5.0, 5.0], [-3.0, 0.0]],
    &[[-5.0, -5.0], [-3.0, -5.0], [-3.0, 5.0], [-5.0, 5.0]],
];
const FORWARD: Icon = &[
    &[[-5.0, -5.0], [3.0, 0.0], [-5.0, 5.0]],
    &[[3.0, -5.0], [5.0, -5.0], [5.0, 5.0], [3.0, 5.0]],
];

pub fn show(ui: &mut Ui, session: &mut Session) {
    let whole = ui.available_rect_before_wrap().x_range();
    let readout_width = if whole.span() > 4.0 * READOUT_WIDTH { READOUT_WIDTH } else { 0.0 };
    let left = whole.min + BUTTONS_WIDTH + CHIPS_WIDTH;
    let right = whole.max - readout_width;
    let span = (left + TRACK_MARGIN..=right - TRACK_MARGIN).into();
    let last = session.player.as_ref().map_or(0, |player| player.last_frame());
    let axis = TimeAxis { span, last };
    plots::show(ui, axis, session);

    let row = widgets::line(ui, BUTTON);
    buttons(ui, row, session);
    chips(ui, row.with_min_x(whole.min + BUTTONS_WIDTH).with_max_x(left), session);
    timeline::show(ui, row.with_min_x(left).with_max_x(right), axis, session);
    if let Some(picture) = session.picture() {
        let frame = picture.frame;
        let clip = &picture.clip.info;
        let mut readout = row.with_min_x(right);
        let seconds = f64::from(frame) / clip.fps;
        theme::SMALL.write_right(ui.painter(), &mut readout, &format!("{seconds:.2} s"));
        let last = clip.frames - 1;
        theme::BODY.write_left(ui.painter(), &mut readout, &format!("frame {frame} / {last}"));
    }
}

/// Ends the loop, or starts one of a second either side of the playhead.
pub fn toggle_loop(session: &mut Session) {
    let Some(player) = &session.player else { return };
    let frame = player.frame();
    let second = player.clip.info.fps as u32;
    let around =
        [frame.saturating_sub(second), frame.saturating_add(second).min(player.last_frame())];
    session.view.range = session.view.range.xor(Some(around));
}

fn buttons(ui: &Ui, mut row: Rect, session: &mut Session) {
    let Some(player) = &mut session.player else { return };
    if button(ui, &mut row, "Step back", BACK, None).clicked() {
        player.step(-1);
    }
    let icon = if player.playing { PAUSE } else { PLAY };
    if button(ui, &mut row, "Play or pause", icon, Some(theme::TEXT)).clicked() {
        player.toggle();
    }
    if button(ui, &mut row, "Step on", FORWARD, None).clicked() {
        player.step(1);
    }
}

fn chips(ui: &Ui, mut row: Rect, session: &mut Session) {
    let looping = Chip::new("Loop").on(session.view.range.is_some()).right(ui, &mut row);
    if looping.on_hover_text("Shift-drag the timeline to choose the frames").clicked() {
        toggle_loop(session);
    }
    let speed = &mut session.view.speed;
    let chip = Chip::new(&format!("{speed}×")).on(*speed != 1.0).right(ui, &mut row);
    widgets::menu(&chip, 70.0, |ui| {
        for offer in SPEEDS {
            if widgets::choice(ui, &format!("{offer}×"), offer == *speed) {
                *speed = offer;
            }
        }
    });
}

/// Draws a round button at the left of `row`, and shrinks `row` to the room that remains.
fn button(ui: &Ui, row: &mut Rect, hint: &str, icon: Icon, fill: Option<Color32>) -> Response {
    let rect = Rect::from_min_size(row.min, Vec2::splat(BUTTON));
    row.min.x += BUTTON + 4.0;
    probe::mark(ui.painter(), hint, rect);
    let response = ui.interact(rect, ui.scope_id().with(hint), Sense::CLICK);
    if let Some(fill) = fill.or(response.hovered().then_some(theme::RAISED)) {
        ui.painter().circle_filled(rect.center(), BUTTON / 2.0, fill);
    }
    let ink = if fill.is_some() { theme::PANEL } else { theme::TEXT };
    for polygon in icon {
        let corners = polygon.iter().map(|&corner| rect.center() + corner.into()).collect();
        ui.painter().add(Shape::convex_polygon(corners, ink, Stroke::NONE));
    }
    response.on_hover_text(hint)
}
