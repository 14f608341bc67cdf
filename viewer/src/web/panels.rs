//! The panel at the right, the buttons that open it, and its Robot, Faults and Training tabs.

use eframe::egui::{Margin, Panel, Rect, ScrollArea, Ui, Vec2};
use motiondeck_shared::field::Field;
use motiondeck_shared::quality::{Fault, Flag, Thresholds};
use motiondeck_shared::skeleton::{Dof, Joint};
use motiondeck_shared::wire::{Curve, Failing, Lane};

use super::theme::{self, Pen};
use super::widgets::{self, Chip, ROW, short};
use super::{memory, timeline};
use crate::player::Picture;
use crate::session::Session;
use crate::view::View;

const WIDTH: f32 = 290.0;
const LINE: f32 = 24.0;
const BODY_VALUES: [(&str, Field); 4] = [
    ("position, m", Field::BodyPos),
    ("rotation, xyzw", Field::BodyRot),
    ("velocity, m/s", Field::BodyVel),
    ("spin, rad/s", Field::BodyAngVel),
];
const NO_FAILURES: &str = "No failure has been reported. What a trainer gives to sampler.report \
                           shows here, and what it gives to deck.log_rollout plays as a ghost.";

#[derive(Clone, Copy, Debug, Hash, PartialEq)]
pub enum Tab {
    Robot,
    Faults,
    Training,
    Memory,
}

#[derive(Default)]
pub struct Panels {
    pub tab: Option<Tab>,
    pub shows_help: bool,
    pub wants_screenshot: bool,
    /// Whether the Training tab has opened by itself, which it does once, at the first failure.
    has_seen_failures: bool,
}

impl Panels {
    pub fn toggle(&mut self, tab: Tab) {
        self.tab = (self.tab != Some(tab)).then_some(tab);
    }

    pub fn show(&mut self, ui: &mut Ui, session: &mut Session) {
        if !self.has_seen_failures && !session.most_failed.is_empty() {
            self.has_seen_failures = true;
            self.tab.get_or_insert(Tab::Training);
        }
        session.monitor.is_watched = self.tab == Some(Tab::Memory);
        let Some(tab) = self.tab else { return };
        let panel =
            Panel::right("tab").resizable(false).exact_size(WIDTH.min(0.6 * ui.available_width()));
        panel.frame(theme::panel().inner_margin(Margin::same(6))).show(ui, |ui| {
            ui.spacing_mut().item_spacing = Vec2::ZERO;
            let mut title = widgets::padded_line(ui, ROW + 12.0);
            self.tab.take_if(|_| Chip::new("Hide").right(ui, &mut title).clicked());
            theme::TITLE.write_left(ui.painter(), &mut title, &format!("{tab:?}"));
            ScrollArea::vertical().id_salt(tab).auto_shrink(false).show(ui, |ui| match tab {
                Tab::Robot => robot_tab(ui, session),
                Tab::Faults => faults_tab(ui, session),
                Tab::Training => training_tab(ui, session),
                Tab::Memory => memory::show_tab(ui, &session.monitor),
            });
        });
    }

    /// Draws the tabs' buttons at the right of `row`, leaving some room for the clip's name.
    pub fn show_tabs(&mut self, ui: &Ui, row: &mut Rect, session: &Session) {
        let flags = session.on_screen(Lane::Main).map_or(0, |it| it.details.flags().count());
        let mut room = row.with_min_x(row.left() + 100.0);
        self.shows_help ^= Chip::new("?").right(ui, &mut room).on_hover_text("Shortcuts").clicked();
        let failing = session.most_failed.len();
        for (tab, count) in
            [(Tab::Memory, 0), (Tab::Training, failing), (Tab::Faults, flags), (Tab::Robot, 0)]
        {
            let text = if count == 0 { format!("{tab:?}") } else { format!("{tab:?}  {count}") };
            if Chip::new(&text).on(self.tab == Some(tab)).right(ui, &mut room).clicked() {
                self.toggle(tab);
            }
        }
        row.max.x = room.right();
    }
}

