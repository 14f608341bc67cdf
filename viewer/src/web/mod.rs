//! The viewer in a browser. Each repaint handles keys, advances time, draws the panels and the
//! viewport, and then sends the requests that those call for.

mod clip_list;
mod keys;
mod memory;
mod page;
mod panels;
mod plots;
mod probe;
mod renderer;
mod scene;
mod theme;
mod timeline;
mod transport;
mod viewport;
mod widgets;

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use eframe::egui::{self, CentralPanel, Panel, Ui};
use wasm_bindgen::prelude::*;
use web_sys::HtmlCanvasElement;

use self::clip_list::ClipList;
use self::page::{Host, Viewer};
use self::panels::Panels;
use self::renderer::Renderer;
use self::viewport::Viewport;
use crate::session::Session;

const MIN_LIST_WIDTH: f32 = 140.0;
/// The most time that one repaint advances by, so that a tab which was hidden resumes where it was.
const MAX_TICK_SECONDS: f64 = 0.5;
const POLL_INTERVAL: Duration = Duration::from_millis(500);

/// Runs the viewer on `canvas`.
#[wasm_bindgen]
pub async fn start(canvas: HtmlCanvasElement, host: Host) -> Result<(), JsValue> {
    // eframe takes WebGPU if the browser gives an adapter for it, and WebGL2 otherwise.
    let create: eframe::AppCreator<'_> = Box::new(|context| Ok(Box::new(App::new(context, host)?)));
    let runner = eframe::WebRunner::new();
    runner.start(canvas.clone(), eframe::WebOptions::default(), create).await.map_err(|cause| {
        format!(
            "It needs WebGPU or WebGL2: turn on your browser's graphics acceleration, or try \
             another browser. ({})",
            cause.as_string().unwrap_or_default()
        )
    })?;
    // With the focus, the canvas takes keys without being clicked first.
    canvas.focus()
}

struct App {
    session: Rc<RefCell<Session>>,
    host: Host,
    clip_list: ClipList,
    panels: Panels,
    viewport: Viewport,
    /// When the last repaint was, if the clip was playing then.
    played_at: Option<f64>,
}

impl App {
    fn new(context: &eframe::CreationContext<'_>, host: Host) -> Result<Self, String> {
        let gpu = context.wgpu_render_state.clone().ok_or("wgpu did not start")?;
        let backend = match gpu.adapter.get_info().backend {
            wgpu::Backend::BrowserWebGpu => "webgpu",
            _ => "webgl2",
        };
        theme::install(&context.egui_ctx);
        let session = Rc::default();
        let context = context.egui_ctx.clone();
        host.attach(Viewer { session: Rc::clone(&session), context, backend });
        Ok(Self {
            host,
            session,
            clip_list: ClipList::default(),
            panels: Panels::default(),
            viewport: Viewport::new(Renderer::new(gpu)),
            played_at: None,
        })
    }
}

impl eframe::App for App {
    fn ui(&mut self, ui: &mut Ui, _: &mut eframe::Frame) {
        let session = &mut *self.session.borrow_mut();
        let now = page::now();
        // eframe repaints on `hashchange`.
        if let Some(hash) = self.host.take_address() {
            session.open_hash(&hash);
        }
        probe::LABELS.with_borrow_mut(Vec::clear);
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
            memory::show_bar(ui, session);
        });
        self.panels.show(ui, session);
        let show_viewport = |ui: &mut Ui| self.viewport.show(ui, session, &mut self.panels);
        let viewport = CentralPanel::no_frame().show(ui, show_viewport).inner;
        keys::show_help(ui.ctx(), &mut self.panels.shows_help);

        // A control may have changed what was drawn before it.
        let has_changed = before != (session.address(), self.panels.tab);
        page::update(&self.host, session, now, has_changed);
        if std::mem::take(&mut self.panels.wants_screenshot) {
            page::screenshot(&self.host, session, viewport * ui.pixels_per_point());
        }
        let playing = session.player.as_ref().is_some_and(|player| player.playing);
        self.played_at = playing.then_some(now);
        if playing || has_changed {
            ui.ctx().request_repaint();
        } else if session.needs_polling(now) {
            ui.ctx().request_repaint_after(POLL_INTERVAL);
        }
    }

    fn clear_color(&self, _: &egui::Visuals) -> [f32; 4] {
        theme::PANEL.to_normalized_gamma_f32()
    }
}
