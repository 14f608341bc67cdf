//! Routes that answer with arrays.

use std::time::Instant;

use axum::body::Bytes;
use axum::extract::rejection::{BytesRejection, PathRejection, QueryRejection};
use axum::extract::{Path, Query, RawQuery, State};
use axum::http::HeaderMap;
use axum::response::Response;
use motiondeck_shared::query::Rows;
use serde::Deserialize;
use utoipa::IntoParams;

use super::App;
use super::answer::Encoding;
use super::choices::Choices;
use super::failure::{Code, Failure, parse_json, refuse_query};
use super::inputs::{ARRAY_KEYS, Inputs, SampleRequest};
use crate::{Error, SampleOptions};

/// The state of clips at times.
///
/// The body is JSON, or safetensors with the same arrays and with the options in the query.
#[utoipa::path(post, path = "/v1/sample", params(Choices),
    request_body(content((SampleRequest = "application/json"), ("application/octet-stream"))),
    responses(
        (status = 200, description = "One float32 array for each field",
            content(("application/octet-stream"), (Object = "application/json"))),
        (status = "4XX", description = "Refused", body = Failure)))]
pub async fn sample(
    State(app): State<App>,
    RawQuery(query_text): RawQuery,
    in_query: Result<Query<Choices>, QueryRejection>,
    headers: HeaderMap,
    body: Result<Bytes, BytesRejection>,
) -> Result<Response, Failure> {
    let (Query(in_query), body, encoding) = (in_query?, body?, Encoding::accepted(&headers));
    let work = move |app: &App| {
        let (inputs, choices, also_known) = if is_safetensors(&body) {
            (Inputs::from_safetensors(&body)?, in_query, &[][..])
        } else {
            refuse_query(query_text)?;
            let (inputs, in_body) = Inputs::from_json(parse_json(&body)?)?;
            (inputs, in_body, &ARRAY_KEYS[..])
        };
        answer(app, &inputs, &choices.resolve(&app.deck, also_known)?, choices.lease, encoding)
    };
    app.read(work).await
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
            content(("application/octet-stream"), (Object = "application/json"))),
        (status = "4XX", description = "Refused", body = Failure)))]
pub async fn frames(
    State(app): State<App>,
    id: Result<Path<u32>, PathRejection>,
    window: Result<Query<Window>, QueryRejection>,
    choices: Result<Query<Choices>, QueryRejection>,
    headers: HeaderMap,
) -> Result<Response, Failure> {
    let (Path(id), Query(window), Query(choices)) = (id?, window?, choices?);
    let options = choices.resolve(&app.deck, &["start", "count"])?;
    let encoding = Encoding::accepted(&headers);
    let work = move |app: &App| {
        let inputs =
            Inputs::frames_of(id, frame_range(app, id, window.start.unwrap_or(0), window.count)?);
        answer(app, &inputs, &options, choices.lease, encoding)
    };
    app.read(work).await
}

/// Up to `count` frames from `start`, stopping at the clip's end.
pub fn frame_range(
    app: &App,
    clip: u32,
    start: u32,
    count: Option<u32>,
) -> Result<std::ops::Range<u32>, Failure> {
    let frames = app.deck.clip(clip)?.frames;
    if start >= frames {
        let why = format!("`start` is {start}, and clip {clip} has frames 0 to {}", frames - 1);
        return Err(Code::BadRequest.because(why));
    }
    Ok(start..count.map_or(frames, |count| start.saturating_add(count).min(frames)))
}

fn answer(
    app: &App,
    inputs: &Inputs,
    options: &SampleOptions,
    lease: Option<String>,
    encoding: Encoding,
) -> Result<Response, Failure> {
    let query = inputs.query();
    let pin = lease.map(|lease| app.leases.renew(&lease, Instant::now())).transpose()?;
    let rows = Rows::new(&query).map_err(Error::from)?.count();
    let dataset =
        pin.as_ref().map_or_else(|| app.deck.dataset(), |(pin, _)| pin.0.dataset().clone());
    let (_, plan) = dataset.plan(query.clips, options).map_err(Error::from)?;
    encoding.check_size(rows, plan.row_floats())?;
    let sample = match pin {
        Some((pin, _)) => pin.sample(&query, options)?,
        None => app.deck.read(&query, options)?,
    };
    encoding.respond(&sample)
}
