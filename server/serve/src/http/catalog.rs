//! Routes that report on the dataset and on the cache's memory, and those that rescan and trim them.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;
use motiondeck_cache::{ClipRecord, Dataset};
use motiondeck_deck::{Deck, rescan_failure};
use motiondeck_import::{Skipped, hash_text};
use motiondeck_shared::clip::Layout;
use motiondeck_shared::error::Error;
use motiondeck_shared::report::{ClipInfo, SkeletonSummary, Stats};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::App;
use super::extract::{NoOptions, Path, Query};
use super::failure::{Code, Failure};

const DEFAULT_LIMIT: usize = 100;
const MAX_LIMIT: usize = 1000;

#[derive(Serialize, ToSchema)]
pub struct Health {
    status: &'static str,
    version: &'static str,
}

/// Whether the server is up.
#[utoipa::path(get, path = "/v1/health",
    responses((status = 200, description = "The server is up", body = Health)))]
pub async fn health() -> Json<Health> {
    Json(Health { status: "ok", version: env!("CARGO_PKG_VERSION") })
}

#[derive(Serialize, ToSchema)]
pub struct DatasetSummary {
    /// Covers ids, names and content.
    hash: String,
    layout: Layout,
    clips: usize,
    frames: u64,
    skipped: Vec<Skipped>,
}

impl DatasetSummary {
    fn of(deck: &Deck) -> Self {
        let current = deck.dataset();
        Self {
            hash: hash_text(&current),
            layout: current.layout(),
            clips: current.live_count(),
            frames: current.live_ids().map(|id| u64::from(current[id].frames)).sum(),
            skipped: deck.skipped(),
        }
    }
}

/// The dataset's hash and size, and the files that were skipped.
#[utoipa::path(get, path = "/v1/dataset",
    responses((status = 200, description = "The summary", body = DatasetSummary)))]
pub async fn dataset(State(app): State<Arc<App>>) -> Json<DatasetSummary> {
    Json(DatasetSummary::of(&app.deck))
}

/// Picks up files that were added, changed or deleted. Leases keep the clips that they hold.
#[utoipa::path(post, path = "/v1/rescan",
    responses(
        (status = 200, description = "The dataset now", body = DatasetSummary),
        (status = "4XX", description = "Refused, or the sources are at fault. Nothing has changed.", body = Failure)))]
pub async fn rescan(
    State(app): State<Arc<App>>,
    _: NoOptions,
) -> Result<Json<DatasetSummary>, Failure> {
    let why = "these are a running trainer's clips; call `deck.refresh()` in its process";
    let queue = app.rescans.as_ref().ok_or_else(|| Code::Forbidden.because(why))?;
    let job = |app: &App| match app.deck.rescan() {
        Ok(()) => Ok(Json(DatasetSummary::of(&app.deck))),
        Err(why @ Error::Format(_)) => Err(Code::DatasetChanged.because(rescan_failure(&why))),
        Err(why @ Error::ServerGone(_)) => Err(why.into()),
        Err(why) => Err(Failure::internal(rescan_failure(&why))),
    };
    app.run(queue, job).await
}

/// A skeleton's bodies and dofs, in the order of a sample.
#[utoipa::path(get, path = "/v1/skeletons/{id}", params(("id" = u32, Path)),
    responses((status = 200, description = "The skeleton", body = SkeletonSummary)))]
