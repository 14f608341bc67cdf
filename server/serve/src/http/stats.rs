//! Routes that report the cache's memory, as JSON or for Prometheus, and the one that trims it.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;
use motiondeck_shared::report::Stats;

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
