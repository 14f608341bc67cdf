//! Leases: pins with a time limit, for clients whose death the server cannot see.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use axum::Json;
use axum::body::Bytes;
use axum::extract::State;
use axum::http::{StatusCode, Uri};
use motiondeck_cache::sync::lock;
use motiondeck_deck::Pin;
use motiondeck_deck::token::Token;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::App;
use super::extract::{NoOptions, Path, parse_json};
use super::failure::{Code, Failure};
use super::limits::MAX_LEASES;

const DEFAULT_TTL_S: f64 = 60.0;
const MAX_TTL_S: f64 = 86_400.0;
const MAX_OWNER_BYTES: usize = 200;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct LeaseRequest {
    /// Dataset ids.
    clips: Vec<u32>,
    /// Seconds without use after which the lease ends: 60 by default, and at most a day.
    ttl_s: Option<f64>,
    /// A name for the stats, and for the refusals that others get.
    owner: Option<String>,
    /// The dataset's hash. The request is refused if that has changed.
    hash: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub struct Granted {
    lease: String,
    ttl_s: f64,
}

/// Pins clips, all or none, until the lease is released or expires.
#[utoipa::path(post, path = "/v1/leases", request_body = LeaseRequest,
    responses(
        (status = 201, description = "The lease", body = Granted),
        (status = 507, description = "The clips do not fit. Nothing was evicted.", body = Failure)))]
pub async fn lease(
    State(app): State<Arc<App>>,
    uri: Uri,
    body: Bytes,
) -> Result<(StatusCode, Json<Granted>), Failure> {
    let job = move |app: &App| pin_clips(app, parse_json(&uri, &body)?);
    let (pin, ttl_s) = app.run(&app.pins, job).await?;
    // The lease is granted here and not in the job, so that a client that has left holds nothing.
    let lease = app.leases.grant(pin, Duration::from_secs_f64(ttl_s), Instant::now())?;
    Ok((StatusCode::CREATED, Json(Granted { lease, ttl_s })))
}

/// Makes every other check before it pins, so that a refusal evicts nothing.
fn pin_clips(app: &App, request: LeaseRequest) -> Result<(Pin, f64), Failure> {
    app.check_hash(request.hash.as_deref())?;
    let ttl_s = request.ttl_s.unwrap_or(DEFAULT_TTL_S);
    if ttl_s <= 0.0 || ttl_s > MAX_TTL_S {
        let why = format!("`ttl_s` is {ttl_s}; it must be above 0 and at most {MAX_TTL_S}");
        return Err(Failure::bad_request(why));
    }
    let owner = request.owner.as_deref().unwrap_or("lease");
    if owner.len() > MAX_OWNER_BYTES {
        let why = format!("`owner` is over {MAX_OWNER_BYTES} bytes; shorten it");
        return Err(Failure::bad_request(why));
    }
    app.leases.expire(Instant::now());
    if lock(&app.leases.0).len() >= MAX_LEASES {
        let why = format!("there are {MAX_LEASES} leases; release some, or pin more clips in each");
        return Err(Code::Busy.because(why));
    }
    Ok((app.deck.pin_for(owner, &request.clips)?, ttl_s))
}

/// Starts a lease's time again.
#[utoipa::path(put, path = "/v1/leases/{lease}", params(("lease" = String, Path)),
    responses((status = 200, description = "The lease", body = Granted)))]
pub async fn renew(
    State(app): State<Arc<App>>,
    Path(lease): Path<String>,
    _: NoOptions,
) -> Result<Json<Granted>, Failure> {
    let (_, ttl) = app.leases.renew(&lease, Instant::now())?;
    Ok(Json(Granted { lease, ttl_s: ttl.as_secs_f64() }))
}

/// Ends a lease. Its clips stay cached until their room is needed.
#[utoipa::path(delete, path = "/v1/leases/{lease}", params(("lease" = String, Path)),
    responses((status = 204, description = "Released")))]
