//! Step, play and scrub.

use eframe::egui::{Color32, Pos2, Rect, Response, Sense, Shape, Stroke, Ui, Vec2, vec2};

use super::theme;
use crate::player::Player;
use crate::session::Session;

const BUTTON: f32 = 32.0;
const READOUT_WIDTH: f32 = 190.0;
const KNOB_RADIUS: f32 = 7.0;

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
    let (_, mut row) = ui.allocate_space(vec2(ui.available_width(), BUTTON));
    if row.width() > 3.0 * READOUT_WIDTH {
        let mut readout;
        (row, readout) = row.split_left_right_at_x(row.right() - READOUT_WIDTH);
        if let Some(picture) = session.picture() {
            let (frame, clip) = (picture.frame, &picture.clip.info);
            let seconds = f64::from(frame) / clip.fps;
            theme::SMALL.write_right(ui.painter(), &mut readout, &format!("{seconds:.2} s"));
            readout.min.x += 8.0;
            let last = clip.frames - 1;
            theme::BODY.write_left(ui.painter(), &mut readout, &format!("frame {frame} / {last}"));
        }
    }
    let Some(player) = &mut session.player else { return };
    let before = (player.frame(), player.playing());
    if button(ui, &mut row, "Step back (left arrow)", BACK, None).clicked() {
        player.step(-1);
    }
    let icon = if player.playing() { PAUSE } else { PLAY };
    if button(ui, &mut row, "Play or pause (space)", icon, Some(theme::TEXT)).clicked() {
        player.set_playing(!player.playing());
    }
    if button(ui, &mut row, "Step on (right arrow)", FORWARD, None).clicked() {
        player.step(1);
    }
    scrubber(ui, row, player);
    if before != (player.frame(), player.playing()) {
        ui.ctx().request_repaint();
    }
}

/// Takes its room from the left of `row`.
fn button(ui: &Ui, row: &mut Rect, hint: &str, icon: Icon, fill: Option<Color32>) -> Response {
    let rect = Rect::from_min_size(row.min, Vec2::splat(BUTTON));
    row.min.x += BUTTON + 4.0;
    // `CLICK` and `DRAG` take no keyboard focus, which would capture space and the arrows.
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

fn scrubber(ui: &Ui, rect: Rect, player: &mut Player) {
    let response = ui.interact(rect, ui.scope_id().with("scrubber"), Sense::CLICK | Sense::DRAG);
    let width = (rect.width() - 4.0 * KNOB_RADIUS).max(1.0);
    let track = Rect::from_center_size(rect.center(), vec2(width, 4.0));
    let last = f64::from(player.last_frame());
    if let Some(pointer) = response.interact_pointer_pos() {
        let share = f64::from((pointer.x - track.left()) / width).clamp(0.0, 1.0);
        player.seek((share * last).round() as u32);
    }
    let share = (f64::from(player.frame()) / last.max(1.0)) as f32;
    let knob = Pos2::new(track.left() + share * width, track.center().y);
    ui.painter().rect_filled(track, 2.0, theme::FREE);
    ui.painter().rect_filled(track.with_max_x(knob.x), 2.0, theme::MUTED);
    ui.painter().circle_filled(knob, KNOB_RADIUS, theme::TEXT);
}
