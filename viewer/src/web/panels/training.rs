//! The clips in which the policy fails most.

use eframe::egui::Ui;
use motiondeck_shared::wire::Failing;

use crate::session::Session;
use crate::web::theme::{self, Pen};
use crate::web::{timeline, widgets};

const ADVICE: &str = "No failure has been reported. What a trainer gives to sampler.report shows \
                      here, and what it gives to deck.log_rollout plays as a ghost.";

pub fn show(ui: &mut Ui, session: &mut Session) {
    widgets::heading(ui, "Most failed");
    if session.most_failed().is_empty() {
        widgets::remark(ui, ADVICE);
    }
    let shown = session.picture().map(|picture| &picture.clip.info.name);
    let mut chosen = None;
    for failing in session.most_failed() {
        if show_failing(ui, failing, shown == Some(&failing.name)) {
            chosen = Some(failing.clone());
        }
    }
    if let Some(Failing { name, frame, .. }) = chosen {
        session.open(&name, Some(frame));
    }
}

/// Whether it was clicked.
fn show_failing(
    ui: &mut Ui,
    Failing { name, tally, frame, has_rollout }: &Failing,
    is_shown: bool,
) -> bool {
    let (rect, response) = widgets::item(ui, 54.0, is_shown);
    let (text, strip) = rect.shrink2([0.0, 5.0].into()).split_top_bottom_at_fraction(0.9);
    let (mut upper, mut lower) = text.split_top_bottom_at_fraction(0.5);
    Pen(14.0, theme::FAILURE).write_right(
        ui.painter(),
        &mut upper,
        &format!("{:.0}%", 100.0 * tally.rate()),
    );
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
