//! Arrays that cross between Python and Rust with no copy.

mod device;
mod dlpack;
mod export;
pub mod host;
mod view;

pub use self::device::{DeviceArray, copy_to_host};
pub use self::dlpack::Loan;
pub use self::view::{Axes, Dtype, Place, View};
