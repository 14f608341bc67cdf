//! Bounding the bytes that requests in progress take, however many there are and however slow.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use axum::body::Bytes;
use bytesize::ByteSize;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use super::failure::{Code, Failure};
use super::limits::{Patience, SMALL_BYTES};

pub struct Allowance {
    free: Arc<Semaphore>,
    bytes: usize,
    /// What fills it, for a refusal.
    contents: &'static str,
    /// Shows those in line that it moves.
    served: AtomicU64,
}

/// Part of an allowance, until it is dropped.
#[derive(Default)]
pub struct Room(Option<OwnedSemaphorePermit>);

impl Allowance {
    pub fn new(bytes: usize, contents: &'static str) -> Self {
        Self { free: Arc::new(Semaphore::new(bytes)), bytes, contents, served: AtomicU64::new(0) }
    }

    pub fn free_bytes(&self) -> usize {
        self.free.available_permits()
    }

    /// Waits in line for as long as that moves. For bytes that are yet to be made.
    pub async fn wait_for(&self, bytes: usize, patience: Patience) -> Result<Room, Failure> {
        if bytes <= SMALL_BYTES {
            return Ok(Room::default());
        }
        let mut turn = pin!(Arc::clone(&self.free).acquire_many_owned(self.charge(bytes)));
        loop {
            let served = self.served.load(Relaxed);
            match timeout(patience.grace(), &mut turn).await {
                Ok(permit) => {
                    self.served.fetch_add(1, Relaxed);
                    return Ok(Room(permit.ok()));
                }
                Err(_) if self.served.load(Relaxed) == served => return Err(self.refusal()),
                Err(_) => {}
            }
        }
    }

    /// Makes `room` hold `bytes`, at once or not at all. For bytes that are here already.
    pub fn widen(&self, room: &mut Room, bytes: usize) -> Result<(), Failure> {
        if bytes <= SMALL_BYTES {
            return Ok(());
        }
        let held = room.0.as_ref().map_or(0, OwnedSemaphorePermit::num_permits) as u32;
        let more = Arc::clone(&self.free).try_acquire_many_owned(self.charge(bytes) - held);
        let mut permit = more.map_err(|_| self.refusal())?;
        room.0.take().into_iter().for_each(|held| permit.merge(held));
        room.0 = Some(permit);
        Ok(())
    }

    /// Something that is larger than the whole allowance goes alone.
    fn charge(&self, bytes: usize) -> u32 {
        bytes.min(self.bytes) as u32
    }

    fn refusal(&self) -> Failure {
        let bytes = ByteSize(self.bytes as u64);
        let contents = self.contents;
        Code::Busy.because(format!("the server's {bytes} for {contents} are taken; try again"))
    }
}

impl Room {
    /// Bytes that keep this room until the last use of them, which may be the connection's.
    pub fn holding(self, bytes: impl AsRef<[u8]> + Send + 'static) -> Bytes {
        Bytes::from_owner(Parcel { bytes, _room: self })
    }
}

struct Parcel<T> {
    bytes: T,
    _room: Room,
}

impl<T: AsRef<[u8]>> AsRef<[u8]> for Parcel<T> {
    fn as_ref(&self) -> &[u8] {
        self.bytes.as_ref()
    }
}
