//! Running a long job on many threads.

use std::thread;

use itertools::Itertools;
use motiondeck_cache::Cancel;
use rayon::prelude::*;
use rayon::{ThreadBuilder, ThreadPool, ThreadPoolBuilder};

/// Each thread holds a file's worth of memory, and more threads would only queue for the store.
const MAX_THREADS: usize = 16;
/// The readers of nested formats need as much stack as a main thread has.
const STACK_BYTES: usize = 8 << 20;

/// Does `work` on every item, and gives the results in the items' order.
///
/// The pool lasts for this one job, so sampling never waits for a thread that is reading a file.
/// The pool's threads see the caller's [`Cancel`].
pub fn map<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    let cores = thread::available_parallelism().map_or(1, usize::from);
    let cancel = Cancel::current();
    let run = |pool: &ThreadPool| {
        // `par_bridge` starts the items in order, so neighbouring clips end up close in the store.
        let numbered = items.iter().enumerate().par_bridge();
        let results: Vec<_> = pool.install(|| numbered.map(|(at, it)| (at, work(it))).collect());
        results.into_iter().sorted_unstable_by_key(|it| it.0).map(|(_, result)| result).collect()
    };
    ThreadPoolBuilder::new()
        .num_threads(items.len().clamp(1, cores.min(MAX_THREADS)))
        .thread_name(|_| "import".into())
        .stack_size(STACK_BYTES)
        .build_scoped(|thread: ThreadBuilder| cancel.watch(|| thread.run()), run)
        // A process that may start no more threads can still import.
        .unwrap_or_else(|_| items.iter().map(&work).collect())
}
