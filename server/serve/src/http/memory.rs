//! Routes that hold, give back and report memory.

use std::time::{Duration, Instant};

use axum::Json;
use axum::body::Bytes;
use axum::extract::rejection::{BytesRejection, PathRejection};
use axum::extract::{Path, RawQuery, State};
use axum::http::StatusCode;
use motiondeck_deck::Pin;
use motiondeck_shared::report::Stats;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::App;
use super::choices::check_hash;
use super::failure::{Code, Failure, parse_json, refuse_options, refuse_query};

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
        (status = "4XX", description = "Refused", body = Failure),
        (status = 507, description = "The clips do not fit. Nothing was evicted.", body = Failure)))]
pub async fn lease(
    State(app): State<App>,
    RawQuery(query): RawQuery,
    body: Result<Bytes, BytesRejection>,
) -> Result<(StatusCode, Json<Granted>), Failure> {
    refuse_query(query)?;
    let body = body?;
    let for_job = app.clone();
    let (pin, ttl_s) = app.pins.run(move || pin_for_lease(&for_job, parse_json(&body)?)).await?;
    // Granted here and not in the job, so that a client who has left meanwhile holds nothing.
    let lease = app.leases.grant(pin, Duration::from_secs_f64(ttl_s), Instant::now())?;
    Ok((StatusCode::CREATED, Json(Granted { lease, ttl_s })))
}

fn pin_for_lease(app: &App, request: LeaseRequest) -> Result<(Pin, f64), Failure> {
    let LeaseRequest { clips, ttl_s, owner, hash } = request;
    check_hash(&app.deck, hash.as_deref())?;
    let ttl_s = ttl_s.unwrap_or(DEFAULT_TTL_S);
    let owner = owner.unwrap_or_else(|| "lease".into());
    if ttl_s <= 0.0 || ttl_s > MAX_TTL_S {
        let why = format!("`ttl_s` is {ttl_s}; it must be above 0 and at most {MAX_TTL_S}");
        return Err(Code::BadRequest.because(why));
    }
    if owner.len() > MAX_OWNER_BYTES {
        return Err(Code::BadRequest
            .because(format!("`owner` is over {MAX_OWNER_BYTES} bytes; shorten it")));
    }
    app.leases.expire(Instant::now());
    app.leases.check_room()?;
    Ok((app.deck.pin_for(&owner, &clips)?, ttl_s))
}

/// Starts a lease's time again.
#[utoipa::path(put, path = "/v1/leases/{lease}", params(("lease" = String, Path)),
    responses(
        (status = 200, description = "The lease", body = Granted),
        (status = "4XX", description = "Refused", body = Failure)))]
pub async fn renew(
    State(app): State<App>,
    lease: Result<Path<String>, PathRejection>,
    RawQuery(query): RawQuery,
    body: Result<Bytes, BytesRejection>,
) -> Result<Json<Granted>, Failure> {
    refuse_options(query, &body?)?;
    let Path(lease) = lease?;
    let (_, ttl) = app.leases.renew(&lease, Instant::now())?;
    Ok(Json(Granted { lease, ttl_s: ttl.as_secs_f64() }))
}

/// Ends a lease. Its clips stay cached until their room is needed.
#[utoipa::path(delete, path = "/v1/leases/{lease}", params(("lease" = String, Path)),
    responses(
        (status = 204, description = "Released"),
        (status = "4XX", description = "Refused", body = Failure)))]
pub async fn release(
    State(app): State<App>,
    lease: Result<Path<String>, PathRejection>,
) -> Result<StatusCode, Failure> {
    app.leases.release(&lease?, Instant::now())?;
    Ok(StatusCode::NO_CONTENT)
}

/// Drops every unheld clip and gives its memory back to the device.
#[utoipa::path(post, path = "/v1/trim",
    responses(
        (status = 200, description = "The accounts now", body = Stats),
        (status = "4XX", description = "Refused", body = Failure)))]
pub async fn trim(
    State(app): State<App>,
    RawQuery(query): RawQuery,
    body: Result<Bytes, BytesRejection>,
) -> Result<Json<Stats>, Failure> {
    refuse_options(query, &body?)?;
    let deck = app.deck;
    app.trims.run(move || Ok(deck.trim().and_then(|()| deck.stats()).map(Json)?)).await
}

/// The caches' accounts, their holders, and the memory of their GPUs and the host.
#[utoipa::path(get, path = "/v1/stats",
    responses((status = 200, description = "The accounts now", body = Stats)))]
pub async fn stats(State(app): State<App>) -> Result<Json<Stats>, Failure> {
    measure(app).await.map(Json)
}

/// It reads files and asks the driver. Its queue is its own, since a busy server is the one to watch.
pub async fn measure(app: App) -> Result<Stats, Failure> {
    let deck = app.deck;
    app.stats.run(move || Ok(deck.stats()?)).await
}
