//! Pins with a time limit, for clients whose death we cannot see.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use motiondeck_deck::Pin;

use super::failure::{Code, Failure};
use super::limits::MAX_LEASES;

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

    pub fn release_all(&self) {
        let all = std::mem::take(&mut *self.lock());
        drop(all);
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<String, Lease>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn gone() -> Failure {
    Code::LeaseGone
        .because("the lease has expired or was released; take a new one with POST /v1/leases")
}

#[cfg(test)]
mod tests {
    use std::thread;

    use motiondeck_deck::Deck;
    use motiondeck_import::demo;
    use motiondeck_import::options::OpenOptions;
    use motiondeck_shared::device::Device;

    use super::*;

    const TTL: Duration = Duration::from_secs(10);

    /// The demo, with room for its first clip and no more.
    fn deck(store: &tempfile::TempDir) -> Deck {
        let store = Some(store.path().into());
        let mut options = OpenOptions::default();
        options.device = Device::Cpu;
        options.store = store;
        let sources = [demo::unpack(&mut options).unwrap()];
        options.budget =
            Some(Deck::open(&sources, &options).unwrap().clip(0).unwrap().bytes + 4096);
        Deck::open(&sources, &options).unwrap()
    }

    #[test]
    fn promise_5_a_lease_ends_one_time_limit_after_its_last_use() {
        let store = tempfile::tempdir().unwrap();
        let leases = Leases::default();
        let start = Instant::now();
        let deck = deck(&store);
        let lease = leases.grant(deck.pin(&[0]).unwrap(), TTL, start).unwrap();
        leases.renew(&lease, start + TTL / 2).unwrap();
        leases.expire(start + TTL);
        assert_eq!(deck.clip(0).unwrap().pins, 1);

        let end = start + TTL / 2 + TTL;
        assert_eq!(leases.renew(&lease, end).unwrap_err().error.code, Code::LeaseGone);
        leases.expire(end);
        assert_eq!(deck.clip(0).unwrap().pins, 0);
    }

    #[test]
    fn a_pin_waits_for_a_request_that_outlives_its_lease() {
        let store = tempfile::tempdir().unwrap();
        let leases = Leases::default();
        let now = Instant::now();
        let deck = deck(&store);
        let lease = leases.grant(deck.pin(&[0]).unwrap(), TTL, now).unwrap();
        let request = leases.renew(&lease, now).unwrap();
        leases.release(&lease, now).unwrap();
        thread::scope(|scope| {
            let next = scope.spawn(|| deck.pin(&[0]));
            // Long enough for a refusal to come back. The test passes however long this takes.
            thread::sleep(Duration::from_millis(100));
            drop(request);
            next.join().unwrap().unwrap();
        });
    }
}
