//! The HTTP API and the viewer's routes. Handlers only translate; the [`ServedDeck`] does the work.

mod access;
mod catalog;
mod connection;
mod data;
mod extract;
mod failure;
mod leases;
mod limits;
mod page;
mod peer;
mod sample;
mod server;
#[cfg(test)]
mod tests;
mod viewer;

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::extract::{DefaultBodyLimit, Request, State};
use axum::http::header;
use axum::middleware::Next;
use axum::response::IntoResponse;
use axum::routing::get;
use axum::{Json, Router, middleware};
use motiondeck_deck::ServedDeck;
use motiondeck_shared::wire;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tower_http::compression::CompressionLayer;
use utoipa::OpenApi;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::openapi::{self, Content, Ref, ResponseBuilder, SecurityRequirement};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use self::access::Access;
use self::failure::{Code, Failure};
use self::limits::ByteLimiter;
pub use self::limits::Timeouts;
pub use self::server::{Listener, Server};
use crate::connections::ConnectionLimit;

const SWEEP_PERIOD: Duration = Duration::from_millis(100);
/// Once this many bytes of buffers have expired, a burst of requests is over and the heap can shrink.
const BURST_BYTES: usize = 64 << 20;

/// Lets a few blocking jobs run at a time, which bounds the threads and memory that they take.
type Queue = Arc<Semaphore>;

/// The state that every handler shares.
struct App {
    deck: ServedDeck,
    access: Access,
    on_loopback: bool,
    timeouts: Timeouts,
    shutdown: CancellationToken,
    leases: leases::Leases,
    variants: data::Variants,
    viewers: ConnectionLimit,
    index: viewer::LatestIndex,
    buffers: Arc<sample::BufferPool>,
    bodies: ByteLimiter,
    reports: ByteLimiter,
    clips: ByteLimiter,
    // Each kind of job has its own queue, so that slow pins delay neither reads, nor the trim that
    // would make room, nor the stats that would explain it.
    reads: Queue,
    /// For remote caches, which would hold up the viewer's reads at a cluster's start.
    clip_reads: Queue,
    pins: Queue,
    trims: Queue,
    stats: Queue,
    viewer_reports: Queue,
    /// `None` if clients may not ask for a rescan.
    rescans: Option<Queue>,
    /// For large bodies, whose parsing takes many times their size in memory.
    parses: Queue,
}

impl App {
    fn new(
        deck: ServedDeck,
        access: Access,
        on_loopback: bool,
        timeouts: Timeouts,
        allows_rescans: bool,
    ) -> Arc<Self> {
        let queue = |width| Arc::new(Semaphore::new(width));
        Arc::new(Self {
            deck,
            access,
            on_loopback,
            timeouts,
            shutdown: CancellationToken::new(),
            leases: leases::Leases::default(),
            variants: data::Variants::default(),
            viewers: ConnectionLimit::new("viewers", limits::MAX_VIEWERS, 1),
            index: viewer::LatestIndex::default(),
            buffers: sample::BufferPool::new(timeouts),
            bodies: ByteLimiter::new(limits::BODIES_BYTES, "the bodies of requests", timeouts),
            reports: ByteLimiter::new(limits::REPORTS_BYTES, "unread reports", timeouts),
            clips: ByteLimiter::new(limits::CLIPS_BYTES, "clips being read or sent", timeouts),
            reads: queue(16),
            clip_reads: queue(16),
            pins: queue(8),
            trims: queue(1),
            stats: queue(2),
            viewer_reports: queue(16),
            rescans: allows_rescans.then(|| queue(1)),
            parses: queue(2),
        })
    }

    /// Releases the leases, variants and buffers that have expired.
    async fn sweep_forever(self: Arc<Self>) {
        let mut unmapped = 0;
        loop {
            tokio::time::sleep(SWEEP_PERIOD).await;
            let now = Instant::now();
            self.leases.expire(now);
            self.variants.expire(now, self.timeouts);
            unmapped += self.buffers.expire(now);
            if unmapped >= BURST_BYTES {
                unmapped = 0;
                tokio::task::spawn_blocking(motiondeck_deck::heap::trim);
            }
        }
    }

