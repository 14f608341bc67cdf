//! The browser viewer: a clip list, a robot on a floor, and reports from the scan, the trainers and
//! the cache.
//!
//! `session` decides what to request from the server and what is on screen. It needs no browser, so
//! its tests run natively. `web`, built for WASM alone, connects it to the page and the GPU.
//!
//! Internal to motiondeck, whose binary embeds it.

#![cfg_attr(not(target_arch = "wasm32"), allow(dead_code, reason = "`web` is the only caller"))]

mod bones;
mod camera;
mod catalog;
#[cfg(test)]
mod fixtures;
mod mesh;
mod monitor;
mod player;
mod session;
mod view;
#[cfg(target_arch = "wasm32")]
mod web;
