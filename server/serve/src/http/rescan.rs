//! The route that picks up changed files.

use axum::Json;
use axum::body::Bytes;
use axum::extract::rejection::BytesRejection;
use axum::extract::{RawQuery, State};
use motiondeck_deck::deck::{let_files_rest, unchanged};
use motiondeck_shared::error::Error;

use super::App;
use super::catalog::DatasetSummary;
use super::failure::{Code, Failure, refuse_options};

/// Whether a server's clients may ask for them.
#[derive(Clone, Copy, PartialEq)]
pub enum Rescans {
    Taken,
    /// For a trainer's deck, which keeps its dataset until the trainer's own `refresh()`.
    Refused,
}

/// Picks up files that were added, changed or deleted. Leases keep the clips that they hold.
#[utoipa::path(post, path = "/v1/rescan",
    responses(
        (status = 200, description = "The dataset now", body = DatasetSummary),
        (status = "4XX", description = "Refused, or the sources are at fault. Nothing has changed.", body = Failure)))]
pub async fn rescan(
    State(app): State<App>,
    RawQuery(query): RawQuery,
    body: Result<Bytes, BytesRejection>,
) -> Result<Json<DatasetSummary>, Failure> {
    refuse_options(query, &body?)?;
    let why = "these are a running trainer's clips; call `deck.refresh()` in its process";
    let deck = app.deck;
    let queue = app.rescans.ok_or_else(|| Code::Forbidden.because(why))?;
    let job = move || match deck.rescan(&let_files_rest) {
        Ok(()) => Ok(Json(DatasetSummary::new(&deck.dataset(), &deck.skipped()))),
        Err(why @ Error::Format(_)) => Err(Code::DatasetChanged.because(unchanged(&why))),
        Err(why @ Error::ServerGone(_)) => Err(why.into()),
        Err(why) => Err(Code::Internal.because(unchanged(&why))),
    };
    queue.run(job).await
}
