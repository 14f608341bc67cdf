//! A stand-in for `libcuda.so` that runs motiondeck's kernels on the CPU, and is as strict as a GPU.
//!
//! The crate builds twice over: as the shared library that cudarc loads, and as a Rust library
//! whose [`Gpu`] loads and controls it. `README.md` lists the rules that it enforces.

mod allocate;
mod api;
mod capture;
mod config;
mod context;
mod control;
mod copy;
mod driver;
mod error;
mod event;
mod gpu;
mod kernel;
mod memory;
mod module;
mod pages;
mod ptx;
mod share;
mod stream;
mod vmm;

pub use control::{Counts, Features};
pub use gpu::Gpu;
