//! Arrays that cross between Python and Rust with no copy.

mod device;
mod dlpack;
pub mod host;

use motiondeck_cache::array::View;
use pyo3::prelude::*;

pub use self::device::{DeviceArray, Stream, copy_to_host};
pub use self::dlpack::ManagedTensor;

/// A view of a NumPy array, a DLPack capsule or a [`ManagedTensor`].
pub fn view(array: &Bound<PyAny>) -> PyResult<View> {
    array.cast().map_or_else(|_| dlpack::view(array), host::view)
}

/// The size of a float32 array, or `usize::MAX` if it is larger.
fn float_bytes(shape: &[usize]) -> usize {
    shape.iter().fold(size_of::<f32>(), |bytes, &size| bytes.saturating_mul(size))
}
