//! The routes that answer with arrays.

mod request;
mod response;

use std::sync::Arc;
use std::time::Instant;

use axum::body::Bytes;
use axum::extract::State;
use axum::http::{HeaderMap, Uri};
use axum::response::Response;
use motiondeck_cache::{Dataset, fill_unpinned};
use motiondeck_deck::Pin;
use motiondeck_shared::plan::Plan;
use motiondeck_shared::query::{Rows, SampleOptions};
use motiondeck_shared::sample::Outputs;
use serde::Deserialize;
use utoipa::IntoParams;

pub use self::request::Inputs;
use self::request::{ARRAY_KEYS, SampleParams, SampleRequest};
pub use self::response::BufferPool;
use self::response::ResponseLayout;
use super::App;
use super::extract::{Path, Query, parse_json};
use super::failure::Failure;

/// A body up to this size is parsed on the connection's own task, which saves two thread switches.
const QUICKLY_PARSED_BYTES: usize = 256 << 10;

/// The state of clips at times.
///
/// The body is JSON, or safetensors with the same arrays and with the options in the query.
#[utoipa::path(post, path = "/v1/sample", params(SampleParams),
    request_body(content((SampleRequest = "application/json"), ("application/octet-stream"))),
    responses(
        (status = 200, description = "One float32 array for each field",
            content(("application/octet-stream"), (Object = "application/json")))))]
pub async fn sample(
    State(app): State<Arc<App>>,
    uri: Uri,
    Query(in_query): Query<SampleParams>,
    headers: HeaderMap,
    body: Bytes,
) -> Result<Response, Failure> {
    // `body` lives until the response is made, so that its permit covers the parsed inputs.
    let bytes = body.clone();
    let parse = move |app: &App| {
        // Safetensors starts with a 64-bit length, whose high bytes are zero. JSON has no zero byte.
        if bytes.get(4..8) == Some(&[0; 4]) {
            return Ok((Inputs::from_safetensors(&bytes)?, Source::new(app, in_query, &[])?));
        }
        let (inputs, in_body) = Inputs::from_json(parse_json(&uri, &bytes)?)?;
        Ok((inputs, Source::new(app, in_body, &ARRAY_KEYS)?))
    };
    let is_quick = body.len() <= QUICKLY_PARSED_BYTES;
    let (inputs, source) = if is_quick { parse(&app) } else { app.run(&app.parses, parse).await }?;
    respond(&app, inputs, source, &headers).await
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Window {
    /// The first frame; 0 by default.
    start: Option<u32>,
    /// How many frames; by default, and at most, the rest of the clip.
    count: Option<u32>,
}

/// Consecutive frames of one clip.
#[utoipa::path(get, path = "/v1/clips/{id}/frames", params(("id" = u32, Path), Window, SampleParams),
    responses(
        (status = 200, description = "One float32 array for each field",
            content(("application/octet-stream"), (Object = "application/json")))))]
pub async fn frames(
    State(app): State<Arc<App>>,
    Path(id): Path<u32>,
    Query(window): Query<Window>,
    Query(params): Query<SampleParams>,
    headers: HeaderMap,
) -> Result<Response, Failure> {
    let source = Source::new(&app, params, &["start", "count"])?;
    let last = source.dataset.clip(id)?.frames - 1;
    let start = window.start.unwrap_or(0);
    if start > last {
        let why = format!("`start` is {start}, and clip {id} has frames 0 to {last}");
        return Err(Failure::bad_request(why));
    }
    let end = start.saturating_add(window.count.unwrap_or(u32::MAX)).min(last + 1);
    respond(&app, Inputs::frames_of(id, start..end), source, &headers).await
}

/// What a request reads from, and with which options.
struct Source {
    /// The one version of the dataset that the request sees: its lease's, if it has a lease.
    dataset: Arc<Dataset>,
    lease: Option<Arc<Pin>>,
    options: SampleOptions,
}

impl Source {
    fn new(app: &App, params: SampleParams, other_keys: &[&str]) -> Result<Self, Failure> {
        // Taken before the hash is checked, so that a rescan cannot come between the two unnoticed.
        let dataset = app.deck.dataset();
        let options = params.options(other_keys)?;
        app.check_hash(params.hash.as_deref())?;
        let Some(name) = params.lease else { return Ok(Self { dataset, lease: None, options }) };
        let (pin, _) = app.leases.renew(&name, Instant::now())?;
        Ok(Self { dataset: pin.dataset()?, lease: Some(pin), options })
    }
}

/// Samples into the response's buffer. Takes no thread and no clip until there is memory for that.
async fn respond(
    app: &Arc<App>,
    inputs: Inputs,
    Source { dataset, lease, options }: Source,
    headers: &HeaderMap,
) -> Result<Response, Failure> {
    let rows = Rows::new(&inputs.query()?)?;
    let layout = ResponseLayout::new(headers, &dataset.plan(rows.query().clips, &options)?, &rows)?;
    let (mut buffer, permit) = app.buffers.take(layout.buffer_bytes, layout.text_bytes).await?;
    let work = move |app: &App| {
        let arrays = layout.split(&mut buffer);
        let outputs = |plan: &Plan, rows: &Rows| Outputs::over(plan, rows, arrays);
        let query = inputs.query()?;
        match lease {
            Some(pin) => pin.fill(&query, &options, outputs)?,
            None => fill_unpinned(app.deck.caches().first(), &dataset, &query, &options, outputs)?,
        }
        layout.into_response(buffer, permit)
    };
    app.read(work).await
}
