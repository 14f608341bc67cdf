//! The memory cgroups around this process, in either version of the interface.

use std::fs::read_to_string;
use std::path::{Path, PathBuf};

use super::{Allowance, count};

/// A cgroup with a limit on memory.
pub struct Cgroup {
    /// As `/proc/self/cgroup` has it.
    pub path: PathBuf,
    /// Where its files are.
    pub folder: PathBuf,
    /// Whether its limit is `memory.high`, past which the kernel stalls processes but kills none.
    pub throttles: bool,
}

/// What one version calls things.
struct Version {
    file_system: &'static str,
    /// How lists of controllers name the hierarchy. Version 2 has only one.
    controller: Option<&'static str>,
    limit: &'static str,
    throttling_limit: Option<&'static str>,
    usage: &'static str,
    /// The lines of `memory.stat` that count as usage, but that the kernel frees before it kills.
    reclaimable: &'static [&'static str],
}

/// A machine with both has its memory controller in version 1.
const VERSIONS: [Version; 2] = [
    Version {
        file_system: "cgroup",
        controller: Some("memory"),
        limit: "memory.limit_in_bytes",
        throttling_limit: None,
        usage: "memory.usage_in_bytes",
        reclaimable: &["total_active_file", "total_inactive_file"],
    },
    Version {
        file_system: "cgroup2",
        controller: None,
        limit: "memory.max",
        throttling_limit: Some("memory.high"),
        usage: "memory.current",
        reclaimable: &["active_file", "inactive_file", "slab_reclaimable"],
    },
];

/// Of this process's cgroup and those above it, where the limit is below the machine's memory.
/// Slurm and Kubernetes put the limit a level or two up.
pub fn allowances(machine_bytes: u64) -> Vec<Allowance> {
    let read = |path| read_to_string(path).unwrap_or_default();
    let memberships = read("/proc/self/cgroup");
    let mounts = read("/proc/self/mountinfo");
    let found = VERSIONS.iter().find_map(|version| {
        let path = memberships.lines().find_map(|line| version.membership(line))?;
        let mut mounts = mounts.lines().filter_map(|line| version.mount(line));
        let (root, mount_point) = mounts.rfind(|(root, _)| path.starts_with(root))?;
        let measure = |path: &Path| {
            let folder = mount_point.join(path.strip_prefix(&root).ok()?);
            version.allowance(path, folder, path == root, machine_bytes)
        };
        Some(path.ancestors().filter_map(measure).collect())
    });
    found.unwrap_or_default()
}

impl Version {
    /// The path in a line such as `4:memory:/job`, if it is of this version's hierarchy.
    fn membership<'a>(&self, line: &'a str) -> Option<&'a Path> {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        let wanted = self.controller.unwrap_or("");
        controllers.split(',').any(|it| it == wanted).then(|| Path::new(path))
    }

    /// The cgroup that a line of `mountinfo` shows and where, if it is of this version's hierarchy.
    fn mount(&self, line: &str) -> Option<(PathBuf, PathBuf)> {
        let (place, kind) = line.split_once(" - ")?;
        let file_system = kind.split(' ').next()?;
        let options = kind.rsplit(' ').next()?;
        let has = |controller| options.split(',').any(|it| it == controller);
        if file_system != self.file_system || !self.controller.is_none_or(has) {
            return None;
        }
        let unescaped = |path: &str| path.replace(r"\040", " ").replace(r"\134", r"\").into();
        let mut paths = place.split(' ').skip(3).map(unescaped);
        paths.next().zip(paths.next())
    }

    fn allowance(
        &self,
        path: &Path,
        folder: PathBuf,
        is_topmost: bool,
        machine_bytes: u64,
    ) -> Option<Allowance> {
        let read = |name| read_to_string(folder.join(name)).unwrap_or_default();
        let number = |name| read(name).trim().parse::<u64>().ok();
        // A container sees nothing above its own cgroup, but version 1 tells it the lowest limit.
        let inherited = (is_topmost && self.controller.is_some())
            .then(|| count(&read("memory.stat"), "hierarchical_memory_limit"));
        let hard_limit = number(self.limit).into_iter().chain(inherited.flatten()).min();
        let limits = hard_limit.into_iter().chain(self.throttling_limit.and_then(number));
        let limit = limits.min().filter(|&limit| limit < machine_bytes)?;

        let usage = number(self.usage)?;
        let counts = read("memory.stat");
        let reclaimable = self.reclaimable.iter().filter_map(|name| count(&counts, name)).sum();
        let available = limit.saturating_sub(usage.saturating_sub(reclaimable));
        let cgroup = Cgroup { path: path.into(), folder, throttles: hard_limit != Some(limit) };
        Some(Allowance { limit, available, cgroup: Some(cgroup) })
    }
}
