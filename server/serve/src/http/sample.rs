//! Routes that answer with arrays.

use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use axum::body::Bytes;
use axum::extract::State;
use axum::http::{HeaderMap, Uri};
use axum::response::Response;
use motiondeck_cache::Dataset;
use motiondeck_deck::Pin;
use motiondeck_shared::query::{Rows, SampleOptions};
use serde::Deserialize;
use utoipa::IntoParams;

use super::App;
use super::answer::{Blank, Encoding};
use super::choices::Choices;
use super::extract::{Path, Query, parse_json};
use super::failure::{Code, Failure};
use super::inputs::{ARRAY_KEYS, Inputs, SampleRequest};

/// A body up to this size is parsed where it arrives, which saves two changes of thread.
const QUICKLY_PARSED_BYTES: usize = 256 << 10;

/// The state of clips at times.
///
/// The body is JSON, or safetensors with the same arrays and with the options in the query.
#[utoipa::path(post, path = "/v1/sample", params(Choices),
    request_body(content((SampleRequest = "application/json"), ("application/octet-stream"))),
    responses(
        (status = 200, description = "One float32 array for each field",
            content(("application/octet-stream"), (Object = "application/json")))))]
pub async fn sample(
    State(app): State<Arc<App>>,
    uri: Uri,
    Query(in_query): Query<Choices>,
    headers: HeaderMap,
    body: Bytes,
) -> Result<Response, Failure> {
    let encoding = Encoding::accepted(&headers);
    let parse = {
        let app = app.clone();
        let body = body.clone();
        move || {
            if is_safetensors(&body) {
                let inputs = Inputs::from_safetensors(&body)?;
                return Ok((inputs, Source::new(&app, &in_query, &[])?));
            }
            let (inputs, in_body) = Inputs::from_json(parse_json(&uri, &body)?)?;
            Ok((inputs, Source::new(&app, &in_body, &ARRAY_KEYS)?))
        }
    };
    let is_quick = body.len() <= QUICKLY_PARSED_BYTES;
    let (inputs, source) = if is_quick { parse() } else { app.parses.run(parse).await }?;
    // The body lives on meanwhile, so that its room stands for the inputs'.
    answer(&app, inputs, source, encoding).await
}

/// Safetensors starts with a 64-bit length, whose high bytes are zero. JSON holds no zero byte.
fn is_safetensors(body: &[u8]) -> bool {
    body.get(4..8) == Some(&[0; 4])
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
#[utoipa::path(get, path = "/v1/clips/{id}/frames", params(("id" = u32, Path), Window, Choices),
    responses(
        (status = 200, description = "One float32 array for each field",
            content(("application/octet-stream"), (Object = "application/json")))))]
pub async fn frames(
    State(app): State<Arc<App>>,
    Path(id): Path<u32>,
    Query(window): Query<Window>,
    Query(choices): Query<Choices>,
    headers: HeaderMap,
) -> Result<Response, Failure> {
    let source = Source::new(&app, &choices, &["start", "count"])?;
    let frames = window.within(id, source.dataset.clip(id)?.frames)?;
    answer(&app, Inputs::frames_of(id, frames), source, Encoding::accepted(&headers)).await
}

impl Window {
    fn within(&self, clip: u32, frames: u32) -> Result<Range<u32>, Failure> {
        let start = self.start.unwrap_or(0);
        if start >= frames {
            let why = format!("`start` is {start}, and clip {clip} has frames 0 to {}", frames - 1);
            return Err(Code::BadRequest.because(why));
        }
        Ok(start..self.count.map_or(frames, |count| start.saturating_add(count).min(frames)))
    }
}

/// What a request reads, and how. It keeps to one version of the dataset: its lease's, if it has one.
struct Source {
    dataset: Arc<Dataset>,
    lease: Option<Arc<Pin>>,
    options: SampleOptions,
}

impl Source {
    fn new(app: &App, choices: &Choices, also_known: &[&str]) -> Result<Self, Failure> {
        // Taken before the hash is checked, so that a rescan cannot come between the two unnoticed.
        let current = app.deck.dataset();
        let options = choices.resolve(also_known)?;
        app.check_hash(choices.hash.as_deref())?;
        let renewed = choices.lease.as_ref().map(|name| app.leases.renew(name, Instant::now()));
        let lease = renewed.transpose()?.map(|(pin, _)| pin);
        let dataset = lease.as_ref().map_or(Ok(current), |pin| pin.dataset())?;
        Ok(Self { dataset, lease, options })
    }
}

/// No thread and no clip is taken until there is room for the answer.
async fn answer(
    app: &Arc<App>,
    inputs: Inputs,
    source: Source,
    encoding: Encoding,
) -> Result<Response, Failure> {
    let rows = Rows::new(&inputs.query())?;
    let plan = source.dataset.plan(rows.query().clips, &source.options)?;
    let blank = Blank::new(encoding, &plan, &rows)?;
    let (mut buffer, room) = app.buffers.take(blank.buffer_bytes(), blank.text_bytes).await?;
    let work = move |app: &App| {
        let Source { dataset, lease, options } = &source;
        let query = inputs.query();
        match lease {
            Some(pin) => {
                pin.fill(&query, options, |plan, rows| blank.outputs(&mut buffer, plan, rows))
            }
            None => app.deck.fill(dataset, &query, options, |plan, rows| {
                blank.outputs(&mut buffer, plan, rows)
            }),
        }?;
        blank.respond(buffer, room)
    };
    app.read(work).await
}
