//! The cache in a GPU's memory, sampled there by `kernels/sample.cu`.
//!
//! The driver is loaded at run time and the kernel is committed as PTX, so building needs no CUDA
//! toolkit and running needs only a driver.

mod allocator;
mod arena;
mod batch;
mod buffer;
mod caller;
mod context;
mod download;
mod driver;
mod event;
mod fault;
mod gpu;
mod input;
mod kernel;
mod launch;
mod pinned;
mod share;
mod slabs;
mod streams;
mod upload;

pub(crate) use self::arena::CudaArena;
pub use self::batch::DeviceBatch;
pub use self::buffer::DeviceBuffer;
pub use self::caller::CallerStream;
pub use self::download::{Column, Download, Downloader};
pub use self::event::Stream;
pub use self::fault::Launches;
pub use self::gpu::Gpu;
pub use self::input::{Element, Input};
pub use self::launch::DeviceArrays;
pub use self::share::Uuid;
pub use self::streams::Streams;
