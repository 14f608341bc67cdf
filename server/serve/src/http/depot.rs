//! Sending encoded clips in bounded memory, however many clients ask and however slowly they read.

use std::sync::Arc;

use axum::response::{IntoResponse, Response};
use motiondeck_cache::Dataset;
use motiondeck_deck::remote::protocol::MAX_BATCH_BYTES;
use motiondeck_shared::error::Error;

use super::failure::{Code, Failure};
use super::limits::{ByteLimiter, CLIPS_BYTES, Queue, Timeouts};
use super::variants::Variants;

/// What the routes for remote caches share.
pub struct Depot {
    pub variants: Variants,
    unsent: ByteLimiter,
    /// Apart from the reads of the viewer, which a cluster's start would hold up.
    reads: Queue,
}

impl Depot {
    pub fn new(timeouts: Timeouts) -> Self {
        let unsent = ByteLimiter::new(CLIPS_BYTES, "clips being read or sent", timeouts);
        Self { variants: Variants::default(), unsent, reads: Queue::new(16) }
    }

    /// Makes an answer of about `bytes`, once there is room for it.
    pub async fn send(
        &self,
        bytes: u64,
        make: impl FnOnce() -> Result<Vec<u8>, Error> + Send + 'static,
    ) -> Result<Response, Failure> {
        let permit = self.unsent.acquire(bytes as usize).await?;
        self.reads.run(move || Ok(permit.attach(make()?).into_response())).await
    }

    /// The clips are live.
    pub async fn send_clips(
        &self,
        dataset: Arc<Dataset>,
        ids: Vec<u32>,
    ) -> Result<Response, Failure> {
        let total: u64 = ids.iter().map(|&id| u64::from(dataset[id].bytes)).sum();
        if ids.len() > 1 && total > MAX_BATCH_BYTES {
            return Err(Code::TooLarge.because("those clips are over 4 MiB; split the request"));
        }
        let read = move || {
            let mut bytes = vec![0; total as usize];
            let mut rest = &mut bytes[..];
            let place = |&id: &u32| Some((id, rest.split_off_mut(..dataset[id].bytes as usize)?));
            dataset.read_many(&mut ids.iter().filter_map(place).collect::<Vec<_>>())?;
            Ok(bytes)
        };
        self.send(total, read).await
    }
}
