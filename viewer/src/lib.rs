//! The browser viewer: a clip list, a robot on a floor, and the cache's memory.
//!
//! [`session`] decides what to ask of the server and what is on screen, with no browser in sight,
//! so it tests natively. The `web` module, built for WASM alone, connects it to the page and the GPU.
//!
//! Internal to motiondeck, whose binary embeds it.

pub mod address;
pub mod camera;
pub mod catalog;
pub mod figure;
pub mod player;
pub mod session;
pub mod windows;

#[cfg(test)]
mod fixtures;
#[cfg(target_arch = "wasm32")]
mod web;
