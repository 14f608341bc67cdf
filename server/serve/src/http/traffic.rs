//! The limits on every request's body, and on the answers that are made before their size is known.

use std::future::poll_fn;

use axum::body::{Body, Bytes, HttpBody, to_bytes};
use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::Response;
use bytesize::ByteSize;
use futures_util::StreamExt;

use super::App;
use super::allowance::Room;
use super::failure::{Code, Failure};
use super::limits::{MAX_BODY_BYTES, SLOWEST_BYTES_A_SECOND};
use super::pace::{Pace, TooSlow};

/// Hands on a request whose body has all come, and counts against the allowance until it is dropped.
pub async fn take_in_body(
    State(app): State<App>,
    request: Request,
    next: Next,
) -> Result<Response, Failure> {
    let (head, body) = request.into_parts();
    let body = if body.is_end_stream() { body } else { gather(&app, body).await?.into() };
    Ok(next.run(Request::from_parts(head, body)).await)
}

/// Room follows the bytes that arrive, so a client takes none by only claiming a length.
async fn gather(app: &App, body: Body) -> Result<Bytes, Failure> {
    check_length(body.size_hint().lower())?;
    let mut bytes = Vec::new();
    let mut pieces = body.into_data_stream();
    let mut pace = Pace::new(app.patience);
    let mut room = Room::default();
    loop {
        let next = poll_fn(|context| {
            let attempt = pieces.poll_next_unpin(context);
            pace.watch(context, attempt, |piece| piece.iter().flatten().map(Bytes::len).sum())
        });
        let piece = match next.await {
            Ok(Some(Ok(piece))) => piece,
            Ok(Some(Err(error))) => {
                return Err(Code::BadRequest.because(format!("{error}; send the request again")));
            }
            Ok(None) => return Ok(room.holding(bytes)),
            Err(TooSlow) => return Err(too_slow(app, bytes.len())),
        };
        app.bodies.widen(&mut room, check_length((bytes.len() + piece.len()) as u64)?)?;
        bytes.try_reserve(piece.len()).map_err(|_| {
            Code::Busy.because("there is no memory for the body; try again, or split the request")
        })?;
        bytes.extend_from_slice(&piece);
    }
}

fn check_length(bytes: u64) -> Result<usize, Failure> {
    let most = ByteSize(MAX_BODY_BYTES as u64);
    if ByteSize(bytes) <= most {
        Ok(bytes as usize)
    } else {
        Err(Code::TooLarge.because(format!("the body is over {most}; split the request")))
    }
}

fn too_slow(app: &App, received: usize) -> Failure {
    let patience = app.patience.0;
    let rate = ByteSize(SLOWEST_BYTES_A_SECOND as u64);
    Code::TooSlow.because(format!(
        "after {received} bytes the body was {patience:?} behind {rate} a second; check its \
         Content-Length and the network"
    ))
}

/// A report can run to megabytes, with many holders or skipped files.
pub async fn count_report(State(app): State<App>, response: Response) -> Result<Response, Failure> {
    let (head, body) = response.into_parts();
    let mut room = Room::default();
    let report = to_bytes(body, usize::MAX).await;
    let report = report.map_err(|error| Code::Internal.because(error.to_string()))?;
    app.reports.widen(&mut room, report.len())?;
    Ok(Response::from_parts(head, room.holding(report).into()))
}
