//! Which processes have the host's memory.

use std::cmp::Reverse;
use std::fs::{read_dir, read_to_string};
use std::path::Path;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use motiondeck_cache::fork::PerProcess;
use motiondeck_cache::host::Allowance;
use motiondeck_shared::report::ProcessStats;
use walkdir::WalkDir;

/// How many a list names.
pub const MOST_LISTED: usize = 5;
/// A large machine has thousands to read, and a trainer may ask for stats at every step.
const FRESH_FOR: Duration = Duration::from_secs(1);

/// Those that count against an allowance, by resident set, which is how the kernel picks its victim.
pub fn largest(allowance: &Allowance) -> Vec<ProcessStats> {
    let pids = allowance.cgroup.as_ref().map_or_else(of_machine, |it| of_cgroup(&it.folder));
    let mut sized =
        Vec::from_iter(pids.into_iter().filter_map(|pid| Some((pid, resident_bytes(pid)?))));
    sized.sort_unstable_by_key(|&(pid, bytes)| (Reverse(bytes), pid));
    sized.into_iter().take(MOST_LISTED).map(|(pid, bytes)| entry(pid, name(pid), bytes)).collect()
}

/// The same, from a moment ago.
pub fn lately_largest(allowance: &Allowance) -> Vec<ProcessStats> {
    type Listed = (Instant, Vec<ProcessStats>);
    static LAST: PerProcess<Mutex<Option<Listed>>> = PerProcess::new();
    let mut last = LAST.get().lock().unwrap_or_else(PoisonError::into_inner);
    last.take_if(|(when, _)| when.elapsed() > FRESH_FOR);
    last.get_or_insert_with(|| (Instant::now(), largest(allowance))).1.clone()
}

pub fn resident_bytes(pid: u32) -> Option<u64> {
    let sizes = read_to_string(format!("/proc/{pid}/statm")).ok()?;
    let pages: u64 = sizes.split(' ').nth(1)?.parse().ok()?;
    Some(pages * rustix::param::page_size() as u64)
}

/// Its program's name, without the arguments, which may hold secrets.
pub fn name(pid: u32) -> String {
    let name = std::fs::read(format!("/proc/{pid}/comm")).unwrap_or_default();
    String::from_utf8_lossy(&name).trim_end().into()
}

pub fn entry(pid: u32, name: String, bytes: u64) -> ProcessStats {
    let mut process = ProcessStats::default();
    process.pid = pid;
    process.name = name;
    process.bytes = bytes;
    process
}

fn of_machine() -> Vec<u32> {
    let entries = read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

/// With those of the cgroups below it.
fn of_cgroup(folder: &Path) -> Vec<u32> {
    let files = WalkDir::new(folder).into_iter().flatten();
    let lists = files.filter(|file| file.file_name() == "cgroup.procs");
    let listed: String = lists.filter_map(|list| read_to_string(list.path()).ok()).collect();
    let mut pids: Vec<u32> = listed.lines().filter_map(|pid| pid.parse().ok()).collect();
    pids.sort_unstable();
    pids.dedup();
    pids
}