pub async fn skeleton(
    State(app): State<Arc<App>>,
    Path(id): Path<usize>,
) -> Result<Json<SkeletonSummary>, Failure> {
    let dataset = app.deck.dataset();
    let skeletons = dataset.skeletons();
    let skeleton = skeletons.get(id).ok_or_else(|| {
        Code::NotFound
            .because(format!("there is no skeleton {id}; ids are below {}", skeletons.len()))
    })?;
    Ok(Json(SkeletonSummary::new(id, skeleton)))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Listing {
    /// A substring of the name.
    q: Option<String>,
    /// `id` (the default), `name`, `frames`, `duration` or `bytes`; a `-` in front reverses it.
    sort: Option<String>,
    /// How many matches to skip.
    offset: Option<usize>,
    /// 100 by default.
    #[param(maximum = 1000)]
    limit: Option<usize>,
}

#[derive(Serialize, ToSchema)]
pub struct ClipPage {
    /// How many clips match.
    total: usize,
    clips: Vec<ClipInfo>,
}

/// A page of the clips.
#[utoipa::path(get, path = "/v1/clips", params(Listing),
    responses((status = 200, description = "The page", body = ClipPage)))]
pub async fn clips(
    State(app): State<Arc<App>>,
    Query(Listing { q, sort, offset, limit }): Query<Listing>,
) -> Result<Json<ClipPage>, Failure> {
    let limit = limit.unwrap_or(DEFAULT_LIMIT);
    if limit > MAX_LIMIT {
        let why =
            format!("`limit` is {limit}; ask for at most {MAX_LIMIT}, and page with `offset`");
        return Err(Failure::bad_request(why));
    }
    let page = app.read(move |app| {
        let dataset = app.deck.dataset();
        let matches = |&id: &u32| dataset[id].name.contains(q.as_deref().unwrap_or_default());
        let mut ids = Vec::from_iter(dataset.live_ids().filter(matches));
        sort_ids(&mut ids, &dataset, &sort.unwrap_or_default())?;
        let page = ids.iter().skip(offset.unwrap_or(0)).take(limit);
        let clips = page.map(|&id| app.deck.clip(id)).collect::<Result<_, _>>()?;
        Ok(ClipPage { total: ids.len(), clips })
    });
    page.await.map(Json)
}

/// Ties stay in id order.
fn sort_ids(ids: &mut [u32], dataset: &Dataset, sort: &str) -> Result<(), Failure> {
    type Entry<'a> = (u32, &'a ClipRecord);
    let (key, reversed) = sort.strip_prefix('-').map_or((sort, false), |key| (key, true));
    let compare: fn(Entry, Entry) -> std::cmp::Ordering = match key {
        "" | "id" => |a, b| a.0.cmp(&b.0),
        "name" => |a, b| a.1.name.cmp(&b.1.name),
        "frames" => |a, b| a.1.frames.cmp(&b.1.frames),
        "duration" => |a, b| a.1.duration().total_cmp(&b.1.duration()),
        "bytes" => |a, b| a.1.resident_bytes().cmp(&b.1.resident_bytes()),
        _ => {
            let why = format!("cannot sort by `{key}`; use id, name, frames, duration or bytes");
            return Err(Failure::bad_request(why));
        }
    };
    ids.sort_by(|&a, &b| {
        let order = compare((a, &dataset[a]), (b, &dataset[b]));
        if reversed { order.reverse() } else { order }
    });
    Ok(())
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Expecting {
    /// The dataset's hash. The request is refused if that has changed.
    pub hash: Option<String>,
}

/// One clip.
#[utoipa::path(get, path = "/v1/clips/{id}", params(("id" = u32, Path), Expecting),
    responses((status = 200, description = "The clip", body = ClipInfo)))]
pub async fn clip(
    State(app): State<Arc<App>>,
    Path(id): Path<u32>,
    Query(expecting): Query<Expecting>,
) -> Result<Json<ClipInfo>, Failure> {
    app.check_hash(expecting.hash.as_deref())?;
    Ok(Json(app.deck.clip(id)?))
}

/// The caches' accounts, their holders, and the memory of their GPUs and the host.
#[utoipa::path(get, path = "/v1/stats",
    responses((status = 200, description = "The accounts now", body = Stats)))]
pub async fn stats(State(app): State<Arc<App>>) -> Result<Json<Stats>, Failure> {
    app.run(&app.stats, |app| Ok(Json(app.deck.stats()?))).await
}

