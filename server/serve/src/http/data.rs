//! Routes for remote caches. They read the store, and leave this server's cache alone.

use std::sync::Arc;

use axum::Router;
use axum::body::Bytes;
use axum::extract::{FromRequest, Request, State};
use axum::http::StatusCode;
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use motiondeck_deck::remote::protocol::{
    Ask, CLIPS_PATH, Figure, INDEX_PATH, Index, LOOKS_PATH, MAX_REQUEST_BYTES, NEWS_PATH, Tidings,
    VERSION, VERSION_HEADER, Wanted, clips_in, seal, unseal, version_clash,
};
use serde::de::DeserializeOwned;

use super::App;
use super::catalog::Expecting;
use super::extract::{Path, Query};
use super::failure::{Code, Failure};

/// Guesses, for answers whose size is not known before they are made.
const INDEX_BYTES_A_CLIP: u64 = 128;
const LOOKS_BYTES: u64 = 32 << 20;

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
    dataset.clip(id)?;
    app.depot.send_clips(dataset, vec![id]).await
}

pub fn internal_routes() -> Router<Arc<App>> {
    Router::new()
        .route(INDEX_PATH, post(index))
        .route(CLIPS_PATH, post(clips))
        .route(LOOKS_PATH, post(looks))
        .route(NEWS_PATH, post(news))
        .layer(middleware::from_fn(compare_versions))
}

/// Tells ours, and refuses a client that tells another.
pub async fn compare_versions(request: Request, next: Next) -> impl IntoResponse {
    let response = match request.headers().get(VERSION_HEADER).filter(|theirs| *theirs != VERSION) {
        None => next.run(request).await,
        Some(theirs) => {
            let why = version_clash(VERSION, &String::from_utf8_lossy(theirs.as_bytes()));
            Code::BadRequest.because(why).into_response()
        }
    };
    ([(VERSION_HEADER, VERSION)], response)
}

struct Sealed<T>(T);

impl<T: DeserializeOwned> FromRequest<Arc<App>> for Sealed<T> {
    type Rejection = Failure;

    async fn from_request(request: Request, app: &Arc<App>) -> Result<Self, Failure> {
        let body = Bytes::from_request(request, app).await.map_err(Failure::internal)?;
        if body.len() > MAX_REQUEST_BYTES {
            return Err(Code::TooLarge.because("the body is over 16 MiB; split the request"));
        }
        let why = "the request is damaged, or not a remote cache's; see /v1/openapi.json";
        unseal(&body).map(Self).ok_or_else(|| Code::BadRequest.because(why))
    }
}

async fn index(
    State(app): State<Arc<App>>,
    Sealed(ask): Sealed<Ask<()>>,
) -> Result<Response, Failure> {
    let is_variant = ask.variant.is_some();
    let Some(deck) = app.depot.variants.get(&app.deck, ask.variant).await? else {
        return Ok(StatusCode::ACCEPTED.into_response());
    };
    let dataset = deck.dataset();
    let bytes = u64::from(dataset.id_bound()) * INDEX_BYTES_A_CLIP;
    let make = move || {
        let listing = dataset.listing();
        let skipped = deck.skipped().to_vec();
        let warnings = if is_variant { deck.warnings() } else { Vec::new() };
        Ok(seal(&Index { listing, skipped, warnings }))
    };
    app.depot.send(bytes, make).await
}

async fn clips(
    State(app): State<Arc<App>>,
    Sealed(ask): Sealed<Ask<Vec<Wanted>>>,
) -> Result<Response, Failure> {
    let Some(deck) = app.depot.variants.get(&app.deck, ask.variant).await? else {
        return Ok(StatusCode::ACCEPTED.into_response());
    };
    let dataset = deck.dataset();
    let find = |Wanted { name, checksum }: &Wanted| {
        let id = dataset.id(name).ok().filter(|&id| dataset[id].checksum == *checksum);
        id.ok_or_else(|| changed(&format!("clip `{name}`")))
    };
    let ids = ask.what.iter().map(find).collect::<Result<_, _>>()?;
    app.depot.send_clips(dataset, ids).await
}

async fn looks(
    State(app): State<Arc<App>>,
    Sealed(ask): Sealed<Ask<Figure>>,
) -> Result<Response, Failure> {
    let Some(deck) = app.depot.variants.get(&app.deck, ask.variant).await? else {
        return Ok(StatusCode::ACCEPTED.into_response());
    };
    let dataset = deck.dataset();
    let figure = ask.what;
    let skeletons = dataset.skeletons();
    let is_it =
        |&id: &u32| skeletons.get(id as usize).map(Figure::checksum_of) == Some(figure.checksum);
    let id = [figure.id].into_iter().chain(0..skeletons.len() as u32).find(is_it);
    let id = id.ok_or_else(|| changed("the robot"))?;
    app.depot.send(LOOKS_BYTES, move || Ok(seal(&dataset.visuals(id)?))).await
}

async fn news(
    State(app): State<Arc<App>>,
    Sealed(Tidings { news, names }): Sealed<Tidings>,
) -> Result<StatusCode, Failure> {
    let take = move |app: &App| {
        let dataset = app.deck.dataset();
        for mut news in news {
            for id in clips_in(&mut news) {
                *id = names.get(id).and_then(|name| dataset.id(name).ok()).unwrap_or(u32::MAX);
            }
            // News of a clip that has gone or changed is dropped, and no one waits to hear so.
            let _ = app.deck.record_event(news);
        }
        Ok(StatusCode::NO_CONTENT)
    };
    app.read(take).await
}

fn changed(what: &str) -> Failure {
    Code::DatasetChanged.because(format!(
        "{what} has changed or gone on the server since it was listed; call refresh(), or open it \
         again"
    ))
}
