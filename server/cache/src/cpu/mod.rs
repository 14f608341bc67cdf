//! The cache in host memory, and the threads that share a large batch. `simd` has the kernels.

mod memory;
mod memory_file;
mod threads;

use std::sync::OnceLock;

use fearless_simd::Level;
use motiondeck_shared::sample::Outputs;

pub use self::memory::CpuArena;
pub use self::threads::{threads, with_threads};
use crate::arena::{Call, SampleFailure};
use crate::simd::{self, MAX_LANES, Pages};
use crate::sync::{Mutex, lock};

/// Fewer rows than this take less time than waking a thread does.
const MIN_ROWS_PER_THREAD: usize = 512;
/// Each thread takes several parts, so that one which wakes late or shares its core delays little.
const PARTS_PER_THREAD: usize = 4;

fn sample(level: Level, pages: Pages, call: &Call, out: Outputs) -> Result<(), SampleFailure> {
    let fill =
        |(first_row, part): (usize, Outputs)| simd::fill(level, pages, call, first_row, part);
    let count = threads::for_this_call()?.min(out.rows() / MIN_ROWS_PER_THREAD);
    let Some(pool) = (count > 1).then(threads::pool).flatten() else {
        return fill((0, out));
    };
    let rows_each = out.rows().div_ceil(PARTS_PER_THREAD * count).max(MIN_ROWS_PER_THREAD);
    let rows_each = rows_each.next_multiple_of(MAX_LANES);
    let parts = Mutex::new(out.chunks(rows_each));
    let failure = OnceLock::new();
    let work = || {
        let next_part = || lock(&parts).next();
        if let Err(failed) = std::iter::from_fn(next_part).try_for_each(fill) {
            failure.get_or_init(|| failed);
        }
    };
    pool.in_place_scope(|scope| {
        (1..count).for_each(|_| scope.spawn(|_| work()));
        work();
    });
    failure.into_inner().map_or(Ok(()), Err)
}
