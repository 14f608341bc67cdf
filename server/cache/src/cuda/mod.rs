//! The cache in a GPU's memory, sampled there by `kernels/sample.cu`.
//!
//! The driver is loaded at run time and the kernel is committed as PTX, so building needs no CUDA
//! toolkit and running needs only a driver.

mod arena;
mod driver;
mod input;
mod launch;
mod memory;
mod on_stream;

pub(crate) use self::arena::CudaArena;
pub use self::driver::{Gpu, Stream};
pub use self::input::{Element, Input};
pub use self::launch::DeviceArrays;
pub use self::memory::DeviceBuffer;
pub use self::on_stream::DeviceBatch;
pub(crate) use self::on_stream::StreamMarks;
