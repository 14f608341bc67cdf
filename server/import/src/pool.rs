//! Threads that last for one job. Rayon's pool is left to sampling, which must not wait on files.

use std::panic::resume_unwind;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

/// Each holds a file's worth of memory, and more would only queue for the store.
const MAX_THREADS: usize = 16;
/// As much as a main thread has, for the readers of nested formats.
const STACK_BYTES: usize = 8 << 20;
const TICK: Duration = Duration::from_millis(100);

/// Does `work` on every item, and gives the results in the items' order. The calling thread runs
/// `tick` ten times a second meanwhile.
pub fn map<T: Sync, R: Send>(
    items: &[T],
    work: impl Fn(&T) -> R + Sync,
    mut tick: impl FnMut(),
) -> Vec<R> {
    let next = AtomicUsize::new(0);
    let take_items = || {
        let claims = std::iter::repeat_with(|| next.fetch_add(1, Relaxed));
        claims.map_while(|at| Some((at, work(items.get(at)?)))).collect::<Vec<_>>()
    };
    let threads = thread::available_parallelism().map_or(1, usize::from);
    let mut results = thread::scope(|scope| {
        let (alive, all_ended) = mpsc::channel::<()>();
        let spawn = |alive| {
            let thread = thread::Builder::new().name("import".into()).stack_size(STACK_BYTES);
            let run = || {
                let _alive = alive;
                take_items()
            };
            thread.spawn_scoped(scope, run).ok()
        };
        let threads = std::iter::repeat_n(alive, threads.min(MAX_THREADS).min(items.len()));
        let threads: Vec<_> = threads.map_while(spawn).collect();
        while all_ended.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout) {
            tick();
        }
        let ended = threads.into_iter().map(|thread| thread.join());
        let done = ended.flat_map(|ended| ended.unwrap_or_else(|panic| resume_unwind(panic)));
        // Items are left only if the system would start no thread.
        done.chain(take_items()).collect::<Vec<_>>()
    });
    results.sort_by_key(|&(at, _)| at);
    results.into_iter().map(|(_, result)| result).collect()
}
