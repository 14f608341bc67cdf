//! A joint or a body against time, and a rollout's error, lined up with the timeline.

use eframe::egui::{Align2, Color32, Pos2, Rangef, Rect, Sense, Shape, Stroke, Ui, remap, vec2};
use motiondeck_shared::field::{Field, Subject, form};
use motiondeck_shared::wire::{Curve, Lane, Series};

use super::probe;
use super::theme::{self, Pen};
use super::timeline::TimeAxis;
use super::widgets::{self, Chip, ROW, short};
use crate::player::{Picture, Player, subject_of};
use crate::session::Session;

const HEIGHT: f32 = 3.0 * ROW + 6.0;
const OF_DOFS: [(&str, Field); 2] = [("Value", Field::DofPos), ("Rate", Field::DofVel)];
const OF_BODIES: [(&str, Field); 4] = [
    ("Pos", Field::BodyPos),
    ("Rot", Field::BodyRot),
    ("Vel", Field::BodyVel),
    ("Spin", Field::BodyAngVel),
];

pub fn show(ui: &mut Ui, axis: TimeAxis, session: &mut Session) {
    if session.player.as_ref().is_some_and(|player| player.details.rollout.is_some()) {
        let mut legend = plot(ui, axis, &Curve::TrackingError, session);
        legend.set_height(ROW);
        theme::BODY.write_left(ui.painter(), &mut legend, "Tracking error, m");
    }
    let Some(Curve::Of(field, name)) = session.view.plot.clone() else { return };
    let legend = plot(ui, axis, &Curve::Of(field, name.clone()), session);
    let mut row = legend.with_max_y(legend.top() + ROW);
    theme::BODY.write_name(ui.painter(), row, &name);
    row = row.translate(vec2(0.0, ROW));
    for &(label, offer) in if form(field).0 == Subject::Dofs { &OF_DOFS[..] } else { &OF_BODIES } {
        if Chip::new(label).on(offer == field).left(ui, &mut row).clicked() {
            session.view.plot = Some(Curve::Of(offer, name.clone()));
        }
    }
    row = legend.with_min_y(row.bottom()).with_max_y(row.bottom() + ROW);
    if Chip::new("Close").left(ui, &mut row).clicked() {
        session.view.plot = None;
    }
}

/// Draws a plot and the values at the playhead. Returns the room to the left, for a legend.
fn plot(ui: &mut Ui, axis: TimeAxis, curve: &Curve, session: &mut Session) -> Rect {
    let whole = widgets::line(ui, HEIGHT).shrink2(vec2(0.0, 2.0));
    let area = Rect::from_x_y_ranges(axis.span, whole.y_range());
    let label = if *curve == Curve::TrackingError { "error plot" } else { "plot" };
    let response = ui.interact(area, ui.scope_id().with(label), Sense::CLICK | Sense::DRAG);
    axis.scrub(ui, &response, session);
    ui.painter().rect_filled(area, 4.0, theme::HOVERED);
    probe::mark(ui.painter(), label, area);
    if let Some(picture) = session.on_screen(Lane::Main).and(session.picture()) {
        draw(ui, area, axis, curve, session);
        let x = axis.x(picture.frame as f32);
        ui.painter().vline(x, area.y_range(), Stroke::new(1.0, theme::TEXT));
        write_values(ui, whole.with_min_x(area.right() + 14.0), curve, picture);
    }
    whole.with_max_x(area.left() - 8.0)
}