/// The selected body's values, and every joint and body. A click on a line plots it.
fn robot_tab(ui: &mut Ui, session: &mut Session) {
    let Some(picture) = session.picture().cloned() else { return };
    let skeleton = &picture.clip.skeleton;
    let view = &mut session.view;
    let selected = view.selected_body(skeleton);
    match selected {
        Some(body) => show_body(ui, &picture, body, view),
        None => widgets::paragraph(ui, "Click a body for its values, or a line for its plot."),
    }
    widgets::heading(ui, "Joints");
    for (dof, &value) in skeleton.dofs().zip(&picture.state.dof_pos) {
        show_dof(ui, dof, value, view);
    }
    widgets::heading(ui, "Bodies");
    for (index, name) in skeleton.body_names().enumerate() {
        let (row, response) = widgets::item(ui, LINE, selected == Some(index));
        theme::SMALL.write_name(ui.painter(), row, name);
        if response.clicked() {
            view.body = Some(name.into());
            view.plot = Some(Curve::Of(Field::BodyPos, name.into()));
        }
    }
}

fn show_body(ui: &mut Ui, Picture { clip, state, .. }: &Picture, index: usize, view: &mut View) {
    let bodies = clip.skeleton.bodies();
    let title = widgets::padded_line(ui, 34.0);
    theme::Pen(16.0, theme::HELD).write_name(ui.painter(), title, &bodies[index].name);
    for (label, field) in BODY_VALUES {
        let values: Vec<_> =
            state.values(field, index).iter().map(|it| format!("{it:.3}")).collect();
        let row = plottable(ui, field, &bodies[index].name, view);
        widgets::write_property(ui, row, label, &values.join("  "));
    }
    let dofs_of = |body: usize| bodies[body].joints.iter().flat_map(Joint::dofs);
    let first = (0..index).flat_map(dofs_of).count();
    dofs_of(index)
        .zip(&state.dof_pos[first..])
        .for_each(|(dof, &value)| show_dof(ui, dof, value, view));
}

/// Shows a dof's value, and a gauge between its limits whose mark changes colour beyond them.
fn show_dof(ui: &mut Ui, dof: &Dof, value: f32, view: &mut View) {
    let row = plottable(ui, Field::DofPos, &dof.name, view);
    widgets::write_property(ui, row, &dof.name, &format!("{value:.3}"));
    let Some([low, high]) = dof.range else { return };
    let gauge = row.with_min_y(row.bottom() - 3.0).with_max_y(row.bottom() - 1.0);
    let x = gauge.left() + gauge.width() * ((value - low) / (high - low).max(1e-6)).clamp(0.0, 1.0);
    let is_within = (low - 1e-3..=high + 1e-3).contains(&value);
    ui.painter().rect_filled(gauge, 1.0, theme::RAISED);
    let mark = Rect::from_x_y_ranges(x - 4.0..=x + 4.0, gauge.y_range());
    ui.painter().rect_filled(mark, 1.0, if is_within { theme::MUTED } else { theme::WARNING });
}

/// A line that plots its value when clicked, or closes that plot.
fn plottable(ui: &mut Ui, field: Field, name: &str, view: &mut View) -> Rect {
    let is_plotted =
        matches!(&view.plot, Some(Curve::Of(of, plotted)) if *of == field && plotted == name);
    let (row, response) = widgets::item(ui, LINE, is_plotted);
    if response.clicked() {
        view.plot = (!is_plotted).then(|| Curve::Of(field, name.into()));
    }
    row
}

