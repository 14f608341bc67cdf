//! What the scan found in the clip, and the thresholds that it goes by.

use eframe::egui::Ui;
use motiondeck_shared::quality::{Fault, Flag, Thresholds};
use motiondeck_shared::wire::Lane;

use crate::session::Session;
use crate::web::theme::{self, Pen};
use crate::web::widgets::{self, Chip, ROW, short};

pub fn show(ui: &mut Ui, session: &mut Session) {
    widgets::heading(ui, "Flags in this clip");
    let mut chosen = None;
    if let (Some(player), Some(picture)) = (session.on_screen(Lane::Main), session.picture()) {
        match &player.details.flags {
            None => widgets::remark(ui, "Scanning…"),
            Some(_) if player.details.scan_has_failed => widgets::remark(ui, "The scan failed."),
            Some((_, flags)) if flags.is_empty() => widgets::remark(ui, "None."),
            Some((_, flags)) => {
                for flag in flags {
                    chosen =
                        show_flag(ui, flag, picture.frame).then_some(flag.worst_frame).or(chosen);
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
    let mut row = widgets::line(ui, ROW + 8.0).shrink2([8.0, 0.0].into());
    if *thresholds != Thresholds::default() && Chip::new("Defaults").right(ui, &mut row).clicked() {
        *thresholds = Thresholds::default();
    }
}

/// Whether it was clicked.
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
    response.clicked()
}
