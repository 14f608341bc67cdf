//! Keyboard shortcuts, and the dialog that lists them.

use eframe::egui::{Context, Event, Id, Key, Modal};

use super::clip_list::{self, ClipList};
use super::panels::{Panels, Tab};
use super::widgets::{self, ROW};
use super::{theme, transport, viewport};
use crate::camera::Orbit;
use crate::session::Session;
use crate::view::Overlay;

const LONG_STEP_FRAMES: i32 = 10;
const HELP: [(&str, &str); 15] = [
    ("Play or pause", "Space"),
    ("Step a frame; ten", "Left, Right; with Shift"),
    ("First frame, last frame", "Home, End"),
    ("Previous clip, next clip", "Up, Down"),
    ("Slower, faster", "[  ]"),
    ("Loop from here, to here; on or off", "I, O; L"),
    ("Next flag of the scan", "N"),
    ("Axes, trail, velocities, contacts, bones", "A, T, V, C, B"),
    ("Front, side, top; reset the camera", "1, 2, 3; 0"),
    ("Follow the robot", "F"),
    ("Robot, faults, training, memory", "R, Q, E, M"),
    ("Search; screenshot", "/; S"),
    ("Orbit; zoom", "Drag; scroll"),
    ("A body's name and values", "Click it"),
    ("This list", "? or H"),
];

/// Handles every key that was pressed since the last repaint.
pub fn press(context: &Context, session: &mut Session, panels: &mut Panels, list: &mut ClipList) {
    if context.text_edit_focused() {
        return;
    }
    for event in context.input(|input| input.events.clone()) {
        let Event::Key { key, pressed: true, repeat, modifiers, .. } = event else { continue };
        // Shortcuts with these modifiers belong to the browser.
        if modifiers.command || modifiers.ctrl || modifiers.alt {
            continue;
        }
        let step = if modifiers.shift { LONG_STEP_FRAMES } else { 1 };
        match (key, &mut session.player) {
            (Key::ArrowLeft, Some(player)) => player.step(-step),
            (Key::ArrowRight, Some(player)) => player.step(step),
            (Key::ArrowUp, _) => clip_list::open_neighbour(session, -1),
            (Key::ArrowDown, _) => clip_list::open_neighbour(session, 1),
            _ if repeat => {}
            (Key::Slash, _) if !modifiers.shift => list.wants_focus = true,
            _ => press_once(key, session, panels),
        }
    }
}

fn press_once(key: Key, session: &mut Session, panels: &mut Panels) {
    let view = &mut session.view;
    match (key, &mut session.player) {
        (Key::Space, Some(player)) => player.toggle(),
        (Key::Home, Some(player)) => player.seek(0),
        (Key::End, Some(player)) => player.seek(u32::MAX),
        (Key::N, Some(player)) => {
            let worst = player.details.flags().map(|flag| flag.worst_frame);
            let next = worst.min_by_key(|&frame| (frame <= player.frame(), frame));
            next.into_iter().for_each(|frame| player.seek(frame));
        }
        (Key::I, Some(player)) => view.loop_from(player.frame(), player.last_frame()),
        (Key::O, Some(player)) => view.loop_to(player.frame()),
        (Key::L, _) => transport::toggle_loop(session),
        (Key::OpenBracket | Key::CloseBracket, _) => view.change_speed(key == Key::CloseBracket),
        (Key::A, _) => view.toggle(Overlay::Axes),
        (Key::T, _) => view.toggle(Overlay::Trail),
        (Key::V, _) => view.toggle(Overlay::Velocities),
        (Key::C, _) => view.toggle(Overlay::Contacts),
        (Key::B, _) => view.toggle(Overlay::Bones),
        (Key::F, _) => view.follows ^= true,
        (Key::Num0, _) => view.orbit = Orbit::default(),
        (Key::Num1, _) => viewport::go_to(session, Orbit::FRONT),
        (Key::Num2, _) => viewport::go_to(session, Orbit::SIDE),
        (Key::Num3, _) => viewport::go_to(session, Orbit::TOP),
        (Key::R, _) => panels.toggle(Tab::Robot),
        (Key::Q, _) => panels.toggle(Tab::Faults),
        (Key::E, _) => panels.toggle(Tab::Training),
        (Key::M, _) => panels.toggle(Tab::Memory),
        (Key::S, _) => panels.wants_screenshot = true,
        (Key::H | Key::Questionmark | Key::Slash, _) => panels.shows_help ^= true,
        _ => {}
    }
}

pub fn show_help(context: &Context, is_open: &mut bool) {
    if !*is_open {
        return;
    }
    let modal = Modal::new(Id::unique("help")).frame(theme::popup(10.0, 14));
    let shown = modal.show(context, |ui| {
        ui.set_width(400.0);
        ui.spacing_mut().item_spacing.y = 0.0;
        let mut title = widgets::padded_line(ui, ROW + 6.0);
        theme::TITLE.write_left(ui.painter(), &mut title, "Shortcuts");
        HELP.into_iter().for_each(|(what, how)| widgets::property(ui, what, how));
    });
    *is_open = !shown.should_close();
}
