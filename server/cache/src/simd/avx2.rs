//! Transposes for AVX2, whose shuffles stay within each 128-bit half, so that the portable zip
//! would take two steps. Both public functions return `None` on any other instruction set.

use std::arch::x86_64::*;

use fearless_simd::prelude::*;
use fearless_simd::{Level, kernel};

use super::lanes::{Floats, MAX_LANES};

/// Transposes the four vectors' low halves, and their high halves.
#[inline(always)]
pub fn transpose_halves<S: Simd>(vectors: [Floats<S>; 4]) -> Option<[Floats<S>; 4]> {
    let Level::Avx2(avx2) = vectors[0].token().level() else { return None };
    Some(from_native::<S, _, _>(vectors, halves(avx2, to_native::<S, _>(&vectors))))
}

/// Transposes the first eight vectors.
#[inline(always)]
pub fn transpose<S: Simd>(square: [Floats<S>; MAX_LANES]) -> Option<[Floats<S>; MAX_LANES]> {
    let Level::Avx2(avx2) = square[0].token().level() else { return None };
    Some(from_native::<S, _, _>(square, whole(avx2, to_native::<S, _>(&square))))
}

kernel!(
    #[inline(always)]
    fn halves(avx2: Avx2, vectors: [__m256; 4]) -> [__m256; 4] {
        let [a, b, c, d] = vectors;
        let ac_low = _mm256_unpacklo_ps(a, c);
        let ac_high = _mm256_unpackhi_ps(a, c);
        let bd_low = _mm256_unpacklo_ps(b, d);
        let bd_high = _mm256_unpackhi_ps(b, d);
        [
            _mm256_unpacklo_ps(ac_low, bd_low),
            _mm256_unpackhi_ps(ac_low, bd_low),
            _mm256_unpacklo_ps(ac_high, bd_high),
            _mm256_unpackhi_ps(ac_high, bd_high),
        ]
    }
);

kernel!(
    /// Transposes the quarters, and then swaps two of them.
    #[inline(always)]
    fn whole(avx2: Avx2, square: [__m256; 8]) -> [__m256; 8] {
        let [top, bottom]: [[__m256; 4]; 2] = bytemuck::cast(square);
        let top = halves(avx2, top);
        let bottom = halves(avx2, bottom);
        let mut swapped = square;
        for index in 0..4 {
            swapped[index] = _mm256_permute2f128_ps::<0x20>(top[index], bottom[index]);
            swapped[index + 4] = _mm256_permute2f128_ps::<0x31>(top[index], bottom[index]);
        }
        swapped
    }
);

#[inline(always)]
fn to_native<S: Simd, const N: usize>(vectors: &[Floats<S>]) -> [__m256; N] {
    let mut floats = [[0.0; 8]; N];
    for (floats, vector) in floats.iter_mut().zip(vectors) {
        vector.store_slice(floats);
    }
    bytemuck::cast(floats)
}

/// Returns `vectors` with its first `M` replaced by `native`.
#[inline(always)]
fn from_native<S: Simd, const N: usize, const M: usize>(
    mut vectors: [Floats<S>; N],
    native: [__m256; M],
) -> [Floats<S>; N] {
    for (vector, floats) in vectors.iter_mut().zip(bytemuck::cast::<_, [[f32; 8]; M]>(native)) {
        *vector = Floats::<S>::from_slice(vector.token(), &floats);
    }
    vectors
}
