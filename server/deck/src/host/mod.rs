//! Memory beyond the cache: the host's, its `processes`', and that of whole `gpus`. A `watch`
//! gives the `warning` before the host runs out.

mod gpus;
mod processes;
mod warning;
mod watch;

use motiondeck_cache::Cache;
use motiondeck_cache::host::Allowance;
use motiondeck_shared::report::Stats;

pub use self::watch::Watch;

/// The most that this process could ever use. `None` if the system will not say.
pub fn memory_limit() -> Option<u64> {
    Allowance::all().iter().map(|allowance| allowance.limit).min()
}

/// Some caches' accounts and holders, and the memory around them.
pub fn stats(caches: &[Cache]) -> Stats {
    let mut stats = accounts(caches);
    stats.gpus = gpus::of(&stats.caches);
    stats.host.rss_bytes = processes::resident_bytes(std::process::id()).unwrap_or(0);
    if let Some(allowance) = Allowance::tightest() {
        let processes = processes::lately_largest(&allowance);
        stats.host.warning =
            warning::is_due(&allowance).then(|| warning::text(&allowance, &processes, &stats));
        stats.host.processes = processes;
        stats.host.limit_bytes = allowance.limit;
        stats.host.available_bytes = allowance.available;
        stats.host.cgroup = allowance.cgroup.map(|it| it.path.to_string_lossy().into_owned());
    }
    stats
}

fn accounts(caches: &[Cache]) -> Stats {
    let mut stats = Stats::default();
    for (cache, holders) in caches.iter().map(Cache::stats) {
        stats.caches.push(cache);
        stats.holders.extend(holders);
    }
    stats.holders.sort_by_key(|holder| std::cmp::Reverse(holder.bytes));
    stats
}
