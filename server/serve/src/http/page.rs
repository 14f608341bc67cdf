//! The viewer's files, which the build script makes and the binary holds.

use axum::Router;
use axum::extract::Request;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::get;

use super::failure::{Code, Failure};

/// The page, its script and its gzipped WASM.
#[cfg(feature = "viewer")]
static FILES: Option<[&[u8]; 3]> = Some([
    include_bytes!(concat!(env!("OUT_DIR"), "/viewer/index.html")),
    include_bytes!(concat!(env!("OUT_DIR"), "/viewer/viewer.js")),
    include_bytes!(concat!(env!("OUT_DIR"), "/viewer/viewer_bg.wasm.gz")),
]);
#[cfg(not(feature = "viewer"))]
static FILES: Option<[&[u8]; 3]> = None;

pub fn routes<S: Clone + Send + Sync + 'static>() -> Router<S> {
    let Some([page, script, wasm]) = FILES else {
        let why =
            "this motiondeck was built without its viewer; build it with the default features";
        return Router::new().route("/", get(async move || Code::NotFound.because(why)));
    };
    let file = |content_type: &'static str, bytes: &'static [u8]| {
        let tag = format!("\"{:016x}\"", xxhash_rust::xxh3::xxh3_64(bytes));
        let gzipped = bytes.starts_with(&[0x1f, 0x8b]);
        get(move |request: HeaderMap| async move {
            let unchanged = request.get(header::IF_NONE_MATCH).is_some_and(|known| *known == *tag);
            // With `no-cache` a browser revalidates, so its page always matches the server.
            let caching = [(header::CACHE_CONTROL, "no-cache".into()), (header::ETAG, tag)];
            if unchanged {
                return (StatusCode::NOT_MODIFIED, caching).into_response();
            }
            let encoding = gzipped.then_some([(header::CONTENT_ENCODING, "gzip")]);
            (caching, encoding, [(header::CONTENT_TYPE, content_type)], bytes).into_response()
        })
    };
    Router::new()
        .route("/", file("text/html; charset=utf-8", page))
        .route("/ui/viewer.js", file("text/javascript", script))
        .route("/ui/viewer_bg.wasm", file("application/wasm", wasm))
}

/// Responds with a refusal. A browser gets the viewer's page with the refusal's status, and the page
/// then fetches the reason and shows it.
pub fn refuse(request: &Request, refusal: Failure) -> Response {
    let accepted = request.headers().get(header::ACCEPT);
    let is_browser = accepted.is_some_and(|types| types.as_bytes().starts_with(b"text/html"));
    let response = refusal.into_response();
    match FILES.filter(|_| is_browser && request.uri().path() == "/") {
        Some([page, ..]) => (response.status(), Html(page)).into_response(),
        None => response,
    }
}
