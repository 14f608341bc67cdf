//! Sending encoded clips in bounded memory, however many clients ask and however slowly they read.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Bytes;
use axum::response::{IntoResponse, Response};
use motiondeck_cache::Dataset;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::failure::{Code, Failure};
use super::queue::Queue;
use super::variants::Variants;
use crate::Error;
use crate::remote::protocol::MAX_BATCH_BYTES;

/// What all the answers that are being made or sent may take together.
const MOST_UNSENT_BYTES: u64 = 256 << 20;
const LONGEST_WAIT_FOR_ROOM: Duration = Duration::from_secs(2);

/// What the routes for remote caches share.
pub struct Depot {
    pub variants: Variants,
    unsent: Arc<Semaphore>,
    /// Apart from the reads of the viewer, which a cluster's start would hold up.
    reads: Queue,
}

impl Default for Depot {
    fn default() -> Self {
        let unsent = Arc::new(Semaphore::new(MOST_UNSENT_BYTES as usize));
        Self { variants: Variants::default(), unsent, reads: Queue::new(16) }
    }
}

/// An answer's bytes, which count as unsent until the connection drops them.
struct Parcel {
    bytes: Vec<u8>,
    _room: OwnedSemaphorePermit,
}

impl AsRef<[u8]> for Parcel {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Depot {
    /// Makes an answer of about `bytes`, once there is room for it.
    pub async fn send(
        &self,
        bytes: u64,
        make: impl FnOnce() -> Result<Vec<u8>, Error> + Send + 'static,
    ) -> Result<Response, Failure> {
        let room = Arc::clone(&self.unsent).acquire_many_owned(bytes.min(MOST_UNSENT_BYTES) as u32);
        let Ok(Ok(_room)) = tokio::time::timeout(LONGEST_WAIT_FOR_ROOM, room).await else {
            return Err(Code::Busy.because("it is busy sending clips to others; try again"));
        };
        let parcel = self.reads.run(move || Ok(Parcel { bytes: make()?, _room })).await?;
        Ok(Bytes::from_owner(parcel).into_response())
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
