//! The HTTP API and the viewer's routes. Handlers only translate; the [`Deck`] does the work.

mod answer;
mod auth;
mod catalog;
mod choices;
mod data;
mod depot;
mod failure;
mod guard;
mod inputs;
mod leases;
mod memory;
mod metrics;
mod page;
mod queue;
mod rescan;
mod sample;
mod variants;
mod viewer;

use std::io;
use std::net::TcpListener;
use std::sync::Arc;

use axum::extract::DefaultBodyLimit;
use axum::http::{HeaderValue, header};
use axum::routing::get;
use axum::serve::ListenerExt;
use axum::{Json, Router, middleware};
use motiondeck_shared::wire;
use tokio::sync::watch;
use tower_http::compression::CompressionLayer;
use tower_http::set_header::SetResponseHeaderLayer;
use utoipa::OpenApi;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

pub use self::auth::Access;
pub use self::catalog::{DatasetSummary, SkeletonSummary};
use self::failure::Failure;
use self::leases::Leases;
use self::queue::Queue;
use crate::deck::Deck;

/// About two million queries with a yaw and an offset each.
const MAX_BODY_BYTES: usize = 64 << 20;

#[derive(OpenApi)]
#[openapi(info(title = "motiondeck", description = "Motion clips from a pinned cache."))]
struct Api;

/// What every handler shares.
#[derive(Clone)]
struct App {
    deck: Deck,
    leases: Arc<Leases>,
    depot: Arc<depot::Depot>,
    lister: Arc<viewer::Lister>,
    /// Its sender is dropped when the serving ends.
    serving: watch::Receiver<()>,
    // Apart, so that slow pins hold up neither reads nor the trim that would make room.
    reads: Queue,
    pins: Queue,
    trims: Queue,
    rescans: Queue,
}

impl App {
    fn new(deck: Deck, serving: watch::Receiver<()>) -> Self {
        let (reads, pins, trims) = (Queue::new(16), Queue::new(8), Queue::new(1));
        let (leases, depot, lister) = Default::default();
        Self { deck, leases, depot, lister, serving, reads, pins, trims, rescans: Queue::new(1) }
    }

    /// Connections have tasks of their own, which would otherwise outlive the server and keep its deck.
    fn ended(&self) -> impl Future<Output = ()> + use<> {
        let mut serving = self.serving.clone();
        async move { drop(serving.changed().await) }
    }

    /// Runs a job that reads clips or lists them.
    async fn read<T: Send + 'static>(
        &self,
        job: impl FnOnce(&Self) -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, Failure> {
        let app = self.clone();
        self.reads.run(move || job(&app)).await
    }
}

/// Serves until the future is dropped.
pub async fn serve(deck: Deck, listener: TcpListener, access: Access) -> io::Result<()> {
    let on_loopback = listener.local_addr()?.ip().is_loopback();
    listener.set_nonblocking(true)?;
    let listener = tokio::net::TcpListener::from_std(listener)?.tap_io(|connection| {
        let _ = connection.set_nodelay(true);
    });
    let (_sender, serving) = watch::channel(());
    let app = App::new(deck, serving);
    let (leases, ended) = (Arc::clone(&app.leases), app.ended());
    tokio::select! {
        served = axum::serve(listener, router(app, on_loopback, access)).with_graceful_shutdown(ended) => served,
        never = leases.expire_forever() => match never {},
    }
}

fn router(app: App, on_loopback: bool, access: Access) -> Router {
    let reports = OpenApiRouter::new()
        .routes(routes!(catalog::health))
        .routes(routes!(catalog::dataset))
        .routes(routes!(catalog::skeleton))
        .routes(routes!(catalog::clips))
        .routes(routes!(catalog::clip))
        .routes(routes!(memory::stats))
        .routes(routes!(metrics::metrics))
        // Only here: floats hardly compress, and trying would cost more than sampling them.
        .layer(CompressionLayer::new());
    let versioned = middleware::from_fn(data::compare_versions);
    let (router, spec) = OpenApiRouter::with_openapi(Api::openapi())
        .merge(reports)
        .merge(OpenApiRouter::new().routes(routes!(data::data)).layer(versioned))
        .routes(routes!(sample::frames))
        .routes(routes!(sample::sample))
        .routes(routes!(memory::lease))
        .routes(routes!(memory::renew, memory::release))
        .routes(routes!(memory::trim))
        .routes(routes!(rescan::rescan))
        .split_for_parts();
    let no_sniffing = HeaderValue::from_static("nosniff");
    router
        .route("/v1/openapi.json", get(Json(spec)))
        .route(wire::PATH, get(viewer::connect))
        .route(auth::LOGIN_PATH, get(auth::login))
        .merge(data::internal_routes())
        .merge(page::routes())
        .fallback(failure::no_such_route)
        .method_not_allowed_fallback(failure::no_such_method)
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .layer(middleware::from_fn_with_state(access, auth::refuse_strangers))
        .layer(middleware::from_fn_with_state(on_loopback, guard::refuse_foreigners))
        .layer(SetResponseHeaderLayer::overriding(header::X_CONTENT_TYPE_OPTIONS, no_sniffing))
        .with_state(app)
}
