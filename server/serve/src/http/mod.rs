//! The HTTP API and the viewer's routes. Handlers only translate; the [`Deck`] does the work.

mod allowance;
mod answer;
mod auth;
mod buffers;
mod catalog;
mod choices;
mod data;
mod depot;
mod door;
mod failure;
mod guard;
mod inputs;
mod leases;
mod limits;
mod memory;
mod metrics;
mod pace;
mod page;
mod peer;
mod queue;
mod rescan;
mod sample;
mod spec;
mod traffic;
mod variants;
mod viewer;

use std::convert::Infallible;
use std::io;
use std::net::TcpListener;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::extract::DefaultBodyLimit;
use axum::http::{HeaderValue, header};
use axum::routing::get;
use axum::{Json, Router, middleware};
use motiondeck_deck::deck::Deck;
use motiondeck_shared::wire;
use tokio::sync::watch;
use tower_http::compression::CompressionLayer;
use tower_http::set_header::SetResponseHeaderLayer;
use utoipa::OpenApi;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use self::allowance::Allowance;
pub use self::auth::Access;
pub use self::catalog::{DatasetSummary, SkeletonSummary};
use self::door::Door;
use self::failure::Failure;
use self::leases::Leases;
pub use self::limits::Patience;
use self::queue::Queue;
pub use self::rescan::Rescans;

const SWEEP_PERIOD: Duration = Duration::from_millis(100);
/// So many bytes of buffers falling idle mark the end of a rush, whose requests have grown the heap.
const RUSH_BYTES: usize = 64 << 20;

/// What every handler shares.
#[derive(Clone)]
struct App {
    deck: Deck,
    leases: Arc<Leases>,
    depot: Arc<depot::Depot>,
    lister: Arc<viewer::Lister>,
    audience: Arc<viewer::Audience>,
    patience: Patience,
    bodies: Arc<Allowance>,
    reports: Arc<Allowance>,
    buffers: Arc<buffers::Buffers>,
    /// Its sender is dropped when the serving ends.
    serving: watch::Receiver<()>,
    // Apart, so that slow pins hold up neither reads nor the trim that would make room.
    reads: Queue,
    pins: Queue,
    trims: Queue,
    /// `None` if they are refused.
    rescans: Option<Queue>,
    stats: Queue,
    /// Narrow, since parsing a large body takes many times its size.
    parses: Queue,
}

impl App {
    fn new(deck: Deck, patience: Patience, rescans: Rescans, serving: watch::Receiver<()>) -> Self {
        Self {
            deck,
            leases: Arc::default(),
            depot: Arc::new(depot::Depot::new(patience)),
            lister: Arc::default(),
            audience: Arc::default(),
            patience,
            bodies: Allowance::new(limits::BODIES_BYTES, "the bodies of requests").into(),
            reports: Allowance::new(limits::REPORTS_BYTES, "unread reports").into(),
            buffers: Arc::default(),
            serving,
            reads: Queue::new(16),
            pins: Queue::new(8),
            trims: Queue::new(1),
            rescans: (rescans == Rescans::Taken).then(|| Queue::new(1)),
            stats: Queue::new(2),
            parses: Queue::new(2),
        }
    }

    /// Lets go of whatever has gone unused for its time.
    async fn sweep_forever(&self) -> Infallible {
        let mut unmapped = 0;
        loop {
            tokio::time::sleep(SWEEP_PERIOD).await;
            let now = Instant::now();
            self.leases.expire(now);
            self.depot.variants.expire(now, self.patience.disuse());
            unmapped += self.buffers.expire(now);
            if unmapped >= RUSH_BYTES {
                unmapped = 0;
                tokio::task::spawn_blocking(motiondeck_deck::heap::give_back);
            }
        }
    }

    /// Resolves when a shutdown begins.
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

/// Serves until `stop`, and then gives the requests in progress a bounded time to finish.
pub async fn serve(
    deck: Deck,
    listener: TcpListener,
    access: Access,
    patience: Patience,
    rescans: Rescans,
    stop: impl Future<Output = ()>,
) -> io::Result<()> {
    let on_loopback = listener.local_addr()?.ip().to_canonical().is_loopback();
    // The default backlog is 128, and a client that finds it full waits a second to try again.
    rustix::net::listen(&listener, limits::CONNECTIONS.most as i32)?;
    listener.set_nonblocking(true)?;
    let listener = tokio::net::TcpListener::from_std(listener)?;
    let (sender, serving) = watch::channel(());
    let app = App::new(deck, patience, rescans, serving);
    let identifies_peers = matches!(access, Access::Owner);
    let router = router(app.clone(), on_loopback, access);
    let mut door = Door::new(app.clone(), router, identifies_peers);
    tokio::select! {
        () = stop => drop(sender),
        never = door.accept_forever(listener) => match never {},
        never = app.sweep_forever() => match never {},
    }
    door.close().await;
    app.leases.release_all();
    Ok(())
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
        .layer(middleware::map_response_with_state(app.clone(), traffic::count_report))
        // Only here: floats hardly compress, and trying would cost more than sampling them.
        .layer(CompressionLayer::new());
    let versioned = middleware::from_fn(data::compare_versions);
    let (router, spec) = OpenApiRouter::with_openapi(spec::Api::openapi())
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
        .route("/v1/openapi.json", get(Json(spec::complete(spec))))
        .route(wire::PATH, get(viewer::connect))
        .route(auth::LOGIN_PATH, get(auth::login))
        .merge(data::internal_routes())
        .merge(page::routes())
        .fallback(failure::no_such_route)
        .method_not_allowed_fallback(failure::no_such_method)
        .layer(DefaultBodyLimit::disable())
        .layer(middleware::from_fn_with_state(app.clone(), traffic::take_in_body))
        .layer(middleware::from_fn_with_state(access, auth::refuse_strangers))
        .layer(middleware::from_fn_with_state(on_loopback, guard::refuse_foreigners))
        .layer(SetResponseHeaderLayer::overriding(header::X_CONTENT_TYPE_OPTIONS, no_sniffing))
        .with_state(app)
}