    /// Runs a job that blocks, in its turn on one of the queues. If the client leaves meanwhile, the
    /// job's result is dropped, pins included.
    async fn run<T: Send + 'static>(
        self: &Arc<Self>,
        queue: &Queue,
        job: impl FnOnce(&Self) -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, Failure> {
        let app = Arc::clone(self);
        let permit = Arc::clone(queue).acquire_owned().await;
        let running = tokio::task::spawn_blocking(move || {
            let _permit = permit;
            job(&app)
        });
        running.await.map_err(Failure::internal)?
    }

    /// Runs a job that reads clips or lists them.
    async fn read<T: Send + 'static>(
        self: &Arc<Self>,
        job: impl FnOnce(&Self) -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, Failure> {
        self.run(&self.reads, job).await
    }

    /// Refuses a request that was written for another version of the dataset.
    fn check_hash(&self, expected: Option<&str>) -> Result<(), Failure> {
        let Some(expected) = expected else { return Ok(()) };
        match self.deck.hash() {
            hash if hash == expected => Ok(()),
            hash => Err(Code::DatasetChanged.because(format!(
                "the dataset's hash is {hash}, not {expected}, so ids may have moved; list the \
                 clips again"
            ))),
        }
    }
}

fn router(app: Arc<App>) -> Router {
    let reports = OpenApiRouter::new()
        .routes(routes!(catalog::health))
        .routes(routes!(catalog::dataset))
        .routes(routes!(catalog::skeleton))
        .routes(routes!(catalog::clips))
        .routes(routes!(catalog::clip))
        .routes(routes!(catalog::stats))
        .routes(routes!(catalog::metrics))
        .layer(middleware::map_response_with_state(Arc::clone(&app), extract::limit_report))
        // Only reports are compressed: floats hardly shrink, and trying costs more than sampling.
        .layer(CompressionLayer::new());
    let versioned = middleware::from_fn(data::compare_versions);
    let (router, spec) = OpenApiRouter::with_openapi(Api::openapi())
        .merge(reports)
        .merge(OpenApiRouter::new().routes(routes!(data::data)).layer(versioned))
        .routes(routes!(sample::frames))
        .routes(routes!(sample::sample))
        .routes(routes!(leases::lease))
        .routes(routes!(leases::renew, leases::release))
        .routes(routes!(catalog::trim))
        .routes(routes!(catalog::rescan))
        .split_for_parts();
    router
        .route("/v1/openapi.json", get(Json(with_common_responses(spec))))
        .route(wire::PATH, get(viewer::connect))
        .route(access::LOGIN_PATH, get(access::login))
        .merge(data::internal_routes())
        .merge(page::routes())
        .fallback(failure::no_such_route)
        .method_not_allowed_fallback(failure::no_such_method)
        .layer(DefaultBodyLimit::disable())
        .layer(middleware::from_fn_with_state(Arc::clone(&app), admit))
        .with_state(app)
}

/// Middleware that every request passes. No byte of a body is read until its client is let in.
async fn admit(State(app): State<Arc<App>>, request: Request, next: Next) -> impl IntoResponse {
    let response = async {
        access::check_origin(&request, app.on_loopback)?;
        Ok::<_, Failure>(match app.access.refuse(&request) {
            Some(refusal) => refusal,
            None => next.run(extract::buffer_body(&app, request).await?).await,
        })
    };
    ([(header::X_CONTENT_TYPE_OPTIONS, "nosniff")], response.await)
}

#[derive(OpenApi)]
#[openapi(
    info(title = "motiondeck", description = "Motion clips from a pinned cache."),
    components(schemas(Failure))
)]
struct Api;

/// Adds the failures that any route may answer, and the token that a server may ask for.
fn with_common_responses(mut spec: openapi::OpenApi) -> openapi::OpenApi {
    let failures = [
        ("4XX", "Refused"),
        ("500", "The store or the device failed"),
        ("502", "The server or bucket that this one gets its clips from cannot be reached"),
    ];
    let paths = spec.paths.paths.values_mut();
    let operations = paths.flat_map(|it| [&mut it.get, &mut it.post, &mut it.put, &mut it.delete]);
    for operation in operations.flatten() {
        for (status, when) in failures {
            let body = Content::new(Some(Ref::from_schema_name("Failure")));
            let response =
                ResponseBuilder::new().description(when).content("application/json", body);
            operation.responses.responses.entry(status.into()).or_insert(response.build().into());
        }
    }
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    spec.components.get_or_insert_default().add_security_scheme("token", bearer);
    let token = SecurityRequirement::new("token", Vec::<String>::new());
    spec.security = Some(vec![SecurityRequirement::default(), token]);
    spec
}
