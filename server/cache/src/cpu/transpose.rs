//! Turning a square of floats between "a row in each vector" and "a row in each lane".

use fearless_simd::prelude::*;

use super::lanes::{Floats, MAX_LANES, splat};

/// Room for the vectors of any instruction set. Those beyond its lane count are never touched, and
/// the compiler drops them.
pub type Square<S> = [Floats<S>; MAX_LANES];

#[inline(always)]
pub fn zeros<S: Simd>(simd: S) -> Square<S> {
    [splat(simd, 0.0); MAX_LANES]
}

/// Zipping the first half with the second, once for each bit of the lane count, transposes.
#[inline(always)]
pub fn transpose<S: Simd>(square: Square<S>) -> Square<S> {
    let square = zip_halves::<S>(zip_halves::<S>(square));
    match Floats::<S>::LEN {
        4 => square,
        8 => zip_halves::<S>(square),
        _ => zip_halves::<S>(zip_halves::<S>(square)),
    }
}

#[inline(always)]
fn zip_halves<S: Simd>(square: Square<S>) -> Square<S> {
    let (half, mut zipped) = (Floats::<S>::LEN / 2, square);
    for index in 0..half {
        (zipped[2 * index], zipped[2 * index + 1]) = square[index].interleave(square[index + half]);
    }
    zipped
}
