//! A tracker's arithmetic on the CPU, with an environment in each lane.
//! `motiondeck_shared::tracking::reference` defines the result.
//!
//! The reference motion comes from the kernels of `sample`, so nothing here knows of layouts.

mod columns;
mod errors;
mod targets;

use std::ops::Range;

use fearless_simd::{Level, dispatch};
use motiondeck_shared::tracking::{PerError, PerTarget};

pub use self::errors::ErrorInputs;
pub use self::targets::TargetInputs;

/// Fills some rows of the targets that depend on the robot. The other arrays of `out` are empty.
pub fn fill_targets(
    level: Level,
    inputs: &TargetInputs,
    rows: Range<usize>,
    out: PerTarget<&mut [f32]>,
) {
    dispatch!(level, simd => targets::fill(simd, inputs, rows, out));
}

/// Fills some rows of each array of `out` that is not empty.
pub fn fill_errors(
    level: Level,
    inputs: &ErrorInputs,
    rows: Range<usize>,
    out: PerError<&mut [f32]>,
) {
    dispatch!(level, simd => errors::fill(simd, inputs, rows, out));
}
