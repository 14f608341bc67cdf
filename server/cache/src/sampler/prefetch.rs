//! The thread that loads the clips of queued draws while the trainer works.

use std::collections::VecDeque;
use std::sync::mpsc::{self, Receiver, SyncSender, TryRecvError};
use std::sync::{Arc, Weak};
use std::thread;
use std::time::Duration;

use motiondeck_shared::error::{Error, Result};

use super::distribution::Queue;
use crate::dataset::Dataset;
use crate::pin::Pin;
use crate::sync::{Mutex, lock};

/// How long dropping a [`Prefetcher`] waits for its thread. A load from a source that has stopped
/// answering must not hold up the end of the process.
const EXIT_TIMEOUT: Duration = Duration::from_secs(2);
/// Long enough for a trainer to get from a reset to its next sample.
const PAUSE: Duration = Duration::from_millis(1);
const MAX_PAUSES: usize = 10;
/// The most clips that the thread copies out of a list at once, while a reset may wait for the lock.
const BATCH: usize = 1024;

/// The sampler's two queues of draws.
#[derive(Clone, Copy)]
pub enum Lane {
    Resets,
    Pool,
}

/// One list for each [`Lane`].
type Lists = [Mutex<PrefetchList>; 2];

/// The clips of one queue. Each has a position, which counts up and is never used again.
#[derive(Default)]
struct PrefetchList {
    /// The pin that the clips are for, and the dataset that their ids are of.
    target: Option<(Weak<Pin>, Arc<Dataset>)>,
    clips: VecDeque<u32>,
    /// The position of the first clip.
    first: u64,
    /// The position up to which the pin last said that it held the clips.
    loaded: u64,
    /// The queue's [`Queue::made`] when it was last copied.
    made: u64,
}

/// Keeps the clips of queued draws loaded. Dropping it ends its thread.
pub struct Prefetcher {
    lists: Arc<Lists>,
    wake: Option<SyncSender<()>>,
    /// Carries no message. It disconnects when the thread has ended.
    ended: Receiver<()>,
}

impl Prefetcher {
    pub fn start() -> Result<Self> {
        let lists = Arc::new(Lists::default());
        let (wake, woken) = mpsc::sync_channel(1);
        let (alive, ended) = mpsc::channel();
        let shared = Arc::clone(&lists);
        let work = move || {
            let _alive = alive;
            run(shared, &woken);
        };
        thread::Builder::new().name("deck-lookahead".into()).spawn(work).map_err(|cause| {
            Error::device(format!(
                "cannot start the sampler's thread: {cause}; raise the limit on threads"
            ))
        })?;
        Ok(Self { lists, wake: Some(wake), ended })
    }

    /// Replaces a lane's list with all of a queue, whose clips are for `pin`.
    pub fn replace(&self, lane: Lane, pin: &Arc<Pin>, dataset: &Arc<Dataset>, queue: &Queue) {
        let mut list = lock(&self.lists[lane as usize]);
        list.target = Some((Arc::downgrade(pin), Arc::clone(dataset)));
        list.update(queue, queue.ahead.len());
        self.wake();
    }

    /// Follows a queue that has advanced, in time proportional to the number of draws taken.
    pub fn advance(&self, lane: Lane, queue: &Queue) {
        let mut list = lock(&self.lists[lane as usize]);
        let new = queue.ahead.len().min((queue.made - list.made) as usize);
        list.update(queue, new);
        self.wake();
    }

    fn wake(&self) {
        // If the channel is full, the thread has a wake-up coming already.
        let _ = self.wake.as_ref().map(|wake| wake.try_send(()));
    }
}

impl Drop for Prefetcher {
    fn drop(&mut self) {
        self.wake = None;
        let _ = self.ended.recv_timeout(EXIT_TIMEOUT);
    }
}

impl PrefetchList {
    /// Appends the last `new` draws of the queue, and drops the clips that the queue has given out.
    fn update(&mut self, queue: &Queue, new: usize) {
        let kept = queue.ahead.len() - new;
        let taken = self.clips.len() - kept;
        self.clips.drain(..taken);
        self.clips.extend(queue.ahead.range(kept..).map(|draw| draw.clip));
        self.first += taken as u64;
        self.made = queue.made;
    }

    fn target(&self) -> Option<(Arc<Pin>, Arc<Dataset>)> {
        let (pin, dataset) = self.target.as_ref()?;
        Some((pin.upgrade()?, Arc::clone(dataset)))
    }
}

fn run(lists: Arc<Lists>, woken: &Receiver<()>) {
    while woken.recv().is_ok() {
        let_a_sample_go_first(&lists);
        loop {
            if woken.try_recv() == Err(TryRecvError::Disconnected) {
                return;
            }
            if !lists.each_ref().map(load_some).contains(&true) {
                break;
            }
        }
    }
}

/// Trainers sample straight after they reset, and on the CPU a sample may take every core. A loader
/// that has caught up can afford to wait for that sample.
fn let_a_sample_go_first(lists: &Lists) {
    for _ in 0..MAX_PAUSES {
        thread::sleep(PAUSE);
        let targets = lists.each_ref().map(|list| lock(list).target());
        if !targets.iter().flatten().any(|(pin, _)| pin.is_filling()) {
            return;
        }
    }
}

/// Loads the next few clips of a list, and returns whether another call could load more.
///
/// Errors are dropped. The reset that needs the clip loads it again and gets the error itself, so
/// which call fails does not depend on timing.
fn load_some(shared: &Mutex<PrefetchList>) -> bool {
    let list = lock(shared);
    let Some((pin, dataset)) = list.target() else { return false };
    let first = list.first;
    let end = first + list.clips.len() as u64;
    let from = list.loaded.max(first);
    let batch = Vec::from_iter(list.clips.range((from - first) as usize..).take(BATCH).copied());
    drop(list);

    let Ok(loaded) = pin.prefetch(&dataset, first, from, &batch) else { return false };
    lock(shared).loaded = loaded;
    loaded != from && loaded < end
}
