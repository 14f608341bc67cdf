//! The panel at the right, and the tabs that open it.

mod faults;
mod memory;
mod robot;
mod training;

use eframe::egui::{Margin, Panel, Rect, ScrollArea, Ui, Vec2};
use motiondeck_shared::wire::Lane;

use super::theme;
use super::widgets::{self, Chip, ROW};
use crate::session::Session;

const WIDTH: f32 = 290.0;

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
    /// The first failures open their tab, once.
    has_seen_failures: bool,
}

impl Panels {
    pub fn toggle(&mut self, tab: Tab) {
        self.tab = (self.tab != Some(tab)).then_some(tab);
    }

    pub fn show(&mut self, ui: &mut Ui, session: &mut Session) {
        if !session.most_failed().is_empty()
            && !std::mem::replace(&mut self.has_seen_failures, true)
        {
            self.tab.get_or_insert(Tab::Training);
        }
        session.monitor.is_watched = self.tab == Some(Tab::Memory);
        let Some(tab) = self.tab else { return };
        let panel =
            Panel::right("tab").resizable(false).exact_size(WIDTH.min(0.6 * ui.available_width()));
        panel.frame(theme::panel().inner_margin(Margin::same(6))).show(ui, |ui| {
            ui.spacing_mut().item_spacing = Vec2::ZERO;
            let mut title = widgets::line(ui, ROW + 12.0).shrink2([8.0, 0.0].into());
            self.tab.take_if(|_| Chip::new("Hide").right(ui, &mut title).clicked());
            theme::TITLE.write_left(ui.painter(), &mut title, &format!("{tab:?}"));
            ScrollArea::vertical().id_salt(tab).auto_shrink(false).show(ui, |ui| match tab {
                Tab::Robot => robot::show(ui, session),
                Tab::Faults => faults::show(ui, session),
                Tab::Training => training::show(ui, session),
                Tab::Memory => memory::show(ui, &session.monitor),
            });
        });
    }

    /// Takes its room from the right of `row`, but leaves some for the clip's name.
    pub fn show_tabs(&mut self, ui: &Ui, row: &mut Rect, session: &Session) {
        let flags = session.on_screen(Lane::Main).and_then(|player| player.details.flags.as_ref());
        let mut room = row.with_min_x(row.left() + 100.0);
        self.shows_help ^= Chip::new("?").right(ui, &mut room).on_hover_text("Shortcuts").clicked();
        for (tab, name, count) in [
            (Tab::Memory, "Memory", 0),
            (Tab::Training, "Training", session.most_failed().len()),
            (Tab::Faults, "Faults", flags.map_or(0, |(_, flags)| flags.len())),
            (Tab::Robot, "Robot", 0),
        ] {
            let text = if count == 0 { name.into() } else { format!("{name}  {count}") };
            if Chip::new(&text).named(name).on(self.tab == Some(tab)).right(ui, &mut room).clicked()
            {
                self.toggle(tab);
            }
        }
        row.max.x = room.right();
    }
}
