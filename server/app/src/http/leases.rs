//! Pins with a time limit, for clients whose death we cannot see.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::failure::{Code, Failure};
use crate::Pin;

const MAX_LEASES: usize = 16_384;
const SWEEP_PERIOD: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Leases(Mutex<HashMap<String, Lease>>);

struct Lease {
    /// Shared with the requests in progress, so the lease's end never pulls frames from under one.
    pin: Arc<Pin>,
    ttl: Duration,
    renewed: Instant,
}

impl Lease {
    fn has_expired(&self, now: Instant) -> bool {
        now.saturating_duration_since(self.renewed) >= self.ttl
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.pin.0.retire();
    }
}

impl Leases {
    /// Returns the lease's name, which cannot be guessed or come round again after a restart.
    pub fn grant(&self, pin: Pin, ttl: Duration, now: Instant) -> Result<String, Failure> {
        let mut random = [0; 16];
        getrandom::fill(&mut random)
            .map_err(|error| Code::Internal.because(format!("cannot name a lease: {error}")))?;
        let name = format!("{:032x}", u128::from_le_bytes(random));
        self.lock().insert(name.clone(), Lease { pin: Arc::new(pin), ttl, renewed: now });
        Ok(name)
    }

    /// Asked before pinning, so that a refusal evicts nothing.
    pub fn check_room(&self) -> Result<(), Failure> {
        if self.lock().len() >= MAX_LEASES {
            let why =
                format!("there are {MAX_LEASES} leases; release some, or pin more clips in each");
            return Err(Code::Busy.because(why));
        }
        Ok(())
    }

    /// Starts a lease's time again, and returns its pin and time limit.
    pub fn renew(&self, name: &str, now: Instant) -> Result<(Arc<Pin>, Duration), Failure> {
        let mut leases = self.lock();
        let lease =
            leases.get_mut(name).filter(|lease| !lease.has_expired(now)).ok_or_else(gone)?;
        lease.renewed = now;
        Ok((Arc::clone(&lease.pin), lease.ttl))
    }

    pub fn release(&self, name: &str, now: Instant) -> Result<(), Failure> {
        let lease = self.lock().remove(name);
        lease.filter(|lease| !lease.has_expired(now)).map(drop).ok_or_else(gone)
    }

    pub fn expire(&self, now: Instant) {
        let expired: Vec<_> = self.lock().extract_if(|_, lease| lease.has_expired(now)).collect();
        // Releasing takes the cache's lock, so it happens once ours is let go.
        drop(expired);
    }

    pub async fn expire_forever(&self) -> Infallible {
        loop {
            tokio::time::sleep(SWEEP_PERIOD).await;
            self.expire(Instant::now());
        }
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<String, Lease>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn gone() -> Failure {
    Code::LeaseGone
        .because("the lease has expired or was released; take a new one with POST /v1/leases")
}
