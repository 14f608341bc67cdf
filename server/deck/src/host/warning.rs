//! When host memory counts as low, and what to say then.

use bytesize::ByteSize;
use motiondeck_cache::host::Allowance;
use motiondeck_shared::report::{HolderStats, ProcessStats, Stats};

const LOW_PERCENT: u64 = 10;
/// Higher, so that memory which hovers at the mark gives one warning.
const RECOVERED_PERCENT: u64 = 15;
const MOST_HOLDERS: usize = 3;

/// How much more can be taken before memory is low.
pub fn margin(allowance: &Allowance) -> u64 {
    allowance.available.saturating_sub(allowance.limit / 100 * LOW_PERCENT)
}

pub fn is_due(allowance: &Allowance) -> bool {
    margin(allowance) == 0
}

pub fn is_over(allowance: &Allowance) -> bool {
    allowance.available > allowance.limit / 100 * RECOVERED_PERCENT
}

/// One line. Of `stats` it reads the caches and their holders.
pub fn text(allowance: &Allowance, processes: &[ProcessStats], stats: &Stats) -> String {
    let process = |ProcessStats { pid, name, bytes, .. }: &ProcessStats| {
        let whose = if *pid == std::process::id() { ", this one" } else { "" };
        format!("{name} (pid {pid}{whose}) {}", ByteSize(*bytes))
    };
    let outcome = match &allowance.cgroup {
        Some(cgroup) if cgroup.throttles => "stalls its processes",
        _ => "kills a process",
    };
    let mut text =
        format!("host memory is low: {allowance}, and the kernel {outcome} when that runs out.");
    if !processes.is_empty() {
        text += &format!(" The largest are {}.", listed(processes.iter().map(process)));
    }
    text += &cache_share(stats);
    // Names come from clients and other programs, and must not break the line or drive a terminal.
    text.replace(char::is_control, " ")
}

fn cache_share(stats: &Stats) -> String {
    let on_cpu = || stats.caches.iter().filter(|cache| cache.device == "cpu");
    let allocated: u64 = on_cpu().map(|cache| cache.allocated_bytes).sum();
    if allocated == 0 {
        return " motiondeck keeps no clips in this process's host memory".into();
    }
    let held: u64 = on_cpu().map(|cache| cache.held_bytes).sum();
    let holder = |it: &HolderStats| format!("`{}` ({})", it.owner, ByteSize(it.bytes));
    let holders = stats.holders.iter().filter(|holder| holder.device == "cpu");
    let by = match listed(holders.take(MOST_HOLDERS).map(holder)) {
        none if none.is_empty() => "nothing holds it, so a trim gives it back".into(),
        holders => format!("{} is held, most of it by {holders}; release and trim", ByteSize(held)),
    };
    format!(" motiondeck's cache on the CPU takes {}: {by}", ByteSize(allocated))
}

fn listed(items: impl Iterator<Item = String>) -> String {
    Vec::from_iter(items).join(", ")
}
