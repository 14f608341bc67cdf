//! One repaint: keys, time, panels, the stage, and then the requests that all that calls for.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use eframe::egui::{self, CentralPanel, Panel, Ui};

use super::clip_list::ClipList;
use super::page::{self, Host, Page};
use super::panels::Panels;
use super::renderer::Renderer;
use super::socket::Socket;
use super::stage::Stage;
use super::{keys, memory_bar, probe, theme, transport};
use crate::session::Session;

const MIN_LIST_WIDTH: f32 = 140.0;
/// After a longer gap, as when the tab was hidden, playing carries on where it was.
const MAX_TICK_SECONDS: f64 = 0.5;
const CHORE_INTERVAL: Duration = Duration::from_millis(500);

pub struct App {
    session: Rc<RefCell<Session>>,
    socket: Socket,
    page: Page,
    clip_list: ClipList,
    panels: Panels,
    stage: Stage,
    /// When the last repaint was, if the clip was playing then.
    played_at: Option<f64>,
}

impl App {
    pub fn new(context: &eframe::CreationContext<'_>, host: Host) -> Result<Self, String> {
        let gpu = context.wgpu_render_state.clone().ok_or("wgpu did not start")?;
        let backend = match gpu.adapter.get_info().backend {
            wgpu::Backend::BrowserWebGpu => "webgpu",
            _ => "webgl2",
        };
        theme::install(&context.egui_ctx);
        let session = Rc::default();
        Ok(Self {
            socket: Socket::new(&session, &context.egui_ctx),
            page: Page::new(&session, &context.egui_ctx, host, backend),
            session,
            clip_list: ClipList::default(),
            panels: Panels::default(),
            stage: Stage::new(Renderer::new(gpu)),
            played_at: None,
        })
    }
}

impl eframe::App for App {
    fn ui(&mut self, ui: &mut Ui, _: &mut eframe::Frame) {
        let session = &mut *self.session.borrow_mut();
        let now = page::now();
        self.page.read_address(session);
        probe::begin_repaint();
        keys::press(ui.ctx(), session, &mut self.panels, &mut self.clip_list);
        session.tick(self.played_at.map_or(0.0, |then| (now - then).min(MAX_TICK_SECONDS)));

        let before = (session.address(), self.panels.tab);
        let list_width = (ui.available_width() / 4.0).clamp(MIN_LIST_WIDTH, 270.0);
        Panel::left("clips")
            .default_size(list_width)
            .size_range(MIN_LIST_WIDTH..=(0.4 * ui.available_width()).max(MIN_LIST_WIDTH))
            .frame(theme::panel())
            .show(ui, |ui| self.clip_list.show(ui, session));
        Panel::bottom("controls").resizable(false).frame(theme::panel()).show(ui, |ui| {
            transport::show(ui, session);
            memory_bar::show(ui, session);
        });
        self.panels.show(ui, session);
        CentralPanel::no_frame().show(ui, |ui| self.stage.show(ui, session, &mut self.panels));
        keys::show_help(ui.ctx(), &mut self.panels.shows_help);

        self.socket.service(session, now);
        self.page.update(session, now);
        if std::mem::take(&mut self.panels.wants_screenshot) {
            self.page.screenshot(session, self.stage.rect);
        }
        // A control may have changed what was drawn before it.
        let has_changed = before != (session.address(), self.panels.tab);
        probe::end_repaint(session.is_settled() && !has_changed);
        let playing = session.player.as_ref().is_some_and(|player| player.playing());
        self.played_at = playing.then_some(now);
        if playing || has_changed {
            ui.ctx().request_repaint();
        } else if session.has_chores(now) {
            ui.ctx().request_repaint_after(CHORE_INTERVAL);
        }
    }

    fn clear_color(&self, _: &egui::Visuals) -> [f32; 4] {
        theme::PANEL.to_normalized_gamma_f32()
    }
}
