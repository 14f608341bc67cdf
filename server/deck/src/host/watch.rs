//! The thread that warns before the host runs out. A process has one while it has a deck.
//!
//! It writes to stderr itself. A Python warning would wait for the interpreter, which may be deep in
//! the very call that takes the last of the memory.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use motiondeck_cache::fork::PerProcess;
use motiondeck_cache::host::Allowance;

use super::{accounts, processes, warning};
use crate::deck::Home;

/// The thread looks again before memory could become low at this rate.
const FASTEST_BYTES_PER_SECOND: f64 = 4e9;
const SHORTEST_PAUSE_S: f64 = 0.05;
const LONGEST_PAUSE_S: f64 = 1.0;

/// Keeps the thread going, and has its warnings name a deck's holders. Dropping it takes no lock.
#[derive(Clone)]
pub struct Watch(#[expect(dead_code, reason = "the thread has a weak reference")] Arc<Home>);

#[derive(Default)]
struct Watched {
    homes: Vec<Weak<Home>>,
    has_thread: bool,
    /// Outlasts the thread, so that opening deck after deck repeats no warning.
    has_warned: bool,
}

impl Watch {
    pub fn new(home: &Home) -> Self {
        let home = Arc::new(home.clone());
        let mut watched = watched();
        watched.homes.retain(|home| home.strong_count() > 0);
        watched.homes.push(Arc::downgrade(&home));
        // A deck is of use without it, so a refusal is no error.
        let start = || std::thread::Builder::new().name("deck-watch".into()).spawn(keep_watch);
        watched.has_thread = watched.has_thread || start().is_ok();
        Self(home)
    }
}

fn watched() -> MutexGuard<'static, Watched> {
    static WATCHED: PerProcess<Mutex<Watched>> = PerProcess::new();
    WATCHED.get().lock().unwrap_or_else(PoisonError::into_inner)
}

fn keep_watch() {
    while is_wanted() {
        let allowance = Allowance::tightest();
        if let Some(allowance) = allowance.as_ref().filter(|it| watched().has_crossed(it)) {
            warn(allowance);
        }
        let margin = allowance.filter(|_| !watched().has_warned).map(|it| warning::margin(&it));
        let pause = margin.map_or(LONGEST_PAUSE_S, |it| it as f64 / FASTEST_BYTES_PER_SECOND);
        std::thread::sleep(Duration::from_secs_f64(pause.clamp(SHORTEST_PAUSE_S, LONGEST_PAUSE_S)));
    }
}

fn is_wanted() -> bool {
    let mut watched = watched();
    watched.has_thread = watched.homes.iter().any(|home| home.strong_count() > 0);
    watched.has_thread
}

impl Watched {
    /// Whether memory has become low since it was last plentiful.
    fn has_crossed(&mut self, allowance: &Allowance) -> bool {
        let had_warned = self.has_warned;
        self.has_warned = warning::is_due(allowance) || had_warned && !warning::is_over(allowance);
        self.has_warned && !had_warned
    }
}

fn warn(allowance: &Allowance) {
    let mut homes: Vec<Arc<Home>> = watched().homes.iter().filter_map(Weak::upgrade).collect();
    // A deck's variants share its home.
    let identity = |home: &Arc<Home>| Arc::as_ptr(&home.keeper).addr();
    homes.sort_by_key(identity);
    homes.dedup_by_key(|home| identity(home));
    let stats = accounts(&Vec::from_iter(homes.into_iter().flat_map(|home| home.caches.clone())));

    let text = warning::text(allowance, &processes::largest(allowance), &stats);
    // Not through `Stderr`'s lock, which a child that is forked meanwhile would inherit locked.
    let _ = rustix::io::write(std::io::stderr(), format!("warning: {text}\n").as_bytes());
}
