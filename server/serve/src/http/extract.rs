//! Reading a request within the server's limits. Unlike axum's extractors, these reject with a
//! [`Failure`].

use std::fmt::Display;
use std::future::poll_fn;
use std::sync::Arc;

use axum::body::{Body, Bytes, HttpBody, to_bytes};
use axum::extract::{self, FromRequest, FromRequestParts, Request, State};
use axum::http::Uri;
use axum::http::request::Parts;
use axum::response::Response;
use bytesize::ByteSize;
use futures_util::StreamExt;
use serde::de::DeserializeOwned;

use super::App;
use super::failure::{Code, Failure};
use super::limits::{
    BytePermit, MAX_BODY_BYTES, MAX_JSON_BYTES, MIN_BYTES_PER_SECOND, MinThroughput,
};

pub struct Path<T>(pub T);

impl<T: DeserializeOwned + Send, S: Send + Sync> FromRequestParts<S> for Path<T> {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Failure> {
        let path = extract::Path::from_request_parts(parts, state).await;
        path.map(|path| Self(path.0)).map_err(|why| {
            Failure::bad_request(format!("{}; use an id that /v1/clips lists", why.body_text()))
        })
    }
}

pub struct Query<T>(pub T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequestParts<S> for Query<T> {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Failure> {
        extract::Query::try_from_uri(&parts.uri).map(|query| Self(query.0)).map_err(|why| {
            Failure::bad_request(format!(
                "in the query: {}; give each key once, with commas in lists and no negative numbers",
                why.body_text().trim_start_matches("Failed to deserialize query string: ")
            ))
        })
    }
}

/// Refuses a query or a body on a route that takes no options, where it would be ignored.
pub struct NoOptions;

impl<S: Send + Sync> FromRequest<S> for NoOptions {
    type Rejection = Failure;

    async fn from_request(request: Request, _: &S) -> Result<Self, Failure> {
        let has_query = request.uri().query().is_some_and(|query| !query.is_empty());
        let body = to_bytes(request.into_body(), usize::MAX).await.map_err(Failure::internal)?;
        if has_query || !matches!(body.trim_ascii(), b"" | b"{}" | b"null") {
            return Err(Failure::bad_request("this route takes no options; send no body or query"));
        }
        Ok(Self)
    }
}

/// Parses a JSON body whatever its `Content-Type`, so that a bare `curl -d` works. Refuses a query
/// beside it, whose options would be ignored.
pub fn parse_json<T: DeserializeOwned>(uri: &Uri, body: &[u8]) -> Result<T, Failure> {
    if let Some(query) = uri.query().filter(|query| !query.is_empty()) {
        let why = format!("move `{query}` from the query into the JSON body");
        return Err(Failure::bad_request(why));
    }
    if body.len() > MAX_JSON_BYTES {
        return Err(Code::TooLarge.because(format!(
            "a JSON body is at most {}; split it, or send a sample as safetensors",
            ByteSize(MAX_JSON_BYTES as u64)
        )));
    }
    let mut json = serde_json::Deserializer::from_slice(body);
    let value = serde_path_to_error::deserialize(&mut json).map_err(bad_json)?;
    json.end().map_err(bad_json)?;
    Ok(value)
}

fn bad_json(cause: impl Display) -> Failure {
    let cause = cause.to_string();
    let fix = if cause.starts_with("clips") {
        "`clips` is a list of ids; /v1/clips?q=NAME finds them"
    } else if cause.contains("expected value") {
        "send valid JSON, which has no NaN or Infinity"
    } else {
        "/v1/openapi.json gives each key's shape"
    };
    Failure::bad_request(format!("in the JSON body: {cause}; {fix}"))
}

/// Reads a request's whole body, so that a handler's `Bytes` cannot fail.
///
/// The body counts against the limit on all bodies until it is dropped. Only bytes that have arrived
/// count, so a client takes nothing by claiming a large `Content-Length`.
pub async fn buffer_body(app: &App, request: Request) -> Result<Request, Failure> {
    if request.body().is_end_stream() {
        return Ok(request);
    }
    let (head, body) = request.into_parts();
    check_length(body.size_hint().lower())?;
    let mut bytes = Vec::new();
    let mut chunks = body.into_data_stream();
    let mut throughput = MinThroughput::new(app.timeouts);
    let mut permit = BytePermit::default();
    loop {
        let next = poll_fn(|context| {
            let attempt = chunks.poll_next_unpin(context);
            throughput.poll(context, attempt, |chunk| chunk.iter().flatten().map(Bytes::len).sum())
        });
        let Some(chunk) = next.await.ok_or_else(|| too_slow(app, bytes.len()))? else {
            return Ok(Request::from_parts(head, Body::from(permit.attach(bytes))));
        };
        let chunk =
            chunk.map_err(|why| Failure::bad_request(format!("{why}; send the request again")))?;
        let length = bytes.len() + chunk.len();
        check_length(length as u64)?;
        app.bodies.try_grow(&mut permit, length)?;
        bytes.try_reserve(chunk.len()).map_err(|_| {
            Code::Busy.because("there is no memory for the body; try again, or split the request")
        })?;
        bytes.extend_from_slice(&chunk);
    }
}

fn check_length(bytes: u64) -> Result<(), Failure> {
    let most = ByteSize(MAX_BODY_BYTES as u64);
    if ByteSize(bytes) > most {
        return Err(Code::TooLarge.because(format!("the body is over {most}; split the request")));
    }
    Ok(())
}

fn too_slow(app: &App, received: usize) -> Failure {
    Code::TooSlow.because(format!(
        "after {received} bytes the body was {:?} behind {} a second; check its Content-Length and \
         the network",
        app.timeouts.client,
        ByteSize(MIN_BYTES_PER_SECOND)
    ))
}

/// Middleware that counts a report against the limit on unread ones. With many holders or skipped
/// files, a report can take megabytes.
pub async fn limit_report(
    State(app): State<Arc<App>>,
    response: Response,
) -> Result<Response, Failure> {
    let (head, body) = response.into_parts();
    let report = to_bytes(body, usize::MAX).await.map_err(Failure::internal)?;
    let mut permit = BytePermit::default();
    app.reports.try_grow(&mut permit, report.len())?;
    Ok(Response::from_parts(head, permit.attach(report).into()))
}
