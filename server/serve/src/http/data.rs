//! The dataset protocol over HTTP, for remote caches. It reads the store and leaves the cache alone,
//! and takes bounded memory however many clients ask and however slowly they read.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use axum::Router;
use axum::body::Bytes;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use motiondeck_cache::sync::lock;
use motiondeck_deck::OpenVariant;
use motiondeck_deck::protocol::{
    DatasetRequest, MAX_ANSWER_BYTES, MAX_REQUEST_BYTES, VERSION, VERSION_HEADER, Verb, seal,
    unseal, version_mismatch,
};
use motiondeck_shared::codec::decode;

use super::App;
use super::catalog::Expecting;
use super::extract::{Path, Query};
use super::failure::{Code, Failure};
use super::limits::Timeouts;

/// Beyond this many, the variant that was used longest ago closes. It opens again from the store.
const MAX_VARIANTS: usize = 16;
/// An import can take minutes, so after this long the client is told to ask again.
const IMPORT_WAIT: Duration = Duration::from_millis(200);

/// The variants that clients have used, and when, latest first. An HTTP client keeps no connection,
/// so only time tells that it has finished with one.
#[derive(Default)]
pub struct Variants(Mutex<VecDeque<(Arc<OpenVariant>, Instant)>>);

impl Variants {
    /// Lets go of the oldest variant, if it has gone unused for four of a client's time limits.
    pub fn expire(&self, now: Instant, timeouts: Timeouts) {
        let unused = lock(&self.0).pop_back_if(|(_, used)| now - *used >= 4 * timeouts.client);
        drop(unused);
    }

    fn keep(&self, variant: &Arc<OpenVariant>) {
        let mut variants = lock(&self.0);
        variants.retain(|(kept, _)| !Arc::ptr_eq(kept, variant));
        variants.push_front((Arc::clone(variant), Instant::now()));
        variants.truncate(MAX_VARIANTS);
    }
}

/// The encoded clip, for remote caches.
///
/// Its bytes are internal, and may change with the `motiondeck-version` header.
#[utoipa::path(get, path = "/v1/clips/{id}/data", params(("id" = u32, Path), Expecting),
    responses(
        (status = 200, description = "The bytes", content(("application/octet-stream")))))]
pub async fn data(
    State(app): State<Arc<App>>,
    Path(id): Path<u32>,
    Query(expecting): Query<Expecting>,
) -> Result<Response, Failure> {
    let dataset = app.deck.dataset();
    app.check_hash(expecting.hash.as_deref())?;
    let permit = app.clips.acquire(dataset.clip(id)?.bytes as usize).await?;
    let read = move |_: &App| Ok(permit.attach(dataset.read_joined(&[id])?).into_response());
    app.run(&app.clip_reads, read).await
}

/// The body says what is asked. The path repeats the verb for the sake of proxies' logs.
pub fn internal_routes() -> Router<Arc<App>> {
    let route = post(answer).layer(middleware::from_fn(compare_versions));
    Router::new().route("/internal/{verb}", route)
}

/// Adds this server's version to the response, and refuses a client that states another.
pub async fn compare_versions(request: Request, next: Next) -> impl IntoResponse {
    let response = match request.headers().get(VERSION_HEADER).filter(|theirs| *theirs != VERSION) {
        None => next.run(request).await,
        Some(theirs) => {
            let why = version_mismatch(VERSION, &String::from_utf8_lossy(theirs.as_bytes()));
            Failure::bad_request(why).into_response()
        }
    };
    ([(VERSION_HEADER, VERSION)], response)
}

async fn answer(State(app): State<Arc<App>>, body: Bytes) -> Result<Response, Failure> {
    if body.len() > MAX_REQUEST_BYTES {
        return Err(Code::TooLarge.because("the body is over 16 MiB; split the request"));
    }
    let why = "the request is damaged, or not a remote cache's; see /v1/openapi.json";
    let request = unseal(&body).and_then(|body| decode::<_, MAX_ANSWER_BYTES>(body).ok());
    let DatasetRequest { key, verb } = request.ok_or_else(|| Failure::bad_request(why))?;
    if let Verb::Events(events) = verb {
        let record = move |app: &App| {
            app.deck.record_events(events);
            Ok(StatusCode::NO_CONTENT.into_response())
        };
        return app.read(record).await;
    }
    let variant = key.variant.map(|variant| app.deck.open_variant(&variant));
    variant.iter().for_each(|variant| app.variants.keep(variant));
    let Ok(version) = tokio::time::timeout(IMPORT_WAIT, app.deck.latest(variant)).await else {
        return Ok(StatusCode::ACCEPTED.into_response());
    };
    let version = version?;
    let permit = app.clips.acquire(version.answer_bytes(&verb)?).await?;
    let finish = if matches!(verb, Verb::Clips(_)) { std::convert::identity } else { seal };
    let read = move |_: &App| Ok(permit.attach(finish(version.answer(&verb)?)).into_response());
    app.run(&app.clip_reads, read).await
}
