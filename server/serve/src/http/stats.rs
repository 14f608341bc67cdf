//! Routes that report the cache's memory, as JSON or for Prometheus, and the one that trims it.

use std::fmt::Write;
use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;
use motiondeck_shared::report::{CacheStats, GpuStats, HostStats, Stats};

use super::App;
use super::extract::NoOptions;
use super::failure::Failure;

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

/// A name, what it means, and its value if that is known. Counters' names end in `_total`.
type Metric<T> = (&'static str, &'static str, fn(&T) -> Option<f64>);

#[rustfmt::skip]
const CACHE: &[Metric<CacheStats>] = &[
    ("budget_bytes", "The hard limit", |it| count(it.budget_bytes)),
    ("allocated_bytes", "Slabs taken from the device", |it| count(it.allocated_bytes)),
    ("peak_allocated_bytes", "The most ever allocated", |it| count(it.peak_allocated_bytes)),
    ("resident_bytes", "Clips and tables in the cache", |it| count(it.resident_bytes)),
    ("held_bytes", "Resident bytes that cannot be evicted", |it| count(it.held_bytes)),
    ("resident_clips", "Clips in the cache", |it| count(it.resident_clips)),
    ("held_clips", "Clips with a holder", |it| count(it.held_clips)),
    ("hits_total", "Clips found in the cache", |it| count(it.hits)),
    ("misses_total", "Clips read from the store", |it| count(it.misses)),
    ("evictions_total", "Clips dropped to make room", |it| count(it.evictions)),
    ("stalls_total", "Resets and draws that waited for a load", |it| count(it.stalls)),
    ("stall_seconds_total", "How long they waited", |it| Some(it.stall_seconds)),
];

/// These are computed from the sizes of a device's holders, largest first.
#[rustfmt::skip]
const HOLDERS: &[Metric<Vec<u64>>] = &[
    ("holders", "Pins, leases, viewers and reads", |it| count(it.len() as u64)),
    ("largest_holder_bytes", "What the largest holds", |it| count(*it.first().unwrap_or(&0))),
];

#[rustfmt::skip]
const GPU: &[Metric<GpuStats>] = &[
    ("memory_bytes", "What processes can have of the GPU", |it| count(it.total_bytes)),
    ("used_bytes", "What all processes take of it", |it| count(it.used_bytes)),
    ("other_process_bytes", "What other processes take", |it| count(it.other_process_bytes?)),
    ("utilization_ratio", "The share of time in which a kernel ran", |it| it.utilization),
];

#[rustfmt::skip]
const HOST: &[Metric<HostStats>] = &[
    ("rss_bytes", "This process's resident set", |it| count(it.rss_bytes)),
    ("limit_bytes", "The machine's memory, or a tighter cgroup's", |it| count(it.limit_bytes)),
    ("available_bytes", "What is left under that limit", |it| count(it.available_bytes)),
    ("memory_low", "1 while less than a tenth is left", |it| count(it.warning.is_some().into())),
];

/// The only label is `device`. Holders and processes come and go, and a series for each would grow a
/// monitoring system without bound.
fn exposition(Stats { caches, holders, host, gpus, .. }: Stats) -> String {
    let label = |device: &str| format!("{{device=\"{device}\"}}");
    let sizes_on = |cache: &CacheStats| {
        let own = holders.iter().filter(|holder| holder.device == cache.device);
        (label(&cache.device), own.map(|holder| holder.bytes).collect())
    };
    let sizes = Vec::from_iter(caches.iter().map(sizes_on));
    let caches = Vec::from_iter(caches.into_iter().map(|cache| (label(&cache.device), cache)));
    let gpus = Vec::from_iter(gpus.into_iter().map(|gpu| (label(&gpu.device), gpu)));
    [
        families("cache", CACHE, &caches),
        families("cache", HOLDERS, &sizes),
        families("gpu", GPU, &gpus),
        families("host", HOST, &[(String::new(), host)]),
    ]
    .concat()
}

/// The text of some metrics, with a sample for each of the `subjects` and its labels.
fn families<T>(group: &str, metrics: &[Metric<T>], subjects: &[(String, T)]) -> String {
    let mut text = String::new();
    for (name, help, value) in metrics {
        let name = format!("motiondeck_{group}_{name}");
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        let sample = |(labels, it): &(String, T)| Some(format!("{name}{labels} {}\n", value(it)?));
        let samples: String = subjects.iter().filter_map(sample).collect();
        if !samples.is_empty() {
            let _ = write!(text, "# HELP {name} {help}.\n# TYPE {name} {kind}\n{samples}");
        }
    }
    text
}

fn count(value: u64) -> Option<f64> {
    Some(value as f64)
}
