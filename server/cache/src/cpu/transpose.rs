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
        vectors.copy_from_slice(&transpose::<S>(load(simd, vectors))[..lanes]);
    }
}

/// Writes columns as the first rows of `rest`, one row for each lane.
///
/// Every store is a whole vector, so it may spoil the floats just after those rows. Where `rest`
/// has no room for that, the rows go by way of `spare`.
#[inline(always)]
pub fn scatter<S: Simd>(simd: S, columns: &[Floats<S>], rest: &mut [f32], spare: &mut Vec<f32>) {
    let (lanes, width) = (Floats::<S>::LEN, columns.len());
    if width == 0 {
        return;
    }
    let room = (width + 1) * lanes;
    let cramped = rest.len() < room;
    if cramped {
        spare.resize(room, 0.0);
    }
    let rows = if cramped { &mut spare[..] } else { &mut *rest };

    let whole_squares = columns.chunks_exact(lanes);
    // A part square spills into the next row, so it goes first and is then written over.
    if let part @ [_, ..] = whole_squares.remainder() {
        let square = load(simd, part);
        store::<S>(transpose::<S>(square), &mut rows[width - part.len()..], width);
    }
    for (index, columns) in whole_squares.enumerate() {
        // The next group's rows, a square's worth at a time, so that its stores do not wait.
        let ahead = lanes * (width + index * lanes);
        if let Some(ahead) = rows.get(ahead..ahead + lanes * lanes) {
            prefetch(ahead);
        }
        store::<S>(transpose::<S>(load(simd, columns)), &mut rows[index * lanes..], width);
    }
    if cramped {
        rest.copy_from_slice(&spare[..rest.len()]);
    }
}

#[inline(always)]
fn load<S: Simd>(simd: S, columns: &[Floats<S>]) -> Square<S> {
    let mut square = [splat(simd, 0.0); MAX_LANES];
    for (index, column) in square[..Floats::<S>::LEN].iter_mut().enumerate() {
        if let Some(&found) = columns.get(index) {
            *column = found;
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
    #[cfg(target_arch = "x86_64")]
    if let fearless_simd::Level::Avx2(avx2) = square[0].token().level() {
        let (mut square, mut floats) = (square, [[0.0; 8]; 8]);
        for (floats, vector) in floats.iter_mut().zip(&square) {
            vector.store_slice(floats);
        }
        for (vector, floats) in square.iter_mut().zip(transpose_avx2(avx2, floats)) {
            *vector = Floats::<S>::from_slice(vector.token(), &floats);
        }
        return square;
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
    let (half, mut zipped) = (Floats::<S>::LEN / 2, square);
    for index in 0..half {
        (zipped[2 * index], zipped[2 * index + 1]) = square[index].interleave(square[index + half]);
    }
    zipped
}

#[cfg(target_arch = "x86_64")]
fearless_simd::kernel!(
    /// AVX2 shuffles within each half of a vector, so a whole zip takes it two steps. Transposing
    /// the quarters and then swapping two of them takes half as many.
    #[inline(always)]
    fn transpose_avx2(avx2: Avx2, square: [[f32; 8]; 8]) -> [[f32; 8]; 8] {
        use std::arch::x86_64::*;

        let quarters = |[a, b, c, d]: [__m256; 4]| {
            let (ac_low, ac_high) = (_mm256_unpacklo_ps(a, c), _mm256_unpackhi_ps(a, c));
            let (bd_low, bd_high) = (_mm256_unpacklo_ps(b, d), _mm256_unpackhi_ps(b, d));
            [
                _mm256_unpacklo_ps(ac_low, bd_low),
                _mm256_unpackhi_ps(ac_low, bd_low),
                _mm256_unpacklo_ps(ac_high, bd_high),
                _mm256_unpackhi_ps(ac_high, bd_high),
            ]
        };
        let [top, bottom]: [[__m256; 4]; 2] = bytemuck::cast(square);
        let (top, bottom) = (quarters(top), quarters(bottom));
        let mut swapped = [top, bottom];
        for index in 0..4 {
            swapped[0][index] = _mm256_permute2f128_ps::<0x20>(top[index], bottom[index]);
            swapped[1][index] = _mm256_permute2f128_ps::<0x31>(top[index], bottom[index]);
        }
        bytemuck::cast(swapped)
    }
);
