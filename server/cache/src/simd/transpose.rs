//! Turning a square of floats between "a row in each vector" and "a row in each lane".

use fearless_simd::prelude::*;

#[cfg(target_arch = "x86_64")]
use super::avx2;
use super::lanes::{Floats, MAX_LANES};

/// Room for the vectors of any instruction set. Those beyond its lane count are never touched, and
/// the compiler drops them.
type Square<S> = [Floats<S>; MAX_LANES];

/// Transposes each run of as many vectors as there are lanes.
#[inline(always)]
pub fn transpose_in_place<S: Simd>(_: S, vectors: &mut [Floats<S>]) {
    let lanes = Floats::<S>::LEN;
    for vectors in vectors.chunks_exact_mut(lanes) {
        vectors.copy_from_slice(&transpose::<S>(load::<S>(vectors))[..lanes]);
    }
}

/// Fills whole squares of columns from one row of `values` for each lane, given where each starts.
#[inline(always)]
pub fn gather<S: Simd>(
    simd: S,
    values: &[f32],
    starts: &[usize; MAX_LANES],
    columns: &mut [Floats<S>],
) {
    let lanes = Floats::<S>::LEN;
    for (index, columns) in columns.chunks_exact_mut(lanes).enumerate() {
        let values = &values[index * lanes..];
        let mut square = [columns[0]; MAX_LANES];
        for (row, &start) in square[..lanes].iter_mut().zip(starts) {
            *row = Floats::<S>::from_slice(simd, &values[start..start + lanes]);
        }
        columns.copy_from_slice(&transpose::<S>(square)[..lanes]);
    }
}

/// Writes `width` columns as the first rows of `rest`, one row for each lane. `columns` must be
/// padded to a whole square.
#[inline(always)]
pub fn scatter<S: Simd>(columns: &[Floats<S>], width: usize, rest: &mut [f32]) {
    let lanes = Floats::<S>::LEN;
    if width == 0 {
        return;
    }
    // Every store is a whole vector. A row that is narrower spills into the next, which is stored
    // after it. In a wider row, the last square overlaps the one before.
    let stored = width.max(lanes);
    if rest.len() < (lanes - 1) * width + stored {
        return scatter_by_float::<S>(columns, width, rest);
    }
    for first in (0..width).step_by(lanes) {
        let first = first.min(stored - lanes);
        store::<S>(
            transpose::<S>(load::<S>(&columns[first..][..lanes])),
            &mut rest[first..],
            width,
        );
    }
}

/// [`scatter`] for an array's last rows, which leave no room for whole vectors.
fn scatter_by_float<S: Simd>(columns: &[Floats<S>], width: usize, rest: &mut [f32]) {
    for (lane, row) in (0..Floats::<S>::LEN).zip(rest.chunks_exact_mut(width)) {
        row.iter_mut().zip(columns).for_each(|(float, column)| *float = column[lane]);
    }
}

#[inline(always)]
fn load<S: Simd>(columns: &[Floats<S>]) -> Square<S> {
    let mut square = [columns[0]; MAX_LANES];
    square[..Floats::<S>::LEN].copy_from_slice(columns);
    square
}

#[inline(always)]
fn store<S: Simd>(square: Square<S>, rows: &mut [f32], width: usize) {
    // Knowing that the width is small, the compiler checks all the stores at once.
    let lanes = Floats::<S>::LEN;
    let width = usize::from(width as u16);
    let rows = &mut rows[..(lanes - 1) * width + lanes];
    for (lane, row) in square[..lanes].iter().enumerate() {
        row.store_slice(&mut rows[lane * width..lane * width + lanes]);
    }
}

/// Gathers the first of every four floats into one vector, the second into the next, and so on.
/// Which four goes to which lane differs between instruction sets.
#[inline(always)]
pub fn unzip_fours<S: Simd>([a, b, c, d]: [Floats<S>; 4]) -> [Floats<S>; 4] {
    #[cfg(target_arch = "x86_64")]
    if let Some(unzipped) = avx2::transpose_halves::<S>([a, b, c, d]) {
        return unzipped;
    }
    let (xz, yw) = a.deinterleave(b);
    let (more_xz, more_yw) = c.deinterleave(d);
    let (x, z) = xz.deinterleave(more_xz);
    let (y, w) = yw.deinterleave(more_yw);
    [x, y, z, w]
}

/// Undoes [`unzip_fours`].
#[inline(always)]
pub fn zip_fours<S: Simd>([x, y, z, w]: [Floats<S>; 4]) -> [Floats<S>; 4] {
    #[cfg(target_arch = "x86_64")]
    if let Some(zipped) = avx2::transpose_halves::<S>([x, y, z, w]) {
        return zipped;
    }
    let (xz, more_xz) = x.interleave(z);
    let (yw, more_yw) = y.interleave(w);
    let (a, b) = xz.interleave(yw);
    let (c, d) = more_xz.interleave(more_yw);
    [a, b, c, d]
}

/// Zipping the first half with the second, once for each bit of the lane count, transposes.
#[inline(always)]
fn transpose<S: Simd>(square: Square<S>) -> Square<S> {
    #[cfg(target_arch = "x86_64")]
    if let Some(transposed) = avx2::transpose::<S>(square) {
        return transposed;
    }
    let square = zip_halves::<S>(zip_halves::<S>(square));
    match Floats::<S>::LEN {
        4 => square,
        8 => zip_halves::<S>(square),
        _ => zip_halves::<S>(zip_halves::<S>(square)),
    }
}

#[inline(always)]
fn zip_halves<S: Simd>(square: Square<S>) -> Square<S> {
    let half = Floats::<S>::LEN / 2;
    let mut zipped = square;
    for index in 0..half {
        (zipped[2 * index], zipped[2 * index + 1]) = square[index].interleave(square[index + half]);
    }
    zipped
}
