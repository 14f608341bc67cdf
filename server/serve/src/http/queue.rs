//! Running work that blocks, a bounded number of jobs at a time.

use std::sync::Arc;

use tokio::sync::Semaphore;

use super::failure::{Code, Failure};

/// Jobs beyond a queue's width wait their turn, which bounds the threads and memory that they take.
#[derive(Clone)]
pub struct Queue(Arc<Semaphore>);

impl Queue {
    pub fn new(width: usize) -> Self {
        Self(Arc::new(Semaphore::new(width)))
    }

    /// If the client goes meanwhile, the job's result is dropped, pins included.
    pub async fn run<T: Send + 'static>(
        &self,
        job: impl FnOnce() -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, Failure> {
        let turn = Arc::clone(&self.0).acquire_owned().await;
        let running = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            job()
        });
        running.await.unwrap_or_else(|panic| Err(Code::Internal.because(panic.to_string())))
    }
}