/// What the scan found in the clip, and the scan's thresholds.
fn faults_tab(ui: &mut Ui, session: &mut Session) {
    widgets::heading(ui, "Flags in this clip");
    let mut chosen = None;
    if let (Some(player), Some(picture)) = (session.on_screen(Lane::Main), session.picture()) {
        match &player.details.scan {
            None => widgets::paragraph(ui, "Scanning…"),
            Some((_, None)) => widgets::paragraph(ui, "The scan failed."),
            Some((_, Some(flags))) if flags.is_empty() => widgets::paragraph(ui, "None."),
            Some((_, Some(flags))) => {
                for flag in flags {
                    if show_flag(ui, flag, picture.frame) {
                        chosen = Some(flag.worst_frame);
                    }
                }
            }
        }
    }
    if let (Some(frame), Some(player)) = (chosen, &mut session.player) {
        player.seek(frame);
    }

    widgets::heading(ui, "Thresholds");
    let thresholds = &mut session.catalog.selection.thresholds;
    for fault in Fault::ALL {
        let mut value = thresholds[fault].into();
        widgets::number(ui, fault.name(), &mut value, 0.001..=1e6, fault.unit());
        thresholds[fault] = value as f32;
    }
    let mut row = widgets::padded_line(ui, ROW + 8.0);
    if *thresholds != Thresholds::default() && Chip::new("Defaults").right(ui, &mut row).clicked() {
        *thresholds = Thresholds::default();
    }
}

/// Shows one flag, and returns whether it was clicked.
fn show_flag(ui: &mut Ui, flag: &Flag, frame: u32) -> bool {
    let [first, last] = flag.frames;
    let (rect, response) = widgets::item(ui, 46.0, (first..=last).contains(&frame));
    let (mut upper, mut lower) = rect.shrink2([0.0, 4.0].into()).split_top_bottom_at_fraction(0.5);
    let frames =
        if first == last { format!("frame {first}") } else { format!("frames {first} to {last}") };
    theme::SMALL.write_right(ui.painter(), &mut upper, &frames);
    Pen(14.0, theme::WARNING).write_left(ui.painter(), &mut upper, flag.fault.name());
    let against = format!("{} > {} {}", short(flag.value), flag.threshold, flag.fault.unit());
    Pen(13.0, theme::TEXT).write_right(ui.painter(), &mut lower, &against);
    theme::SMALL.write_name(ui.painter(), lower, &flag.subject);
    // The row seldom has room for the names of two bodies.
    let advice = flag.repair.map(|repair| format!("\n--repair {} mends it", repair.name()));
    response.on_hover_text(flag.subject.clone() + &advice.unwrap_or_default()).clicked()
}

/// The clips in which the policy fails most.
fn training_tab(ui: &mut Ui, session: &mut Session) {
    widgets::heading(ui, "Most failed");
    if session.most_failed.is_empty() {
        widgets::paragraph(ui, NO_FAILURES);
    }
    for failing in session.most_failed.clone() {
        let is_shown = session.picture().is_some_and(|it| it.clip.info.name == failing.name);
        if show_failing(ui, &failing, is_shown) {
            session.open(&failing.name, Some(failing.frame));
        }
    }
}

/// Shows one clip's failures, and returns whether it was clicked.
fn show_failing(ui: &mut Ui, failing: &Failing, is_shown: bool) -> bool {
    let Failing { name, tally, frame, has_rollout } = failing;
    let (rect, response) = widgets::item(ui, 54.0, is_shown);
    let (text, strip) = rect.shrink2([0.0, 5.0].into()).split_top_bottom_at_fraction(0.9);
    let (mut upper, mut lower) = text.split_top_bottom_at_fraction(0.5);
    let rate = format!("{:.0}%", 100.0 * tally.rate());
    Pen(14.0, theme::FAILURE).write_right(ui.painter(), &mut upper, &rate);
    theme::BODY.write_name(ui.painter(), upper, name);
    if *has_rollout {
        theme::SMALL.write_right(ui.painter(), &mut lower, "rollout");
    }
    let count = format!("{} of {}; see frame {frame}", tally.failures(), tally.episodes);
    theme::SMALL.write_left(ui.painter(), &mut lower, &count);
    ui.painter().rect_filled(strip, 0.0, theme::FREE);
    timeline::heat(ui, strip, tally);
    response.clicked()
}
