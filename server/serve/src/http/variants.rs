//! The server's sources imported in other ways, for remote clients' drop-in classes.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use motiondeck_cache::Dataset;
use motiondeck_deck::Deck;
use motiondeck_import::Variant;
use motiondeck_shared::error::{Error, Result};

/// The one that was used longest ago is forgotten. It opens again from the store.
const MOST_VARIANTS: usize = 16;
/// An import can take minutes, and a client must not take that for silence.
const LONGEST_WAIT: Duration = Duration::from_millis(200);

#[derive(Default)]
pub struct Variants(Mutex<VecDeque<Entry>>);

type Import = Shared<BoxFuture<'static, Result<Deck>>>;

struct Entry {
    variant: Variant,
    /// The server's own dataset when the import began. A new one calls for another.
    beside: Weak<Dataset>,
    import: Import,
    used: Instant,
}

impl Variants {
    /// `None` while it is being imported.
    pub async fn get(&self, deck: &Deck, variant: Option<Variant>) -> Result<Option<Deck>> {
        let Some(variant) = variant else { return Ok(Some(deck.clone())) };
        tokio::time::timeout(LONGEST_WAIT, self.import(deck, variant)).await.ok().transpose()
    }

    /// A remote client keeps no connection, so only time tells that it has done with one.
    pub fn expire(&self, now: Instant, after: Duration) {
        let unused = self.lock().pop_back_if(|entry| now.duration_since(entry.used) >= after);
        drop(unused);
    }

    fn import(&self, deck: &Deck, variant: Variant) -> Import {
        let beside = Arc::downgrade(&deck.dataset());
        let mut entries = self.lock();
        let known = entries.iter().position(|entry| entry.variant == variant);
        // An import has a result to peek at only once a client has been given it.
        let is_good = |entry: &Entry| {
            entry.beside.ptr_eq(&beside) && !matches!(entry.import.peek(), Some(Err(_)))
        };
        let entry = known.and_then(|at| entries.remove(at)).filter(is_good);
        let import = entry.map_or_else(|| start(deck.clone(), variant.clone()), |it| it.import);
        entries.push_front(Entry { variant, beside, import: import.clone(), used: Instant::now() });
        entries.truncate(MOST_VARIANTS);
        import
    }

    fn lock(&self) -> MutexGuard<'_, VecDeque<Entry>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn start(deck: Deck, variant: Variant) -> Import {
    let running = tokio::task::spawn_blocking(move || deck.variant(&variant));
    running.map(|it| it.unwrap_or_else(|panic| Err(Error::io(panic.to_string())))).boxed().shared()
}
