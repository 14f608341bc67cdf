//! Host memory as the kernel counts it: the limits of the machine and its cgroups, and who uses it.
//!
//! Linux grants any mapping, and kills a process when the pages turn out not to be there. So the
//! only way to fail with a message is to look first.

use std::cell::LazyCell;
use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::fmt;
use std::fs::{self, read_to_string};
use std::path::{Path, PathBuf};

use bytesize::ByteSize;
use motiondeck_shared::error::{Error, Result};
use motiondeck_shared::report::ProcessStats;

/// A smaller slab than this belongs to a budget that is too small to be worth checking.
const SMALL_SLAB_BYTES: usize = 1 << 20;
/// The cache leaves this share of a limit to the rest of the process, up to [`MOST_SPARE_BYTES`].
const SPARE_DIVISOR: u64 = 50;
const MOST_SPARE_BYTES: u64 = 1 << 30;

/// A limit on host memory, and what is left under it. Swap does not count, and page cache is free.
pub struct MemoryLimit {
    /// The machine's memory, or the cgroup's limit.
    pub bytes: u64,
    /// How many more bytes can be taken.
    pub available: u64,
    /// `None` for the machine's own limit.
    pub cgroup: Option<Cgroup>,
}

/// A cgroup with a limit on memory.
pub struct Cgroup {
    /// The path that `/proc/self/cgroup` gives.
    pub path: PathBuf,
    /// Whether its limit is `memory.high`, past which the kernel stalls processes but kills none.
    pub throttles: bool,
    folder: PathBuf,
}

impl MemoryLimit {
    /// The machine's limit, and each lower one of a cgroup around this process. Empty if the system
    /// will not say.
    pub fn all() -> Vec<Self> {
        let counts = read("/proc/meminfo");
        let bytes = |name| count(&counts, name).map(|kibibytes| kibibytes << 10);
        let Some((bytes, available)) = bytes("MemTotal:").zip(bytes("MemAvailable:")) else {
            return Vec::new();
        };
        let mut limits = vec![Self { bytes, available, cgroup: None }];
        limits.extend(cgroup_limits(bytes).unwrap_or_default());
        limits
    }

    /// The limit that will be reached first.
    pub fn tightest() -> Option<Self> {
        Self::all().into_iter().min_by_key(|limit| limit.available)
    }

    /// The `count` largest processes under this limit, by resident set, as the kernel ranks them
    /// when it has to kill one.
    pub fn largest_processes(&self, count: usize) -> Vec<ProcessStats> {
        let mut pids = BTreeSet::new();
        match &self.cgroup {
            Some(cgroup) => add_members(&cgroup.folder, &mut pids),
            None => pids.extend(
                entries("/proc").filter_map(|it| it.file_name().to_str()?.parse::<u32>().ok()),
            ),
        }
        let mut sizes =
            Vec::from_iter(pids.into_iter().filter_map(|pid| Some((pid, resident_bytes(pid)?))));
        sizes.sort_by_key(|&(_, bytes)| Reverse(bytes));
        let describe = |(pid, bytes)| ProcessStats::new(pid, process_name(pid), bytes);
        sizes.into_iter().take(count).map(describe).collect()
    }
}

/// Writes, for example, "cgroup /job has 1.0 GiB of 8.0 GiB left".
impl fmt::Display for MemoryLimit {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match &self.cgroup {
            Some(cgroup) => write!(out, "cgroup {}", cgroup.path.display())?,
            None => write!(out, "this machine")?,
        }
        write!(out, " has {} of {} left", ByteSize(self.available), ByteSize(self.bytes))
    }
}

/// Refuses a slab that would bring the host close to where the kernel kills a process.
pub(crate) fn check_room(slab_bytes: usize) -> Result<()> {
    let is_short = |limit: &MemoryLimit| {
        limit.available < slab_bytes as u64 + (limit.bytes / SPARE_DIVISOR).min(MOST_SPARE_BYTES)
    };
    if slab_bytes >= SMALL_SLAB_BYTES
        && let Some(limit) = MemoryLimit::all().into_iter().find(is_short)
    {
        return Err(Error::device_full(format!(
            "the cache cannot take another {} of host memory, since {limit}; trim it and hold \
             fewer clips, or free memory: the stats list the largest processes",
            ByteSize(slab_bytes as u64)
        )));
    }
    Ok(())
}

/// A process's resident set.
pub fn resident_bytes(pid: u32) -> Option<u64> {
    let pages: u64 = read(format!("/proc/{pid}/statm")).split(' ').nth(1)?.parse().ok()?;
    Some(pages * rustix::param::page_size() as u64)
}

