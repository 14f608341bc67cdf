//! The thread that loads upcoming clips while the trainer works.

use std::sync::mpsc::{self, Receiver, SyncSender};
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::Duration;

use motiondeck_shared::error::{Error, Result};

use crate::dataset::Dataset;
use crate::pin::Pin as Roster;

/// A load from a source that has stopped answering must not hold up the end of the process.
const PATIENCE: Duration = Duration::from_secs(2);
/// Long enough for a trainer to get from a reset to its next sample.
const PAUSE: Duration = Duration::from_millis(1);
const MOST_PAUSES: usize = 10;

/// What some rosters will need next.
pub struct Forecast {
    pub dataset: Arc<Dataset>,
    pub upcoming: Vec<(Weak<Roster>, Vec<u32>)>,
}

/// Dropping it ends the thread.
pub struct Foresight {
    /// Only the latest forecast matters.
    latest: Arc<Mutex<Option<Forecast>>>,
    wake: Option<SyncSender<()>>,
    /// Nothing is sent: it disconnects when the thread has let go of everything.
    ended: Mutex<Receiver<()>>,
}

impl Foresight {
    pub fn start() -> Result<Self> {
        let latest = Arc::new(Mutex::new(None));
        let (wake, woken) = mpsc::sync_channel(1);
        let (alive, ended) = mpsc::channel();
        let forecasts = Arc::clone(&latest);
        let work = move || {
            let _alive = alive;
            load_ahead(&forecasts, &woken);
        };
        match std::thread::Builder::new().name("deck-lookahead".into()).spawn(work) {
            Ok(_) => Ok(Self { latest, wake: Some(wake), ended: ended.into() }),
            Err(cause) => Err(Error::device(format!(
                "cannot start the sampler's thread: {cause}; raise the limit on threads"
            ))),
        }
    }

    pub fn expect(&self, forecast: Forecast) {
        *self.latest.lock().unwrap_or_else(PoisonError::into_inner) = Some(forecast);
        // If the channel is full, the thread has a wake-up coming already.
        let _ = self.wake.as_ref().map(|wake| wake.try_send(()));
    }
}

impl Drop for Foresight {
    fn drop(&mut self) {
        self.wake = None;
        let _ = self.ended.get_mut().map(|ended| ended.recv_timeout(PATIENCE));
    }
}

fn load_ahead(latest: &Mutex<Option<Forecast>>, woken: &Receiver<()>) {
    let mut unfinished = None;
    loop {
        let closed = match unfinished {
            Some(_) => woken.try_recv() == Err(mpsc::TryRecvError::Disconnected),
            None => woken.recv().is_err(),
        };
        if closed {
            return;
        }
        if unfinished.is_none() {
            let_a_sample_go_first(latest);
        }
        let newer = latest.lock().unwrap_or_else(PoisonError::into_inner).take();
        unfinished = newer.or(unfinished).and_then(Forecast::load_some);
    }
}

/// Trainers sample straight after they reset, and on the CPU that may take every core. A loader that
/// had caught up can afford to wait for it.
fn let_a_sample_go_first(latest: &Mutex<Option<Forecast>>) {
    for _ in 0..MOST_PAUSES {
        std::thread::sleep(PAUSE);
        let latest = latest.lock().unwrap_or_else(PoisonError::into_inner);
        if !latest.as_ref().is_some_and(Forecast::is_being_sampled) {
            return;
        }
    }
}

impl Forecast {
    fn is_being_sampled(&self) -> bool {
        self.upcoming.iter().filter_map(|(roster, _)| roster.upgrade()).any(|it| it.is_filling())
    }

    /// Returns what is left to do. Errors are dropped: whichever reset needs the clip loads it
    /// again and gets the error itself, so that what fails does not depend on timing.
    fn load_some(mut self) -> Option<Self> {
        self.upcoming.retain(|(roster, clips)| {
            roster.upgrade().is_some_and(|roster| {
                let mut end = 0;
                while let Ok(next) = roster.prefetch(&self.dataset, 0, end, &clips[end as usize..])
                    && next > end
                {
                    end = next;
                }
                false
            })
        });
        (!self.upcoming.is_empty()).then_some(self)
    }
}