fn draw(ui: &Ui, area: Rect, axis: TimeAxis, curve: &Curve, session: &Session) {
    let Some(player) = session.on_screen(Lane::Main) else { return };
    let other = session.on_screen(Lane::Other).filter(|_| *curve != Curve::TrackingError);
    let painter = ui.painter_at(area);
    let skeleton = &player.clip.skeleton;
    let subject = subject_of(curve, skeleton);
    if subject.is_none() && *curve != Curve::TrackingError {
        let text = "This robot has no part of that name";
        theme::SMALL.write(&painter, area, Align2::CENTER_CENTER, text);
        return;
    }
    let Some(series) = player.details.series(curve) else { return };
    let pace = |other: &Player| player.clip.info.fps / other.clip.info.fps;
    let other = other.and_then(|it| Some((&**it.details.series(curve)?, pace(it))));
    let limits = match curve {
        Curve::Of(Field::DofPos, _) => subject.and_then(|dof| skeleton.dofs().nth(dof)?.range),
        _ => None,
    };
    let all = [&**series].into_iter().chain(other.map(|(series, _)| series));
    let values = all.flat_map(|series| series.lines.iter().flatten().flatten());
    let floor = (*curve == Curve::TrackingError).then_some(&0.0);
    let extent = extent(values.chain(limits.iter().flatten()).chain(floor));
    let y = |value: f32| remap(value, extent, area.y_range().shrink(6.0).flipped());

    for limit in limits.into_iter().flatten() {
        let ends = [area.left(), area.right()].map(|x| Pos2::new(x, y(limit)));
        painter.extend(Shape::dashed_line(&ends, Stroke::new(1.0, theme::WARNING), 5.0, 4.0));
        let mut row = Rect::from_x_y_ranges(area.x_range().shrink(4.0), inside(area, y(limit)));
        let label = format!("limit {}", short(limit));
        Pen(11.0, theme::WARNING).write_right(&painter, &mut row, &label);
    }
    for value in [extent.min, extent.max] {
        let mut row = Rect::from_x_y_ranges(area.x_range().shrink(4.0), inside(area, y(value)));
        Pen(11.0, theme::MUTED).write_left(&painter, &mut row, &short(value));
    }
    let trace = |series: &Series, frames_per_frame: f64, colour: &dyn Fn(usize) -> Color32| {
        let x = |bin: u32| {
            axis.x((series.start + bin * series.frames_per_bin) as f32 * frames_per_frame as f32)
        };
        // Drawn in reverse, so that the first component is on top.
        for (component, line) in series.lines.iter().enumerate().rev() {
            let points =
                (0..).zip(line).flat_map(|(bin, ends)| ends.map(|it| Pos2::new(x(bin), y(it))));
            let mut points: Vec<Pos2> = points.collect();
            points.dedup();
            painter.add(Shape::line(points, Stroke::new(1.5, colour(component))));
        }
    };
    if let Some((series, scale)) = other {
        trace(series, scale, &|_| theme::OTHER.gamma_multiply(0.7));
    }
    trace(series, 1.0, &|component| component_of(curve, component).1);
}

fn write_values(ui: &Ui, column: Rect, curve: &Curve, Picture { clip, state, .. }: &Picture) {
    let values: Vec<f32> = match (curve, subject_of(curve, &clip.skeleton), &state.ghost) {
        (Curve::TrackingError, _, Some(ghost)) => state.pose.distances(ghost).into(),
        (Curve::Of(field, _), Some(at), _) => state.values(*field, at),
        _ => return,
    };
    let mut row = column.with_max_y(column.top() + 19.0);
    for (component, value) in values.into_iter().enumerate() {
        let (name, colour) = component_of(curve, component);
        let label = format!("{name} {value:.3}");
        Pen(13.0, colour).write_left(ui.painter(), &mut { row }, label.trim());
        row = row.translate(vec2(0.0, row.height()));
    }
}

fn component_of(curve: &Curve, index: usize) -> (&'static str, Color32) {
    match curve {
        Curve::TrackingError => [("mean", theme::FAILURE), ("worst body", theme::MUTED)][index % 2],
        Curve::Of(field, _) if form(*field).0 == Subject::Dofs => ("", theme::TEXT),
        Curve::Of(..) => (["x", "y", "z", "w"][index % 4], theme::AXES[index % 4]),
    }
}

/// The range of `values`, widened if need be so that it is never empty.
fn extent<'a>(values: impl Iterator<Item = &'a f32>) -> Rangef {
    let (low, high) =
        values.fold((f32::MAX, f32::MIN), |(low, high), &it| (low.min(it), high.max(it)));
    let extent = if low <= high { Rangef::new(low, high) } else { Rangef::point(0.0) };
    extent.expand((0.01 - extent.span()).max(0.0) / 2.0)
}

/// Room for a label beside a line, on the side towards the plot's middle.
fn inside(area: Rect, y: f32) -> Rangef {
    if y < area.center().y { Rangef::new(y, y + 14.0) } else { Rangef::new(y - 14.0, y) }
}
