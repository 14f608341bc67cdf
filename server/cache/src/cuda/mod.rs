//! The cache in a GPU's memory, sampled there by `kernels/sample.cu`.
//!
//! The driver is loaded at run time and the kernel is committed as PTX, so building needs no CUDA
//! toolkit and running needs only a driver.

mod arena;
mod buffer;
mod driver;
mod evaluate;
mod gpu;
mod input;
mod kernel;
mod launch;
mod queue;
mod slabs;
mod streams;
mod tracking;
mod transfer;

pub(crate) use self::arena::CudaArena;
pub use self::buffer::DeviceBuffer;
pub(crate) use self::evaluate::{DeviceStep, DeviceTotals};
pub use self::gpu::{Gpu, Uuid};
pub(crate) use self::input::Input;
pub(crate) use self::kernel::{Arguments, RowWriter};
pub(crate) use self::launch::{DeviceArrays, FaultMark, Launch};
pub use self::queue::{CallerStream, Stream};
pub use self::streams::StreamOrder;
pub(crate) use self::streams::{Launches, Streams};
pub(crate) use self::tracking::{Errors, Targets};
pub use self::transfer::{Download, Downloader};
