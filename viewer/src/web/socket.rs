//! The WebSocket, which reconnects for as long as the server is unreachable.

use std::cell::RefCell;
use std::rc::Rc;

use eframe::egui::Context;
use motiondeck_shared::wire;
use wasm_bindgen::prelude::*;
use web_sys::js_sys::Uint8Array;
use web_sys::{BinaryType, MessageEvent, WebSocket};

use super::page;
use crate::session::Session;

const RECONNECT_SECONDS: f64 = 1.0;

type Listener = Closure<dyn Fn(JsValue)>;

pub struct Socket {
    connection: Option<WebSocket>,
    reconnect_at: f64,
    on_open: Listener,
    on_message: Listener,
    on_close: Listener,
}

impl Socket {
    /// Events go straight to the session: a queue would grow while a hidden tab does not repaint.
    pub fn new(session: &Rc<RefCell<Session>>, context: &Context) -> Self {
        let listener = |handle: fn(&mut Session, JsValue) -> bool| {
            let session = Rc::clone(session);
            let context = context.clone();
            Listener::new(move |event| {
                if handle(&mut session.borrow_mut(), event) {
                    page::wake(&context);
                }
            })
        };
        Self {
            connection: None,
            reconnect_at: 0.0,
            on_open: listener(|session, _| {
                session.connected();
                true
            }),
            on_message: listener(|session, event| {
                let message = Uint8Array::new(&event.unchecked_into::<MessageEvent>().data());
                session.receive(&message.to_vec(), page::now())
            }),
            on_close: listener(|session, _| {
                session.disconnected();
                true
            }),
        }
    }

    /// Sends what the session asks for, or connects if it is time to.
    pub fn service(&mut self, session: &mut Session, now: f64) {
        match &self.connection {
            Some(open) if open.ready_state() == WebSocket::OPEN => {
                while let Some(request) = session.next_request(now) {
                    // If this fails the socket closes, and the next connection starts over.
                    let _ = open.send_with_u8_array(&wire::encode(&request));
                }
            }
            Some(changing) if changing.ready_state() != WebSocket::CLOSED => {}
            _ if now >= self.reconnect_at => {
                self.reconnect_at = now + RECONNECT_SECONDS;
                self.connection = self.connect().inspect_err(|_| session.disconnected()).ok();
            }
            _ => {}
        }
    }

    fn connect(&self) -> Result<WebSocket, JsValue> {
        let origin = page::window().location().origin()?.replacen("http", "ws", 1);
        let socket = WebSocket::new(&format!("{origin}{}", wire::PATH))?;
        socket.set_binary_type(BinaryType::Arraybuffer);
        socket.set_onopen(Some(self.on_open.as_ref().unchecked_ref()));
        socket.set_onmessage(Some(self.on_message.as_ref().unchecked_ref()));
        socket.set_onclose(Some(self.on_close.as_ref().unchecked_ref()));
        Ok(socket)
    }
}
