//! The browser viewer: a clip list, a robot on a floor, and what the scan, the trainers and the cache
//! have to say.
//!
//! [`session`] decides what to ask of the server and what is on screen, with no browser in sight,
//! so it tests natively. The `web` module, built for WASM alone, connects it to the page and the GPU.
//!
//! Internal to motiondeck, whose binary embeds it.

pub mod address;
pub mod camera;
pub mod cast;
pub mod catalog;
pub mod details;
pub mod figure;
pub mod monitor;
pub mod outfit;
pub mod pick;
pub mod player;
pub mod session;
pub mod view;
pub mod wardrobe;
pub mod windows;

#[cfg(test)]
mod fixtures;
#[cfg(target_arch = "wasm32")]
mod web;
