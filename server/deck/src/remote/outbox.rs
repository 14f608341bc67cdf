//! Passing a trainer's news to the server in the background.
//!
//! It is only for the viewer, so what cannot be sent is dropped, and nothing is sent twice.

use std::collections::BTreeMap;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use motiondeck_cache::Dataset;
use motiondeck_cache::fork::PerProcess;
use motiondeck_shared::training::TrainingEvent;

use super::protocol::{MAX_REQUEST_BYTES, NEWS_PATH, Tidings, clips_in, seal};
use super::server::Server;

/// Leaves half of a request for names.
const MOST_WAITING_BYTES: usize = MAX_REQUEST_BYTES / 2;
/// News that comes at every step gathers for this long, and goes in one request.
const PAUSE: Duration = Duration::from_millis(100);
/// How long closing waits for the last news to leave.
const FAREWELL: Duration = Duration::from_millis(500);

pub struct Outbox {
    server: Server,
    /// A forked child has no copy of its parent's courier.
    tray: PerProcess<Arc<Tray>>,
}

#[derive(Default)]
struct Tray {
    waiting: Mutex<Waiting>,
    emptied: Condvar,
}

#[derive(Default)]
struct Waiting {
    news: Vec<TrainingEvent>,
    bytes: usize,
    /// Names the clips. It is there for as long as a courier runs.
    dataset: Option<Arc<Dataset>>,
}

impl Outbox {
    pub fn new(server: &Server) -> Self {
        Self { server: server.clone(), tray: PerProcess::new() }
    }

    pub fn post(&self, news: &TrainingEvent, dataset: &Arc<Dataset>) {
        let Ok(runtime) = crate::runtime::handle() else { return };
        let tray = self.tray.get();
        let mut waiting = tray.lock();
        if waiting.bytes + size(news) <= MOST_WAITING_BYTES {
            waiting.bytes += size(news);
            waiting.news.push(news.clone());
            if waiting.dataset.replace(Arc::clone(dataset)).is_none() {
                runtime.spawn(deliver(Arc::clone(tray), self.server.clone()));
            }
        }
    }
}

impl Drop for Outbox {
    fn drop(&mut self) {
        let tray = self.tray.get();
        drop(tray.emptied.wait_timeout_while(tray.lock(), FAREWELL, |it| it.dataset.is_some()));
    }
}

impl Tray {
    fn lock(&self) -> MutexGuard<'_, Waiting> {
        self.waiting.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// `None` dismisses the courier.
    fn take(&self) -> Option<(Vec<TrainingEvent>, Arc<Dataset>)> {
        let mut waiting = self.lock();
        if waiting.news.is_empty() {
            waiting.dataset = None;
            self.emptied.notify_all();
        }
        waiting.bytes = 0;
        Some((std::mem::take(&mut waiting.news), waiting.dataset.clone()?))
    }
}

async fn deliver(tray: Arc<Tray>, server: Server) {
    while let Some((mut news, dataset)) = tray.take() {
        let mut names = BTreeMap::new();
        for &mut id in news.iter_mut().flat_map(clips_in).filter(|id| dataset.is_live(**id)) {
            names.entry(id).or_insert_with(|| dataset[id].name.clone());
        }
        let _ = server.post(NEWS_PATH, seal(&Tidings { news, names }).into(), 0).await;
        tokio::time::sleep(PAUSE).await;
    }
}

fn size(news: &TrainingEvent) -> usize {
    size_of::<TrainingEvent>()
        + match news {
            TrainingEvent::Outcomes(outcomes) => size_of_val(&outcomes[..]),
            TrainingEvent::Rollout(it) => {
                size_of_val(&it.root_pos[..])
                    + size_of_val(&it.root_rot[..])
                    + size_of_val(&it.dof_pos[..])
            }
        }
}
