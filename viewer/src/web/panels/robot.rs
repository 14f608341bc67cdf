//! The values of the selected body, and every joint and body, each a click from its plot.

use eframe::egui::{Rect, Ui};
use motiondeck_shared::field::Field;
use motiondeck_shared::skeleton::{Dof, Joint};
use motiondeck_shared::wire::Curve;

use crate::player::Picture;
use crate::session::Session;
use crate::view::View;
use crate::web::{theme, widgets};

const LINE: f32 = 24.0;
const BODY_VALUES: [(&str, Field); 4] = [
    ("position, m", Field::BodyPos),
    ("rotation, xyzw", Field::BodyRot),
    ("velocity, m/s", Field::BodyVel),
    ("spin, rad/s", Field::BodyAngVel),
];

pub fn show(ui: &mut Ui, session: &mut Session) {
    let Some(picture) = session.picture().cloned() else { return };
    let skeleton = &picture.clip.skeleton;
    let view = &mut session.view;
    let selected = skeleton.body_names().position(|name| Some(name) == view.body.as_deref());
    match selected {
        Some(body) => show_body(ui, &picture, body, view),
        None => widgets::remark(ui, "Click a body for its values, or a line for its plot."),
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
    let title = widgets::line(ui, 34.0).shrink2([8.0, 0.0].into());
    theme::Pen(16.0, theme::HELD).write_name(ui.painter(), title, &bodies[index].name);
    for (label, field) in BODY_VALUES {
        let values: Vec<_> =
            state.values(field, index).iter().map(|it| format!("{it:.3}")).collect();
        let row = plottable(ui, field, &bodies[index].name, view);
        widgets::write_fact(ui, row, label, &values.join("  "));
    }
    let dofs_of = |body: usize| bodies[body].joints.iter().flat_map(Joint::dofs);
    let first = (0..index).flat_map(dofs_of).count();
    dofs_of(index)
        .zip(&state.dof_pos[first..])
        .for_each(|(dof, &value)| show_dof(ui, dof, value, view));
}

/// With a gauge from one limit to the other, which changes colour beyond them.
fn show_dof(ui: &mut Ui, dof: &Dof, value: f32, view: &mut View) {
    let row = plottable(ui, Field::DofPos, &dof.name, view);
    widgets::write_fact(ui, row, &dof.name, &format!("{value:.3}"));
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
