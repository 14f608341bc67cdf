//! The cache in a GPU's memory, sampled there by `kernels/sample.cu`.
//!
//! The driver is loaded at run time and the kernel is committed as PTX, so building needs no CUDA
//! toolkit and running needs only a driver.

mod allocator;
mod arena;
mod buffer;
mod caller;
mod download;
mod driver;
mod event;
mod gpu;
mod input;
mod kernel;
mod launch;
mod pinned;
mod scatter;
mod share;
mod slabs;
mod streams;
mod upload;

pub(crate) use self::arena::CudaArena;
pub use self::buffer::DeviceBuffer;
pub use self::caller::CallerStream;
pub use self::download::{Download, Downloader};
pub use self::event::Stream;
pub use self::gpu::Gpu;
pub(crate) use self::input::Input;
pub(crate) use self::launch::DeviceArrays;
pub(crate) use self::scatter::RowWriter;
pub use self::share::Uuid;
pub use self::streams::StreamOrder;
pub(crate) use self::streams::{Launches, Streams};