/// The name of a process's program, without its arguments, which may hold secrets.
pub fn process_name(pid: u32) -> String {
    let name = fs::read(format!("/proc/{pid}/comm")).unwrap_or_default();
    String::from_utf8_lossy(&name).trim_end().into()
}

/// The number after `name`, such as `Threads:`, in `/proc/self/status`. Sizes there are in KiB.
pub fn own_status(name: &str) -> Option<u64> {
    count(&read("/proc/self/status"), name)
}

/// Adds the processes of a cgroup and of the cgroups below it.
fn add_members(cgroup: &Path, pids: &mut BTreeSet<u32>) {
    pids.extend(read(cgroup.join("cgroup.procs")).lines().flat_map(str::parse::<u32>));
    for child in entries(cgroup).filter(|it| it.file_type().is_ok_and(|kind| kind.is_dir())) {
        add_members(&child.path(), pids);
    }
}

/// The limits below `machine_bytes` of this process's cgroup and of those above it, where Slurm and
/// Kubernetes put theirs.
fn cgroup_limits(machine_bytes: u64) -> Option<Vec<MemoryLimit>> {
    let memberships = read("/proc/self/cgroup");
    let mounts = read("/proc/self/mountinfo");
    let has = |list: &str, wanted: &str| list.split(',').any(|it| it == wanted);
    // A machine with both versions has its memory controller in version 1. The one hierarchy of
    // version 2 has no name.
    [("cgroup", "memory"), ("cgroup2", "")].into_iter().find_map(|(file_system, controller)| {
        // A line is like `4:memory:/job`.
        let mut groups = memberships.lines().filter_map(|it| it.split_once(':')?.1.split_once(':'));
        let path = Path::new(groups.find(|(names, _)| has(names, controller))?.1);
        let (root, mount_point) = mounts.lines().rev().find_map(|line| {
            let words = Vec::from_iter(line.split(' '));
            let [_, _, _, root, mount_point, .., kind, _, options] = words[..] else { return None };
            let unescaped = |path: &str| path.replace(r"\040", " ").replace(r"\134", r"\");
            let [root, mount_point] = [root, mount_point].map(unescaped).map(PathBuf::from);
            let is_ours =
                kind == file_system && (controller.is_empty() || has(options, controller));
            (is_ours && path.starts_with(&root)).then_some((root, mount_point))
        })?;
        let measure = |path: &Path| {
            let folder = mount_point.join(path.strip_prefix(&root).ok()?);
            cgroup_limit(path, &folder, path == root, machine_bytes)
        };
        Some(path.ancestors().filter_map(measure).collect())
    })
}

/// One cgroup's limit. Each figure is looked for by version 2's name, and then by version 1's.
fn cgroup_limit(
    path: &Path,
    folder: &Path,
    is_topmost: bool,
    machine_bytes: u64,
) -> Option<MemoryLimit> {
    let number = |name| read(folder.join(name)).trim().parse::<u64>().ok();
    let counts = LazyCell::new(|| read(folder.join("memory.stat")));
    let hard_limit = number("memory.max").or_else(|| {
        let own = number("memory.limit_in_bytes")?;
        // A container sees nothing above its own cgroup, but version 1 tells it the lowest limit.
        let inherited = is_topmost.then(|| count(&counts, "hierarchical_memory_limit")).flatten();
        Some(own.min(inherited.unwrap_or(own)))
    });
    let limits = hard_limit.into_iter().chain(number("memory.high"));
    let limit = limits.min().filter(|&limit| limit < machine_bytes)?;

    let usage = number("memory.current").or_else(|| number("memory.usage_in_bytes"))?;
    // The kernel frees these before it kills. Version 1 counts the cgroups below only in its totals.
    let total = |name| count(&counts, &format!("total_{name}")).or_else(|| count(&counts, name));
    let reclaimable =
        ["active_file", "inactive_file", "slab_reclaimable"].into_iter().filter_map(total);
    let available = limit.saturating_sub(usage.saturating_sub(reclaimable.sum()));
    let cgroup =
        Cgroup { path: path.into(), folder: folder.into(), throttles: hard_limit != Some(limit) };
    Some(MemoryLimit { bytes: limit, available, cgroup: Some(cgroup) })
}

/// A file's text, or nothing if it cannot be read.
fn read(path: impl AsRef<Path>) -> String {
    read_to_string(path).unwrap_or_default()
}

fn entries(folder: impl AsRef<Path>) -> impl Iterator<Item = fs::DirEntry> {
    fs::read_dir(folder).into_iter().flatten().flatten()
}

/// The number after a name, in a file with one such pair a line.
fn count(text: &str, name: &str) -> Option<u64> {
    text.lines().find_map(|line| {
        let mut words = line.split_whitespace();
        (words.next()? == name).then(|| words.next()?.parse().ok())?
    })
}
