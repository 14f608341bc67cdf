//! The cache in host memory, sampled with SIMD, and with threads for large batches.

#[cfg(target_arch = "x86_64")]
mod avx2;
mod balls;
mod bodies;
mod channels;
mod columns;
mod dofs;
mod group;
mod lanes;
pub(crate) mod level;
mod lookahead;
mod memory;
mod pick;
mod placement;
mod root;
mod share;
mod threads;
mod transpose;
mod tree;
mod window;

use std::sync::{Mutex, OnceLock, PoisonError};

use fearless_simd::{Level, dispatch};
use motiondeck_shared::clip::Layout;
use motiondeck_shared::sample::Outputs;

pub use self::level::instruction_set;
pub use self::memory::CpuArena;
use self::memory::Pages;
pub use self::threads::{threads, with_threads};
use crate::arena::{Call, SampleFailure};

/// Fewer rows than this take less time than waking a thread does.
const MIN_ROWS_PER_THREAD: usize = 512;
/// So that a thread which wakes late, or shares its core, holds up only a small part.
const PARTS_PER_THREAD: usize = 4;

fn sample(level: Level, pages: Pages, call: &Call, out: Outputs) -> Result<(), SampleFailure> {
    let fill = |(first_row, part): (usize, Outputs)| match call.plan.layout {
        Layout::Bodies => {
            dispatch!(level, simd => bodies::sample(simd, pages, call, first_row, part))
        }
        Layout::Joints => {
            dispatch!(level, simd => group::sample(simd, pages, call, first_row, part))
        }
    };
    let count = threads::most_parts()?.min(out.rows() / MIN_ROWS_PER_THREAD);
    let Some(helpers) = (count > 1).then(threads::helpers).flatten() else {
        return fill((0, out));
    };
    let rows_each = out.rows().div_ceil(PARTS_PER_THREAD * count).max(MIN_ROWS_PER_THREAD);
    let rows_each = rows_each.next_multiple_of(lanes::MAX_LANES);
    let parts = Mutex::new(out.chunks(rows_each));
    let failure = OnceLock::new();
    let work = || {
        let next_part = || parts.lock().unwrap_or_else(PoisonError::into_inner).next();
        if let Err(failed) = std::iter::from_fn(next_part).try_for_each(fill) {
            failure.get_or_init(|| failed);
        }
    };
    helpers.in_place_scope(|scope| {
        (1..count).for_each(|_| scope.spawn(|_| work()));
        work();
    });
    failure.into_inner().map_or(Ok(()), Err)
}
