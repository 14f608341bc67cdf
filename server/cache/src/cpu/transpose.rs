//! Turning a square of floats between "a row in each vector" and "a row in each lane".

use fearless_simd::prelude::*;

use super::lanes::{Floats, MAX_LANES, splat};
use super::memory::prefetch;

/// Room for the vectors of any instruction set. Those beyond its lane count are never touched, and
/// the compiler drops them.
type Square<S> = [Floats<S>; MAX_LANES];

/// Transposes each run of as many vectors as there are lanes.
#[inline(always)]
pub fn transpose_in_place<S: Simd>(simd: S, vectors: &mut [Floats<S>]) {
    let lanes = Floats::<S>::LEN;
    for vectors in vectors.chunks_exact_mut(lanes) {
        let mut square = [splat(simd, 0.0); MAX_LANES];
        square[..lanes].copy_from_slice(vectors);
        vectors.copy_from_slice(&transpose::<S>(square)[..lanes]);
    }
}

/// Writes the columns that `sources` names as the first rows of `rest`, one row for each lane.
///
/// Every store is a whole vector, so it may spoil the floats just after those rows. Where `rest`
/// has no room for that, the rows go by way of `spare`.
#[inline(always)]
pub fn scatter<S: Simd>(
    simd: S,
    columns: &[Floats<S>],
    sources: &[u16],
    rest: &mut [f32],
    spare: &mut Vec<f32>,
) {
    let (lanes, width) = (Floats::<S>::LEN, sources.len());
    if width == 0 {
        return;
    }
    let room = (width + 1) * lanes;
    let cramped = rest.len() < room;
    if cramped {
        spare.resize(room, 0.0);
    }
    let rows = if cramped { &mut spare[..] } else { &mut *rest };

    let whole_squares = sources.chunks_exact(lanes);
    // A part square spills into the next row, so it goes first and is then written over.
    if let part @ [_, ..] = whole_squares.remainder() {
        let square = load(simd, columns, part);
        store::<S>(transpose::<S>(square), &mut rows[width - part.len()..], width);
    }
    for (index, sources) in whole_squares.enumerate() {
        // The next group's rows, a square's worth at a time, so that its stores do not wait.
        let ahead = lanes * (width + index * lanes);
        if let Some(ahead) = rows.get(ahead..ahead + lanes * lanes) {
            prefetch(ahead);
        }
        store::<S>(transpose::<S>(load(simd, columns, sources)), &mut rows[index * lanes..], width);
    }
    if cramped {
        rest.copy_from_slice(&spare[..rest.len()]);
    }
}

#[inline(always)]
fn load<S: Simd>(simd: S, columns: &[Floats<S>], sources: &[u16]) -> Square<S> {
    let mut square = [splat(simd, 0.0); MAX_LANES];
    for (index, column) in square[..Floats::<S>::LEN].iter_mut().enumerate() {
        if let Some(&source) = sources.get(index) {
            *column = columns[usize::from(source)];
        }
    }
    square
}

#[inline(always)]
fn store<S: Simd>(square: Square<S>, rows: &mut [f32], width: usize) {
    // Knowing that the width is small, the compiler checks all the stores at once.
    let (lanes, width) = (Floats::<S>::LEN, usize::from(width as u16));
    let rows = &mut rows[..(lanes - 1) * width + lanes];
    for (lane, row) in square[..lanes].iter().enumerate() {
        row.store_slice(&mut rows[lane * width..lane * width + lanes]);
    }
}

/// Zipping the first half with the second, once for each bit of the lane count, transposes.
#[inline(always)]
fn transpose<S: Simd>(square: Square<S>) -> Square<S> {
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
