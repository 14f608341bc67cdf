//! The words and buttons at the stage's edges.

use eframe::egui::{Rect, Ui, vec2};
use glam::Vec3;

use crate::camera::Preset;
use crate::session::Session;
use crate::view::Aid;
use crate::web::panels::Panels;
use crate::web::theme::{self, Pen};
use crate::web::widgets::{Chip, ROW};

const PRESETS: [(&str, Preset); 3] =
    [("Front", Preset::Front), ("Side", Preset::Side), ("Top", Preset::Top)];

pub fn show(ui: &Ui, stage: Rect, session: &mut Session, panels: &mut Panels) {
    let rect = stage.shrink2(vec2(14.0, 12.0));
    let line = |top: f32| rect.with_min_y(top).with_max_y(top + ROW);
    let mut top = line(rect.top());
    panels.show_tabs(ui, &mut top, session);
    let Some(clip) = session.picture().map(|picture| picture.clip.clone()) else { return };
    theme::TITLE.write_name(ui.painter(), top, &clip.info.name);
    let fps = (clip.info.fps * 100.0).round() / 100.0;
    let skeleton = &clip.skeleton;
    let facts = format!("{}  ·  {} bodies  ·  {fps} fps", skeleton.name(), skeleton.bodies().len());
    let mut facts_row = line(rect.top() + ROW);
    theme::SMALL.write_left(ui.painter(), &mut facts_row, &facts);
    if session.picture().is_some_and(|picture| picture.state.ghost.is_some()) {
        theme::dot(ui.painter(), &mut facts_row, theme::FAILURE);
        theme::SMALL.write_left(ui.painter(), &mut facts_row, "rollout");
    }
    comparison(ui, line(rect.top() + 2.0 * ROW), session);
    toolbar(ui, line(rect.bottom() - ROW), session, panels);
}

/// Moves the camera to a side of the robot.
pub fn go_to(session: &mut Session, preset: Preset) {
    let Some(picture) = session.picture() else { return };
    let forward: Vec3 = picture.clip.figure.forward(&picture.state.pose);
    session.view.orbit = preset.orbit(forward.truncate().to_angle());
}

fn comparison(ui: &Ui, mut row: Rect, session: &mut Session) {
    let Some(other) = session.other_picture().map(|other| other.clip.clone()) else { return };
    let view = &mut session.view;
    for (name, is_apart) in [("Overlaid", false), ("Side by side", true)] {
        if Chip::new(name).on(view.side_by_side == is_apart).left(ui, &mut row).clicked() {
            view.side_by_side = is_apart;
        }
    }
    if Chip::new("Stop").left(ui, &mut row).clicked() {
        view.versus = None;
    }
    Pen(14.0, theme::OTHER).write_name(
        ui.painter(),
        row.with_min_x(row.left() + 4.0),
        &other.info.name,
    );
}

fn toolbar(ui: &Ui, mut row: Rect, session: &mut Session, panels: &mut Panels) {
    for aid in Aid::ALL {
        let name = aid.name()[..1].to_uppercase() + &aid.name()[1..];
        if Chip::new(&name).on(session.view.aids.contains(&aid)).left(ui, &mut row).clicked() {
            session.view.toggle(aid);
        }
    }
    panels.wants_screenshot |= Chip::new("Screenshot").right(ui, &mut row).clicked();
    session.view.follows ^=
        Chip::new("Follow").on(session.view.follows).right(ui, &mut row).clicked();
    for (name, preset) in PRESETS.into_iter().rev() {
        if Chip::new(name).right(ui, &mut row).clicked() {
            go_to(session, preset);
        }
    }
}