pub async fn release(
    State(app): State<Arc<App>>,
    Path(lease): Path<String>,
) -> Result<StatusCode, Failure> {
    app.leases.release(&lease, Instant::now())?;
    Ok(StatusCode::NO_CONTENT)
}

/// The live leases, by name.
#[derive(Default)]
pub struct Leases(Mutex<HashMap<String, Lease>>);

struct Lease {
    /// Shared with the requests in progress, so that they keep their frames if the lease ends.
    pin: Arc<Pin>,
    ttl: Duration,
    expires: Instant,
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.pin.begin_release();
    }
}

impl Leases {
    /// Returns the lease's name, which cannot be guessed or come round again after a restart.
    fn grant(&self, pin: Pin, ttl: Duration, now: Instant) -> Result<String, Failure> {
        let name = Token::random()?.reveal()[..32].to_owned();
        lock(&self.0).insert(name.clone(), Lease { pin: Arc::new(pin), ttl, expires: now + ttl });
        Ok(name)
    }

    /// Starts a lease's time again, and returns its pin and time limit.
    pub fn renew(&self, name: &str, now: Instant) -> Result<(Arc<Pin>, Duration), Failure> {
        let mut leases = lock(&self.0);
        let lease = leases.get_mut(name).filter(|lease| now < lease.expires).ok_or_else(gone)?;
        lease.expires = now + lease.ttl;
        Ok((Arc::clone(&lease.pin), lease.ttl))
    }

    fn release(&self, name: &str, now: Instant) -> Result<(), Failure> {
        let lease = lock(&self.0).remove(name);
        lease.filter(|lease| now < lease.expires).map(drop).ok_or_else(gone)
    }

    pub fn expire(&self, now: Instant) {
        let expired: Vec<_> = lock(&self.0).extract_if(|_, lease| now >= lease.expires).collect();
        // Releasing takes the cache's lock, so it happens outside ours.
        drop(expired);
    }

    pub fn release_all(&self) {
        lock(&self.0).clear();
    }
}

fn gone() -> Failure {
    Code::LeaseGone
        .because("the lease has expired or was released; take a new one with POST /v1/leases")
}

#[cfg(test)]
mod tests {
    use std::path::Path;
    use std::sync::mpsc;
    use std::{fs, thread};

    use super::*;
    use crate::http::tests::demo_deck;

    const TTL: Duration = Duration::from_secs(10);

    #[test]
    fn promise_5_a_lease_ends_one_time_limit_after_its_last_use() {
        let leases = Leases::default();
        let start = Instant::now();
        let (deck, _store) = demo_deck(1 << 20);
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
        let leases = Leases::default();
        let now = Instant::now();
        // The budget has room for one pin of the clip, with its table.
        let (deck, _store) = demo_deck(demo_deck(1 << 20).0.clip(0).unwrap().bytes + 4096);
        let lease = leases.grant(deck.pin(&[0]).unwrap(), TTL, now).unwrap();
        let request = leases.renew(&lease, now).unwrap();
        deck.pin(&[0]).expect_err("a live lease leaves no room");
        leases.release(&lease, now).unwrap();

        let (sender, receiver) = mpsc::channel();
        let next = thread::spawn(move || {
            sender.send(fs::canonicalize("/proc/thread-self").unwrap()).unwrap();
            deck.pin(&[0])
        });
        // The clip is resident and no lock is taken, so the pin can sleep only to wait for room.
        let task = receiver.recv().unwrap();
        while !is_asleep(&task) {
            assert!(!next.is_finished(), "the pin did not wait: {:?}", next.join());
            thread::yield_now();
        }
        drop(request);
        next.join().unwrap().unwrap();
    }

    fn is_asleep(task: &Path) -> bool {
        fs::read_to_string(task.join("status")).is_ok_and(|status| status.contains("State:\tS"))
    }
}
