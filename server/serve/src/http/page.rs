//! The viewer's files, which the build script makes and the binary holds.

use std::sync::Arc;

use axum::Router;
use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use axum::routing::get;

use super::App;
use super::failure::Failure;

#[cfg(feature = "viewer")]
macro_rules! built {
    ($name:literal) => {
        include_bytes!(concat!(env!("OUT_DIR"), "/viewer/", $name))
    };
}

#[cfg(feature = "viewer")]
pub(super) fn routes() -> Router<Arc<App>> {
    use axum::http::{HeaderMap, StatusCode, header};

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
        .route("/", file("text/html; charset=utf-8", built!("index.html")))
        .route("/ui/viewer.js", file("text/javascript", built!("viewer.js")))
        .route("/ui/viewer_bg.wasm", file("application/wasm", built!("viewer_bg.wasm.gz")))
}

/// Responds with a refusal. A browser gets the viewer's page with the refusal's status, and the page
/// then fetches the reason and shows it.
#[cfg(feature = "viewer")]
pub(super) fn refuse(request: &Request, refusal: Failure) -> Response {
    let accepted = request.headers().get(axum::http::header::ACCEPT);
    let is_browser = accepted.is_some_and(|types| types.as_bytes().starts_with(b"text/html"));
    let response = refusal.into_response();
    if is_browser && request.uri().path() == "/" {
        return (response.status(), axum::response::Html(&built!("index.html")[..]))
            .into_response();
    }
    response
}

#[cfg(not(feature = "viewer"))]
pub(super) fn refuse(_: &Request, refusal: Failure) -> Response {
    refusal.into_response()
}

#[cfg(not(feature = "viewer"))]
pub(super) fn routes() -> Router<Arc<App>> {
    let why = "this motiondeck was built without its viewer; build it with the default features";
    Router::new().route("/", get(async move || super::failure::Code::NotFound.because(why)))
}
