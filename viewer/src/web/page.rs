//! The page around the canvas: its address, its notice, its downloads and `window.motiondeck`.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use eframe::egui::{Context, Rect};
use wasm_bindgen::prelude::*;
use web_sys::Window;
use web_sys::js_sys::{JSON, Object, Reflect};

use super::probe;
use crate::address::Address;
use crate::session::Session;

/// Browsers refuse more than about ten changes of address a second.
const ADDRESS_INTERVAL: Duration = Duration::from_millis(125);

#[wasm_bindgen]
extern "C" {
    /// What index.html does for the viewer.
    pub type Host;

    #[wasm_bindgen(method)]
    fn notify(this: &Host, notice: &str);
    #[wasm_bindgen(method)]
    fn save(this: &Host, file: &str, text: &str);
    /// Saves a rectangle of the current repaint as a PNG.
    #[wasm_bindgen(method)]
    fn screenshot(this: &Host, file: &str, left: f32, top: f32, width: f32, height: f32);
}

pub fn window() -> Window {
    web_sys::window().expect("the viewer runs in a page")
}

/// Seconds since the page opened.
pub fn now() -> f64 {
    window().performance().map_or(0.0, |clock| clock.now() / 1e3)
}

/// Asks for one repaint, where `request_repaint` would make two.
pub fn wake(context: &Context) {
    context.request_repaint_after(Duration::from_nanos(1));
}

pub struct Page {
    context: Context,
    host: Host,
    /// `window.motiondeck`, until there is something for it to report.
    unpublished: Option<Object>,
    /// The address as last read or written.
    hash: Option<String>,
    /// The view last written. An address that was refused stays up, to be corrected, until the
    /// view changes.
    written: Option<Address>,
    written_at: f64,
}

impl Page {
    pub fn new(
        session: &Rc<RefCell<Session>>,
        context: &Context,
        host: Host,
        backend: &'static str,
    ) -> Self {
        let session = Rc::clone(session);
        let state = Closure::<dyn Fn() -> _>::new(move || state(&session.borrow(), backend));
        let api = Object::new();
        let _ = Reflect::set(&api, &"state".into(), &state.into_js_value());
        let screen = Closure::<dyn Fn() -> _>::new(|| JSON::parse(&probe::report().to_string()));
        let _ = Reflect::set(&api, &"_screen".into(), &screen.into_js_value());
        Self {
            context: context.clone(),
            host,
            unpublished: Some(api),
            hash: None,
            written: None,
            written_at: f64::NEG_INFINITY,
        }
    }

    /// Follows the address if someone else has changed it. eframe repaints on `hashchange`.
    pub fn read_address(&mut self, session: &mut Session) {
        let hash = window().location().hash().unwrap_or_default();
        if self.hash.as_ref() != Some(&hash) {
            session.open_hash(&hash);
            self.hash = Some(hash);
        }
    }

    /// Brings the page up to date with a repaint.
    pub fn update(&mut self, session: &mut Session, now: f64) {
        if let Some(manifest) = session.manifest.take() {
            self.host.save("selection.yaml", &manifest);
        }
        let notice = session.notice().unwrap_or_default();
        self.host.notify(notice);
        let settled = session.picture().is_some() || !notice.is_empty();
        if let Some(api) = self.unpublished.take_if(|_| settled) {
            let _ = Reflect::set(&window(), &"motiondeck".into(), &api);
        }
        if let Some(address) = session.address().filter(|view| self.written.as_ref() != Some(view))
        {
            self.write_address(address, now);
        }
    }

    /// Saves part of the canvas, named for the frame on screen.
    pub fn screenshot(&self, session: &Session, part: Rect) {
        let Some(picture) = session.picture() else { return };
        let file = format!("{}-{}.png", picture.clip.info.name.replace('/', "-"), picture.frame);
        let pixels = part * self.context.pixels_per_point();
        self.host.screenshot(&file, pixels.left(), pixels.top(), pixels.width(), pixels.height());
    }

    fn write_address(&mut self, address: Address, now: f64) {
        let hash = address.to_string();
        if self.hash.as_ref() != Some(&hash) {
            if now - self.written_at < ADDRESS_INTERVAL.as_secs_f64() {
                return self.context.request_repaint_after(ADDRESS_INTERVAL);
            }
            // Replacing keeps each step out of the history. If the browser refuses, no harm is done.
            let replace = |history: web_sys::History| {
                history.replace_state_with_url(&JsValue::NULL, "", Some(&hash))
            };
            let _ = window().history().and_then(replace);
            self.hash = window().location().hash().ok();
            self.written_at = now;
        }
        self.written = Some(address);
    }
}

fn state(session: &Session, backend: &str) -> Result<JsValue, JsValue> {
    let picture = session.picture();
    let state = serde_json::json!({
        "clip": picture.map(|picture| &picture.clip.info.name),
        "frame": picture.map(|picture| picture.frame),
        "playing": picture.is_some_and(|picture| picture.playing),
        "body_pos": picture.map_or(&[][..], |picture| &picture.state.pose.body_pos),
        "backend": backend,
    });
    JSON::parse(&state.to_string())
}
