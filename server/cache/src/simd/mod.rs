//! `sample` on the CPU, in SIMD. `motiondeck_shared::reference` defines the result.
//!
//! Each layout has its own kernel, [`joints`], [`compact`] or [`bodies`]. The other modules are what
//! they share, but for [`tracking`], which works on their results.

#[cfg(target_arch = "x86_64")]
mod avx2;
mod blend;
mod bodies;
mod channels;
mod compact;
mod joints;
mod lanes;
pub(crate) mod level;
mod lookahead;
mod pages;
mod select;
pub mod tracking;
mod transpose;

use fearless_simd::{Level, dispatch};
use motiondeck_shared::clip::Layout;
use motiondeck_shared::sample::Outputs;

pub use self::lanes::MAX_LANES;
pub use self::pages::Pages;
use crate::arena::{Call, SampleFailure};

/// Fills `out` with the call's rows from `first_row` on, on this thread.
pub fn fill(
    level: Level,
    pages: Pages,
    call: &Call,
    first_row: usize,
    out: Outputs,
) -> Result<(), SampleFailure> {
    match call.plan.layout {
        Layout::Joints => dispatch!(level, simd => joints::fill(simd, pages, call, first_row, out)),
        Layout::Compact if call.plan.skeleton.has_kinematics() => {
            dispatch!(level, simd => compact::fill(simd, pages, call, first_row, out))
        }
        Layout::Compact | Layout::Bodies => {
            dispatch!(level, simd => bodies::fill(simd, pages, call, first_row, out))
        }
    }
}
