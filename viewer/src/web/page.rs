//! The page around the canvas: its address, its notice and `window.motiondeck`.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use eframe::egui::Context;
use wasm_bindgen::prelude::*;
use web_sys::js_sys::{JSON, Object, Reflect};
use web_sys::{Element, Window};

use crate::address::Address;
use crate::session::Session;

/// Browsers refuse more than about ten changes of address a second.
const ADDRESS_INTERVAL: Duration = Duration::from_millis(125);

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
    notice: Element,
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
        notice: Element,
        backend: &'static str,
    ) -> Self {
        let session = Rc::clone(session);
        let state = Closure::<dyn Fn() -> _>::new(move || state(&session.borrow(), backend));
        let api = Object::new();
        let _ = Reflect::set(&api, &"state".into(), &state.into_js_value());
        Self {
            context: context.clone(),
            notice,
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
    pub fn update(&mut self, session: &Session, now: f64) {
        let notice = session.notice().unwrap_or_default();
        if self.notice.text_content().as_deref() != Some(notice) {
            self.notice.set_text_content(Some(notice));
        }
        let settled = session.picture().is_some() || !notice.is_empty();
        if let Some(api) = self.unpublished.take_if(|_| settled) {
            let _ = Reflect::set(&window(), &"motiondeck".into(), &api);
        }
        if let Some(address) = session.address().filter(|view| self.written.as_ref() != Some(view))
        {
            self.write_address(address, now);
        }
    }

    fn write_address(&mut self, address: Address, now: f64) {
        let hash = address.to_string();
        if self.hash.as_ref() != Some(&hash) {
            if now - self.written_at < ADDRESS_INTERVAL.as_secs_f64() {
                return self.context.request_repaint_after(ADDRESS_INTERVAL);
            }
            // Replacing keeps each step out of the history. A browser that refuses costs only this.
            let replace = |history: web_sys::History| {
                history.replace_state_with_url(&JsValue::NULL, "", Some(&hash))
            };
            let _ = window().history().and_then(replace);
            (self.hash, self.written_at) = (window().location().hash().ok(), now);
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
        "body_pos": picture.map_or(&[][..], |picture| &picture.pose.body_pos),
        "backend": backend,
    });
    JSON::parse(&state.to_string())
}
