//! The cache in host memory, sampled with SIMD across rows and threads across large batches.

mod bodies;
mod channels;
mod columns;
mod dofs;
mod group;
mod lanes;
mod lookahead;
mod memory;
mod placement;
mod root;
mod share;
mod transpose;

use fearless_simd::{Level, dispatch};
use motiondeck_shared::sample::Outputs;
use rayon::prelude::*;

pub use self::memory::CpuArena;
use self::memory::Pages;
use crate::arena::{Call, SampleFailure};

/// Fewer rows than this take less time than waking a thread does.
const MIN_ROWS_PER_THREAD: usize = 512;

/// The instructions that `sample` uses on this processor.
pub fn instruction_set() -> &'static str {
    #[cfg(target_arch = "x86_64")]
    match Level::new() {
        level if level.as_avx512().is_some() => "AVX-512",
        level if level.as_avx2().is_some() => "AVX2",
        _ => "SSE",
    }
    #[cfg(not(target_arch = "x86_64"))]
    if cfg!(target_arch = "aarch64") { "NEON" } else { "scalar" }
}

fn sample(level: Level, pages: Pages, call: &Call, out: Outputs) -> Result<(), SampleFailure> {
    let fill = |(first_row, part): (usize, Outputs)| dispatch!(level, simd => group::sample(simd, pages, call, first_row, part));
    // A small batch never asks rayon anything, since asking starts its threads.
    let threads = match out.rows() / MIN_ROWS_PER_THREAD {
        0 | 1 => 1,
        most => most.min(rayon::current_num_threads()),
    };
    if threads == 1 {
        return fill((0, out));
    }
    let rows_each = out.rows().div_ceil(threads).next_multiple_of(lanes::MAX_LANES);
    out.chunks(rows_each).collect::<Vec<_>>().into_par_iter().try_for_each(fill)
}
