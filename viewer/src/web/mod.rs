//! The viewer in a browser.

mod app;
mod clip_list;
mod filters;
mod keys;
mod memory_bar;
mod page;
mod panels;
mod plots;
mod probe;
mod renderer;
mod socket;
mod stage;
mod theme;
mod timeline;
mod transport;
mod widgets;

use wasm_bindgen::prelude::*;
use web_sys::HtmlCanvasElement;

/// Runs the viewer on `canvas`.
#[wasm_bindgen]
pub async fn start(canvas: HtmlCanvasElement, host: page::Host) -> Result<(), JsValue> {
    // eframe takes WebGPU if the browser gives an adapter for it, and WebGL2 otherwise.
    let create: eframe::AppCreator<'_> =
        Box::new(|context| Ok(Box::new(app::App::new(context, host)?)));
    let runner = eframe::WebRunner::new();
    runner.start(canvas.clone(), eframe::WebOptions::default(), create).await.map_err(|cause| {
        format!(
            "It needs WebGPU or WebGL2: turn on your browser's graphics acceleration, or try \
             another browser. ({})",
            cause.as_string().unwrap_or_default()
        )
    })?;
    // So that keys work with no click first.
    canvas.focus()
}
