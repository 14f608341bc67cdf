//! The host's memory, as this process's cgroup leaves it.

use motiondeck_shared::report::HostStats;
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

/// The most that this process could use, and what it uses now. `None` if the system will not say.
fn measure() -> Option<(u64, HostStats)> {
    let (mut system, pid) = (System::new().ok()?, sysinfo::get_current_pid().ok()?);
    system.refresh_memory();
    let what = ProcessRefreshKind::nothing().with_memory();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, what);
    let process = system.process(pid)?;

    let (mut limit, mut stats) = (system.total_memory(), HostStats::default());
    (stats.rss_bytes, stats.available_bytes) = (process.memory(), system.available_memory());
    if let Some(cgroup) = process.cgroup_limits().filter(|cgroup| cgroup.total_memory < limit) {
        limit = cgroup.total_memory;
        // The cgroup's own "free" counts the page cache as used, though the kernel gives it up.
        stats.available_bytes = stats.available_bytes.min(limit.saturating_sub(cgroup.rss));
    }
    Some((limit, stats))
}

pub fn memory_limit() -> Option<u64> {
    measure().map(|(limit, _)| limit)
}

pub fn stats() -> HostStats {
    measure().map(|(_, stats)| stats).unwrap_or_default()
}
