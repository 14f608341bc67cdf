//! The clip from left to right: the playhead, the loop, the scan's flags and the trainers' failures.

use eframe::egui::{Pos2, Rangef, Rect, Response, Sense, Ui, vec2};
use motiondeck_shared::quality::Flag;
use motiondeck_shared::training::{HEAT_BINS, Tally};

use super::widgets::short;
use super::{probe, theme};
use crate::session::Session;

const KNOB_RADIUS: f32 = 7.0;
/// The narrowest mark, so that a flag of one frame can be seen and clicked.
const MIN_MARK_WIDTH: f32 = 6.0;
const MARK_HEIGHT: f32 = 5.0;

/// Maps frames to x on screen. The plots share the timeline's, so that they line up with it.
#[derive(Clone, Copy)]
pub struct TimeAxis {
    pub span: Rangef,
    pub last: u32,
}

impl TimeAxis {
    pub fn x(self, frame: f32) -> f32 {
        self.span.min + self.span.span() * (frame / self.last.max(1) as f32)
    }

    pub fn frame(self, x: f32) -> u32 {
        let t = f64::from((x - self.span.min) / self.span.span().max(1.0)).clamp(0.0, 1.0);
        (t * f64::from(self.last)).round() as u32
    }

    fn stretch(self, frames: [u32; 2]) -> Rangef {
        let [left, right] = frames.map(|frame| self.x(frame as f32));
        Rangef::new(left, right).expand(0.5 * (MIN_MARK_WIDTH - (right - left)).max(0.0))
    }

    /// A press or a drag seeks, and a drag with Shift held sets the loop.
    pub fn scrub(self, ui: &Ui, response: &Response, session: &mut Session) {
        let Some(pointer) = response.interact_pointer_pos() else { return };
        let Some(player) = &mut session.player else { return };
        let frame = self.frame(pointer.x);
        player.seek(frame);
        let (press, shift) = ui.input(|it| (it.pointer.press_origin(), it.modifiers.shift));
        if let Some(press) = press.filter(|_| shift) {
            let other = self.frame(press.x);
            session.view.range = Some([frame.min(other), frame.max(other)]);
        }
    }
}

pub fn show(ui: &Ui, rect: Rect, axis: TimeAxis, session: &mut Session) {
    let response = ui.interact(rect, ui.scope_id().with("timeline"), Sense::CLICK | Sense::DRAG);
    axis.scrub(ui, &response, session);
    let Some(player) = &mut session.player else { return };
    let painter = ui.painter();
    let middle = rect.center().y;
    let track = Rect::from_x_y_ranges(axis.span, middle - 2.0..=middle + 2.0);
    probe::mark(painter, "timeline", track);
    if let Some(range) = session.view.range {
        let looped = axis.stretch(range.map(|frame| frame.min(axis.last)));
        painter.rect_filled(Rect::from_x_y_ranges(looped, rect.y_range()), 3.0, theme::RAISED);
    }
    let below = track.translate(vec2(0.0, 10.0)).expand2(vec2(0.0, 1.0));
    heat(ui, below, &player.details.tally);

    let mut chosen = None;
    for (index, flag) in player.details.flags().enumerate() {
        let heights = middle - 8.0 - MARK_HEIGHT..=middle - 8.0;
        let mark = Rect::from_x_y_ranges(axis.stretch(flag.frames), heights);
        painter.rect_filled(mark, 1.5, theme::WARNING);
        probe::mark(painter, &format!("mark of {}", flag.fault.name()), mark);
        let response =
            ui.interact(mark.expand(2.0), ui.scope_id().with(("flag", index)), Sense::CLICK);
        let explain = |ui: &mut Ui| {
            let Flag { fault, subject, value, .. } = flag;
            ui.label(format!("{} of {subject}: {} {}", fault.name(), short(*value), fault.unit()));
        };
        chosen = response.on_hover_ui(explain).clicked().then_some(flag.worst_frame).or(chosen);
    }
    chosen.into_iter().for_each(|frame| player.seek(frame));

    let knob = Pos2::new(axis.x(player.frame() as f32), middle);
    painter.rect_filled(track, 2.0, theme::FREE);
    painter.rect_filled(track.with_max_x(knob.x), 2.0, theme::MUTED);
    painter.circle_filled(knob, KNOB_RADIUS, theme::TEXT);
}

/// Draws a strip that is brightest where the most episodes failed.
pub fn heat(ui: &Ui, strip: Rect, tally: &Tally) {
    let most = tally.heat.into_iter().max().unwrap_or(0);
    let width = strip.width() / HEAT_BINS as f32;
    for (bin, failures) in tally.heat.into_iter().enumerate().filter(|&(_, failures)| failures > 0)
    {
        let left = strip.left() + bin as f32 * width;
        let strength = 0.2 + 0.8 * f32::from(failures) / f32::from(most);
        let cell = strip.with_min_x(left).with_max_x(left + width);
        ui.painter().rect_filled(cell, 0.0, theme::FAILURE.gamma_multiply(strength));
    }
}
