//! The cache in host memory, and the threads that share a large batch. `simd` has the kernels.

mod memory;

use std::cell::Cell;
use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::{env, thread};

use fearless_simd::Level;
use motiondeck_shared::error::{Error, Result};
use motiondeck_shared::sample::Outputs;
use rayon::{ThreadPool, ThreadPoolBuilder};

pub use self::memory::CpuArena;
use crate::arena::{Call, SampleFailure};
use crate::fork::PerProcess;
use crate::simd::{self, MAX_LANES, Pages};
use crate::sync::{Mutex, lock};

/// Fewer rows than this take less time than waking a thread does.
const MIN_ROWS_PER_THREAD: usize = 512;
/// Each thread takes several parts, so that one which wakes late or shares its core delays little.
const PARTS_PER_THREAD: usize = 4;
/// The default's limit. More threads would only wait on main memory, and eight ranks with this many
/// leave half of a large host free.
const DEFAULT_MAX_THREADS: usize = 8;
const MAX_THREADS: usize = 256;

thread_local! {
    static OVERRIDE: Cell<Option<usize>> = const { Cell::new(None) };
}

fn sample(level: Level, pages: Pages, call: &Call, out: Outputs) -> Result<(), SampleFailure> {
    let fill = |(first_row, part)| simd::fill(level, pages, call, first_row, part);
    in_parts(out.rows(), |rows_each| out.chunks(rows_each), fill)
}

/// Has `fill` write each range of rows of some arrays, on as many threads as is worthwhile.
pub fn fill_rows<const N: usize>(
    rows: usize,
    mut arrays: [&mut [f32]; N],
    fill: impl Fn(Range<usize>, [&mut [f32]; N]) + Sync,
) -> Result<()> {
    let split = |rows_each: usize| {
        (0..rows).step_by(rows_each).map(move |first| {
            let count = rows_each.min(rows - first);
            let parts = arrays.each_mut().map(|rest| {
                let width = rest.len() / (rows - first);
                rest.split_off_mut(..count * width).expect("every array has every row")
            });
            (first..first + count, parts)
        })
    };
    in_parts(rows, split, |(rows, parts)| {
        fill(rows, parts);
        Ok(())
    })
}

/// Shares rows among threads. `split` gives the parts, from the most rows that each may have.
fn in_parts<Parts: Iterator + Send, Failure: From<Error> + Send + Sync>(
    rows: usize,
    split: impl FnOnce(usize) -> Parts,
    fill: impl Fn(Parts::Item) -> Result<(), Failure> + Sync,
) -> Result<(), Failure> {
    let count = OVERRIDE.get().map_or_else(threads, Ok)?.min(rows / MIN_ROWS_PER_THREAD);
    let Some(pool) = (count > 1).then(pool).flatten() else {
        return split(rows.max(1)).try_for_each(fill);
    };
    let rows_each = rows.div_ceil(PARTS_PER_THREAD * count).max(MIN_ROWS_PER_THREAD);
    let parts = Mutex::new(split(rows_each.next_multiple_of(MAX_LANES)));
    let failure = OnceLock::new();
    let work = || {
        let next_part = || lock(&parts).next();
        if let Err(failed) = std::iter::from_fn(next_part).try_for_each(&fill) {
            failure.get_or_init(|| failed);
        }
    };
    pool.in_place_scope(|scope| {
        (1..count).for_each(|_| scope.spawn(|_| work()));
        work();
    });
    failure.into_inner().map_or(Ok(()), Err)
}

/// The most threads that one call uses on the CPU, its caller included.
pub fn threads() -> Result<usize> {
    // Not a `OnceLock`, which a fork could leave locked.
    static SETTING: AtomicUsize = AtomicUsize::new(0);
    if SETTING.load(Relaxed) == 0 {
        let read = |name| env::var_os(name).unwrap_or_default().to_string_lossy().into_owned();
        let cores = thread::available_parallelism().map_or(1, usize::from);
        let setting = setting(&read("MOTIONDECK_THREADS"), &read("OMP_NUM_THREADS"), cores)?;
        SETTING.store(setting, Relaxed);
    }
    Ok(SETTING.load(Relaxed))
}

fn setting(ours: &str, open_mp: &str, cores: usize) -> Result<usize> {
    let count =
        |text: &str| text.trim().parse().ok().filter(|count| (1..=MAX_THREADS).contains(count));
    if ours.is_empty() {
        // OpenMP takes a list, whose first number is for the outermost threads.
        let open_mp = open_mp.split(',').next().and_then(count);
        return Ok(open_mp.unwrap_or(cores).min(cores).min(DEFAULT_MAX_THREADS));
    }
    count(ours).ok_or_else(|| {
        Error::query(format!(
            "MOTIONDECK_THREADS is `{ours}`; set it to a number from 1 to {MAX_THREADS}, or unset it"
        ))
    })
}

/// Runs `work` with its batches split as if for this many threads. For benchmarks and tests.
pub fn with_threads<T>(count: usize, work: impl FnOnce() -> T) -> T {
    let before = OVERRIDE.replace(Some(count));
    let result = work();
    OVERRIDE.set(before);
    result
}

/// The threads that help a caller, started at the first call. `None` if the system refuses them,
/// and in a child of the process that started them, since a fork copies no threads.
fn pool() -> Option<&'static ThreadPool> {
    static POOL: OnceLock<Option<ThreadPool>> = OnceLock::new();
    static IS_CLAIMED: AtomicBool = AtomicBool::new(false);
    // Decided once in each process, so that a child never waits for a start that its parent began.
    static IS_OURS: PerProcess<OnceLock<bool>> = PerProcess::new();
    if !IS_OURS.get().get_or_init(|| !IS_CLAIMED.swap(true, Relaxed)) {
        return None;
    }
    let start = || {
        let pool = ThreadPoolBuilder::new().num_threads(threads().ok()?.max(2) - 1);
        pool.thread_name(|_| "sample".into()).build().ok()
    };
    POOL.get_or_init(start).as_ref()
}

#[cfg(test)]
mod tests {
    use super::setting;

    #[test]
    fn our_setting_wins_and_open_mps_only_lowers_the_default() {
        for (ours, open_mp, cores, expected) in [
            ("", "", 128, 8),
            ("", "", 2, 2),
            ("", "1", 128, 1),
            ("", "4,2", 128, 4),
            ("", "64", 128, 8),
            ("", "4", 2, 2),
            ("", "auto", 4, 4),
            ("32", "1", 128, 32),
        ] {
            assert_eq!(setting(ours, open_mp, cores), Ok(expected), "{ours:?} {open_mp:?}");
        }
        for bad in ["0", "-1", "many", "257"] {
            let why = setting(bad, "", 4).unwrap_err().to_string();
            assert!(why.contains(&format!("MOTIONDECK_THREADS is `{bad}`")), "{why}");
        }
    }
}
