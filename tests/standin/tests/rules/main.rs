//! Shows, through cudarc, that the stand-in catches each misuse and lets the right use pass.
#![allow(unsafe_code, reason = "calls the driver")]
#![allow(clippy::undocumented_unsafe_blocks, reason = "many of these calls are wrong on purpose")]

mod capture;
mod contexts;
mod control;
mod launches;
mod memory;
mod process;
mod rig;
mod sharing;
mod streams;
