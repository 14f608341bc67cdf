//! Arrays that cross between Python and Rust with no copy.

mod dlpack;
pub mod host;
mod view;

pub use self::view::{Dtype, Place, View};
