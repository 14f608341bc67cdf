//! What the viewer and index.html ask of each other. The page has the socket, the address, the
//! notice, the downloads and `window.motiondeck`.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use eframe::egui::{Context, Rect};
use motiondeck_shared::wire;
use wasm_bindgen::prelude::*;

use super::probe;
use crate::session::Session;

#[wasm_bindgen]
extern "C" {
    /// `host` in index.html, which describes its members.
    pub type Host;

    #[wasm_bindgen(method)]
    pub fn attach(this: &Host, viewer: Viewer);
    #[wasm_bindgen(method)]
    fn publish(this: &Host, has_state: bool, is_settled: bool);
    #[wasm_bindgen(method, js_name = isConnected)]
    fn is_connected(this: &Host) -> bool;
    #[wasm_bindgen(method)]
    fn send(this: &Host, message: &[u8]);
    #[wasm_bindgen(method, js_name = takeAddress)]
    pub fn take_address(this: &Host) -> Option<String>;
    #[wasm_bindgen(method, js_name = setAddress)]
    fn set_address(this: &Host, hash: &str);
    #[wasm_bindgen(method)]
    fn notify(this: &Host, notice: &str);
    #[wasm_bindgen(method)]
    fn save(this: &Host, file: &str, text: &str);
    #[wasm_bindgen(method)]
    fn screenshot(this: &Host, file: &str, left: f32, top: f32, width: f32, height: f32);

    #[wasm_bindgen(js_namespace = performance, js_name = now)]
    fn milliseconds() -> f64;
}

/// Seconds since the page opened.
pub fn now() -> f64 {
    milliseconds() / 1e3
}

/// The page's handle on the session. The socket's events go straight there: a queue would grow
/// while a hidden tab does not repaint.
#[wasm_bindgen]
pub struct Viewer {
    pub(super) session: Rc<RefCell<Session>>,
    pub(super) context: Context,
    pub(super) backend: &'static str,
}

#[wasm_bindgen]
impl Viewer {
    pub fn connected(&self) {
        self.session.borrow_mut().connected();
        self.wake();
    }

    pub fn disconnected(&self) {
        self.session.borrow_mut().disconnected();
        self.wake();
    }

    pub fn receive(&self, message: &[u8]) {
        if self.session.borrow_mut().receive(message, now()) {
            self.wake();
        }
    }

    /// The frame on screen, as JSON.
    pub fn state(&self) -> String {
        let session = self.session.borrow();
        let picture = session.picture();
        let state = serde_json::json!({
            "clip": picture.map(|picture| &picture.clip.info.name),
            "frame": picture.map(|picture| picture.frame),
            "playing": picture.is_some_and(|picture| picture.playing),
            "body_pos": picture.map_or(&[][..], |picture| &picture.state.pose.body_pos),
            "backend": self.backend,
        });
        state.to_string()
    }

    /// The labels on screen, as JSON.
    pub fn screen(&self) -> String {
        let screen = serde_json::json!({
            "labels": probe::LABELS.with_borrow(Vec::clone),
            "repaints": self.context.cumulative_pass_nr(),
            "heap_bytes": std::arch::wasm32::memory_size::<0>() << 16,
        });
        screen.to_string()
    }

    /// Asks for one repaint, where `request_repaint` would make two.
    fn wake(&self) {
        self.context.request_repaint_after(Duration::from_nanos(1));
    }
}

/// Sends what the session asks for, and brings the page up to date with a repaint.
pub fn update(host: &Host, session: &mut Session, now: f64, has_changed: bool) {
    while host.is_connected()
        && let Some(request) = session.next_request(now)
    {
        host.send(&wire::encode(&request));
    }
    if let Some(manifest) = session.manifest.take() {
        host.save("selection.yaml", &manifest);
    }
    host.notify(session.notice().unwrap_or_default());
    let has_state = session.picture().is_some() || session.notice().is_some();
    host.publish(has_state, session.is_settled() && !has_changed);
    if let Some(address) = session.address() {
        host.set_address(&address.to_string());
    }
}

/// Saves some pixels of the canvas, named for the frame on screen.
pub fn screenshot(host: &Host, session: &Session, pixels: Rect) {
    let Some(picture) = session.picture() else { return };
    let file = format!("{}-{}.png", picture.clip.info.name.replace('/', "-"), picture.frame);
    host.screenshot(&file, pixels.left(), pixels.top(), pixels.width(), pixels.height());
}