/// Drops every unheld clip and gives its memory back to the device.
#[utoipa::path(post, path = "/v1/trim",
    responses((status = 200, description = "The accounts now", body = Stats)))]
pub async fn trim(State(app): State<Arc<App>>, _: NoOptions) -> Result<Json<Stats>, Failure> {
    app.run(&app.trims, |app| Ok(Json(app.deck.trim().and_then(|()| app.deck.stats())?))).await
}

/// The stats, for Prometheus.
#[utoipa::path(get, path = "/metrics",
    responses((status = 200, description = "Text format 0.0.4", body = String, content_type = "text/plain")))]
pub async fn metrics(State(app): State<Arc<App>>) -> Result<impl IntoResponse, Failure> {
    let kind = [(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")];
    Ok((kind, app.run(&app.stats, |app| Ok(exposition(app.deck.stats()?))).await?))
}

/// The only label is `device`. Holders and processes come and go, and a series for each would grow a
/// monitoring system without bound.
fn exposition(Stats { caches, holders, host, gpus, .. }: Stats) -> String {
    let mut families = BTreeMap::new();
    for cache in &caches {
        let mut add = adder(&mut families, "cache", Some(&cache.device));
        add("budget_bytes", "The hard limit", &cache.budget_bytes);
        add("allocated_bytes", "Slabs taken from the device", &cache.allocated_bytes);
        add("peak_allocated_bytes", "The most ever allocated", &cache.peak_allocated_bytes);
        add("resident_bytes", "Clips and tables in the cache", &cache.resident_bytes);
        add("held_bytes", "Resident bytes that cannot be evicted", &cache.held_bytes);
        add("resident_clips", "Clips in the cache", &cache.resident_clips);
        add("held_clips", "Clips with a holder", &cache.held_clips);
        add("hits_total", "Clips found in the cache", &cache.hits);
        add("misses_total", "Clips read from the store", &cache.misses);
        add("evictions_total", "Clips dropped to make room", &cache.evictions);
        add("stalls_total", "Resets and draws that waited for a load", &cache.stalls);
        add("stall_seconds_total", "How long they waited", &cache.stall_seconds);
        let sizes = holders.iter().filter(|it| it.device == cache.device).map(|it| it.bytes);
        add("holders", "Pins, leases, viewers and reads", &sizes.clone().count());
        add("largest_holder_bytes", "What the largest holds", &sizes.max().unwrap_or(0));
    }
    for gpu in &gpus {
        let mut add = adder(&mut families, "gpu", Some(&gpu.device));
        add("memory_bytes", "What processes can have of the GPU", &gpu.total_bytes);
        add("used_bytes", "What all processes take of it", &gpu.used_bytes);
        if let Some(bytes) = &gpu.other_process_bytes {
            add("other_process_bytes", "What other processes take", bytes);
        }
        if let Some(share) = &gpu.utilization {
            add("utilization_ratio", "The share of time in which a kernel ran", share);
        }
    }
    let mut add = adder(&mut families, "host", None);
    add("rss_bytes", "This process's resident set", &host.rss_bytes);
    add("limit_bytes", "The machine's memory, or a tighter cgroup's", &host.limit_bytes);
    add("available_bytes", "What is left under that limit", &host.available_bytes);
    add("memory_low", "1 while less than a tenth is left", &u8::from(host.warning.is_some()));
    drop(add);
    families.into_values().collect()
}

/// A function that adds a sample, by name, meaning and value, to the text of its metric's family.
fn adder(
    families: &mut BTreeMap<String, String>,
    group: &str,
    device: Option<&str>,
) -> impl FnMut(&str, &str, &dyn Display) {
    let label = device.map(|device| format!("{{device=\"{device}\"}}")).unwrap_or_default();
    move |name, help, value| {
        let name = format!("motiondeck_{group}_{name}");
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        let head = format!("# HELP {name} {help}.\n# TYPE {name} {kind}\n");
        *families.entry(name.clone()).or_insert(head) += &format!("{name}{label} {value}\n");
    }
}
