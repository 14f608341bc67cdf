//! Arrays that cross between Python and Rust with no copy.

mod copier;
mod device;
mod dlpack;
pub mod host;

pub use motiondeck_cache::array::{Dtype, Location, View};
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

pub use self::copier::{DeviceCopier, caller_stream};
pub use self::device::{DeviceArray, copy_to_host};
pub use self::dlpack::ManagedTensor;

/// A view of a NumPy array, a DLPack capsule or a [`ManagedTensor`].
pub fn view(array: &Bound<PyAny>) -> PyResult<View> {
    if let Ok(capsule) = array.cast::<PyCapsule>() {
        return dlpack::view(capsule);
    }
    if let Ok(tensor) = array.cast_exact::<ManagedTensor>() {
        return ManagedTensor::view(tensor);
    }
    host::view(array)
}
